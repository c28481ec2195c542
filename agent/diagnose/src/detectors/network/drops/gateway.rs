//! ARP or NDP fails between the node and its own pods. A tenant can arrange that for itself.

use std::net::IpAddr;

use crate::{
    detectors::{
        commands::in_node,
        network::{
            failure,
            failure::{Failure, matching, victims},
        },
        steps::{Placed, kernel},
        trace_words,
    },
    hypothesis::{Effect, Hypothesis, Rank},
    model::{Model, SenderClass, is_one_tenant, path::Flow, trace::Obstacle},
    report::{Affects, Fix, Reason},
};

fn unanswered(model: &Model, flow: &Flow) -> Option<IpAddr> {
    match *flow.obstacle()? {
        Obstacle::Unresolved {
            link: None,
            address,
        } => Some(address).filter(|&own| model.is_local(own)),
        // The pod has just sent the query, so it is there.
        Obstacle::Unresolved { address, .. } => {
            Some(address).filter(|&own| Some(own) == flow.source() && model.is_pod_here(own))
        }
        _ => None,
    }
}

/// The sysctl that keeps the node from answering this pod.
fn ignoring(model: &Model, failure: &Failure) -> Option<String> {
    unanswered(model, failure.flow).filter(|&own| own.is_ipv4() && model.is_local(own))?;
    let link = &model.link_to(failure.source)?.name;
    let name = model
        .facts
        .datapath
        .get()?
        .ignoring_arp
        .iter()
        .find(|&name| name == link || name == "all")?;
    Some(format!(
        "net.ipv4.conf.{}.arp_ignore",
        name.replace('.', "/")
    ))
}

pub fn detect<'m>(model: &'m Model<'m>) -> Option<Hypothesis> {
    let explained = matching(&failure::stopped(model), |failure| {
        unanswered(model, failure.flow).is_some()
    });
    let first = explained.first()?;
    let (address, evidence) = (
        unanswered(model, first.flow)?,
        trace_words::evidence(model, first.flow),
    );
    let claim = |flaw: String| {
        let message = format!("pods cannot reach {}: {flaw}", victims(&explained));
        Hypothesis::new(Reason::PacketDropped, "gateway", message)
            .stops(&explained)
            .depends_on([Effect::PodNetwork])
    };
    if let Some(key) = ignoring(model, first) {
        let fix = Fix::new(
            Affects::Node,
            "let the node answer ARP, here and in the file that sets the sysctl",
        )
        .run(kernel::sysctl(&key, 0, 8).in_node(model.facts));
        let finding = claim(format!(
            "{key} is 8, so this node answers no pod that asks for {address}"
        ))
        .on_node(key, 8);
        return Some(finding.with_evidence(evidence).fix(fix));
    }
    let mut flows = explained.iter().flat_map(|failure| &failure.target.flows);
    let hits_system_pod = flows.any(|own| {
        own.pod.is_some()
            && own.sender_class() != SenderClass::Tenant
            && unanswered(model, own).is_some()
    });
    if !hits_system_pod && is_one_tenant(explained.iter().filter_map(|failure| failure.pod)) {
        return None;
    }
    let claim = claim(format!(
        "this node and its pods do not learn each other's MAC addresses, such as that of {address}"
    ));
    let finding = claim
        .ranked(Rank::LastResort)
        .with_evidence(evidence)
        .on_node_if(hits_system_pod);
    let fix = Fix::new(
        Affects::Node,
        "look for a rule that drops ARP or NDP, and at arp_ignore and arp_filter",
    )
    .read_all(
        ["nft list tables", "sysctl -ar 'arp_(ignore|filter)'"]
            .map(|command| in_node(model.facts, command)),
    );
    Some(finding.fix(fix))
}
