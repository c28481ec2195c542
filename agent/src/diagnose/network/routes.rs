//! Routes, ranges, masquerading and packet sizes.

use std::net::IpAddr;

use super::{Cause, Context, Failure, worst};
use crate::{
    diagnose::{cni, commands::in_node, hops},
    facts::{Hop, Outcome, Probe},
    firewall::Verdict,
    report::{Affects, Finding, Fix, Reason, Severity},
    text::{list, quote},
};

const VXLAN_OVERHEAD: u32 = 50;

impl Context<'_> {
    /// A pod range that holds the address, although the address is no pod's and not this node's.
    fn overlapping_range(&self, address: IpAddr) -> Option<ipnet::IpNet> {
        let is_pod = self.facts.pods.items().iter().any(|pod| pod.addresses.contains(&address));
        let by_uplink = self.network.link_to(address).map(|link| link.index)
            == self.network.uplink(address.is_ipv6()).map(|link| link.index);
        // Through the uplink, the overlap does harm only by keeping the packet from being masqueraded.
        let range = self
            .pod_ranges()
            .into_iter()
            .filter(|range| range.contains(&address))
            .max_by_key(|range| range.prefix_len());
        let is_shared_by_design = by_uplink && self.provider() == Some("aws-vpc");
        range.filter(|_| !(is_pod || self.network.is_local(address) || is_shared_by_design))
    }
}

pub fn overlap<'f, 'a>(node: &Context, failures: &[&'f Failure<'a>]) -> Option<Cause<'f, 'a>> {
    let overlapping = |failure: &Failure| {
        let outside =
            if matches!(failure.hop(), Hop::Upstream | Hop::Api) { failure.destinations(node) } else { Vec::new() };
        outside.into_iter().find_map(|address| Some((address, node.overlapping_range(address)?)))
    };
    let explained: Vec<&Failure> = failures.iter().copied().filter(|failure| overlapping(failure).is_some()).collect();
    let (address, range) = overlapping(explained.first()?)?;
    let what = if explained[0].hop() == Hop::Api { "API server" } else { "upstream" };
    let message = format!(
        "the {what} {address} lies inside the pod range {range}, so a pod's packets for it stay in the pod network"
    );
    let finding = Finding::new(Reason::PodRangeOverlap, worst(&explained), format_args!("address/{address}"), message)
        .observed("the pod range", range)
        .observed_if(
            format_args!("the route to {address}"),
            node.network.link_to(address).map(|link| format!("leads to {}", link.name)),
        )
        .fixes((what == "upstream").then(|| {
            Fix::new(Affects::Node, "use an upstream outside that range, in kubelet's resolvConf or in the Corefile")
        }))
        .fix(
            Fix::new(Affects::Cluster, "move the pod range off the host's network")
                .risk("Every pod in the cluster has to be recreated."),
        );
    Some((finding, explained))
}

pub fn route_missing<'f, 'a>(node: &Context, failures: &[&'f Failure<'a>]) -> Option<Cause<'f, 'a>> {
    let facts = node.facts;
    let has_no_route = |address: &IpAddr| {
        let route = node.network.route_to(*address);
        let delivers = route.is_some_and(|route| route.device.is_some() && route.destination.prefix_len() > 0);
        !delivers
            && !node.network.is_local(*address)
            && !node.is_in_uplink_subnet(*address)
            && node.provider() != Some("aws-vpc")
    };
    let unrouted = |failure: &Failure| {
        let pods =
            if matches!(failure.hop(), Hop::Service | Hop::Endpoint) { failure.destinations(node) } else { Vec::new() };
        let all_unrouted = !pods.is_empty() && pods.iter().all(has_no_route);
        Some(failure.source).filter(has_no_route).or(pods.first().copied().filter(|_| all_unrouted))
    };
    // A cloud's router knows the pod ranges, and then the default route is the right one.
    let default_route_works = hops::targets(facts).iter().any(|target| {
        let address = target.address().ip();
        let is_here = facts.pods.items().iter().any(|pod| pod.addresses.contains(&address));
        target.hop() == Hop::Endpoint && target.success().is_some() && !is_here && has_no_route(&address)
    });
    let explained: Vec<&Failure> =
        failures.iter().copied().filter(|failure| unrouted(failure).is_some() && !default_route_works).collect();
    let address = unrouted(explained.first()?)?;

    let route = match node.network.route_to(address) {
        Some(route) if route.device.is_none() => format!("{} discards packets", route.destination),
        Some(_) => "only the default route".to_owned(),
        None => "none".to_owned(),
    };
    let finding = |message: String| {
        Finding::new(Reason::PodRouteMissing, worst(&explained), "routes", message)
            .observed(format_args!("the route to {address}"), &route)
    };
    let restart_agent = Fix::new(Affects::Node, "restart the CNI's agent on this node, which owns the routes")
        .run(crate::diagnose::commands::pods_on_this_node(facts));
    if facts.pods.items().iter().any(|pod| pod.addresses.contains(&address)) {
        let bridge = cni::setup(facts).and_then(|setup| node.network.link(&setup.bridge()?.name));
        let subnet = node.local_subnets().into_iter().find(|subnet| subnet.contains(&address));
        let fix = bridge.zip(subnet).map(|(bridge, subnet)| {
            let name = quote(&bridge.name);
            let command =
                if bridge.up { format!("ip route add {subnet} dev {name}") } else { format!("ip link set {name} up") };
            Fix::new(Affects::Node, "restore the bridge's route, and keep any network manager off that link")
                .run(in_node(facts, command))
        });
        let finding = finding(format!("this node has no route to its own pod at {address}"))
            .observed_if("the bridge", bridge.filter(|link| !link.up).map(|link| format!("{} is down", link.name)));
        return Some((finding.fix(fix.unwrap_or(restart_agent)), explained));
    }
    let peer = hops::endpoints(facts)
        .into_iter()
        .find(|endpoint| endpoint.address.ip() == address)
        .and_then(|endpoint| endpoint.node);
    let has_agent = cni::setup(facts).is_some_and(|setup| crate::known::cni::provider_of(setup.network).is_some());
    let has_tunnel = node.network.links.iter().any(|link| link.tunnel_port.is_some());
    let by_hand = peer.as_ref().filter(|_| !has_agent && !has_tunnel && address.is_ipv4()).map(|peer| {
        let field = |path: &str| format!("\"$(kubectl get node {} -o jsonpath={})\"", quote(peer), quote(path));
        let command =
            format!("ip route replace {} via {}", field("{.spec.podCIDR}"), field("{.status.addresses[0].address}"));
        Fix::new(Affects::Node, format!("route the pod range of {peer} to it, here or in the cloud's routes"))
            .run(command)
            .risk("This lasts until the next boot: add it to the host's network configuration too.")
    });
    let place = peer.as_ref().map_or(String::new(), |peer| format!(" on {peer}"));
    Some((
        finding(format!("this node has no route to the DNS pod at {address}{place}"))
            .fix(by_hand.unwrap_or(restart_agent)),
        explained,
    ))
}

pub fn masquerade_missing<'f, 'a>(node: &Context, failures: &[&'f Failure<'a>]) -> Option<Cause<'f, 'a>> {
    let targets = hops::targets(node.facts);
    let leaves_bare = |failure: &&Failure| {
        let answers_the_node = targets
            .iter()
            .filter(|target| target.hop() == Hop::Upstream)
            .filter_map(|target| target.by_node())
            .any(|probe| probe.outcome.arrived());
        let is_bare = failure.walk.as_ref().is_some_and(|walk| {
            matches!(walk.verdict, Verdict::Accepts) && walk.requests.iter().all(|request| !request.snat)
        });
        let leaves = failure.destinations(node).iter().any(|&address| !node.network.is_local(address));
        matches!(failure.hop(), Hop::Upstream | Hop::Api)
            && failure.probe.outcome == Outcome::Timeout
            && answers_the_node
            && is_bare
            && leaves
            && !node.is_in_uplink_subnet(failure.source)
    };
    // Cilium can masquerade in eBPF.
    let is_visible = node.facts.rules.get()?.unread.is_empty() && node.provider() != Some("cilium");
    let explained: Vec<&Failure> = failures.iter().copied().filter(leaves_bare).filter(|_| is_visible).collect();
    let first = *explained.first()?;
    let range = node.pod_range_of(first.source);
    let tool = if range.addr().is_ipv6() { "ip6tables" } else { "iptables" };
    let message = format!(
        "packets from {} leave this node with the pod's address, and {} has no way to answer it",
        first.source,
        first.target()
    );
    let fix = Fix::new(Affects::Node, "masquerade the pod range on its way out of the cluster")
        .run(in_node(node.facts, format!("{tool} -t nat -A POSTROUTING -s {range} ! -d {range} -j MASQUERADE")))
        .risk("This lasts until the next boot: correct the range that the CNI masquerades too (ipMasq, flannel's Network, Calico's natOutgoing).");
    let finding = Finding::new(Reason::MasqueradeMissing, worst(&explained), format_args!("range/{range}"), message)
        .observed(first.target(), "answers the node, and not the pod")
        .observed("the NAT rules", format_args!("none masquerades {}", first.source));
    Some((finding.fix(fix), explained))
}

pub fn mtu_mismatch(node: &Context) -> Option<Finding> {
    let large: Vec<&Probe> =
        node.facts.probes.items().iter().filter(|probe| probe.question.hop == Hop::LargePacket).collect();
    let [first, _, ..] = large[..] else { return None };
    if large.iter().any(|probe| probe.outcome != Outcome::Timeout) {
        return None;
    }
    let (size, target) = (first.bytes?, first.question.target.ip());
    let (way, uplink) = (node.network.link_to(target), node.network.uplink(target.is_ipv6()));
    let overhead = if way.is_some_and(|link| link.tunnel_port.is_some()) { VXLAN_OVERHEAD } else { 0 };
    let fits = uplink.map(|link| link.mtu.saturating_sub(overhead)).filter(|&fits| fits < size);
    let lower = fits.map_or("to what the network between the nodes carries".to_owned(), |fits| format!("to {fits}"));
    let message = format!("small packets reach the DNS pod at {target}, and packets of {size} bytes are lost");
    let finding = Finding::new(Reason::MtuMismatch, Severity::Failing, "mtu", message)
        .observed(
            format_args!("{size} bytes from {}", hops::origin(node.facts, first)),
            "timeout, twice, and no ICMP error",
        )
        .observed(
            "MTUs",
            list(
                [format!("pod {size}")]
                    .into_iter()
                    .chain([way, uplink].into_iter().flatten().map(|link| format!("{} {}", link.name, link.mtu))),
            ),
        );
    Some(
        finding.fix(Fix::new(
            Affects::Cluster,
            format!("lower the MTU in the CNI's settings {lower}, and recreate the pods"),
        )),
    )
}
