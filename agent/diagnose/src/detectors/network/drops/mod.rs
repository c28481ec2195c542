//! What following a lost probe has found on this node, other than a firewall's rule.

mod circle;
pub mod gateway;
mod links;
mod reverse_path;
pub mod rewritten;
pub mod routing;
mod tc;
pub mod unnamed;

use node53_facts::ComponentKind;

use super::failure::{Failure, matching};
use crate::{
    detectors::{commands::in_node, lifecycle::with_error_of, network::failure, trace_words},
    hypothesis::{Effect, Hypothesis, Rank},
    model::{Model, trace::Obstacle},
    report::{Affects, Evidence, Fix, Reason},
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

pub fn detect<'m>(model: &'m Model<'m>) -> Vec<Hypothesis> {
    obstacles(model, &failure::stopped_or_unhealthy(model))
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
        Ipsec(_) | Circle(_) => Reason::PacketDropped,
        // A host that is down does this, and the symptom says so.
        Unresolved { .. } => return None,
    })
}

/// Whether it met an obstacle that is more than how a missing route to pods shows.
pub fn has_other_obstacle(model: &Model, failure: &Failure) -> bool {
    named_reason(failure).is_some() && !may_be_missing_route(model, failure)
}

/// A CNI's own filter is no obstacle while it may only be enforcing a policy.
fn named_reason(failure: &Failure) -> Option<Reason> {
    failure
        .obstacle()
        .and_then(reason_of)
        .filter(|_| failure.blames_node() || !failure.target.may_be_policy)
}

/// A wide route that discards is what every node is left with for a deleted Node's pods.
fn may_be_deleted_node(model: &Model, failure: &Failure) -> bool {
    let Some(Obstacle::Route(fault)) = failure.obstacle() else {
        return false;
    };
    let to = fault.question.destination;
    may_be_missing_route(model, failure)
        && model.endpoint_at(to).is_some()
        && !model.is_pod_here(to)
        && model.overriding_discard(to).is_none()
        && model.sign_of_lost_route(to).is_none()
}

fn may_be_missing_route(model: &Model, failure: &Failure) -> bool {
    match failure.obstacle() {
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
pub fn obstacles<'m>(model: &Model, failures: &[Failure<'m>]) -> Vec<Hypothesis> {
    let mut reasons: Vec<Reason> = failures.iter().filter_map(named_reason).collect();
    reasons.sort();
    reasons.dedup();
    let cause = |wanted: Reason| {
        let mut explained = matching(failures, |failure| named_reason(failure) == Some(wanted));
        explained.sort_by_key(|failure| !failure.blames_node());
        word(model, wanted, &explained)
    };
    reasons.into_iter().filter_map(cause).collect()
}

fn word(model: &Model, reason: Reason, explained: &[Failure]) -> Option<Hypothesis> {
    let all: Vec<&Obstacle> = explained
        .iter()
        .filter_map(|failure| failure.obstacle())
        .collect();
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
        Obstacle::Circle(links) => circle::word(model, links),
        _ => links::word(model, &all)?,
    };
    let cause = trace_words::of_obstacle(model, first);
    let message = format!(
        "{} cannot reach {}: {cause}",
        super::failure::senders(explained),
        super::failure::victims(explained)
    );
    let mut seen = [evidence, trace_words::evidence(model, failure.flow)].concat();
    if seen.is_empty() {
        seen.push(Evidence::observed("the kernel", cause));
    }
    let found = Hypothesis::new(reason, subject, message)
        .stops(explained)
        .ranked(Rank::Fallback)
        .with_evidence(seen)
        .on_node_if(failure.blames_node() && !may_be_deleted_node(model, failure))
        .fixes(fixes);
    Some(match reason {
        Reason::NeighborEntryWrong => {
            with_error_of(model, ComponentKind::CniAgent, found).depends_on([Effect::PodNetwork])
        }
        Reason::RouteDrops => found.depends_on([Effect::PodNetwork]),
        _ => found,
    })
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
