use node53_tests::{Host, Node};

use crate::firewall::wait_for_pods_to_resolve;

const HARDENING: &str = "/etc/sysctl.d/60-hardening.conf";

#[test]
fn forwarding_is_off_at_the_next_boot_and_then_now_and_the_first_fix_works() {
    let node = Node::shared().with_client();
    node.change(
        &format!("printf '# CIS\\nnet.ipv4.ip_forward = 0\\n' >{HARDENING}"),
        &format!("rm {HARDENING}; sysctl -qw net.ipv4.ip_forward=1"),
    );
    node.check("")
        .assert("warning BreaksAtReboot node")
        .mentions(&["60-hardening.conf:2"]);
    node.sh(&format!("sysctl -qp {HARDENING}"));
    let report = node
        .expect("failing ForwardingDisabled node")
        .mentions(&["60-hardening.conf:2"]);
    assert_eq!(
        report.finding("UpstreamUnreachable")["causedBy"],
        report["findings"][0]["id"]
    );
    node.check("--no-probes")
        .assert("failing ForwardingDisabled node");
    node.apply_first_fix(&report);
    wait_for_pods_to_resolve(&node);
    node.expect_healthy();

    node.sh("sysctl -qw net.ipv4.conf.cni0.forwarding=0");
    node.change("", "rm -f /etc/sysctl.d/zz-*");
    node.apply_first_fix(
        &node
            .expect("failing ForwardingDisabled node")
            .mentions(&["net.ipv4.conf.cni0.forwarding"]),
    );
}

#[test]
fn bridged_replies_come_from_the_wrong_address_and_the_first_fix_works() {
    let node = Node::shared().with_client();
    node.change(
        "sysctl -qw net.bridge.bridge-nf-call-iptables=0",
        "sysctl -qw net.bridge.bridge-nf-call-iptables=1; rm -f /etc/sysctl.d/zz-*",
    );
    node.apply_first_fix(
        &node
            .expect("failing BridgeNetfilterDisabled node")
            .mentions(&["reply from the wrong address, 10.244.0."]),
    );
    wait_for_pods_to_resolve(&node);
    node.expect_healthy();
}

#[test]
fn without_a_bridge_its_netfilter_does_not_matter_and_nor_does_a_small_mtu() {
    let node = Node::shared();
    node.stop_dns();
    node.change(
        r#"ip link delete cni0; sysctl -qw net.bridge.bridge-nf-call-iptables=0 net.ipv4.conf.eth0.proxy_arp=1 net.ipv4.neigh.eth0.proxy_delay=0
        jq '.plugins[0] = {type: "ptp", mtu: 1280, ipam: {type: "host-local", routes: [{dst: "0.0.0.0/0"}],
            ranges: [[{subnet: "10.200.0.0/24", rangeStart: "10.200.0.100", gateway: "10.200.0.99"}]]}}' /opt/lab/10-bridge.conflist \
            >/etc/cni/net.d/10-bridge.conflist
        start_dns"#,
        "sysctl -qw net.bridge.bridge-nf-call-iptables=1; cp /opt/lab/10-bridge.conflist /etc/cni/net.d/",
    );
    node.start_pod("default", "client", ".");
    wait_for_pods_to_resolve(&node);
    assert!(node.expect_healthy().is_quiet());
}

#[test]
fn without_kube_proxy_services_are_missing_unless_something_else_translates_them() {
    let node = Node::shared().with_client();
    node.change(
        "systemctl stop kube-proxy; kube-proxy --cleanup &>/dev/null; conntrack -F",
        "systemctl start kube-proxy",
    );
    let report = node
        .expect("failing ServiceRulesMissing node")
        .mentions(&["10.96.0.10", "kube-proxy does not run"]);
    assert_eq!(
        report.finding("ApiServiceUnreachable")["causedBy"],
        report["findings"][0]["id"]
    );
    node.change(
        r#"nft "add table ip other; add chain ip other pre { type nat hook prerouting priority -100; }
            add rule ip other pre ip daddr 10.96.0.10 dnat to $(dns_pod .status.podIP); add rule ip other pre ip daddr 10.96.0.1 tcp dport 443 dnat to $NODE_IP:6443""#,
        "nft delete table ip other",
    );
    node.sh("conntrack -F");
    wait_for_pods_to_resolve(&node);
    node.expect("ok");
}

#[test]
fn kube_proxy_in_nftables_mode_is_followed_to_the_blocking_rule() {
    let node = Node::shared().with_client();
    let switch = |mode| {
        format!(
            "sed -i 's/^mode:.*/mode: {mode}/' /var/lib/kube-proxy/config.conf; systemctl restart kube-proxy"
        )
    };
    node.change(&switch("nftables"), &switch("iptables"));
    node.wait("nft list table ip kube-proxy | grep 10.96.0.10; ! iptables-save | grep KUBE-SVC");
    node.expect_healthy();
    node.change(
        "iptables -I FORWARD -d 10.244.0.0/24 -p udp --dport 53 -j DROP",
        "iptables -S FORWARD | sed -n '/port 53/s/^-A/-D/p' | xargs -rL1 iptables",
    );
    let report = node.expect("failing FirewallBlocks node");
    assert_eq!(
        report.finding("DnsServiceUnreachable")["causedBy"],
        report["findings"][0]["id"]
    );
    node.apply_first_fix(&report);
    wait_for_pods_to_resolve(&node);
}

#[test]
fn the_upstream_lies_inside_the_pod_range() {
    let node = Node::shared();
    node.stop_dns();
    node.write("/etc/pod-resolv.conf", "nameserver 10.244.0.200\n");
    node.set_kubelet("resolvConf", "/etc/pod-resolv.conf");
    node.sh("start_dns");
    node.wait("is_healthy");
    node.expect("failing PodRangeOverlap node")
        .mentions(&["10.244.0.200", "10.244.0.0/24"]);
}

#[test]
fn masquerading_does_not_cover_the_pods() {
    let node = Node::shared().with_client();
    node.stop_dns();
    node.change(
        "sed -i 's/\"ipMasq\": true/\"ipMasq\": false/' /etc/cni/net.d/*; iptables -t nat -A POSTROUTING -s 10.32.0.0/12 -j MASQUERADE; start_dns",
        "cp /opt/lab/10-bridge.conflist /etc/cni/net.d/; iptables -t nat -S POSTROUTING | sed -n '/MASQUERADE/s/^-A/-D/p' | xargs -rL1 iptables -t nat",
    );
    node.wait("is_healthy");
    node.apply_first_fix(
        &node
            .expect("failing MasqueradeMissing node")
            .mentions(&["answers the node, and not the pod"]),
    );
    wait_for_pods_to_resolve(&node);
}

#[test]
fn a_conntrack_entry_outlives_its_dns_pod() {
    let node = Node::shared();
    // kube-proxy would clear the entry at its next sync.
    node.change("systemctl stop kube-proxy", "systemctl start kube-proxy");
    node.sh("conntrack -I -p udp -s 10.244.0.77 -d 10.96.0.10 --sport 5000 --dport 53 -r 10.244.0.250 -q 10.244.0.77 \
        --reply-port-src 53 --reply-port-dst 5000 -t 600");
    node.check("--offline")
        .assert("warning ConntrackStale node");
    node.apply_first_fix(
        &node
            .check("")
            .assert("warning ConntrackStale node")
            .mentions(&["10.244.0.250"]),
    );
    node.check("").assert("ok");
}

#[test]
fn two_faults_at_once_give_two_root_causes() {
    let node = Node::shared().with_client();
    node.change(
        "sysctl -qw net.ipv4.ip_forward=0",
        "sysctl -qw net.ipv4.ip_forward=1",
    );
    node.change(
        "iptables -I INPUT -i cni0 -p tcp --dport 6443 --syn -j DROP",
        "iptables -D INPUT -i cni0 -p tcp --dport 6443 --syn -j DROP",
    );
    assert_eq!(
        node.check("").roots(),
        ["ForwardingDisabled", "FirewallBlocks"]
    );

    node.restore();
    node.replace_dns("sc.runAsUser = 65532");
    node.wait("dns_has_exited");
    node.change("mv /opt/cni/bin/portmap /", "mv /portmap /opt/cni/bin/");
    assert_eq!(node.check("").roots(), ["BindDenied", "CniPluginMissing"]);
}

#[test]
fn the_node_has_lost_the_route_to_its_own_pods() {
    let node = Node::shared().with_client();
    node.change(
        "ip route delete 10.244.0.0/24",
        "ip link set cni0 up; ip route replace 10.244.0.0/24 dev cni0",
    );
    node.apply_first_fix(&node.expect("failing PodRouteMissing node"));
    node.expect_healthy();
    node.sh("ip link set cni0 down");
    node.apply_first_fix(
        &node
            .expect("failing PodRouteMissing node")
            .mentions(&["cni0 is down"]),
    );
}

#[test]
fn a_dead_kube_proxy_leaves_rules_that_lead_to_a_pod_that_is_gone() {
    let node = Node::shared().with_client();
    node.change(
        "systemctl stop kube-proxy; stop_dns; start_dns",
        "systemctl start kube-proxy",
    );
    node.wait("ready_endpoints | grep .");
    node.apply_first_fix(
        &node
            .expect("failing ServiceRulesMissing node")
            .mentions(&["where no DNS pod is any more"]),
    );
    wait_for_pods_to_resolve(&node);
}
