//! The addresses of the bridge, the pods and host-local's leases, against the configuration.

use std::{collections::HashSet, net::IpAddr};

use ipnet::IpNet;

use super::{
    Setup, set_aside,
    setup::{network_of, shadowed_by},
};
use crate::{
    diagnose::{
        Notes,
        commands::{in_node, recreate},
        dns_pods::subject,
    },
    facts::{AddressRange, Facts, Lease, Pod, Unreadable},
    known::cni::{RUNTIME_DEFAULT_SUBNETS, provider_of},
    report::{Affects, Finding, Fix, Reason, Severity},
    text::{list, quote},
};

const BARE_PODS: &str = "A pod that no controller owns does not come back.";

pub fn check(facts: &Facts, setup: &Setup, notes: &mut Notes) -> Result<(), Unreadable> {
    notes.optional("the pods' addresses", &facts.pods);
    notes.add_all(bridge_mismatch(facts, setup)?);
    notes.add_all(stray_pods(facts, setup));
    if let Some((folder, leases)) =
        setup.main_plugin().and_then(|plugin| setup.cni.leases.get_key_value(plugin.lease_dir.as_ref()?))
    {
        notes.optional("the leases left", leases);
        notes.add_all(exhaustion(facts, setup, folder));
    }
    Ok(())
}

fn networked_pods(facts: &Facts) -> impl Iterator<Item = &Pod> {
    facts.pods.items().iter().filter(|pod| !pod.host_network)
}

/// The bridge plugin adds an IPv6 gateway beside others, and refuses a second IPv4 one.
fn bridge_mismatch(facts: &Facts, setup: &Setup) -> Result<Option<Finding>, Unreadable> {
    let Some(bridge) = setup.bridge().filter(|bridge| bridge.is_gateway && !bridge.force_address) else {
        return Ok(None);
    };
    let Some(link) = facts.network.known()?.and_then(|network| network.link(&bridge.name)) else { return Ok(None) };
    let has: Vec<IpNet> = link.addresses.iter().copied().filter(|address| address.addr().is_ipv4()).collect();
    let ranges = setup.range_sets().into_iter().flatten().filter(|range| range.gateway.is_ipv4());
    let wanted: Vec<IpNet> =
        ranges.filter_map(|range| IpNet::new(range.gateway, range.subnet.prefix_len()).ok()).collect();
    // The plugin stops at the first address that it sees.
    if wanted.is_empty() || has.first().is_none_or(|address| wanted.contains(address)) {
        return Ok(None);
    }
    let message = format!(
        "{} has the address {}, but {} says {}: no new pod can get a network",
        link.name,
        list(&has),
        setup.subnet_source(),
        list(&wanted)
    );
    let fix = Fix::new(
        Affects::Node,
        "delete the bridge, which the plugin makes again, and recreate the pods that were on it",
    )
    .run(in_node(facts, format!("ip link delete {}", quote(&link.name))))
    .run_all(recreate(facts, networked_pods(facts)))
    .risk(format_args!("Every pod on the bridge is cut off until it is recreated. {BARE_PODS}"));
    let finding =
        Finding::new(Reason::CniSubnetMismatch, Severity::Failing, format_args!("link/{}", link.name), message);
    Ok(Some(finding.observed(&link.name, list(has)).observed(setup.subnet_source(), list(wanted)).fix(fix)))
}

fn is_runtime_default(address: IpAddr) -> bool {
    RUNTIME_DEFAULT_SUBNETS
        .iter()
        .filter_map(|subnet| subnet.parse::<IpNet>().ok())
        .any(|subnet| subnet.contains(&address))
}

/// False too when the ranges say nothing about the address's family.
fn is_outside(ranges: &[IpNet], address: IpAddr) -> bool {
    let mut of_family = ranges.iter().filter(|range| range.addr().is_ipv4() == address.is_ipv4()).peekable();
    of_family.peek().is_some() && of_family.all(|range| !range.contains(&address))
}

/// The pod ranges that something other than the winning file vouches for, with who says so.
pub fn cluster_ranges(facts: &Facts, setup: &Setup) -> Vec<(&'static str, IpNet)> {
    let node = facts
        .cluster
        .node
        .get()
        .into_iter()
        .flat_map(|node| &node.pod_ranges)
        .map(|&range| ("the Node's podCIDR", range));
    let proxy = facts
        .proxy
        .get()
        .into_iter()
        .flat_map(|proxy| &proxy.cluster_ranges)
        .map(|&range| ("kube-proxy's clusterCIDR", range));
    let flannel = setup
        .cni
        .flannel
        .get()
        .into_iter()
        .flat_map(|flannel| &flannel.networks)
        .map(|&range| ("flannel's network", range));
    let mut ranges: Vec<_> = node.chain(proxy).chain(flannel).collect();
    if ranges.is_empty() && setup.subnets().iter().any(|subnet| is_runtime_default(subnet.addr())) {
        let next = shadowed_by(setup.cni, setup.file).and_then(network_of).and_then(|network| network.plugins.first());
        let subnets = next.into_iter().flat_map(|plugin| plugin.range_sets.iter().flatten()).map(|range| range.subnet);
        ranges.extend(
            subnets.filter(|subnet| !is_runtime_default(subnet.addr())).map(|subnet| ("the next CNI file", subnet)),
        );
    }
    ranges
}

fn stray_pods(facts: &Facts, setup: &Setup) -> Option<Finding> {
    let (subnets, cluster) = (setup.subnets(), cluster_ranges(facts, setup));
    let cluster_subnets: Vec<IpNet> = cluster.iter().map(|entry| entry.1).collect();
    // Calico and its kind route each pod; none of their pods hangs on a bridge that is not their own.
    // Where their agent does not run, it may be their file that is left over, and not the pod.
    let runs = |agents: &[&str]| setup.cni.agents.items().iter().any(|name| agents.contains(&name.as_str()));
    let routing_provider = provider_of(setup.network)
        .filter(|provider| setup.bridge().is_none() && provider.name != "multus" && runs(provider.agents));
    let on_foreign_bridge = |address| {
        let bridge = facts
            .network
            .get()
            .and_then(|network| network.link_to(address))
            .filter(|link| link.kind.as_deref() == Some("bridge"));
        let has_gateway = |link: &&crate::facts::Link| link.addresses.iter().any(|own| own.contains(&address));
        let is_uplink = |link: &crate::facts::Link| {
            facts
                .network
                .get()
                .and_then(|network| network.uplink(false))
                .is_some_and(|uplink| uplink.index == link.index)
        };
        bridge.filter(has_gateway).zip(routing_provider).is_some_and(|(link, provider)| {
            !is_uplink(link) && !provider.links.iter().any(|own| link.name.starts_with(own))
        })
    };
    let next = shadowed_by(setup.cni, setup.file).and_then(network_of).and_then(|network| network.plugins.first());
    let shadows_real_one = next
        .is_some_and(|plugin| plugin.range_sets.iter().flatten().all(|range| !is_runtime_default(range.subnet.addr())));
    // A hand-made bridge may differ from the cluster's range on purpose; one that shadows another file does not.
    let looks_left_over = |address| {
        !subnets.is_empty() && setup.subnet_file().is_none() && (is_runtime_default(address) || shadows_real_one)
    };
    let is_stray = |&address: &IpAddr| {
        is_outside(&subnets, address)
            || on_foreign_bridge(address)
            || (looks_left_over(address) && is_outside(&cluster_subnets, address))
    };
    // A runtime handler can have a CNI folder of its own.
    let mut strays: Vec<&Pod> = networked_pods(facts)
        .filter(|pod| pod.runtime_handler.is_empty() && pod.addresses.iter().any(is_stray))
        .collect();
    strays.sort_by_key(|pod| (pod.dns_role.is_none(), pod.created_at));
    let first = *strays.first()?;
    let address = first.addresses.iter().copied().find(is_stray)?;

    let default_still_wins = subnets.iter().any(|subnet| subnet.contains(&address));
    let origin =
        if is_runtime_default(address) { "the runtime's default bridge" } else { "an earlier CNI configuration" };
    let others = if strays.len() > 1 { format!(", like {} other pods", strays.len() - 1) } else { String::new() };
    let message =
        format!("pod {} has the address {address} from {origin}, outside the cluster's network{others}", first.name);
    let mut finding = Finding::new(Reason::PodOutsideClusterNetwork, Severity::Failing, subject(first), message)
        .observed(
            "pods",
            list(strays.iter().map(|pod| format!("{}/{} ({})", pod.namespace, pod.name, list(&pod.addresses)))),
        )
        .observed_if(setup.subnet_source(), (!subnets.is_empty()).then(|| list(&subnets)));
    finding = cluster.iter().fold(finding, |finding, (source, range)| finding.observed(source, range));
    let fix = match shadowed_by(setup.cni, setup.file) {
        _ if !default_still_wins => {
            Fix::new(Affects::Pod, "recreate the pods, so that they get addresses from today's configuration")
        }
        Some(next) => set_aside(facts, setup.file, next)
            .run_all(setup.bridge().map(|bridge| in_node(facts, format!("ip link delete {}", quote(&bridge.name))))),
        None => {
            return Some(finding.fix(Fix::new(
                Affects::Cluster,
                format!("replace {} with a CNI add-on, and recreate the pods", setup.file.path),
            )));
        }
    };
    Some(finding.fix(fix.run_all(recreate(facts, strays)).risk(BARE_PODS)))
}

pub struct Usage<'a> {
    pub leased: u64,
    pub total: u64,
    leaked: Vec<&'a Lease>,
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// The range set with the fewest addresses left: a pod needs one from each.
pub fn usage<'a>(facts: &Facts, setup: &Setup<'a>) -> Option<Usage<'a>> {
    let leases = setup.cni.leases.get(setup.main_plugin()?.lease_dir.as_ref()?)?.known().ok()?;
    let live: Option<HashSet<&str>> =
        facts.pods.get().map(|pods| pods.iter().map(|pod| pod.sandbox.as_str()).collect());
    let is_leaked =
        |lease: &&Lease| live.as_ref().zip(lease.sandbox.as_deref()).is_some_and(|(live, id)| !live.contains(id));
    let holds = |range: &AddressRange, address| (range.first..=range.last).contains(&address);
    let size = |range: &AddressRange| {
        let span = number(range.last).checked_sub(number(range.first)).map_or(0, |span| span.saturating_add(1));
        u64::try_from(span.saturating_sub(holds(range, range.gateway).into())).unwrap_or(u64::MAX)
    };
    let usage_of = |set: &Vec<AddressRange>| {
        let in_set =
            |lease: &&Lease| set.iter().any(|range| holds(range, lease.address) && lease.address != range.gateway);
        let own: Vec<&Lease> = leases.into_iter().flatten().filter(in_set).collect();
        Usage {
            leased: own.len() as u64,
            total: set.iter().map(size).fold(0, u64::saturating_add),
            leaked: own.into_iter().filter(is_leaked).collect(),
        }
    };
    setup.range_sets().iter().map(usage_of).min_by_key(|usage| usage.total.saturating_sub(usage.leased))
}

fn exhaustion(facts: &Facts, setup: &Setup, folder: &str) -> Option<Finding> {
    let Usage { leased, total, mut leaked } = usage(facts, setup)?;
    let left = total.saturating_sub(leased);
    // A few leases always belong to sandboxes that are starting or stopping.
    let leaking = left <= total / 10 && leaked.len() as u64 > (total / 10).max(4);
    if left > 0 && !leaking {
        return None;
    }
    let state =
        if left == 0 { "no new pod can get an address".to_owned() } else { format!("only {left} addresses are left") };
    let leaks = if leaked.is_empty() { String::new() } else { format!(", {} of them leaked", leaked.len()) };
    let message = format!("{state}: host-local holds {leased} leases of {total}{leaks}");
    leaked.sort_by_key(|lease| lease.address);
    let names: Vec<String> = leaked.iter().map(|lease| lease.address.to_string()).collect();
    let fix = match names.is_empty() {
        true => Fix::new(Affects::Node, "give the node a larger pod range, or lower kubelet's maxPods"),
        false => Fix::new(Affects::Node, "remove the leases that no sandbox owns")
            .run(in_node(facts, format!("(cd {} && rm -f {})", quote(folder), names.join(" "))))
            .risk(
                "Run it soon after this report: a lease that is freed and taken again in between would be removed too.",
            ),
    };
    Some(
        Finding::new(Reason::CniAddressesExhausted, Severity::failing_if(left == 0), folder, message)
            .observed(folder, format_args!("{leased} leases"))
            .observed_if("pods with an address", facts.pods.get().map(|_| networked_pods(facts).count()))
            .fix(fix),
    )
}
