//! Where the packet dies, for faults from public reports.

use node53_tests::{
    Host, Node,
    cluster::{ROUTED_PODS, SPREAD_DNS, pair},
};

use crate::{daemon::QUICK, firewall::wait_for_pods_to_resolve};

const TUNNEL: &str = "-p udp --dport 8472 -j DROP";

#[test]
fn a_packet_lost_between_two_nodes_is_followed_to_where_it_ends() {
    let (first, second) = pair("east", "west");
    [&first, &second]
        .iter()
        .for_each(|node| drop(node.sh("/opt/lab/connect vxlan")));
    second.start_pod("default", "client", ".");
    wait_for_pods_to_resolve(&second);
    first.expect("ok");

    second.sh(&format!("iptables -I OUTPUT {TUNNEL}"));
    let drawing = second.sh("node53 check --verbose || true");
    assert!(
        drawing.contains("│ query out flannel.1") && drawing.contains("✗ ends here"),
        "{drawing}"
    );
    let without = |how: &str| {
        second
            .report_of(&format!("{how} node53 check -o json"))
            .assert("failing FirewallBlocks node")
    };
    let older =
        without("unshare --mount sh -c 'mount -t tmpfs none /sys/kernel/btf; exec \"$@\"' -");
    assert_eq!(
        (
            &older["path"]["traces"][0]["place"],
            older["path"]["traces"][0]["dropReason"].as_str()
        ),
        (&"on-node".into(), None)
    );
    assert!(
        older.check("network")["unverified"]
            .to_string()
            .contains("drop reasons")
    );
    let denied = without("setpriv --bounding-set -net_raw");
    assert!(
        denied.check("network")["unverified"]
            .to_string()
            .contains("a packet socket: Operation not permitted")
    );
    let unwatched = second
        .check("--no-capture")
        .assert("failing FirewallBlocks node");
    assert!(
        unwatched.check("network")["unverified"]
            .to_string()
            .contains("capturing is switched off")
    );
    second.apply_first_fix(
        &second
            .expect("failing FirewallBlocks node")
            .mentions(&["chain OUTPUT", "8472"]),
    );
    wait_for_pods_to_resolve(&second);

    first.on_router("nft 'add table bridge wire; add chain bridge wire it { type filter hook forward priority 0; }; add rule bridge wire it udp dport 8472 drop'");
    second
        .expect("failing DnsEndpointUnreachable undetermined")
        .mentions(&["as UDP 8472 to 10.200.0.2, and nothing came back"]);
    first.check("").assert("ok");
    first.on_router("nft delete table bridge wire");

    first.sh(&format!("iptables -I INPUT {TUNNEL}"));
    let report = first.expect("warning FirewallBlocks node").mentions(&[
        "other nodes' pods",
        "chain INPUT",
        "8472",
    ]);
    first.declare_faults(&["FirewallBlocks"]);
    second.declare_faults(&["DnsEndpointUnreachable"]);
    [&first, &second]
        .iter()
        .for_each(|node| node.start_daemon(QUICK));
    first.wait("not node53 fleet >/screen; tr -s '\\n ' ' ' </screen | grep '1 node cannot reach the DNS pod on test-east; test-east itself shows FirewallBlocks'");
    [&first, &second]
        .iter()
        .for_each(|node| drop(node.sh("systemctl stop daemon")));
    first.apply_first_fix(&report);
    wait_for_pods_to_resolve(&second);
    first.expect("ok");

    first.sh("ip link set flannel.1 down");
    first
        .expect("warning LinkDown node")
        .mentions(&["the tunnel flannel.1 is down"]);
    // A tunnel that is left over beside plain routes.
    first.sh("ip route add 10.244.1.0/24 via 10.200.0.3");
    first.expect_times(1, "", "ok");
    first.sh("/opt/lab/connect vxlan");

    // Where every query to a Service is masqueraded, only the nodes' own addresses need to get in.
    let masquerade = "POSTROUTING -s 10.244.0.0/16 -m conntrack --ctstate DNAT -j MASQUERADE";
    let nodes_only = "FORWARD -i flannel.1 ! -s 10.244.1.0 -j DROP";
    first.start_pod("default", "local", ".");
    first.sh(&format!("iptables -I {nodes_only}"));
    first.check("").assert("warning FirewallBlocks node");
    [&first, &second]
        .iter()
        .for_each(|node| drop(node.sh(&format!("iptables -t nat -I {masquerade}"))));
    wait_for_pods_to_resolve(&second);
    [&first, &second]
        .iter()
        .for_each(|node| drop(node.expect_times(1, "", "ok")));
    first.sh(&format!("iptables -D {nodes_only}"));
    [&first, &second]
        .iter()
        .for_each(|node| drop(node.sh(&format!("iptables -t nat -D {masquerade}"))));

    second.sh("ip route add blackhole default table 51820; ip rule add pref 5210 to 192.0.2.0/24 lookup 51820");
    second.expect("ok");
    second.sh("ip rule delete pref 5210; ip rule add pref 5210 from 10.244.0.0/16 lookup 51820");
    second
        .check("--no-capture")
        .assert("failing RouteDrops node");
    second.apply_first_fix(
        &second
            .expect("failing RouteDrops node")
            .mentions(&["5210: from 10.244.0.0/16 lookup 51820", "blackhole default"]),
    );
    wait_for_pods_to_resolve(&second);
    second.sh("while ip rule delete pref 5209; do :; done; ip rule delete pref 5210");

    first.sh(SPREAD_DNS);
    second.expect_healthy();
    let dead = first.sh("k get pods -l k8s-app=kube-dns --field-selector spec.nodeName=test-east -o jsonpath='{.items[0].status.podIP}'");
    first.on_router("ip link set port2 down");
    second
        .expect_times(4, "", "warning DnsEndpointStale cluster")
        .mentions(&[&dead, "only the control plane removes an endpoint"]);
    // The same, once its address no longer resolves.
    second.sh("ip neigh flush dev eth0");
    second
        .expect_times(2, "", "warning DnsEndpointStale cluster")
        .mentions(&[&dead]);
}

#[test]
fn strict_rp_filter_where_the_route_back_leads_to_another_link() {
    let node = Node::shared();
    node.stop_dns();
    node.change(
        &format!("{ROUTED_PODS}; start_dns"),
        "cp /opt/lab/10-bridge.conflist /etc/cni/net.d/",
    );
    node.start_pod("default", "client", ".");
    node.write(
        "/etc/sysctl.d/60-hardening.conf",
        "# CIS\nnet.ipv4.conf.all.rp_filter = 1\n",
    );
    let strict = "sysctl -qp /etc/sysctl.d/60-hardening.conf";
    node.change(
        strict,
        "sysctl -qw net.ipv4.conf.all.rp_filter=0; rm -f /etc/sysctl.d/{60-hardening.conf,zz-*}",
    );
    node.expect_healthy();

    // As with Cilium: pods send on links that have no address, and a program on one other link
    // delivers to them.
    node.change(
        r#"sysctl -qw net.ipv4.conf.all.rp_filter=0; /opt/lab/scene default/client >/scene; . /scene
        ip link add host type veth peer name net; ip link set net up; ip link set host up; tc qdisc add dev host clsact
        ip addr add 10.244.0.1/24 dev host
        for pod in "$CLIENT $CLIENT_IP $CLIENT_MAC" "$DNS $DNS_IP $DNS_MAC"; do
            read -r link address mac <<<"$pod"
            ip -4 addr flush dev $link; ip neigh replace $address dev host lladdr $mac
            tc filter add dev host egress protocol ip u32 match ip dst $address action mirred egress redirect dev $link
        done"#,
        "ip link delete host",
    );
    wait_for_pods_to_resolve(&node);
    node.expect_healthy();
    node.sh(strict);
    node.check("").assert("failing ReversePathFilterDrops node");
    // The filter drops ARP too, so in time nothing leaves a pod.
    node.sh(". /scene; $IN_CLIENT ip neigh flush all; $IN_DNS ip neigh flush all");
    let report = node.expect("failing ReversePathFilterDrops node");
    node.apply_first_fix(&report.mentions(&[
        "net.ipv4.conf.all.rp_filter",
        "60-hardening.conf:2",
        "its route leads to host",
    ]));
    wait_for_pods_to_resolve(&node);
    node.expect_healthy();
}

#[test]
fn the_node_cache_has_its_own_way_upstream() {
    let node = Node::shared();
    node.change(
        "k create service clusterip kube-dns-upstream --tcp=53 --dry-run=client -o json | jq '.spec.selector = {\"k8s-app\": \"kube-dns\"}' | k create -f -",
        "k delete service kube-dns-upstream",
    );
    let upstream = node.sh("k get service kube-dns-upstream -o jsonpath='{.spec.clusterIP}'");
    let reaches_upstream = format!(
        "dig +tcp +short +time=1 +tries=1 @{upstream} kubernetes.default.svc.cluster.local | grep -x 10.96.0.1"
    );
    node.wait(&reaches_upstream);
    let block = |zone: &str, forward: &str| {
        format!("{zone}:53 {{\n bind 169.254.20.10\n forward . {forward}\n}}\n")
    };
    let corefile = block("cluster.local", &format!("{upstream} {{\n force_tcp\n }}"))
        + &block(".", "10.200.0.1");
    crate::port53::start_node_cache_with(&node, "169.254.20.10", &corefile);
    node.set_kubelet("clusterDNS", "[169.254.20.10]");
    node.start_pod("default", "client", ".");
    node.wait("pod_resolves default/client 169.254.20.10");
    node.expect_healthy();
    assert!(
        node.sh("node53 check --verbose")
            .contains("pod ──> cache 169.254.20.10 ──> kube-dns-upstream ──> coredns-")
    );

    let open_output = "iptables -S OUTPUT | sed -n '/port 53/s/^-A/-D/p' | xargs -rL1 iptables";
    node.change("iptables -I OUTPUT -p tcp --dport 53 -j DROP", open_output);
    let report = node
        .expect("failing FirewallBlocks node")
        .mentions(&["chain OUTPUT", "--dport 53"]);
    assert_eq!(
        report.finding("CacheUpstreamUnreachable")["causedBy"],
        report["findings"][0]["id"]
    );
    node.apply_first_fix(&report);
    node.wait("pod_resolves default/client 169.254.20.10");
    node.sh(open_output);

    node.change(
        "iptables -t raw -I PREROUTING -s 10.244.0.0/24 -p tcp --sport 53 -m length --length 120:999 -j DROP",
        "iptables -t raw -F",
    );
    node.check("").assert("failing FirewallBlocks node");
    node.sh("iptables -t raw -F");

    node.sh("k patch service kube-dns-upstream -p '{\"spec\": {\"selector\": {\"k8s-app\": \"typo\"}}}'");
    node.wait("iptables-save | grep 'kube-dns-upstream.* has no endpoints'");
    node.apply_first_fix(
        &node
            .expect("failing DnsNoEndpoints cluster")
            .mentions(&["the Service kube-dns-upstream"]),
    );
    node.wait(&reaches_upstream);
}

#[test]
fn packets_that_go_round_in_a_circle_are_followed_and_their_rule_is_named() {
    let node = Node::shared().with_client();
    node.change(
        ". <(/opt/lab/scene default/client); ip rule add pref 70 to $DNS_IP lookup 70
        for pair in 0 1; do
          ip link add out$pair up type veth peer name in$pair; ip link set in$pair up
          ip route add default dev out$pair table 7$pair
          ip neigh replace $DNS_IP lladdr $(ip -j link show in$pair | jq -r '.[0].address') dev out$pair nud noarp
          ip rule add pref 70 iif in$pair lookup 7$((1 - pair))
        done",
        "while ip rule delete pref 70; do :; done; ip link delete out0; ip link delete out1",
    );
    node.expect("failing RouteDrops node")
        .mentions(&["passed the same links again and again"]);
}
