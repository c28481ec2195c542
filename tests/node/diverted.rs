//! Queries that a rule, a workload or a link sends elsewhere than to a DNS pod.

use node53_tests::{Host, Node};

use crate::firewall::wait_for_pods_to_resolve;

const CUT_OFF: &str = "! pod_resolves default/client";

pub fn docker_bridge(address: &str) -> String {
    format!(
        "ip link add docker0 type bridge; ip addr add {address} dev docker0; ip link set docker0 up"
    )
}

#[test]
fn a_bridge_or_a_source_address_keeps_the_dns_pod_from_its_upstream() {
    let node = Node::shared();
    let reaches_upstream = "in_pod kube-system/$(dns_pod .metadata.name) dig +time=1 +tries=1 @10.200.0.1 upstream.test";
    node.change(
        &docker_bridge("172.17.0.1/16"),
        "ip link delete docker0; ip route flush 10.200.0.1",
    );
    node.expect_times(1, "", "ok");
    node.sh(&format!(
        "ip route add 10.200.0.0/31 dev docker0; ! {reaches_upstream}"
    ));
    node.apply_first_fix(
        &node
            .expect_times(1, "", "failing RouteDrops node")
            .mentions(&["10.200.0.0/31 dev docker0"]),
    );
    node.wait(reaches_upstream);

    let old_address = "POSTROUTING -o eth0 -s 10.244.0.0/24 -j SNAT --to-source 10.200.0.99";
    node.change(
        &format!("iptables -t nat -I {old_address}"),
        &format!("iptables -t nat -D {old_address} || true"),
    );
    node.apply_first_fix(
        &node
            .expect_times(1, "", "failing PacketDropped undetermined")
            .mentions(&["10.200.0.99"]),
    );
    node.wait(reaches_upstream);
}

#[test]
fn the_rule_or_the_link_is_named_and_the_first_fix_works() {
    let node = Node::shared().with_client();
    let assert_fixed = |verdict: &str, words: &[&str]| {
        node.wait(CUT_OFF);
        node.apply_first_fix(&node.expect(verdict).mentions(words));
        wait_for_pods_to_resolve(&node);
    };
    let to_router =
        "PREROUTING -p udp --dport 53 -d 10.96.0.10 -j DNAT --to-destination 10.200.0.1";
    node.change(
        &format!("iptables -t nat -I {to_router}"),
        &format!("iptables -t nat -D {to_router} || true"),
    );
    assert_fixed(
        "failing PacketDropped node",
        &["--to-destination 10.200.0.1", "no DNS pod"],
    );

    node.change(
        "iptables -t raw -I PREROUTING -p udp --sport 53 -s 10.244.0.0/16 -j NOTRACK",
        "iptables -t raw -F",
    );
    assert_fixed("failing PacketDropped node", &["bypass conntrack"]);

    node.sh("/opt/lab/scene default/client >/scene");
    // The wide one is a backstop, as Calico keeps.
    node.change(
        "ip route add blackhole 10.244.0.0/16",
        "ip route flush type blackhole",
    );
    node.expect_times(1, "", "ok");
    node.sh(". /scene; ip route add blackhole $DNS_IP");
    assert_fixed("failing RouteDrops node", &["delete the route", "/32"]);

    for link in ["$CLIENT", "$DNS"] {
        node.change(&format!(". /scene; ip link set {link} nomaster"), "");
        assert_fixed("failing LinkDown node", &["is no port of the bridge cni0"]);
    }
    node.change(". /scene; bridge link set dev $DNS hairpin on", "");

    // If the node had to ask for the pod's address, its question would tell the pod the gateway's.
    node.change(
        ". /scene; ip neigh replace $CLIENT_IP lladdr $CLIENT_MAC dev cni0 nud permanent
        sysctl -qw net.ipv4.conf.cni0.arp_ignore=8; $IN_CLIENT ip neigh flush all",
        ". /scene; sysctl -qw net.ipv4.conf.cni0.arp_ignore=0; ip neigh del $CLIENT_IP dev cni0",
    );
    node.wait("! in_pod default/client dig +time=1 +tries=1 @10.96.0.10 upstream.test");
    node.apply_first_fix(
        &node
            .expect("failing PacketDropped node")
            .mentions(&["cni0.arp_ignore is 8"]),
    );
    wait_for_pods_to_resolve(&node);

    let direct = "FORWARD -d 10.244.0.0/16 -p udp --dport 53 -m conntrack ! --ctstate DNAT -j DROP";
    node.change(
        &format!("iptables -I {direct}"),
        &format!("iptables -D {direct}"),
    );
    node.sh(". /scene; ! pod_resolves default/client $DNS_IP");
    node.expect("ok");
}

#[test]
fn a_workload_that_takes_the_queries_is_no_fault_of_the_node() {
    let node = Node::shared().with_client();
    let claim = |address: &str| {
        format!(
            r#"kubectl patch service grab -p '{{"spec": {{"externalIPs": ["{address}"]}}}}'; echo {address}"#
        )
    };
    node.change(
        r#"kubectl create service clusterip grab --tcp=53 --dry-run=client -o json | jq '.spec.ports[0].protocol = "UDP"' | kubectl create -f -"#,
        "kubectl delete service grab --ignore-not-found",
    );
    node.sh(&claim("192.0.2.44"));
    node.wait("iptables-save | grep 192.0.2.44");
    node.expect("ok");
    let dns_pod = node.sh("dns_pod .status.podIP");
    node.sh(&claim(&dns_pod));
    node.wait(CUT_OFF);
    node.expect("failing DnsAddressClaimed cluster")
        .mentions(&["the Service default/grab", &format!("sent to {dns_pod}:53")]);
    node.sh("kubectl delete service grab");
    wait_for_pods_to_resolve(&node);

    node.start_pod(
        "kube-system",
        "stray",
        r#".metadata.labels["k8s-app"] = "kube-dns""#,
    );
    node.wait(
        r#"iptables-save -t nat | grep "$(k get pod stray -o jsonpath='{.status.podIP}'):53""#,
    );
    node.apply_first_fix(
        &node
            .expect("warning DnsServiceMisconfigured cluster")
            .mentions(&["the pod stray"]),
    );
    node.wait(
        r#"! iptables-save -t nat | grep "$(k get pod stray -o jsonpath='{.status.podIP}'):53""#,
    );
    node.expect_healthy();

    node.sh("k delete pod stray");
    node.start_pod("shop", "web", ".");
    node.sh("for pod in default/client shop/web; do
        in_pod $pod nft 'add table arp own; add chain arp own in { type filter hook input priority 0; policy drop; }'
        in_pod $pod ip neigh flush all
    done");
    let report = node.check("");
    node.record("", &report.verdict());
    assert!(
        report
            .findings()
            .iter()
            .all(|finding| finding["scope"] != "node"),
        "{report}"
    );
}
