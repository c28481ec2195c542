//! What following a lost probe has found on this node, other than a firewall's rule.

pub mod gateway;
mod links;
mod reverse_path;
pub mod rewritten;
pub(super) mod routing;
mod tc;
pub mod unnamed;

use std::net::IpAddr;

use node53_facts::{Hop, known::drops, text::quote};

use super::failure::{Cause, Failure, matching, worst};
use crate::{
    detectors::{commands::in_node, trace_words},
    model::{
        Model, Walked,
        trace::{Gate, Obstacle, Place},
    },
    report::{Affects, Claim, Evidence, Finding, Fix, Reason},
};

entries! {
    LinkDown =>
        "A network interface between a pod and DNS is down, or a bridge port is not forwarding.",
        "A probe is lost, and an interface or bridge port on its path is down, has no carrier, is blocked, locked or isolated, or is detached from its bridge. If all DNS pods run on this node, the tunnel to the other nodes is checked too.",
        "Bring the interface up, or set the bridge port to forwarding.";

    RouteDrops =>
        "An `ip rule` or a route drops pods' packets or sends them the wrong way. VPN clients often add such rules, and Docker's subnets often overlap others.",
        "A probe is lost, and the kernel's route lookup for its source, interface and mark fails or picks the wrong next hop.",
        "Send the pods' traffic to the main table ahead of that rule, or delete the route. If it is the CNI's, restart the CNI's agent. If it leads into an encrypted tunnel, repair the tunnel or change its ranges.";

    ReversePathFilterDrops =>
        "`rp_filter` drops pods' packets, because they arrive on one interface and the route back uses another.",
        "A probe is lost, the kernel's route lookup rejects it, and the route to its source uses another interface.",
        "Set `rp_filter` to loose mode (2), or turn it off for interfaces that have no address.",
        "kernel, with log_martians on": "IPv4: martian source";

    NeighborEntryWrong =>
        "An ARP or FDB entry sends pods' packets to the wrong place, or a VXLAN interface has no entry for another node.",
        "A probe is lost, and the entry for its next hop is missing, or differs from the pod's own MAC address or port.",
        "Delete the entry, or restart the CNI's agent.";

    TrafficControlDrops =>
        "A tc filter, a qdisc or an XDP program on an interface drops pods' packets.",
        "A probe is lost at that interface, and the kernel's drop reason or the interface's counters confirm it.",
        "Remove it, or change it in the tool that installed it. Never remove a CNI's program: change the policy that it enforces.";
}

fn obstacle<'m>(failure: &Failure<'m>) -> Option<&'m Obstacle<'m>> {
    failure.traced()?.obstacle.as_ref()
}

fn reason_of(obstacle: &Obstacle) -> Option<Reason> {
    use Obstacle::*;
    Some(match obstacle {
        LinkDown(_) | NoCarrier(_) | PortState(..) | PortLocked(_) | Detached(..)
        | PortsIsolated(..) => Reason::LinkDown,
        Route(_) => Reason::RouteDrops,
        ReversePath { .. } => Reason::ReversePathFilterDrops,
        WrongNeighbor(..) | WrongPort(..) | NoTunnelPeer(..) => Reason::NeighborEntryWrong,
        Filters(..) | Xdp(..) | Queue(..) => Reason::TrafficControlDrops,
        Ipsec(_) => Reason::PacketDropped,
        // A host that is down does this, and the symptom says so.
        Unresolved { .. } => return None,
    })
}

/// Whether the obstacle is only how a missing route to pods shows.
pub fn may_be_missing_route(model: &Model, failure: &Failure) -> bool {
    match obstacle(failure) {
        Some(Obstacle::Route(fault)) => {
            !fault.is_by_policy()
                && fault.route.is_none_or(|route| {
                    route.device.is_none() || route.destination.prefix_len() == 0
                })
        }
        Some(Obstacle::ReversePath { source, .. }) => model.lacks_route_to(*source),
        Some(Obstacle::LinkDown(link)) => link.is_bridge(),
        _ => false,
    }
}

/// One finding for each kind of obstacle: a fault is one, however many hops it breaks.
pub fn obstacles<'m>(model: &Model, failures: &[Failure<'m>]) -> Vec<Cause<'m>> {
    let reason = |failure: &Failure| {
        obstacle(failure)
            .and_then(reason_of)
            .filter(|_| failure.attempt.blames_node() || !failure.target.may_be_policy)
    };
    let mut reasons: Vec<Reason> = failures.iter().filter_map(reason).collect();
    reasons.sort();
    reasons.dedup();
    let cause = |wanted: Reason| {
        let mut explained = matching(failures, |failure| reason(failure) == Some(wanted));
        explained.sort_by_key(|failure| !failure.attempt.blames_node());
        Some((word(model, wanted, &explained)?, explained))
    };
    reasons.into_iter().filter_map(cause).collect()
}

fn word(model: &Model, reason: Reason, explained: &[Failure]) -> Option<Finding> {
    let all: Vec<&Obstacle> = explained.iter().filter_map(obstacle).collect();
    let (first, failure) = (*all.first()?, explained.first()?);
    let (subject, evidence, fixes) = match first {
        Obstacle::Route(_) => routing::word(model, &all)?,
        Obstacle::ReversePath { .. } => reverse_path::word(model, &all)?,
        Obstacle::Filters(..) | Obstacle::Xdp(..) | Obstacle::Queue(..) => tc::word(model, first)?,
        Obstacle::Ipsec(_) => (
            "ipsec".to_owned(),
            Vec::new(),
            vec![list_ipsec_policies(model)],
        ),
        _ => links::word(model, &all)?,
    };
    let cause = trace_words::of_obstacle(model, first);
    let message = format!(
        "{} do not reach {}: {cause}",
        super::failure::senders(explained),
        super::failure::victims(explained)
    );
    let mut seen = [evidence, trace_words::evidence(model, failure.attempt)].concat();
    if seen.is_empty() {
        seen.push(Evidence::observed("the kernel", cause));
    }
    Some(
        scoped(
            Claim::new(reason, worst(explained), subject, message),
            failure,
            seen,
        )
        .fixes(fixes),
    )
}

fn scoped(claim: Claim, failure: &Failure, evidence: Vec<Evidence>) -> Finding {
    if failure.attempt.blames_node() {
        claim.on_node_given(evidence)
    } else {
        claim.undetermined().with_evidence(evidence)
    }
}

/// A finding's subject, its own evidence, and its fixes.
type Wording = (String, Vec<Evidence>, Vec<Fix>);

fn list_ipsec_policies(model: &Model) -> Fix {
    Fix::new(
        Affects::Node,
        "find the policy that covers the pods' addresses, and bring its tunnel up; narrow it only \
         if they are not meant to be encrypted",
    )
    .read(in_node(model.facts, "ip xfrm policy"))
}

/// Whether it died on this node, of nothing that has a name.
fn is_unnamed(model: &Model, failure: &Failure) -> bool {
    let has_receiver =
        !failure.target.is_virtual || failure.hop() == Hop::Api || !model.endpoints.is_empty();
    let is_refused_by_proxy = failure.walked().is_some_and(Walked::is_refused_by_proxy);
    let died_here = failure.traced().is_some_and(|traced| {
        traced.obstacle.is_none()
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
    matches!(failure.hop(), Hop::Service | Hop::Endpoint)
        && !destinations.is_empty()
        && destinations.iter().all(is_vacant)
}

/// A policy's drop looks the same, and so does kube-proxy's refusal while the rules are unread.
fn is_in_doubt(failure: &Failure) -> bool {
    let may_be_proxy = failure.target.is_virtual && failure.walked().is_none();
    !failure.attempt.blames_node() && (failure.target.may_be_policy || may_be_proxy)
}

/// The place is known, and at most the kernel's word for the cause.
pub fn unnamed<'m>(model: &Model, failures: &[Failure<'m>]) -> Option<Cause<'m>> {
    // One stray drop, such as a clash of NAT ports, does not explain queries that are seen to get
    // out.
    let gets_out = |address| {
        failures.iter().any(|other| {
            other.target.address == address
                && other.traced().and_then(|own| own.place()) == Some(Place::LeftNode)
        })
    };
    let mut explained = matching(failures, |failure| {
        is_unnamed(model, failure) && !gets_out(failure.target.address)
    });
    explained.sort_by_key(|failure| (!failure.attempt.blames_node(), is_in_doubt(failure)));
    let failure = explained.first().filter(|failure| !is_in_doubt(failure))?;
    let traced = failure.traced()?;
    let cause = trace_words::cause(model, failure.attempt)
        .map_or(String::new(), |cause| format!("; {cause}"));
    let message = format!(
        "pods do not reach {}: {}{cause}",
        super::failure::victims(&explained),
        trace_words::place(model, traced)?
    );
    let mut evidence = trace_words::evidence(model, failure.attempt);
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
    let finding = scoped(
        Claim::new(Reason::PacketDropped, worst(&explained), "packet", message),
        failure,
        evidence,
    )
    .fix(fix);
    Some((finding, explained))
}
