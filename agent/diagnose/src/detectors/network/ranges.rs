//! A pod range that swallows an outside address, or that nothing masquerades.

use std::net::IpAddr;

use ipnet::IpNet;
use node53_facts::{
    ComponentKind, Hop, Outcome,
    known::{data_planes::PodRoutes, footprints::NetworkPart},
};
use node53_netfilter::Verdict;

use super::failure::{Failure, matching};
use crate::{
    detectors::{
        lifecycle::with_error_of,
        network::failure,
        steps::{Placed, netfilter::add_iptables},
    },
    hypothesis::{Effect, Hypothesis, Rank},
    model::{Model, trace::Place},
    report::{Affects, Fix, Need, Reason},
};

entries! {
    PodRangeOverlap =>
        "An upstream DNS server's address is inside the pod CIDR, so queries to it never leave the pod network.",
        "A probe of the server fails, and its address is in the pod CIDR but belongs to no pod.",
        "Use another upstream, or change the pod CIDR.";

    MasqueradeMissing =>
        "A DNS pod's queries leave the node without source NAT, and the upstream has no route back to the pod's IP.",
        "The upstream answers the node but not the pod, and no rule masquerades the pod's packets.",
        "Correct the CIDR that the CNI masquerades. If the CNI has no agent, masquerade the pod CIDR yourself.";
}

pub fn detect<'m>(model: &'m Model<'m>) -> Vec<Hypothesis> {
    let failures = failure::stopped(model);
    overlap(model, &failures)
        .into_iter()
        .chain(masquerade_missing(model, &failures))
        .collect()
}

fn goes_outside(failure: &Failure) -> bool {
    matches!(failure.hop(), Hop::Upstream | Hop::Api)
}

/// A pod range that holds the address, although the address is no pod's and not this node's.
fn overlapping_range(model: &Model, address: IpAddr) -> Option<IpNet> {
    let uplink = model.uplink(address.is_ipv6());
    // Through the uplink, the overlap does harm only by keeping the packet from being masqueraded.
    let by_uplink = model.link_to(address).map(|link| link.index) == uplink.map(|link| link.index);
    let is_shared_by_design = by_uplink && model.data_plane.pod_routes == PodRoutes::Network;
    let range = model
        .pod_ranges()
        .into_iter()
        .filter(|range| range.contains(&address))
        .max_by_key(IpNet::prefix_len);
    range
        .filter(|_| !(model.is_pod_here(address) || model.is_local(address) || is_shared_by_design))
}

fn overlap<'m>(model: &Model, failures: &[Failure<'m>]) -> Option<Hypothesis> {
    let overlapping = |failure: &Failure| {
        let mut outside = failure
            .destinations()
            .into_iter()
            .filter(|_| goes_outside(failure));
        outside.find_map(|address| Some((address, overlapping_range(model, address)?)))
    };
    let explained = matching(failures, |failure| overlapping(failure).is_some());
    let (address, range) = overlapping(explained.first()?)?;
    let is_upstream = explained[0].hop() == Hop::Upstream;
    let what = if is_upstream {
        "upstream"
    } else {
        "API server"
    };
    let message = format!(
        "the {what} {address} lies inside the pod range {range}, so a pod's packets for it stay \
         in the pod network"
    );
    let move_upstream = Fix::new(
        Affects::Node,
        "use an upstream outside that range, in kubelet's resolvConf or in the Corefile",
    );
    let move_range = Fix::new(
        Affects::Cluster,
        "move the pod range off the host's network",
    )
    .risk("Every pod in the cluster has to be recreated.");
    let finding = Hypothesis::new(
        Reason::PodRangeOverlap,
        format_args!("address/{address}"),
        message,
    )
    .stops(&explained)
    .on_node("the pod range", range)
    .observed_if(
        format_args!("the route to {address}"),
        model
            .link_to(address)
            .map(|link| format!("leads to {}", link.name)),
    )
    .fixes(is_upstream.then_some(move_upstream))
    .fix(move_range);
    Some(finding)
}

fn leaves_unmasqueraded(model: &Model, failure: &Failure) -> bool {
    let is_bare = failure.walked().is_some_and(|walked| {
        matches!(walked.walk.verdict, Verdict::Accepts)
            && walked.walk.requests.iter().all(|request| !request.snat)
    });
    let leaves = failure
        .destinations()
        .iter()
        .any(|&address| !model.is_local(address));
    let may_have_left = failure.traced().is_none_or(|traced| {
        traced.obstacle.is_none() && traced.place().is_none_or(|place| place == Place::LeftNode)
    });
    let is_lost =
        goes_outside(failure) && failure.probe.outcome == Outcome::Timeout && may_have_left;
    is_lost
        && failure.answers_the_node() == Some(true)
        && is_bare
        && leaves
        && !model.is_in_uplink_subnet(failure.source)
}

fn masquerade_missing<'m>(model: &Model, failures: &[Failure<'m>]) -> Option<Hypothesis> {
    let is_visible = model.facts.rules.get()?.unread.is_empty() && model.shows_nat();
    let explained = matching(failures, |failure| {
        is_visible && leaves_unmasqueraded(model, failure)
    });
    let (source, address) = explained
        .first()
        .map(|first| (first.source, first.address()))?;
    let range = model.pod_range_of(source);
    let tool = if range.addr().is_ipv6() {
        "ip6tables"
    } else {
        "iptables"
    };
    let message = format!(
        "packets from {source} leave this node with the pod's address, and {address} has no way \
         to answer it"
    );
    let rule = format!("-s {range} ! -d {range} -j MASQUERADE");
    let fix = Fix::new(
        Affects::Node,
        "masquerade the pod range on its way out of the cluster",
    )
    .run(add_iptables(&format!("{tool} -t nat"), "POSTROUTING", None, &rule).in_node(model.facts))
    .needs(Need::Unowned(NetworkPart::Masquerade))
    .risk(
        "This lasts until the next boot: correct the range that the CNI masquerades too (ipMasq, \
         flannel's Network, Calico's natOutgoing).",
    );
    let claim = Hypothesis::new(
        Reason::MasqueradeMissing,
        format_args!("range/{range}"),
        message,
    )
    .stops(&explained);
    // Where the network routes pods, a healthy node does not masquerade them either.
    let found = claim
        .ranked(Rank::Fallback)
        .depends_on([Effect::PodNetwork])
        .observed(address, "answers the node, and not the pod")
        .on_node_if(model.data_plane.pod_routes != PodRoutes::Network)
        .observed("the NAT rules", format_args!("none masquerades {source}"));
    Some(with_error_of(
        model,
        ComponentKind::CniAgent,
        found.fix(fix),
    ))
}
