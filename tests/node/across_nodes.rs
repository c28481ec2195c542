//! CoreDNS runs on the first node, and the second is diagnosed.

use node53_tests::{
    Host, Node,
    cluster::{DROP_DNS, SPREAD_DNS, pair},
};

use crate::{diverted::docker_bridge, firewall::wait_for_pods_to_resolve};

#[test]
fn a_missing_route_a_small_mtu_and_a_lost_tunnel_are_named_across_routes_and_vxlan() {
    let (first, second) = pair("first", "second");
    let connect =
        |how: &str| [&first, &second].map(|node| node.sh(&format!("/opt/lab/connect {how}")));

    second.start_pod("default", "client", ".");

    for how in ["routes", "vxlan"] {
        connect(how);
        wait_for_pods_to_resolve(&second);
        assert!(
            second.expect("ok")["path"]["probes"]
                .to_string()
                .contains("large-packet")
        );
        first.expect("ok");

        second.sh("ip route delete 10.244.0.0/24");
        // With plain routes, nothing on the node says that it is not the network that routes pods.
        let verdict = format!(
            "failing PodRouteMissing {}",
            if how == "routes" {
                "undetermined"
            } else {
                "node"
            }
        );
        second.check("--offline").assert(&verdict);
        let report = second
            .expect(&verdict)
            .mentions(&["on test-first", "only the default route"]);
        if how == "routes" {
            second.apply_first_fix(&report);
            wait_for_pods_to_resolve(&second);
        }
        connect(how);

        first.sh("ip link set eth0 mtu 1300");
        second
            .expect("warning MtuMismatch undetermined")
            .mentions(&["packets of 1450 bytes"]);
        first.sh("ip link set eth0 mtu 1500");
    }

    the_way_back_is_broken(&first, &second);

    second.sh("iptables -I INPUT -p udp --dport 8472 -j DROP");
    second.apply_first_fix(
        &second
            .expect("failing FirewallBlocks node")
            .mentions(&["udp port 8472 from another node"]),
    );
    second.expect("ok");

    crate::lifecycle::the_tunnel_is_deleted_under_flannel(&second);
    crate::lookups::a_failing_upstream_is_seen_from_a_node_without_a_dns_pod(&first, &second);

    second.declare_faults(&["CniConfigMissing"]);
    [&first, &second]
        .iter()
        .for_each(|node| node.start_daemon(crate::daemon::QUICK));
    first.wait("node53 fleet | grep '2 nodes  ✓ 2 ok'");
    second.sh("mv /etc/cni/net.d/10-bridge.conflist /");
    // kubelet reports the node as not Ready, before the agent does or after.
    let heading = "CniConfigMissing  1 node, the node's fault(, 1 not Ready)?: test-second";
    first.wait(&format!(
        "not node53 fleet >/screen; grep -E \"{heading}\" /screen"
    ));
    first.sh("grep '1 failing  ✓ 1 ok' /screen");
    second.sh("cp /10-bridge.conflist /etc/cni/net.d; systemctl stop daemon");
    first.sh("systemctl stop daemon");
    second.wait("cni_is_loaded");
    second.expect("ok");

    // What the other node drops leaves nothing to see on this one.
    first.sh("iptables -I FORWARD -i flannel.1 -j DROP");
    second.expect("failing DnsEndpointUnreachable undetermined");
    first.sh("iptables -D FORWARD -i flannel.1 -j DROP");

    // A tunnel's broken checksum offload looks like this: kube-proxy's translated packets alone are
    // lost inside the tunnel.
    second.sh(
        "sed -i '$a iptables: {masqueradeAll: true}' /var/lib/kube-proxy/config.conf; systemctl restart kube-proxy",
    );
    first.sh("iptables -I FORWARD -s 10.244.1.0/32 -j DROP");
    second
        .wait("iptables-save | grep -E 'KUBE-SVC.* -d 10.96.0.10/32 .*udp.*MASQ' | grep -v '! -s'");
    second
        .expect("failing DnsServiceUnreachable undetermined")
        .mentions(&["checksum offload on flannel.1", "ethtool -K flannel.1"]);

    first.sh("stop_dns");
    second.wait("has_no_endpoints; iptables-save | grep 'kube-dns:dns has no endpoints'");
    second.expect("failing DnsNoEndpoints cluster");
}

/// No probe of the DNS pod's node fails, and the other node can only point at it.
fn the_way_back_is_broken(first: &Node, second: &Node) {
    let expect_warning = |verdict: &str, words: &[&str]| {
        second.sh("! pod_resolves default/client");
        first.expect_times(1, "", verdict).mentions(words)
    };
    first.sh("ip route delete 10.244.1.0/24");
    second.sh("! pod_resolves default/client");
    assert!(
        first
            .expect_times(1, "", "ok")
            .to_string()
            .contains("only the network's routes lead back")
    );
    first.sh("ip route add 10.244.2.0/24 via 10.244.2.0 dev flannel.1 onlink");
    expect_warning(
        "warning PodRouteMissing node",
        &["cannot answer another node's pod at 10.244.1.", "flannel.1"],
    );
    first.sh("/opt/lab/connect vxlan; bridge fdb delete 02:00:00:00:00:01 dev flannel.1");
    expect_warning("warning NeighborEntryWrong node", &["flannel.1 lacks"]);
    first.sh("/opt/lab/connect vxlan; sysctl -qw net/ipv4/conf/flannel.1/forwarding=0");
    expect_warning("warning ForwardingDisabled node", &["other nodes' queries"]);
    first.sh("/opt/lab/connect vxlan; ip route add blackhole 10.244.1.0/25");
    first.apply_first_fix(&expect_warning(
        "warning RouteDrops node",
        &["blackhole 10.244.1.0/25"],
    ));

    first.sh(&docker_bridge("10.244.1.126/25"));
    first.apply_first_fix(&expect_warning("warning RouteDrops node", &["dev docker0"]));
    wait_for_pods_to_resolve(second);
    second.sh(&docker_bridge("10.244.0.126/25"));
    second.apply_first_fix(
        &second
            .expect_times(1, "", "failing RouteDrops node")
            .mentions(&["dev docker0"]),
    );
    wait_for_pods_to_resolve(second);
    [first, second]
        .iter()
        .for_each(|node| drop(node.sh("ip link delete docker0")));
}

#[test]
fn with_a_replica_on_each_node_twenty_checks_give_one_verdict() {
    let (first, second) = pair("left", "right");
    first.sh(SPREAD_DNS);
    second.start_pod("default", "client", ".");
    second.expect_healthy();

    second.sh(&format!("iptables -I {DROP_DNS}"));
    second.sh("! pod_resolves default/client");
    second.expect_times(20, "", "failing FirewallBlocks node");
    second.sh(&format!(
        "iptables -D {DROP_DNS}; ip route delete 10.244.0.0/24"
    ));
    second.expect_times(20, "", "warning PodRouteMissing undetermined");
    second.sh("/opt/lab/connect routes");

    // It stays ready for thirty seconds.
    first.sh("pkill -STOP -x coredns");
    second
        .expect("warning DnsEndpointUnreachable undetermined")
        .mentions(&["on test-left"]);
    first.sh("pkill -CONT -x coredns");
}

#[test]
fn the_network_routes_pods_and_no_node_is_blamed() {
    let (first, second) = pair("north", "south");
    first.on_router(
        "for link in all lan0; do echo 0 >/proc/sys/net/ipv4/conf/$link/send_redirects; done; echo 1 >/proc/sys/net/ipv4/ip_forward
        ip route add 10.244.0.0/24 via 10.200.0.2; ip route add 10.244.1.0/24 via 10.200.0.3",
    );
    first.sh("ip route delete 10.244.1.0/24");
    second.sh("ip route delete 10.244.0.0/24");
    second.start_pod("default", "client", ".");
    wait_for_pods_to_resolve(&second);
    second.expect("ok");
    first.expect_times(1, "", "ok");

    let in_dns_pod = "in_pod kube-system/$(dns_pod .metadata.name) iptables -A INPUT";
    first.sh(&format!(
        "{in_dns_pod} -p udp -m length --length 1261:65535 -j DROP"
    ));
    assert!(
        second.expect("ok")["path"]["probes"]
            .to_string()
            .contains("large-packet")
    );

    first.sh(&format!(
        "for protocol in udp tcp; do {in_dns_pod} -p $protocol --dport 53 -j DROP; done"
    ));
    second
        .expect("failing PodRouteMissing undetermined")
        .mentions(&["unless the network routes pods"]);
    first.expect("failing DnsEndpointUnreachable undetermined");
}

#[test]
fn a_rootless_second_node_gets_its_route_on_the_host() {
    let first = Node::own("rootful-peer", &[]);
    let second = Node::own("rootless-peer", &["--join", &first.name, "--rootless"]);
    first.sh(&format!(
        "stop_dns; start_dns '.nodeName = \"{}\"'",
        first.name
    ));
    first.wait("is_healthy");
    second.wait("cni_is_loaded");
    // As in most clusters, pods keep their addresses on the way to other pods.
    second.sh("jq '.plugins[0].ipMasq = false' /opt/lab/10-bridge.conflist >/etc/cni/net.d/10-bridge.conflist");
    second.start_pod("default", "client", ".");
    second.wait("service_rules | grep 10.244.0.; ! pod_resolves default/client");
    second.apply_first_fix(&second.expect_times(
        1,
        "--kubelet-user kube",
        "failing PodRouteMissing undetermined",
    ));
    wait_for_pods_to_resolve(&second);
    second.expect_with("--kubelet-user kube", "ok");
}
