//! A probe that died on this node, of nothing that has a name.

use std::net::IpAddr;

use node53_facts::{Hop, known::drops, text::quote};

use super::tc;
use crate::{
    detectors::{
        commands::in_node,
        network::{
            failure,
            failure::{Failure, matching},
        },
        trace_words,
    },
    hypothesis::{Effect, Hypothesis, Rank},
    model::{
        Model,
        trace::{Gate, Place, receiver},
    },
    report::{Affects, Fix, Reason},
};

entries! {
    PacketDropped =>
        "Pods' packets are dropped on this node, and no more specific reason applies.",
        "A lost probe is captured on every interface. The finding gives the last interface that saw it, and the kernel's drop reason.",
        "Check what handles the packet after that interface.";
}

/// Whether it died on this node, of nothing that has a name.
fn is_unnamed(model: &Model, failure: &Failure) -> bool {
    let has_receiver = !failure.target.is_virtual
        || failure.hop() == Hop::Api
        || !model.endpoints.is_empty()
        || failure
            .flow
            .losses()
            .any(|probe| receiver(probe, true).is_some());
    let is_refused_by_proxy = failure.is_refused_by_proxy();
    let died_here = failure.traced().is_some_and(|traced| {
        traced.obstacle.is_none()
            && traced.enforcement.is_none()
            && traced.place() == Some(Place::OnNode)
            && !traced.may_have_left_encrypted(model)
    });
    died_here && has_receiver && !is_refused_by_proxy && !leads_to_no_pod(model, failure)
}

/// An endpoint that is out of date leads to an address of this node's range that no pod has.
fn leads_to_no_pod(model: &Model, failure: &Failure) -> bool {
    let is_vacant = |address: &IpAddr| {
        let is_in_range = model
            .local_subnets()
            .iter()
            .any(|subnet| subnet.contains(address));
        is_in_range && !model.is_pod_here(*address) && !model.is_local(*address)
    };
    let destinations = failure.destinations();
    failure.hop().is_of_clients() && !destinations.is_empty() && destinations.iter().all(is_vacant)
}

/// A policy's drop looks the same, and so does kube-proxy's refusal while the rules are unread.
fn is_in_doubt(failure: &Failure) -> bool {
    let may_be_proxy = failure.target.is_virtual && failure.walked().is_none();
    !failure.blames_node() && (failure.target.may_be_policy || may_be_proxy)
}

/// The place is known, and at most the kernel's word for the cause.
pub fn detect<'m>(model: &'m Model<'m>) -> Option<Hypothesis> {
    let failures = &failure::stopped(model);
    // One stray drop, such as a clash of NAT ports, does not explain queries that are seen to get
    // out.
    let gets_out = |address| {
        failures
            .iter()
            .any(|other| other.target.address == address && other.place() == Some(Place::LeftNode))
    };
    let mut explained = matching(failures, |failure| {
        is_unnamed(model, failure) && !gets_out(failure.target.address)
    });
    explained.sort_by_key(|failure| (!failure.blames_node(), is_in_doubt(failure)));
    let failure = explained.first().filter(|failure| !is_in_doubt(failure))?;
    let traced = failure.traced()?;
    let cause =
        trace_words::cause(model, failure.flow).map_or(String::new(), |cause| format!("; {cause}"));
    let message = format!(
        "pods cannot reach {}: {}{cause}",
        failure::victims(&explained),
        trace_words::place(model, traced)?
    );
    let mut evidence = trace_words::evidence(model, failure.flow);
    let links: Vec<u32> = traced
        .suspects
        .iter()
        .filter_map(|step| match step.gate {
            Gate::Ingress(link) | Gate::Egress(link) => Some(link),
            _ => None,
        })
        .collect();
    evidence.extend(
        links
            .iter()
            .filter_map(|&link| tc::programs_on(model, link)),
    );
    let is_netfilter = traced.ending.as_ref()?.reason() == Some(drops::NETFILTER);
    let fix = if is_netfilter {
        Fix::new(
            Affects::Node,
            "see whose counter rises: a rule on conntrack's state, or one of legacy ebtables",
        )
        .read(in_node(
            model.facts,
            "iptables-save -c | grep -E -- '-j (DROP|REJECT)'",
        ))
    } else {
        let show = |link: &u32| {
            in_node(
                model.facts,
                format!(
                    "ip -s -d link show dev {}",
                    quote(trace_words::link_name(model, None, *link))
                ),
            )
        };
        Fix::new(
            Affects::Node,
            "look at the links on that stretch, and at what changed on them last",
        )
        .read_all(links.iter().map(show))
    };
    let found = Hypothesis::new(Reason::PacketDropped, "packet", message)
        .stops(&explained)
        .ranked(Rank::LastResort)
        .depends_on([Effect::PodNetwork]);
    Some(
        found
            .with_evidence(evidence)
            .on_node_if(failure.blames_node())
            .fix(fix),
    )
}
