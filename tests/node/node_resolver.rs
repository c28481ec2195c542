//! The node's own resolver: down, split, or leading into the cluster.

use node53_tests::{Host, Node, cluster::pair};

#[test]
fn a_node_that_cannot_resolve_is_a_warning_while_its_pods_do() {
    let node = Node::shared().with_client();
    node.change(
        "systemctl stop systemd-resolved",
        "systemctl start systemd-resolved",
    );
    node.apply_first_fix(
        &node
            .expect("warning NodeResolverFails node")
            .mentions(&["systemd-resolved", "no image"]),
    );
    node.expect_healthy();

    let rule = "OUTPUT -d 10.200.0.1 -p udp --dport 53 -j REJECT";
    node.change(
        &format!("iptables -I {rule}"),
        &format!("iptables -D {rule}; systemctl restart systemd-resolved"),
    );
    node.expect("warning NodeResolverFails node")
        .mentions(&["--dport 53 -j REJECT"]);
}

#[test]
fn a_zone_that_the_host_sends_to_a_server_of_its_own_gets_a_stub_zone() {
    let node = Node::shared().with_client();
    node.change(
        "ip link add vpn0 up type veth peer name vpn1; ip link set vpn1 up; ip address add 10.201.0.1/24 dev vpn0
        systemd-run -q --collect -u vpn dnsmasq -k -C /dev/null -R -h -z -a 10.201.0.1 --address=/site.test/10.201.0.9
        resolvectl dns vpn0 10.201.0.1; resolvectl domain vpn0 '~site.test'",
        "systemctl stop vpn; ip link delete vpn0",
    );
    node.wait("getent hosts wiki.eu.site.test");
    assert!(node.expect("ok").is_quiet());
    let texts = [
        "10.201.0.1, its server for site.test",
        "site.test:53 { forward . 10.201.0.1 }",
    ];
    node.why(
        "default/client wiki.eu.site.test",
        "failing NameResolvesOnNodeOnly undetermined",
    )
    .mentions(&texts);
    node.expect_with(
        "--probe-names wiki.eu.site.test",
        "failing NameResolvesOnNodeOnly undetermined",
    )
    .mentions(&texts);
}

#[test]
fn a_node_that_needs_cluster_dns_to_pull_what_cluster_dns_needs() {
    let (_first, second) = pair("circle-a", "circle-b");
    second.sh("start_pod default client; pod_ready default client
        sed -i 's/^DNS=.*/DNS=10.96.0.10/' /etc/systemd/resolved.conf; systemctl restart systemd-resolved");
    second.wait("pod_resolves default/client && getent hosts upstream.test");
    assert!(!second.check("").roots().contains(&"NodeResolverFails"));

    second.sh(r#"ip route delete 10.244.0.0/24; conntrack -F
        start_pod kube-system calico-node-x '.metadata.labels["k8s-app"] = "calico-node" | .spec.hostNetwork = true | .spec.containers[0].image = "images.corp.test/calico/node"'"#);
    second.wait("k get pod calico-node-x -o json | grep 'lookup images.corp.test'");
    let report = second
        .expect("failing NodeResolverFails node")
        .mentions(&["only through cluster DNS", "outside the cluster"]);
    assert_eq!(report.roots(), ["NodeResolverFails"]);
}
