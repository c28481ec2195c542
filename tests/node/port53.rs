use node53_tests::{Host, Node};

use crate::bind::crashed;

const HOST_NETWORK: &str = ".hostNetwork = true";

/// In place of systemd-resolved, whose list of upstream servers stays.
fn start_dnsmasq(node: &Node) {
    node.write("/etc/dnsmasq.conf", "port=53\nno-resolv\nserver=10.200.0.1");
    node.change(
        "stop_resolved; unit dnsmasq '/usr/sbin/dnsmasq -k'; systemctl daemon-reload; systemctl start dnsmasq",
        "systemctl stop dnsmasq; start_resolved",
    );
}

#[test]
fn resolved_stops_a_host_network_pod_and_the_first_fix_works() {
    let node = Node::shared();
    node.change("", "rm -rf /etc/systemd/resolved.conf.d; ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf; systemctl restart systemd-resolved");
    node.replace_dns(HOST_NETWORK);
    let report = crashed(&node, "failing PortInUse node").mentions(&[
        "systemd-resolved.service",
        "127.0.0.53:53",
        "address already in use",
    ]);
    assert_eq!(report.check("bind")["status"], "ok");
    node.apply_first_fix(&report);
    node.wait("dns_answers; getent hosts upstream.test");
    node.expect_healthy();
}

#[test]
fn dnsmasq_stops_only_a_host_network_pod_and_the_first_fix_works() {
    let node = Node::shared();
    start_dnsmasq(&node);
    node.wait("ss -lntp | grep dnsmasq");
    node.expect_healthy();
    node.replace_dns(HOST_NETWORK);
    node.apply_first_fix(&crashed(&node, "failing PortInUse node").mentions(&[
        "dnsmasq.service",
        "0.0.0.0:53",
        "port=0",
    ]));
    node.wait("dns_answers; dnsmasq --test; systemctl is-active dnsmasq");
    node.expect_healthy();
}

/// A host-network CoreDNS on its own dummy address is what NodeLocal DNSCache runs.
pub fn start_node_cache(node: &Node, addresses: &str) {
    let corefile = format!(".:53 {{\n bind {addresses}\n forward . UPSTREAM\n}}\n");
    start_node_cache_with(
        node,
        addresses,
        &corefile.replace("UPSTREAM", &node.sh("dns_pod .status.podIP")),
    );
}

pub fn start_node_cache_with(node: &Node, addresses: &str, corefile: &str) {
    node.write("/etc/node-cache/Corefile", corefile);
    let pod = r#".metadata.labels["k8s-app"] = "node-local-dns" | .spec += {hostNetwork: true, dnsPolicy: "Default",
        volumes: [{name: "config", hostPath: {path: "/etc/node-cache"}}],
        containers: [{name: "node-cache", image: "localhost/coredns:1.8.4", args: ["-conf", "/etc/coredns/Corefile"],
        volumeMounts: [{name: "config", mountPath: "/etc/coredns"}]}]}"#;
    node.change(
        &format!("ip link add nodelocaldns type bridge; for address in {addresses}; do ip addr add $address/32 dev nodelocaldns; done
            start_pod kube-system node-local-dns-x '{pod}'"),
        "stop_pods; ip link delete nodelocaldns || true",
    );
}

#[test]
fn dnsmasq_on_the_wildcard_stops_the_node_cache_and_need_not_be_turned_off() {
    let node = Node::shared();
    start_dnsmasq(&node);
    start_node_cache(&node, "169.254.25.10");
    node.wait("grep -r 'address already in use' /var/log/pods/kube-system_node-local-dns*");
    let report = node
        .expect("warning PortInUse node")
        .mentions(&["169.254.25.10:53", "except-interface=nodelocaldns"]);
    // The last command deletes the pod, which here has no DaemonSet to make another.
    node.apply_part_of_first_fix(&report, |command| {
        !command.contains("delete pod") && !command.starts_with("echo")
    });
    node.wait("dig +short @169.254.25.10 kubernetes.default.svc.cluster.local | grep 10.96.0.1; dig +short @127.0.0.1 upstream.test | grep 10.200");
    node.expect_healthy();
}

#[test]
fn a_socket_unit_is_named_with_and_without_its_service() {
    let node = Node::shared();
    node.write(
        "/etc/systemd/system/lazy.socket",
        "[Socket]\nListenStream=127.0.0.7:53\n",
    );
    node.change(
        "stop_resolved; unit lazy '/bin/sleep 1000'; systemctl daemon-reload; systemctl start lazy.socket",
        "systemctl stop lazy.socket lazy; start_resolved",
    );
    let report = node.expect_healthy();
    assert_eq!(
        report["node"]["port53"][0]["holders"][0]["kind"],
        "socket-activation"
    );
    node.sh("systemctl start lazy");
    node.wait("ss -lntp | grep sleep");
    assert_eq!(node.check("").port53(), ["tcp 127.0.0.7 systemd,sleep"]);

    node.replace_dns(HOST_NETWORK);
    node.apply_first_fix(&crashed(&node, "failing PortInUse node"));
    node.wait("dns_answers");
}
