//! CoreDNS runs on the first node, and the second is diagnosed.

use node53_tests::{Host, Node};

use crate::firewall::wait_for_pods_to_resolve;

#[test]
fn r22_r23_across_routes_and_across_vxlan() {
    let first = Node::own("first", &[]);
    let second = Node::own("second", &["--join", &first.name]);
    let connect = |how: &str| [&first, &second].map(|node| node.sh(&format!("/opt/lab/connect {how}")));
    connect("routes");
    first.sh(&format!("stop_dns; start_dns '.nodeName = \"{}\"'", first.name));
    second.wait("kubectl wait --for=condition=Ready node/$HOSTNAME");
    assert_eq!(second.expect("ok").check("path")["status"], "skipped");
    second.start_pod("default", "client", ".");

    for how in ["routes", "vxlan"] {
        connect(how);
        wait_for_pods_to_resolve(&second);
        assert!(second.expect("ok")["path"]["probes"].to_string().contains("large-packet"));
        first.expect("ok");

        second.sh("ip route delete 10.244.0.0/24");
        second.expect_with("--offline", "failing PodRouteMissing node");
        let report =
            second.expect("failing PodRouteMissing node").mentions(&["on test-first", "only the default route"]);
        if how == "routes" {
            second.apply_first_fix(&report);
            wait_for_pods_to_resolve(&second);
        }
        connect(how);

        first.sh("ip link set eth0 mtu 1300");
        second.expect("failing MtuMismatch node").mentions(&["packets of 1450 bytes"]);
        first.sh("ip link set eth0 mtu 1500");
    }

    second.sh("iptables -I INPUT -p udp --dport 8472 -j DROP");
    second
        .apply_first_fix(&second.expect("failing FirewallBlocks node").mentions(&["udp port 8472 from another node"]));
    second.expect("ok");

    [&first, &second].iter().for_each(|node| node.start_daemon(crate::daemon::QUICK));
    first.wait("node53 fleet | grep '2 nodes  ✓ 2 ok'");
    second.sh("mv /etc/cni/net.d/10-bridge.conflist /");
    first.wait("! node53 fleet >/screen; grep \"CniConfigMissing  1 node, the node's fault: test-second\" /screen");
    first.sh("grep '1 failing  ✓ 1 ok' /screen");
    second.sh("cp /10-bridge.conflist /etc/cni/net.d; systemctl stop daemon");
    first.sh("systemctl stop daemon");
    second.expect("ok");

    // What the other node drops leaves nothing to see on this one.
    first.sh("iptables -I FORWARD -i flannel.1 -j DROP");
    second.expect("failing DnsEndpointUnreachable undetermined");
    first.sh("iptables -D FORWARD -i flannel.1 -j DROP");

    // R24 looks like this: kube-proxy's translated packets alone are lost inside the tunnel.
    second.sh(
        "sed -i '$a iptables: {masqueradeAll: true}' /var/lib/kube-proxy/config.conf; systemctl restart kube-proxy",
    );
    first.sh("iptables -I FORWARD -s 10.244.1.0/32 -j DROP");
    second
        .expect("failing DnsServiceUnreachable undetermined")
        .mentions(&["checksum offload on flannel.1", "ethtool -K flannel.1"]);

    first.sh("stop_dns");
    second.expect("failing DnsNoEndpoints cluster");
}
