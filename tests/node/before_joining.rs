//! A host with no kubelet.

use node53_tests::{Host, Node, Report};

/// Debian's containerd, and the one sysctl that kubeadm's guide asks for.
fn prepared(name: &str) -> Node {
    let node = Node::own(name, &["--bare"]);
    node.sh(
        "echo 'net.ipv4.ip_forward = 1' >/etc/sysctl.d/k8s.conf; sysctl -qp /etc/sysctl.d/k8s.conf
        systemctl -q enable --now containerd",
    );
    node.wait("ctr version");
    node
}

#[track_caller]
fn expect_while(node: &Node, [change, undo]: [&str; 2], flags: &str, verdict: &str) -> Report {
    node.sh(change);
    let report = node.check(flags).assert(verdict);
    node.record(flags, verdict);
    node.sh(undo);
    report
}

#[test]
fn a_prepared_host_raises_nothing_and_its_forwarding_runtime_and_nameservers_are_tested() {
    let node = prepared("image");
    let report = node.expect_with("--probe-names upstream.test,web.shop.svc", "ok");
    let untested = "not tested yet: a pod's query, a CNI and some of probe-names";
    assert!(
        report["summary"].as_str().unwrap().ends_with(untested),
        "{report}"
    );
    assert_eq!(
        report.findings().len(),
        1,
        "only the missing CNI is noted: {report}"
    );
    node.expect_with(
        "--probe-names lost.corp.test",
        "warning ProbeNameFails undetermined",
    )
    .mentions(&["NXDOMAIN"]);

    node.sh("sysctl -qw net.ipv4.ip_forward=0");
    node.check("").assert("ok");
    node.sh("rm /etc/sysctl.d/k8s.conf");
    node.check("--distribution k3s").assert("ok");
    node.apply_first_fix(&node.expect("warning ForwardingDisabled node"));
    node.check("").assert("ok");
    let unlisted = [
        "mv /etc/sysctl.d /etc/sysctl.off",
        "mv /etc/sysctl.off /etc/sysctl.d",
    ];
    expect_while(&node, unlisted, "", "warning BreaksAtReboot node").mentions(&["no file sets it"]);

    let upstreams = |list: &str| {
        format!(
            "sed -i 's/^DNS=.*/DNS={list}/' /etc/systemd/resolved.conf; systemctl restart systemd-resolved"
        )
    };
    let restore = upstreams("10.200.0.1");
    expect_while(
        &node,
        [&upstreams("10.200.0.9"), &restore],
        "--probe-names upstream.test",
        "warning NodeResolverFails undetermined",
    );
    expect_while(
        &node,
        [&upstreams("10.200.0.1 10.200.0.9"), &restore],
        "",
        "warning UpstreamUnreachable undetermined",
    )
    .mentions(&["10.200.0.9"]);

    node.sh(r#"sed -i '1a disabled_plugins = ["io.containerd.grpc.v1.cri"]' /etc/containerd/config.toml; systemctl restart containerd"#);
    node.wait("ctr version");
    node.expect("warning RuntimeDown node")
        .mentions(&["serves no CRI"]);
}

#[test]
fn the_rules_that_pods_and_a_tunnel_would_meet_are_walked() {
    let node = prepared("walled");
    let with =
        |rules: &str, verdict| expect_while(&node, [rules, "nft flush ruleset"], "", verdict);
    const BLOCKS: &str = "warning FirewallBlocks node";
    with("iptables -A FORWARD -p udp --dport 53 -j DROP", BLOCKS).mentions(&["--dport 53 -j DROP"]);
    with(
        "iptables -A FORWARD -s 10.42.0.0/16 -j ACCEPT; iptables -A FORWARD -j DROP",
        "ok",
    );
    with("iptables -P FORWARD DROP", "ok").finding("FirewallBlocks");
    with("iptables -A INPUT -p udp --dport 4789 -j DROP", BLOCKS).mentions(&["port 4789"]);
    let closed = "iptables -A INPUT -i lo -j ACCEPT; iptables -A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT; iptables -P INPUT DROP";
    with(
        &format!("{closed}; iptables -A INPUT -p udp --dport 8472 -j ACCEPT"),
        "ok",
    );
    node.sh(closed);
    node.apply_first_fix(&node.expect(BLOCKS).mentions(&["every usual tunnel"]));
    node.check("").assert("ok");

    node.sh("nft flush ruleset; systemctl start firewalld");
    node.wait("firewall-cmd --state");
    assert_eq!(node.check("").roots(), ["FirewallBlocks"; 2]);
    node.sh("firewall-cmd --permanent --add-port=8472/udp; firewall-cmd --permanent --zone=trusted --add-source=10.42.0.0/16; firewall-cmd --reload");
    node.expect("ok");
}
