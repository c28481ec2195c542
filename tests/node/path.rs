//! The hops, and the pods that are asked from.

use std::time::Instant;

use node53_tests::{Host, Node};

/// Runs a command in the network of the pod whose process has these words in its command line.
pub fn in_pod(process: &str) -> String {
    format!("nsenter -n -t $(pgrep -nf '{process}')")
}

pub const CLIENT: &str = "^sleep 1000000";

#[test]
fn every_hop_is_probed_within_the_budget_and_no_rule_is_read_while_they_answer() {
    let node = Node::shared();
    node.start_pod("default", "client", ".");
    let report = node.expect_healthy();
    let probes = report["path"]["probes"].as_array().unwrap();
    let sent: Vec<String> = probes
        .iter()
        .map(|probe| {
            format!("{} {} {}", probe["hop"], probe["protocol"], probe["result"]).replace('"', "")
        })
        .collect();
    for probe in [
        "service udp NOERROR",
        "service tcp NOERROR",
        "endpoint udp NOERROR",
        "endpoint tcp NOERROR",
        "api tcp connected",
        "upstream udp",
    ] {
        assert!(
            sent.iter().any(|sent| sent.starts_with(probe)),
            "{probe} is not in {sent:?}"
        );
    }
    assert_eq!(probes[0]["pod"], "default/client");
    assert!(
        node.sh("node53 check --verbose")
            .contains("pod ──> 10.96.0.10 ──> coredns-")
    );
    assert_eq!(
        node.sh(
            "strace -fqq -e socket,bpf node53 check 2>&1 | grep -cE 'AF_PACKET|bpf\\(' || true"
        ),
        "0"
    );
    // kube-proxy is a unit here, and only its log shows that the API server refuses it. kubelet's
    // log is read too if an earlier test has just restarted it.
    let programs = node
        .sh("strace -fqq -e execve -e signal=none node53 check 2>&1 >/dev/null | cut -d '\"' -f 2 | uniq");
    assert_eq!(programs, "/usr/local/bin/node53\n/usr/bin/journalctl");
    assert_eq!(node.sh("strace -fqq -e bind,connect,sendto node53 check --no-probes --offline 2>&1 | grep -c sa_family=AF_INET || true"), "0");
}

#[test]
fn with_every_packet_dropped_it_takes_under_five_seconds() {
    let node = Node::shared();
    node.start_pod("default", "client", ".");
    node.change(
        r#"nft 'add table inet walled; add chain inet walled in { type filter hook prerouting priority 0; policy drop; }
            add rule inet walled in ip saddr 127.0.0.1 accept'"#,
        "nft delete table inet walled",
    );
    let started = Instant::now();
    let report = node.check("");
    assert!(
        started.elapsed().as_secs() < 5,
        "it took {:?}",
        started.elapsed()
    );
    assert!(report["path"]["probes"].as_array().unwrap().len() <= 200);
    node.apply_first_fix(
        &report
            .assert("failing FirewallBlocks node")
            .mentions(&["policy drop", "inet walled"]),
    );
}

#[test]
fn one_pods_own_policy_is_no_fault_of_the_node() {
    let node = Node::shared();
    node.start_pod("kube-system", "locked", ".");
    node.sh(&format!("{} nft 'add table inet locked; add chain inet locked in {{ type filter hook input priority 0; policy drop; }}'", in_pod(CLIENT)));
    let report = node.check("").assert("ok");
    report.mentions(&[
        "PodDnsBlocked",
        "kube-system/locked",
        r#""severity":"info""#,
    ]);

    // Without hairpin mode, the DNS pod cannot be the second witness.
    let hairpin = |state| {
        format!(
            "for port in /sys/class/net/cni0/brif/*; do bridge link set dev ${{port##*/}} hairpin {state}; done"
        )
    };
    node.change(
        &format!(
            "{} iptables -A OUTPUT -j DROP; {}",
            in_pod(CLIENT),
            hairpin("off")
        ),
        &hairpin("on"),
    );
    node.check("").assert("ok");
}

#[test]
fn an_upstream_that_refuses_is_reachable_and_a_silent_one_is_not_blamed_on_the_node() {
    let node = Node::shared();
    node.change(
        "systemd-run -q --collect -u air-gap dnsmasq -k -C /dev/null --no-resolv --bind-interfaces --listen-address=10.200.0.2 --except-interface=lo",
        "systemctl stop air-gap",
    );
    node.stop_dns();
    node.sh("corefile 's#/etc/resolv.conf#10.200.0.2#'; start_dns");
    let report = node
        .expect_healthy()
        .mentions(&["AirGapped", "REFUSED", r#""severity":"info""#]);
    assert!(report["path"]["probes"].to_string().contains("REFUSED"));

    node.sh("stop_dns; corefile 's#/etc/resolv.conf#192.0.2.53#'; start_dns");
    node.wait("is_healthy");
    node.expect("failing UpstreamUnreachable undetermined")
        .mentions(&["192.0.2.53", "from the node"]);
    assert!(
        node.sh("node53 check || true")
            .contains("──✗ upstream 192.0.2.53")
    );
}

#[test]
fn a_garbled_reply_is_a_failed_probe_with_its_reason() {
    let node = Node::shared();
    node.write("/garble.py", "import socket\ns = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)\ns.bind(('10.200.0.2', 5353))\nwhile True:\n  query, client = s.recvfrom(999)\n  s.sendto(query[:7], client)");
    node.change(
        "systemd-run -q --collect -u garble python3 /garble.py",
        "systemctl stop garble",
    );
    node.stop_dns();
    node.sh("corefile 's#/etc/resolv.conf#10.200.0.2:5353#'; start_dns");
    node.wait("is_healthy");
    node.expect("failing UpstreamUnreachable undetermined")
        .mentions(&["bad reply: malformed"]);
}

#[test]
fn a_search_domain_with_a_wildcard() {
    let node = Node::shared();
    node.write(
        "/etc/pod-resolv.conf",
        "nameserver 10.200.0.1\nsearch tame.test wild.test\n",
    );
    node.set_kubelet("resolvConf", "/etc/pod-resolv.conf");
    node.wait("is_healthy");
    node.expect("warning SearchDomainWildcard node")
        .mentions(&["search wild.test"]);
}

#[test]
fn a_host_port_captures_the_hosts_own_queries() {
    let node = Node::shared();
    node.replace_dns(".containers[0].ports[0].hostPort = 53");
    node.wait("dig +short @127.0.0.53 kubernetes.default.svc.cluster.local | grep 10.96.0.1");
    node.wait("is_healthy");
    node.expect("warning PortCapturedByNat node").mentions(&[
        "127.0.0.53",
        "pod kube-system/coredns-",
        "CNI-DN-",
        "--to-destination",
    ]);
}

#[test]
fn ipv6_is_probed_and_its_firewall_is_walked() {
    let node = Node::own("dual", &[]);
    node.sh(r#"jq '.plugins[0].ipam |= (.ranges += [[{subnet: "fd00:244::/64"}]] | .routes += [{dst: "::/0"}])' /opt/lab/10-bridge.conflist \
            >/etc/cni/net.d/10-bridge.conflist
        ip -6 addr add fd00:200::2/64 dev eth0 nodad; ip -6 route add default dev eth0
        k patch service kube-dns -p '{"spec": {"ipFamilyPolicy": "RequireDualStack"}}'
        kubelet_set clusterDNS "[10.96.0.10, \"$(k get service kube-dns -o jsonpath='{.spec.clusterIPs[1]}')\"]"
        stop_dns; start_dns; start_pod default client; pod_ready default client"#);
    node.wait(
        "pod_resolves default/client $(k get service kube-dns -o jsonpath='{.spec.clusterIPs[1]}')",
    );
    node.expect_healthy();
    node.sh(r#"node53 check -o json | jq -e '[.path.probes[] | select(.ok and (.target | startswith("[fd00:96:"))) | .protocol] | unique == ["tcp", "udp"]'"#);
    node.sh("ip6tables -I FORWARD -p udp --dport 53 -j DROP");
    node.apply_first_fix(
        &node
            .expect("warning FirewallBlocks node")
            .mentions(&["ip6tables-nft -I FORWARD 1 -s fd00:244::/64 -d fd00:244::/64"]),
    );
    node.expect_healthy();
}
