//! Healthy nodes that are laid out as on OpenShift, GKE, EKS and Talos, each beside the fault that
//! it resembles.

use node53_tests::{Host, Node};

use crate::firewall::wait_for_pods_to_resolve;

#[test]
fn the_global_switch_is_off_and_the_links_that_need_it_forward() {
    let node = Node::shared().with_client();
    node.change(
        "sysctl -qw net.ipv4.ip_forward=0 net.ipv4.conf.{cni0,eth0}.forwarding=1",
        "sysctl -qw net.ipv4.ip_forward=1",
    );
    wait_for_pods_to_resolve(&node);
    node.expect("ok");
    node.expect_with("--no-probes", "ok");
    node.sh("sysctl -qw net.ipv4.conf.eth0.forwarding=0");
    node.expect("failing ForwardingDisabled node");
}

#[test]
fn one_outside_server_is_both_cluster_dns_and_the_nodes_nameserver() {
    let node = Node::shared().with_client();
    node.stop_dns();
    node.change(
        "ip netns add cloud; ip link add metadata type veth peer eth0 netns cloud; ip addr add 169.254.77.1/24 dev metadata; ip link set metadata up
        ip -n cloud addr add 169.254.77.254/24 dev eth0; ip -n cloud link set eth0 up
        kubectl get services -A --no-headers | awk '$4 ~ /^10/ {print \"host-record=\" $2 \".\" $1 \".svc.cluster.local,\" $4}' >/run/lab/cloud
        api=kubernetes.default.svc.cluster.local; echo srv-host=_https._tcp.$api,$api,443 >>/run/lab/cloud
        systemd-run -q --collect -u cloud ip netns exec cloud dnsmasq -k -C /run/lab/cloud --no-resolv --address=/#/",
        "systemctl stop cloud || true; ip link delete metadata; ip netns delete cloud",
    );
    node.write("/etc/pod-resolv.conf", "nameserver 169.254.77.254\n");
    node.set_kubelet("resolvConf", "/etc/pod-resolv.conf");
    node.set_kubelet("clusterDNS", "[169.254.77.254]");
    node.wait("pod_resolves default/client 169.254.77.254");
    assert!(node.expect("ok").is_quiet());
    node.sh("systemctl stop cloud");
    node.expect("failing DnsServiceUnreachable undetermined");
}

#[test]
fn pods_reach_a_nameserver_of_the_other_family_through_a_second_link() {
    let node = Node::shared();
    node.stop_dns();
    node.change(
        "ip link add egress type bridge; ip addr add fd00:53::1/64 dev egress nodad; ip link set egress up
        systemd-run -q --collect -u upstream dnsmasq -k -C /dev/null --no-resolv --bind-dynamic -i egress -I lo --address=/#/",
        "systemctl stop upstream; ip link delete egress",
    );
    node.write("/etc/pod-resolv.conf", "nameserver fd00:53::1\n");
    node.set_kubelet("resolvConf", "/etc/pod-resolv.conf");
    node.sh("start_dns");
    node.wait("is_healthy");
    node.expect("failing ResolverWrongFamily node");
    let in_dns_pod = "nsenter -n -t $(pgrep -x coredns)";
    node.sh(&format!(
        "ip link add egress0 master egress up type veth peer v6if0 netns $(pgrep -x coredns)
        {in_dns_pod} sh -c 'ip addr add fd00:53::2/64 dev v6if0 nodad; ip link set v6if0 up'"
    ));
    node.wait(&format!(
        "{in_dns_pod} dig +time=1 +tries=1 @fd00:53::1 a.test"
    ));
    node.expect("ok");
}

#[test]
fn kubelet_does_not_see_the_runtimes_folders() {
    let node = Node::shared().with_client();
    let restart = "systemctl daemon-reload; systemctl restart kubelet";
    node.write(
        "/etc/systemd/system/kubelet.service.d/talos.conf",
        "[Service]\nTemporaryFileSystem=/opt/cni /etc/cni /var/lib/cni /run/netns /run/containerd/io.containerd.runtime.v2.task\n",
    );
    node.change(
        restart,
        &format!("rm -r /etc/systemd/system/kubelet.service.d; {restart}"),
    );
    node.wait("kubelet_is_up; test ! -e /proc/$(pgrep -x kubelet)/root/opt/cni/bin");
    let report = node.expect_healthy();
    assert_eq!(
        (
            &report["node"]["cni"]["addressesInUse"],
            &report.check("path")["status"]
        ),
        (&2.into(), &"ok".into())
    );

    node.change(
        "chmod -x /opt/cni/bin/portmap",
        "chmod +x /opt/cni/bin/portmap",
    );
    node.apply_first_fix(&node.expect("failing CniPluginMissing node"));
    node.expect("ok");
}

#[test]
fn the_upstream_drops_queries_for_the_root_zone() {
    let node = Node::shared();
    // The first byte after the DNS header is the length of the first label, which is 0 for the
    // root.
    node.on_router("nft 'add table ip picky; add chain ip picky in { type filter hook input priority 0; }; add rule ip picky in udp dport 53 @th,160,8 0 drop'");
    node.sh("! dig +time=1 +tries=1 @10.200.0.1 . NS");
    let report = node.expect("ok");
    node.on_router("nft 'add rule ip picky in udp dport 53 drop'");
    let silent = node.check("");
    node.on_router("nft delete table ip picky");
    assert!(report["path"]["probes"].to_string().contains("timeout"));
    silent.assert("failing UpstreamUnreachable undetermined");
}

#[test]
fn beside_cilium_a_kube_proxy_is_blamed_only_where_one_is_installed() {
    let node = Node::shared().with_client();
    node.change(
        r#"cp /opt/cni/bin/{portmap,cilium-cni}; cp /bin/sleep /usr/local/bin/cilium-agent; systemd-run -q --collect -u cilium cilium-agent 1000
        jq '.plugins += [{type: "cilium-cni"}]' /opt/lab/10-bridge.conflist >/etc/cni/net.d/10-bridge.conflist
        systemctl stop kube-proxy; kube-proxy --cleanup &>/dev/null; conntrack -F"#,
        "cp /opt/lab/10-bridge.conflist /etc/cni/net.d; systemctl stop cilium; systemctl start kube-proxy",
    );
    node.expect("failing ServiceRulesMissing node")
        .mentions(&["kube-proxy does not run"]);

    node.change(
        "mv /etc/systemd/system/kube-proxy.service /run; systemctl daemon-reload",
        "mv /run/kube-proxy.service /etc/systemd/system; systemctl daemon-reload",
    );
    let report = node
        .expect("failing ServiceRulesMissing node")
        .mentions(&["which Cilium should do"]);
    assert!(
        !report["findings"].to_string().contains("kube-proxy"),
        "{report}"
    );
}
