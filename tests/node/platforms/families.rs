use node53_tests::{Host, Node};

const DROP_DNS: &str = "FORWARD -p udp --dport 53 -j DROP";

/// The fault is named, and its first fix works.
#[track_caller]
fn assert_fixed(node: &Node, fault: &str, verdict: &str, words: &[&str]) {
    node.sh(fault);
    node.apply_first_fix(&node.expect(verdict).mentions(words));
    node.wait("pod_resolves default/client");
    node.expect_healthy();
}

#[test]
fn a_node_with_ipv6_alone() {
    let node = Node::own("ipv6", &["--ipv6"]).with_client();
    let report = node.expect("ok");
    assert!(
        report.is_quiet()
            && report.check("path")["summary"]
                .to_string()
                .contains("the upstream"),
        "{report}"
    );
    node.why("default/client kubernetes.default", "ok");
    node.sh(&format!(
        "iptables -I {DROP_DNS}; sysctl -qw net.ipv4.ip_forward=0"
    ));
    node.expect("ok");
    assert_fixed(
        &node,
        &format!("ip6tables -I {DROP_DNS}"),
        "failing FirewallBlocks node",
        &["ip6tables-nft stops"],
    );
    node.sh("ip6tables -F FORWARD");
    assert_fixed(
        &node,
        "sysctl -qw net.ipv6.conf.all.forwarding=0",
        "failing ForwardingDisabled node",
        &["ipv6"],
    );
    let unfiltered = "sysctl -qw net.bridge.bridge-nf-call-ip6tables=0";
    assert_fixed(
        &node,
        unfiltered,
        "failing BridgeNetfilterDisabled node",
        &["ip6tables"],
    );
    assert_fixed(
        &node,
        "ip -6 route add blackhole fd00:200::1",
        "failing RouteDrops node",
        &["ip -6"],
    );
}

#[test]
fn a_dual_stack_node_needs_the_families_that_its_pods_ask_in() {
    let node = Node::own("dual-stack", &["--dual-stack"]).with_client();
    assert!(node.expect("ok").is_quiet());
    node.sh(&format!("ip6tables -I {DROP_DNS}"));
    node.expect("ok");
    assert_fixed(
        &node,
        &format!("iptables -I {DROP_DNS}"),
        "failing FirewallBlocks node",
        &["iptables"],
    );

    node.sh(r#"iptables -D FORWARD -p udp --dport 53 -j DROP; ip6tables -D FORWARD -p udp --dport 53 -j DROP
        k patch service kube-dns -p '{"spec": {"ipFamilyPolicy": "RequireDualStack", "clusterIPs": ["10.96.0.10", "fd00:96::a"]}}'
        stop_pods; kubelet_set clusterDNS "['fd00:96::a', 10.96.0.10]""#);
    node.start_pod("default", "client", ".");
    node.wait("pod_resolves default/client fd00:96::a");
    assert!(node.expect_healthy().is_quiet());
    node.sh(&format!("ip6tables -I {DROP_DNS}"));
    node.apply_first_fix(
        &node
            .expect("warning FirewallBlocks node")
            .mentions(&["ip6tables"]),
    );
    node.wait("pod_resolves default/client fd00:96::a");
    node.expect_healthy();
}
