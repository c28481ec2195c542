//! A cluster of two nodes.

use crate::{Host, Node};

/// One replica on each node.
pub const SPREAD_DNS: &str = r#"stop_dns
    jq '.spec.replicas = 2 | .spec.strategy = {rollingUpdate: {maxUnavailable: 1, maxSurge: 0}} | .spec.template.spec += {
        terminationGracePeriodSeconds: 30, affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [
        {topologyKey: "kubernetes.io/hostname", labelSelector: {matchLabels: {"k8s-app": "kube-dns"}}}]}}}' /opt/lab/coredns.json | k create -f -
    k rollout status deployment coredns"#;
/// Pods made from now on get a routed link each, and no bridge.
pub const ROUTED_PODS: &str = r#"ip link delete cni0
    jq '.plugins[0] |= {type: "ptp", ipMasq: true, ipam}' /opt/lab/10-bridge.conflist >/etc/cni/net.d/10-bridge.conflist"#;
pub const DROP_DNS: &str = "FORWARD -d 10.244.0.0/16 -p udp --dport 53 -j DROP";

/// Two nodes with plain routes between their pods, and CoreDNS on the first.
pub fn pair(first: &str, second: &str) -> (Node, Node) {
    let first = Node::own(first, &[]);
    let second = Node::own(second, &["--join", &first.name]);
    [&first, &second]
        .iter()
        .for_each(|node| drop(node.sh("/opt/lab/connect routes")));
    first.sh(&format!(
        "stop_dns; start_dns '.nodeName = \"{}\"'",
        first.name
    ));
    first.wait("is_healthy");
    second.wait("cni_is_loaded; is_healthy");
    (first, second)
}
