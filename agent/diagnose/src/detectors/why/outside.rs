//! A name that cluster DNS has to ask others for.

use node53_facts::{
    NOERROR, NXDOMAIN,
    stub::{Query, Reply},
};

use super::{Inquiry, chain, describe::shown};
use crate::{
    detectors::{corefile_words, lookup::names},
    hypothesis::Hypothesis,
    model::lookup::{Fault, Name, Purpose},
    report::{Affects, Fix, Reason},
};

/// What keeps cluster DNS from knowing its own names.
const CLUSTER_FAULTS: &[Reason] = &[
    Reason::DnsServiceUnreachable,
    Reason::DnsEndpointUnreachable,
    Reason::ClusterDomainMismatch,
    Reason::ClusterZoneNotServed,
    Reason::ApiServiceUnreachable,
    Reason::ApiAccessDenied,
];

pub fn names<'a>(inquiry: &Inquiry<'_, 'a>) -> Vec<Name<'a>> {
    let lookups = inquiry.lookups();
    inquiry
        .case
        .outside_names()
        .iter()
        .map(|name| lookups.name(name, Purpose::Host, Vec::new()))
        .collect()
}

fn word(inquiry: &Inquiry, name: &Name, fault: &Fault) -> Hypothesis {
    names::word(&inquiry.lookups(), name, fault)
}

/// Something behind cluster DNS that is broken, and not merely a name that nobody has.
pub fn fault(inquiry: &Inquiry) -> Option<Vec<Hypothesis>> {
    let all = names(inquiry);
    // Many servers give an error for a single label.
    let meant = all.iter().filter(|name| name.text.contains('.'));
    let (name, fault) = meant
        .filter_map(|name| Some((name, name.fault()?)))
        .find(|(_, fault)| !matches!(fault, Fault::Unknown))?;
    let is_root_route = matches!(fault, Fault::Fails { .. }) && !name.is_in_stub_zone();
    let on_node = inquiry
        .node_cause(&[Reason::UpstreamUnreachable])
        .filter(|cause| is_root_route && cause.reason != Reason::UpstreamUnreachable);
    Some(chain(on_node, word(inquiry, name, &fault)))
}

pub fn explain(inquiry: &Inquiry) -> Option<Vec<Hypothesis>> {
    let case = inquiry.case;
    let is_clusters = case.service_name().is_explicit || case.service().is_some();
    let unknown = || {
        let name = names(inquiry)
            .into_iter()
            .next()
            .filter(|name| name.text.contains('.') && !name.works())?;
        Some(vec![word(inquiry, &name, &name.fault()?)])
    };
    if is_clusters {
        None
    } else {
        fault(inquiry).or_else(unknown)
    }
}

/// The reply that ended the lookup, and the next thing to look at.
pub fn last_resort(inquiry: &Inquiry) -> Vec<Hypothesis> {
    let (case, sent) = (inquiry.case, &inquiry.case.lookup().sent);
    let error = sent.iter().find(|(query, reply)| {
        query.name.contains('.') && !matches!(reply.code(), Some(NOERROR | NXDOMAIN))
    });
    let full = case.service_full_name();
    let meant = sent.iter().find(|(query, _)| {
        query
            .name
            .eq_ignore_ascii_case(full.as_deref().unwrap_or(case.bare_name()))
    });
    let is_unexpected = error.is_some() || case.service().is_some();
    let cause = inquiry.node_cause(CLUSTER_FAULTS).filter(|_| is_unexpected);
    if let Some(finding) = error
        .or(meant)
        .filter(|_| is_unexpected && cause.is_none())
        .and_then(|own| overridden(inquiry, own))
    {
        return vec![finding];
    }
    let (message, next) = match (error.or(meant).or(sent.first()), case.service()) {
        (None, _) => (
            "the options of the pod's resolv.conf let it send no query".to_owned(),
            "correct attempts and timeout in the pod's dnsConfig",
        ),
        (Some((query, reply)), service) => {
            let said = format!(
                "the answer of {} for {} is {reply}",
                query.server,
                shown(&query.name)
            );
            match (service, error) {
                (Some(_), None) if case.kind.is_some() => (
                    said,
                    "a Service has A, AAAA and SRV records, and its address a PTR record",
                ),
                (Some(own), None) if !own.addresses.is_empty() && case.compared.is_none() => (
                    format!("the Service has only just been made, and {said}"),
                    "ask again in a minute: cluster DNS keeps the answer that a name does not exist",
                ),
                (Some(_), _) => (
                    format!("the Service exists, and yet {said}"),
                    "look at the Corefile's kubernetes plugin, and at the DNS pods' logs",
                ),
                (None, Some(_)) => (
                    said,
                    "run node53 check on a DNS pod's node, and look at that pod's log",
                ),
                (None, None) => (
                    said,
                    "correct the name, or create the Service or the record",
                ),
            }
        }
    };
    let finding = Hypothesis::new(
        Reason::NameNotFound,
        format_args!("name/{}", case.bare_name()),
        message,
    )
    .fix(Fix::new(Affects::Cluster, next));
    chain(cause, finding)
}

/// A line of the Corefile that can have given this reply.
fn overridden(inquiry: &Inquiry, (query, reply): &(Query, Reply)) -> Option<Hypothesis> {
    let lookups = inquiry.lookups();
    let forwarding = lookups
        .forwarding
        .as_ref()
        .filter(|_| inquiry.case.is_cluster_dns(query.server))?;
    let chain = forwarding.route(&query.name, query.kind).chain;
    let (overrides, name) = (chain.lines_behind(&reply.outcome), shown(&query.name));
    let message = corefile_words::blame(&overrides, &name);
    let finding = Hypothesis::new(Reason::ClusterZoneNotServed, "corefile", message)
        .in_cluster()
        .observed(name, reply)
        .with_evidence(corefile_words::evidence(&overrides))
        .fix(names::in_corefile(
            &lookups,
            corefile_words::remedy(&overrides),
        ));
    (!overrides.is_empty() && lookups.is_in_cluster(&query.name)).then_some(finding)
}
