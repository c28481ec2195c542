//! A pod that has lost the route back to it, among pods that each have one. No packet is needed.

use std::net::IpAddr;

use node53_facts::{Link, Pod, Route, text::list};

use crate::{
    detectors::{
        steps::cluster::{BARE_PODS, recreate},
        trace_words,
    },
    hypothesis::Hypothesis,
    model::Model,
    report::{Affects, Fix, Reason},
};

/// A pod whose probe has been answered has a way back, and one whose probe fails is explained with
/// that probe.
pub fn detect(model: &Model) -> Option<Hypothesis> {
    let is_judged = |pod: &Pod| {
        let mut flows = model.path.lookups().filter(|flow| flow.is_from(pod));
        flows.any(|flow| !flow.is_failing() || flow.blames_node())
    };
    let pods: Vec<&Pod> = model
        .networked_pods()
        .filter(|pod| pod.dns_role.is_none() && !is_judged(pod))
        .collect();
    among(model, &pods)
}

pub fn among(model: &Model, pods: &[&Pod]) -> Option<Hypothesis> {
    let network = model.facts.network.get()?;
    let has_own_route = |address: IpAddr| {
        let route = network
            .route_to(address)
            .filter(|route| is_to_one_address(route));
        route
            .and_then(|route| model.link_at(route.device?))
            .is_some_and(Link::is_pair)
    };
    let leads_away = |address: IpAddr| {
        let uplink = model.uplink(address.is_ipv6()).map(|link| link.index);
        network
            .route_to(address)
            .is_none_or(|route| route.device.is_none() || route.device == uplink)
    };
    let is_usual = |address: IpAddr| {
        let mut others = model.networked_pods().flat_map(|pod| &pod.addresses);
        others.any(|&other| other.is_ipv4() == address.is_ipv4() && has_own_route(other))
    };
    // A pod that deletes its own link takes the route with it, and leaves no link behind.
    let bare: Vec<&Link> = model
        .links()
        .filter(|link| is_unrouted_pair(model, link))
        .collect();
    bare.first()?;
    let unrouted = pods.iter().filter_map(|&pod| {
        Some((
            pod,
            *pod.addresses
                .iter()
                .find(|&&own| leads_away(own) && is_usual(own))?,
        ))
    });
    let (pods, addresses): (Vec<&Pod>, Vec<IpAddr>) = unrouted.unzip();
    let (first, names) = (
        *addresses.first()?,
        list(pods.iter().map(|pod| pod.full_name())),
    );
    let message = format!(
        "this node has no route to the pod {names} at {}, so no reply reaches it",
        list(&addresses)
    );
    let route = network.route_to(first).map_or("none".to_owned(), |route| {
        trace_words::of_route(model, route)
    });
    let fix = Fix::new(
        Affects::Pod,
        "recreate the pod, so that the CNI writes its route anew",
    );
    Some(
        Hypothesis::new(
            Reason::PodRouteMissing,
            format_args!("pod/{}", pods[0].full_name()),
            message,
        )
        .on_node(format_args!("the route to {first}"), route)
        .observed("other pods here", "each have a route to their own link")
        .observed(
            "links with no route",
            list(bare.iter().map(|link| &link.name)),
        )
        .fix(fix.run_all(recreate(model.facts, pods)).risk(BARE_PODS)),
    )
}

fn is_to_one_address(route: &Route) -> bool {
    route.destination.prefix_len() == route.destination.max_prefix_len()
}

/// The node's end of a pod's pair may have the gateway's address, and its route.
fn is_unrouted_pair(model: &Model, link: &Link) -> bool {
    let is_its_own = |address: IpAddr| match address {
        IpAddr::V6(own) if own.is_unicast_link_local() || own.is_multicast() => true,
        _ => model.is_local(address),
    };
    let mut routes = model
        .routes()
        .filter(|route| route.device == Some(link.index));
    link.is_pair()
        && link.up
        && link.master.is_none()
        && routes.all(|route| is_its_own(route.destination.addr()))
}
