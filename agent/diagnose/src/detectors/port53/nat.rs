//! A NAT rule that takes the host's queries away from its own resolver.

use node53_facts::Hop;
use node53_netfilter::Hook;

use crate::{
    hypothesis::Hypothesis,
    model::Model,
    report::{Affects, Fix, Reason},
};

entries! {
    PortCapturedByNat =>
        "A `hostPort` or LoadBalancer NAT rule for port 53 redirects the host's queries away from its local resolver. Such a rule has no socket, so `ss` does not show it.",
        "A query is sent to the host's resolver, and conntrack says which address received it.",
        "Give the hostPort a `hostIP`, or the Service another port.";
}

pub fn detect(model: &Model) -> Option<Hypothesis> {
    let mut probes = model.probes(Hop::HostResolver);
    let (probe, receiver) = probes.find_map(|probe| Some((probe, probe.redirected_to?)))?;
    let resolver = probe.question.target.ip();
    let pod = model
        .networked_pods()
        .find(|pod| pod.addresses.contains(&receiver));
    let taker = pod.map_or(receiver.to_string(), |pod| {
        format!("pod {}", pod.full_name())
    });
    let message =
        format!("a NAT rule for port 53 sends the host's queries for {resolver} to {taker}");
    let mut finding = Hypothesis::new(
        Reason::PortCapturedByNat,
        format_args!("address/{resolver}"),
        message,
    )
    .on_node(
        format_args!("a query to {resolver}"),
        format_args!("went to {receiver}, by conntrack"),
    );
    let rule = model
        .firewall
        .as_ref()
        .and_then(|firewall| firewall.walk_probe(probe)?.translated_by);
    if let Some(hit) = rule.filter(|hit| hit.hook == Hook::Output) {
        finding = finding.observed(hit.place(), hit.quoted());
    }
    let fix = format!(
        "give the hostPort of {taker} a hostIP that is not loopback, or give it or its \
         LoadBalancer Service another port"
    );
    Some(finding.fix(Fix::new(Affects::Pod, fix)))
}
