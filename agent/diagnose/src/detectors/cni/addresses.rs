//! The addresses of the bridge and the pods, against the configuration.

use std::net::IpAddr;

use ipnet::IpNet;
use node53_facts::{
    CniFile, Link, MAIN_TABLE, Pod, Unreadable,
    known::cni::{FOREIGN_BRIDGES, provider_of},
    text::list,
};

use super::{config::no_agent_writes, shadowed};
use crate::{
    detectors::steps::{
        Placed,
        cluster::{BARE_PODS, recreate},
        kernel::delete_bridge,
    },
    hypothesis::{Effect, Hypothesis},
    model::{Model, Setup, is_runtime_default, shadowed_by},
    report::{Affects, Evidence, Fix, Reason},
};

entries! {
    CniSubnetMismatch =>
        "The pod bridge has an address from another subnet than the configured one, so the bridge plugin refuses new pods. Or an earlier CNI's bridge still holds the route to the configured subnet.",
        "The bridge's addresses are compared with the gateway that the configuration or flannel's `subnet.env` implies.",
        "Delete the bridge and recreate its pods. The plugin creates the bridge again.",
        "pod event": "already has an IP address different from";

    PodOutsideClusterNetwork =>
        "Pods have addresses from an earlier CNI configuration or from the runtime's default bridge.",
        "Each pod's address is compared with the active CNI config's subnets, the Node's `podCIDRs` and kube-proxy's `clusterCIDR`.",
        "Remove the default config if it still sorts first, and recreate the pods.";
}

/// Pods whose addresses are not from the cluster's network, and the first one's.
struct Strays<'a> {
    pods: Vec<&'a Pod>,
    address: IpAddr,
}

pub fn detect(model: &Model) -> Result<Vec<Hypothesis>, Unreadable> {
    let Some(setup) = super::setup(model) else {
        return Ok(Vec::new());
    };
    // Under a file that should not have won, the bridge and the pods that differ from it are the
    // good ones.
    if let Some(shadowed) = shadowed::find(model, setup) {
        let strays = detect_strays(model, |address| setup.holds(address));
        return Ok(Vec::from_iter(strays.map(|strays| {
            word_strays(model, setup, &strays, Some(shadowed.real))
        })));
    }
    model.facts.network.readable()?;
    let strays = detect_strays(model, |address| is_stray(model, setup, address));
    let found = [
        bridge_mismatch(model, setup),
        rival_bridge(model, setup),
        strays.map(|strays| word_strays(model, setup, &strays, shadowed_by(setup.cni, setup.file))),
    ];
    Ok(found.into_iter().flatten().collect())
}

/// The bridge plugin adds an IPv6 gateway beside others, and refuses a second IPv4 one.
fn bridge_mismatch(model: &Model, setup: &Setup) -> Option<Hypothesis> {
    let bridge = setup
        .bridge()
        .filter(|bridge| bridge.is_gateway && !bridge.force_address)?;
    let link = model.facts.network.get()?.link(&bridge.name)?;
    let has: Vec<IpNet> = link
        .addresses
        .iter()
        .copied()
        .filter(|address| address.addr().is_ipv4())
        .collect();
    let ranges = setup
        .range_sets()
        .into_iter()
        .flatten()
        .filter(|range| range.gateway.is_ipv4());
    let wanted: Vec<IpNet> = ranges
        .filter_map(|range| IpNet::new(range.gateway, range.subnet.prefix_len()).ok())
        .collect();
    // The plugin stops at the first address that it sees.
    if wanted.is_empty() || has.first().is_none_or(|address| wanted.contains(address)) {
        return None;
    }
    let (has, wanted, source) = (list(has), list(wanted), setup.subnet_source());
    let message = format!(
        "{} has the address {has}, but {source} says {wanted}: no new pod can get a network",
        link.name
    );
    let fix = Fix::new(
        Affects::Node,
        "delete the bridge, which the plugin makes again, and recreate the pods that were on it",
    )
    .run(delete_bridge(link).in_node(model.facts))
    .run_all(recreate(model.facts, model.networked_pods()))
    .risk(format_args!(
        "Every pod on the bridge is cut off until it is recreated. {BARE_PODS}"
    ));
    let found = Hypothesis::new(
        Reason::CniSubnetMismatch,
        format!("link/{}", link.name),
        message,
    )
    .breaks([Effect::NewPods, Effect::PodNetwork]);
    Some(
        found
            .on_node(&link.name, has)
            .observed(source, wanted)
            .fix(fix),
    )
}

/// An earlier CNI's bridge holds the route to the config's subnet.
fn rival_bridge(model: &Model, setup: &Setup) -> Option<Hypothesis> {
    let (bridge, network) = (
        setup.bridge().filter(|bridge| bridge.is_gateway)?,
        model.facts.network.get()?,
    );
    let range = setup.range_sets().into_iter().flatten().next()?;
    let route = network
        .route_in(MAIN_TABLE, range.last)
        .filter(|route| route.destination == range.subnet)?;
    let rival = network
        .link_at(route.device?)
        .filter(|link| link.is_bridge() && link.name != bridge.name)?;
    // Those are in use, and a lost probe names their route.
    let is_foreign = FOREIGN_BRIDGES
        .iter()
        .any(|prefix| rival.name.starts_with(prefix));
    // The kernel can be told to ignore the routes of a bridge that has no port.
    let has_ports = |link: &Link| {
        network
            .links
            .iter()
            .any(|port| port.master == Some(link.index))
    };
    let is_overruled = model.path.resolves() == Some(true) && !has_ports(rival);
    (!is_foreign && !is_overruled).then(|| word_rival_bridge(model, setup, &bridge.name, rival))
}

fn word_rival_bridge(model: &Model, setup: &Setup, wanted: &str, rival: &Link) -> Hypothesis {
    let (path, old) = (&setup.file.path, &rival.name);
    let message = format!(
        "{path} puts new pods on {wanted}, but their subnet is routed to {old}: they get no \
         replies"
    );
    let delete = Fix::new(
        Affects::Node,
        format!("delete {old}, and recreate this node's pods"),
    )
    .run(delete_bridge(rival).in_node(model.facts))
    .run_all(recreate(model.facts, model.networked_pods()))
    .risk(format_args!(
        "Everything on {old} is cut off until it is recreated. {BARE_PODS}"
    ));
    Hypothesis::new(
        Reason::CniSubnetMismatch,
        format_args!("link/{old}"),
        message,
    )
    .breaks([Effect::NewPods, Effect::PodNetwork])
    .on_node(old, list(&rival.addresses))
    .observed(setup.subnet_source(), list(setup.subnets()))
    .fixes([
        delete,
        Fix::new(Affects::Node, format!(r#"set "bridge" to {old} in {path}"#))
            .needs(no_agent_writes(path)),
    ])
}

/// False too when the ranges say nothing about the address's family.
fn is_outside(ranges: &[IpNet], address: IpAddr) -> bool {
    let mut of_family = ranges
        .iter()
        .filter(|range| range.addr().is_ipv4() == address.is_ipv4())
        .peekable();
    of_family.peek().is_some() && of_family.all(|range| !range.contains(&address))
}

/// Calico and its kind route each pod, so none of their pods hangs on a bridge that is not their
/// own.
fn is_on_foreign_bridge(model: &Model, setup: &Setup, address: IpAddr) -> bool {
    let (Some(provider), Some(network)) = (provider_of(setup.network), model.facts.network.get())
    else {
        return false;
    };
    let Some(link) = network.link_to(address).filter(|link| link.is_bridge()) else {
        return false;
    };
    // Where their agent does not run, it may be their file that is left over, and not the pod.
    let agent_runs = setup
        .cni
        .agents
        .iter()
        .any(|name| provider.agents.contains(&name.as_str()));
    let routes_each_pod = setup.bridge().is_none() && provider.name != "multus" && agent_runs;
    let is_uplink = network
        .uplink(false)
        .is_some_and(|uplink| uplink.index == link.index);
    let is_providers = provider.links.iter().any(|own| link.name.starts_with(own));
    routes_each_pod
        && link.addresses.iter().any(|own| own.contains(&address))
        && !is_uplink
        && !is_providers
}

fn is_stray(model: &Model, setup: &Setup, address: IpAddr) -> bool {
    let subnets = setup.subnets();
    let cluster: Vec<IpNet> = setup
        .cluster_ranges(model.facts)
        .into_iter()
        .map(|(_, range)| range)
        .collect();
    let shadows_real_one = setup.shadowed_plugin().is_some_and(|plugin| {
        plugin
            .range_sets
            .iter()
            .flatten()
            .all(|range| !is_runtime_default(range.subnet.addr()))
    });
    // A hand-made bridge may differ from the cluster's range on purpose; one that shadows another
    // file does not.
    let looks_left_over = !subnets.is_empty()
        && setup.subnet_file().is_none()
        && (is_runtime_default(address) || shadows_real_one);
    is_outside(&subnets, address)
        || is_on_foreign_bridge(model, setup, address)
        || (looks_left_over && is_outside(&cluster, address))
}

fn detect_strays<'a>(model: &Model<'a>, is_stray: impl Fn(IpAddr) -> bool) -> Option<Strays<'a>> {
    let mut strays: Vec<(&Pod, IpAddr)> = Vec::new();
    // A runtime handler can have a CNI folder of its own.
    for pod in model
        .networked_pods()
        .filter(|pod| pod.runtime_handler.is_empty())
    {
        if let Some(&address) = pod.addresses.iter().find(|&&address| is_stray(address)) {
            strays.push((pod, address));
        }
    }
    strays.sort_by_key(|(pod, _)| (pod.dns_role.is_none(), pod.created_at));
    Some(Strays {
        address: strays.first()?.1,
        pods: strays.into_iter().map(|(pod, _)| pod).collect(),
    })
}

/// `next` is the file that should win, if today's should not.
fn word_strays(
    model: &Model,
    setup: &Setup,
    strays: &Strays,
    next: Option<&CniFile>,
) -> Hypothesis {
    let (first, address, subnets) = (strays.pods[0], strays.address, setup.subnets());
    let origin = if is_runtime_default(address) {
        "the runtime's default bridge"
    } else {
        "an earlier CNI configuration"
    };
    let others = if strays.pods.len() > 1 {
        format!(", like {} other pods", strays.pods.len() - 1)
    } else {
        String::new()
    };
    let message = format!(
        "pod {} has the address {address} from {origin}, outside the cluster's network{others}",
        first.name
    );
    let ranges = setup
        .cluster_ranges(model.facts)
        .into_iter()
        .map(|(source, range)| Evidence::observed(source, range));
    Hypothesis::new(
        Reason::PodOutsideClusterNetwork,
        format_args!("pod/{}", first.full_name()),
        message,
    )
    .breaks([Effect::PodNetwork])
    .breaks(setup.holds(address).then_some(Effect::NewPods))
    .depends_on([Effect::PodNetwork])
    .on_node(
        "pods",
        list(
            strays
                .pods
                .iter()
                .map(|pod| format!("{} ({})", pod.full_name(), list(&pod.addresses))),
        ),
    )
    .observed_if(
        setup.subnet_source(),
        (!subnets.is_empty()).then(|| list(&subnets)),
    )
    .with_evidence(ranges)
    .fix(strays_fix(model, setup, strays, next))
}

fn strays_fix(model: &Model, setup: &Setup, strays: &Strays, next: Option<&CniFile>) -> Fix {
    let facts = model.facts;
    let is_stray = |pod: &Pod| strays.pods.iter().any(|stray| stray.uid == pod.uid);
    let mut others = model
        .networked_pods()
        .filter(|pod| !is_stray(pod))
        .flat_map(|pod| &pod.addresses);
    let bridge = setup
        .bridge()
        .filter(|_| !others.any(|&address| model.share_a_bridge(address, strays.address)));
    let fix = match next {
        _ if !setup.holds(strays.address) => Fix::new(
            Affects::Pod,
            "recreate the pods, so that they get addresses from today's configuration",
        ),
        Some(next) => shadowed::uncover(model, setup, next).run_all(
            bridge
                .and_then(|bridge| facts.network.get()?.link(&bridge.name))
                .map(|link| delete_bridge(link).in_node(facts)),
        ),
        None => {
            return Fix::new(
                Affects::Cluster,
                format!(
                    "replace {} with a CNI add-on, and recreate the pods",
                    setup.file.path
                ),
            );
        }
    };
    fix.run_all(recreate(facts, strays.pods.iter().copied()))
        .risk(BARE_PODS)
}
