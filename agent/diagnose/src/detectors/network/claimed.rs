//! An address on the way to DNS that a workload has taken for itself, as any tenant can.

use node53_facts::{Hop, Pod};
use node53_netfilter::Hit;

use super::failure::{Failure, matching, victims};
use crate::{
    detectors::{network::failure, steps::cluster::Object, trace_words},
    hypothesis::Hypothesis,
    model::{Model, service_of},
    report::{Affects, Fix, Reason},
};

entries! {
    DnsAddressClaimed =>
        "A Service's `externalIPs` or a pod's `hostPort` intercepts packets for cluster DNS, the API server or an upstream.",
        "A probe fails, and the rule that translates or rejects it belongs to another Service or to a pod.",
        "Remove the address from that Service, or the `hostPort` from that pod.";
}

enum Claimant<'m> {
    /// By its namespace and name.
    Service(&'m str, &'m str),
    HostPort(&'m Pod),
}

fn claimant<'m>(model: &Model<'m>, failure: &Failure<'m>) -> Option<(Claimant<'m>, &'m Hit<'m>)> {
    let walked = failure.walked()?;
    let hit = walked
        .proxy_refusal
        .as_ref()
        .or(walked.walk.translated_by.as_ref())?;
    let Some((namespace, name)) = service_of(hit) else {
        let receiver = failure.probe.receiver()?;
        let pod = model
            .networked_pods()
            .find(|pod| pod.addresses.contains(&receiver) && pod.dns_role.is_none());
        return Some((
            Claimant::HostPort(pod.filter(|_| model.is_local(failure.address()))?),
            hit,
        ));
    };
    let is_another = match failure.hop() {
        Hop::Service => model.facts.dns_service().is_some_and(|own| {
            own.addresses.contains(&failure.address())
                && (own.namespace.as_str(), own.name.as_str()) != (namespace, name)
        }),
        Hop::Api => (namespace, name) != ("default", "kubernetes"),
        _ => !failure.target.is_virtual,
    };
    is_another.then_some((Claimant::Service(namespace, name), hit))
}

pub(super) fn is_claimed<'m>(model: &Model<'m>, failure: &Failure<'m>) -> bool {
    claimant(model, failure).is_some()
}

pub fn detect<'m>(model: &'m Model<'m>) -> Option<Hypothesis> {
    let explained = matching(&failure::all(model), |failure| is_claimed(model, failure));
    // A Service's query fails too where it is the DNS pod's address that is taken.
    let first = explained
        .iter()
        .min_by_key(|failure| failure.hop() != Hop::Endpoint)?;
    let ((claimant, hit), address) = (claimant(model, first)?, first.address());
    let (subject, who, fix) = match claimant {
        Claimant::Service(namespace, name) => (
            format!("service/{namespace}/{name}"),
            format!("the Service {namespace}/{name}"),
            Fix::new(
                Affects::Cluster,
                format!(
                    "take {address} out of its externalIPs or its load balancer; if it is meant \
                     to have it, get its pods to answer"
                ),
            )
            .run(Object::new(model.facts, namespace, "service", name).edit()),
        ),
        Claimant::HostPort(pod) => (
            format!("pod/{}", pod.full_name()),
            format!("the hostPort of pod {}", pod.full_name()),
            Fix::new(
                Affects::Pod,
                format!("give that hostPort a hostIP other than {address}, or another port"),
            ),
        ),
    };
    let message = format!(
        "pods cannot reach {}: {who} takes what is sent to {}",
        victims(&explained),
        first.target.address
    );
    let finding = Hypothesis::new(Reason::DnsAddressClaimed, subject, message)
        .stops(&explained)
        .in_cluster()
        .observed(hit.place(), hit.quoted())
        .with_evidence(trace_words::evidence(model, first.flow));
    Some(finding.fix(fix))
}
