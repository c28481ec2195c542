//! A pod, here or on another node, that this node has no route to.

use std::net::IpAddr;

use ipnet::IpNet;
use node53_facts::{
    ComponentKind, Hop, Link, Route,
    known::{data_planes::PodRoutes, footprints::NetworkPart},
    text::quote,
};

use super::{
    drops::routing::delete_route,
    failure::{Failure, matching},
};
use crate::{
    detectors::{
        commands,
        commands::in_node,
        lifecycle::{restart_cni_agent, with_error_of},
        network::{drops, failure},
        steps::{
            Backup, Placed,
            cluster::{BARE_PODS, recreate},
            kernel,
            netfilter::add_iptables,
            words,
        },
        trace_words,
    },
    hypothesis::{Effect, Hypothesis},
    model::{Model, Setup, is_one_tenant},
    report::{Affects, Evidence, Fix, Need, Reason, Step},
};

entries! {
    PodRouteMissing =>
        "This node has no route to a DNS pod, back to its own pods, or back to another node's pods that ask its DNS pod.",
        "A probe fails or such a query comes in, and only the default route, or a blackhole or unreachable route, covers the address.",
        "Restart the CNI's agent. Add the route yourself only if no agent writes routes.";
}

pub fn detect<'m>(model: &'m Model<'m>) -> Option<Hypothesis> {
    let explained = matching(&failure::stopped(model), |failure| {
        unrouted(model, failure).is_some() && !drops::has_other_obstacle(model, failure)
    });
    let address = unrouted(model, explained.first()?)?;
    let finding = if let Some(route) = model.overriding_discard(address) {
        word_discard(model, route, address, &explained)
    } else if model.is_pod_here(address) {
        with_error_of(
            model,
            ComponentKind::CniAgent,
            word_own(model, address, &explained),
        )
    } else {
        with_error_of(
            model,
            ComponentKind::CniAgent,
            word_remote(model, address, &explained),
        )
    };
    Some(finding.depends_on([Effect::PodNetwork]))
}

fn unrouted(model: &Model, failure: &Failure) -> Option<IpAddr> {
    let plane = &model.data_plane;
    if plane.bypasses_forwarding {
        return None;
    }
    let is_ever_answered = || {
        model.path.flows().any(|flow| {
            flow.source() == Some(failure.source)
                && !flow.is_failing()
                && !model.is_local(failure.source)
        })
    };
    if model.lacks_route_to(failure.source) && (bridge(model).is_some() || !is_ever_answered()) {
        return Some(failure.source);
    }
    let pods = failure.destinations();
    let is_unrouted =
        failure.hop().is_of_clients() && pods.iter().all(|&pod| model.lacks_route_to(pod));
    let is_to_pods = failure.hop() == Hop::Endpoint || failure.target.is_virtual;
    let address = *pods.first().filter(|_| is_unrouted && is_to_pods)?;
    let is_networks_job =
        plane.pod_routes == PodRoutes::Network && model.sign_of_own_route(address).is_none();
    (!is_networks_job
        && !default_route_reaches_pods(model)
        && failure.answers_the_node() != Some(true))
    .then_some(address)
}

fn default_route_reaches_pods(model: &Model) -> bool {
    let mut answering = model
        .path
        .on(Hop::Endpoint)
        .filter(|target| target.best_answered().is_some())
        .map(|target| target.address.ip());
    answering.any(|address| !model.is_pod_here(address) && model.lacks_route_to(address))
}

fn bridge<'a>(model: &Model<'a>) -> Option<&'a Link> {
    model
        .facts
        .network
        .get()?
        .link(&model.cni.as_ref()?.bridge()?.name)
}

pub(super) fn route(model: &Model, address: IpAddr) -> Evidence {
    let route = match model
        .facts
        .network
        .get()
        .and_then(|network| network.route_to(address))
    {
        Some(route) if route.device.is_none() => format!("{} discards packets", route.destination),
        Some(route) if route.destination.prefix_len() > 0 => {
            format!("only {}, to the default gateway", route.destination)
        }
        Some(_) => "only the default route".to_owned(),
        None => "none".to_owned(),
    };
    Evidence::observed(format_args!("the route to {address}"), route)
}

pub(super) fn restart_agent(model: &Model) -> Fix {
    restart_cni_agent(model, "which owns the routes")
}

fn word_discard(
    model: &Model,
    route: &Route,
    address: IpAddr,
    explained: &[Failure],
) -> Hypothesis {
    let spelled = trace_words::of_route(model, route);
    let message = format!("the route \"{spelled}\" discards packets for the pod at {address}");
    Hypothesis::new(Reason::RouteDrops, "routes", message)
        .stops(explained)
        .on_node("the main table", spelled)
        .fix(delete_route(model, route))
}

fn word_own(model: &Model, address: IpAddr, explained: &[Failure]) -> Hypothesis {
    let message = format!("this node has no route to its own pod at {address}");
    let claim = Hypothesis::new(Reason::PodRouteMissing, "routes", message).stops(explained);
    let subnet = model
        .local_subnets()
        .into_iter()
        .find(|subnet| subnet.contains(&address));
    if let Some(gone) = model
        .cni
        .as_ref()
        .and_then(Setup::bridge)
        .filter(|_| bridge(model).is_none() && subnet.is_some())
    {
        let fix = Fix::new(
            Affects::Node,
            "recreate this node's pods; the plugin makes the bridge again for the first",
        )
        .run_all(recreate(model.facts, model.networked_pods()))
        .risk(BARE_PODS);
        return claim
            .on_node("the bridge", format_args!("{} is gone", gone.name))
            .with_evidence([route(model, address)])
            .fix(fix);
    }
    let Some((bridge, subnet)) = bridge(model).zip(subnet) else {
        // A pod can take its own link down, and its route goes with it.
        let pods = explained.iter().filter_map(|failure| failure.pod);
        return claim
            .with_evidence([route(model, address)])
            .on_node_if(!is_one_tenant(pods))
            .fix(restart_agent(model));
    };
    let name = quote(&bridge.name);
    let has_address = bridge
        .addresses
        .iter()
        .any(|own| subnet.contains(&own.addr()));
    // Unless told otherwise, the bridge plugin gives the bridge the first address.
    let first = subnet
        .hosts()
        .find(|&own| own != subnet.addr())
        .unwrap_or(subnet.addr());
    let step = match (bridge.up, has_address) {
        (false, _) => kernel::set_link_up(bridge),
        (true, false) => kernel::add(
            "ip addr",
            &format!("{first}/{} dev {name}", subnet.prefix_len()),
        ),
        (true, true) => kernel::add("ip route", &format!("{subnet} dev {name}")),
    };
    let fix = Fix::new(
        Affects::Node,
        "restore the bridge's route, and keep any network manager off that link",
    )
    .run(step.in_node(model.facts));
    claim
        .on_node_given([route(model, address)])
        .observed_if(
            "the bridge",
            (!bridge.up).then(|| format!("{} is down", bridge.name)),
        )
        .fix(fix)
}

fn word_remote(model: &Model, address: IpAddr, explained: &[Failure]) -> Hypothesis {
    let peer = model
        .endpoint_at(address)
        .and_then(|endpoint| endpoint.node.as_deref());
    let place = peer.map_or(String::new(), |peer| format!(" on {peer}"));
    let claim = |message: String| {
        Hypothesis::new(Reason::PodRouteMissing, "routes", message).stops(explained)
    };
    let finding = match model.sign_of_own_route(address) {
        Some(sign) => {
            let found = claim(format!(
                "this node has no route to the DNS pod at {address}{place}"
            ))
            .with_evidence([
                route(model, address),
                Evidence::inferred("it should have one", sign),
            ]);
            match model.sign_of_lost_route(address) {
                Some(sign) => found.on_node("it is this node's loss", sign),
                None => found.inferred(
                    "if that Node was deleted",
                    "every node lacks the route, and the endpoint goes within minutes",
                ),
            }
        }
        None => claim(format!(
            "this node has no route to the DNS pod at {address}{place}, unless the network routes \
             pods"
        ))
        .with_evidence([route(model, address)])
        .inferred(
            "if the network routes pods",
            "the default route is right, and the fault lies further on",
        ),
    };
    let by_hand = peer.filter(|_| address.is_ipv4());
    finding.fix(by_hand.map_or_else(
        || restart_agent(model),
        |peer| add_route(model, address, peer),
    ))
}

/// A worker's own credentials cannot read another Node, so the range comes from this node's, and
/// the peer's address from its name if kubectl cannot tell.
fn add_route(model: &Model, address: IpAddr, peer: &str) -> Fix {
    let own = model
        .local_subnets()
        .into_iter()
        .find(|subnet| subnet.addr().is_ipv4());
    let range = own
        .and_then(|own| IpNet::new(address, own.prefix_len()).ok())
        .map_or(address.into(), |range| range.trunc());
    let (kubectl, name) = (commands::kubectl(model.facts), quote(peer));
    let ask_cluster = format!(
        "{kubectl} get node {name} -o {} 2>/dev/null",
        quote("jsonpath={.status.addresses[0].address}")
    );
    let gateway = format!("\"$({ask_cluster} || getent ahostsv4 {name} | sed 's/ .*//;q')\"");
    let fix = if model.has_user_mode_network() {
        route_on_host(model, peer, range, &gateway)
    } else {
        route_in_node(model, peer, range, &gateway)
    };
    fix.needs(Need::Unowned(NetworkPart::PodRoutes)).risk(
        "It takes both nodes on one subnet, and lasts until the next boot: add it to the host's \
         network configuration too.",
    )
}

fn route_in_node(model: &Model, peer: &str, range: IpNet, gateway: &str) -> Fix {
    let facts = model.facts;
    let mut routes = facts.network.each(|network| &network.routes);
    let undo = match routes.find(|route| route.is_main() && route.destination == range) {
        Some(route) => format!(
            "ip route replace {}",
            words(&trace_words::of_route(model, route))
        ),
        None => format!("ip route delete {range}"),
    };
    let add = format!(
        "{} {gateway}",
        in_node(facts, format!("ip route replace {range} via"))
    );
    Fix::new(
        Affects::Node,
        format!("route the pod range of {peer} to it, here or in the cloud's routes"),
    )
    .run(Step::change(add, in_node(facts, undo)))
}

/// Behind slirp4netns or pasta, no other node is a neighbor. They send the packets anew, by the
/// host's routes, and bring replies back only to the node's own address.
fn route_on_host(model: &Model, peer: &str, range: IpNet, gateway: &str) -> Fix {
    let summary = format!(
        "on the host, outside the rootless node, route the pod range of {peer} to it, and \
         masquerade it inside; if {peer} is rootless too, install an overlay such as flannel's \
         VXLAN"
    );
    // The host's routes are not among the facts, so one that it has already is left alone.
    let add = Backup::on_node(&format!("host-route-{range}")).around(
        &format!("! ip route show exact {range} | grep -q ."),
        &format!("echo {range}"),
        &format!("ip route add {range} via {gateway}"),
        "xargs ip route delete",
    );
    let masquerade = add_iptables(
        "iptables -t nat",
        "POSTROUTING",
        Some(1),
        &format!("-d {range} -j MASQUERADE"),
    );
    let runs_on_host = model.facts.placement.enter_through.is_some();
    let fix = Fix::new(Affects::Node, summary);
    if runs_on_host {
        fix.run(add).run(masquerade.in_node(model.facts))
    } else {
        fix
    }
}
