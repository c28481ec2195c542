//! Bridged traffic that bypasses netfilter, so that replies from a DNS pod on the same bridge are
//! not translated back.

use node53_facts::{Hop, IPV4_BRIDGE_FILTER, IPV6_BRIDGE_FILTER, Link, Outcome, Unreadable};

use super::{
    boot,
    failure::{Failure, matching},
};
use crate::{
    detectors::{network::failure, steps::kernel},
    hypothesis::Hypothesis,
    model::{Model, SenderClass},
    report::{Affects, Evidence, Fix, Reason},
};

entries! {
    BridgeNetfilterDisabled =>
        "Traffic between pods on the same bridge bypasses netfilter. Replies then come from the DNS pod's IP instead of the Service's, and clients discard them.",
        "A probe is answered from the wrong address, and `bridge-nf-call-iptables` is 0 or missing.",
        "Load br_netfilter and set the sysctl, now and at boot.",
        "dig, nslookup": "reply from unexpected source";
}

pub fn detect<'m>(model: &'m Model<'m>) -> Result<Vec<Hypothesis>, Unreadable> {
    let (Some(sysctls), true) = (model.facts.sysctls.get(), model.is_member()) else {
        return Ok(Vec::new());
    };
    let (failures, mut causes) = (&failure::all(model), Vec::new());
    for (ipv6, key) in [(false, IPV4_BRIDGE_FILTER), (true, IPV6_BRIDGE_FILTER)]
        .into_iter()
        .filter(|&(ipv6, _)| model.has_pods(ipv6))
    {
        let value = sysctls.get(key).known()?.copied();
        let seen = failures.iter().find(|failure| match failure.probe.outcome {
            Outcome::WrongSource(source) => {
                source.is_ipv6() == ipv6 && model.link_to(source.ip()).is_some_and(Link::is_bridge)
            }
            _ => false,
        });
        if value != Some(1) && (seen.is_some() || would_break(model, value)) {
            let explained = matching(failures, |failure| {
                seen.is_some() && failure.hop() == Hop::Service
            });
            causes.push(word(model, key, value, seen).stops(&explained));
        }
    }
    Ok(causes)
}

fn would_break(model: &Model, value: Option<u64>) -> bool {
    let worked = model
        .path
        .tested_by()
        .is_some_and(|sender_class| sender_class < SenderClass::DnsPod);
    let has_dns_pod = model.facts.dns_pods.iter().any(|dns| !dns.pod.host_network);
    // On a rootless node, the missing module is the rootless check's to report.
    let is_prerequisite = value.is_none() && model.facts.prerequisites.get().is_some();
    model.needs_bridge_filter() && has_dns_pod && !worked && !is_prerequisite
}

fn word(model: &Model, key: &str, value: Option<u64>, seen: Option<&Failure>) -> Hypothesis {
    let state = if value.is_some() {
        format!("{key} is 0")
    } else {
        "br_netfilter is not loaded".to_owned()
    };
    let message = format!(
        "{state}, so a pod that asks the DNS pod beside it gets the reply from the wrong address"
    );
    let load = value.is_none().then(|| kernel::load_module("br_netfilter"));
    let fix = Fix::new(
        Affects::Node,
        "pass bridged traffic through netfilter, now and at boot",
    )
    .run_all(load.into_iter().flatten())
    .run_all(boot::turn_on(model.facts, key));
    Hypothesis::new(
        Reason::BridgeNetfilterDisabled,
        format_args!("sysctl/{key}"),
        message,
    )
    .on_node(
        key,
        value.map_or("missing".to_owned(), |value| value.to_string()),
    )
    .with_evidence(seen.map(|failure| {
        Evidence::observed(
            format_args!("a query to {}", failure.address()),
            &failure.probe.outcome,
        )
    }))
    .with_evidence(boot::line_that_turns_off(model.facts, key))
    .fix(fix)
}
