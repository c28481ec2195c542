//! What a capture has to know of the node.

use node53_diagnose::model::{Node, Sources, lookup::Forwarding, traffic::Parties};
use node53_linux::capture::queries::Setup;

pub fn of(node: &Node) -> Setup {
    let parties = Parties::of(node);
    let listeners = node
        .servers()
        .flat_map(|server| &server.container.listeners)
        .map(|listener| listener.port);
    let upstreams = node
        .servers()
        .filter_map(|server| Forwarding::of_server(node, server))
        .flat_map(|forwarding| forwarding.all_upstreams())
        .map(|upstream| upstream.port());
    let mut ports = vec![53];
    for port in node
        .endpoints
        .iter()
        .map(|endpoint| endpoint.address.port())
        .chain(listeners)
        .chain(upstreams)
    {
        ports.extend((!ports.contains(&port)).then_some(port));
    }
    let is_plain = !node.data_plane.hides_nat && !node.data_plane.bypasses_forwarding;
    let plain_pods = node
        .networked_pods()
        .filter(|pod| is_plain && Sources::unfit(pod).is_none());
    Setup {
        ports,
        has_proxy: node
            .data_plane
            .enforcer
            .is_some_and(|enforcer| enforcer.proxies_dns),
        cluster_domain: node.cluster_domain().to_owned(),
        clients: parties.on_node().collect(),
        servers: parties.cluster_dns().iter().copied().collect(),
        plain_pods: plain_pods
            .flat_map(|pod| pod.addresses.iter().copied())
            .collect(),
    }
}
