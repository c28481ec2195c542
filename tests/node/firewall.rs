use node53_tests::{Host, Node};

use crate::path::{CLIENT, in_pod};

/// From a real pod: a cluster name, and an outside one that CoreDNS cannot have cached.
pub fn wait_for_pods_to_resolve(node: &Node) {
    let dig = format!("{} dig +short +time=1 +tries=1 @10.96.0.10", in_pod(CLIENT));
    node.wait(&format!(
        "{dig} kubernetes.default.svc.cluster.local | grep -x 10.96.0.1; {dig} $RANDOM.wild.test | grep -x 10.200.0.1"
    ));
}

#[test]
fn a_crash_loop_of_api_timeouts_is_traced_to_the_rule_and_the_first_fix_works() {
    let node = Node::shared().with_client();
    node.write("/etc/nftables.conf", "table ip wall {\n chain input {\n  type filter hook input priority 0;\n  iifname \"cni0\" tcp dport 6443 drop\n }\n}\n");
    node.change(
        "nft -f /etc/nftables.conf",
        "nft delete table ip wall; rm /etc/nftables.conf",
    );
    // CoreDNS 1.3 died this way. 1.8.4 lives on, so a shell says its last words for as long as the
    // API is cut off.
    node.write(
        "/etc/old-coredns/start",
        "nc -w 1 $KUBERNETES_SERVICE_HOST 443 </dev/null && exec /old/coredns \"$@\"\n\
         echo '[ERROR] plugin/errors: 2 1.2. HINFO: read udp 10.244.0.2:4->10.200.0.1:53: i/o timeout'\n\
         echo 'E1225 reflector.go:134] Failed to list *v1.Namespace: Get https://10.96.0.1:443/api: dial tcp 10.96.0.1:443: i/o timeout'\n\
         echo 'log: exiting because of error: log: cannot create log: open /tmp/coredns.ERROR: no such file or directory'; exit 2\n",
    );
    node.sh("cp /usr/local/bin/coredns /etc/old-coredns/");
    node.replace_dns(r#".volumes += [{name: "old", hostPath: {path: "/etc/old-coredns"}}] | .containers[0] |=
        (.image = "localhost/busybox:lab" | .command = ["sh", "/old/start"] | .volumeMounts += [{name: "old", mountPath: "/old"}])"#);
    node.wait("dns_has_exited; has_no_endpoints");
    let report = node.expect("failing FirewallBlocks node").mentions(&[
        "tcp dport 6443 drop",
        "ip wall",
        "/etc/nftables.conf",
    ]);
    let symptom = report.finding("ApiServiceUnreachable");
    assert_eq!(symptom["causedBy"], report["findings"][0]["id"]);
    assert!(
        symptom
            .to_string()
            .contains("dial tcp 10.96.0.1:443: i/o timeout")
    );
    assert!(!report.to_string().contains("/tmp/coredns"), "{report}");

    node.apply_first_fix(&report);
    wait_for_pods_to_resolve(&node);
    node.sh("nft delete table ip wall; nft -f /etc/nftables.conf");
    node.expect_healthy();
}

#[test]
fn a_catch_all_before_the_pods_accept_and_the_first_fix_works() {
    let node = Node::shared().with_client();
    node.change(
        "iptables-save -t filter >/filter.saved",
        "iptables-restore </filter.saved",
    );
    node.sh("iptables -P FORWARD DROP; iptables -A FORWARD -s 10.244.0.0/16 -j ACCEPT; iptables-legacy -A FORWARD -j ACCEPT");
    node.change("", "iptables-legacy -F FORWARD");
    node.check("").assert("ok");
    node.sh("iptables -I FORWARD $(($(iptables -S FORWARD | wc -l) - 1)) -j REJECT --reject-with icmp-host-prohibited");
    node.change(
        "mkdir -p /etc/iptables; iptables-save -t filter >/etc/iptables/rules.v4",
        "rm -r /etc/iptables",
    );
    let report = node
        .expect("failing FirewallBlocks node")
        .mentions(&["-A FORWARD -j REJECT --reject-with icmp-host-prohibited"]);
    assert_eq!(
        report.finding("DnsServiceUnreachable")["causedBy"],
        report["findings"][0]["id"]
    );
    // The file is edited between the report and the fix.
    node.sh("sed -i '1i # one\\n# two\\n# three' /etc/iptables/rules.v4");
    node.apply_first_fix(&report);
    wait_for_pods_to_resolve(&node);
    node.sh("iptables-restore </etc/iptables/rules.v4");
    node.expect_healthy();
    node.sh("iptables -S FORWARD | grep REJECT; ! iptables -S FORWARD | grep node53- | grep -v 'port 53 '");
}

#[test]
fn one_backend_drops_what_the_other_accepts() {
    let node = Node::shared().with_client();
    node.change(
        "iptables-legacy -A FORWARD -s 10.244.0.0/16 -j ACCEPT; iptables -P FORWARD DROP",
        "iptables-legacy -F FORWARD; iptables -P FORWARD ACCEPT",
    );
    node.expect("failing FirewallBlocks node").mentions(&[
        "iptables-nft, table filter",
        "-P FORWARD DROP",
        "iptables-legacy, table filter",
        "-s 10.244.0.0/16 -j ACCEPT",
    ]);
}

#[test]
fn a_match_that_cannot_be_judged_is_settled_by_its_counter_and_a_working_probe_overrules_it() {
    let node = Node::shared().with_client();
    node.change(
        "iptables -I FORWARD -m length --length 9999 -j DROP",
        "iptables -D FORWARD -m length --length 9999 -j DROP",
    );
    node.check("").assert("ok");
    node.change(
        "iptables -I FORWARD -m ttl --ttl-gt 1 -j DROP",
        "iptables -D FORWARD -m ttl --ttl-gt 1 -j DROP",
    );
    let report = node
        .expect("failing FirewallBlocks node")
        .mentions(&["--ttl-gt 1"]);
    assert!(
        !report["findings"][0].to_string().contains("--length 9999"),
        "{report}"
    );
    node.check("--no-capture")
        .assert("failing FirewallBlocks undetermined")
        .mentions(&["candidate", "--ttl-gt 1", "--length 9999"]);
}

#[test]
fn real_firewalld_and_real_ufw_are_named_and_their_first_fixes_work() {
    let node = Node::own("walls", &[]).with_client();
    // firewalld flushes the CNI's rules when it starts and stops, so the pods come after it, as
    // they do at boot.
    node.sh("systemctl start firewalld");
    node.wait("firewall-cmd --state");
    // It accepts whatever DNAT has touched, so this CoreDNS addresses the API server itself.
    node.replace_dns(r#".containers[0].env = [{name: "KUBERNETES_SERVICE_HOST", value: "10.200.0.2"}, {name: "KUBERNETES_SERVICE_PORT", value: "6443"}]"#);
    node.sh("systemctl restart kube-proxy");
    node.wait("pgrep -x coredns; iptables-save | grep KUBE-SVC; k get pods -l k8s-app=kube-dns | grep Running");
    let report = node.expect("failing FirewallBlocks node").mentions(&[
        "firewalld blocks pods",
        "the API server",
        "firewall-cmd --permanent",
    ]);
    node.apply_first_fix(&report);
    wait_for_pods_to_resolve(&node);
    node.expect_healthy();
    node.sh("systemctl stop firewalld; systemctl restart kube-proxy; stop_dns; start_dns");
    node.wait("is_healthy");
    wait_for_pods_to_resolve(&node);

    node.sh("ufw allow 6443/tcp; ufw --force enable");
    let report = node
        .expect("failing FirewallBlocks node")
        .mentions(&["ufw blocks pods", "-P FORWARD DROP"]);
    assert!(
        report
            .first_fix()
            .contains(&"ufw route allow from 10.244.0.0/16 to 10.200.0.1/32 port 53 proto udp"),
        "{report}"
    );
    assert!(
        report
            .first_fix()
            .iter()
            .all(|command| command.contains("port 53")),
        "{report}"
    );
    assert_eq!(
        report["findings"][0]["fixes"][1]["commands"][0],
        "ufw route allow from 10.244.0.0/16"
    );
    node.apply_first_fix(&report);
    wait_for_pods_to_resolve(&node);
    node.expect_healthy();
}

#[test]
fn a_fix_in_two_chains_is_narrow_and_leaves_a_boot_file_that_loads() {
    let node = Node::shared().with_client();
    let rules = "table inet wall {\n chain forward {\n  type filter hook forward priority 0;\n  ct state invalid drop\n  iifname \"cni0\" reject\n }\n \
                 chain input {\n  type filter hook input priority 0;\n  iifname \"cni0\" tcp dport 6443 ct state new drop\n }\n}\n";
    node.write("/etc/nftables.conf", rules);
    node.change(
        "nft -f /etc/nftables.conf",
        "nft delete table inet wall; rm /etc/nftables.conf",
    );
    let report = node.expect("failing FirewallBlocks node");
    assert!(
        report
            .first_fix()
            .iter()
            .all(|command| command.contains("port ")),
        "{report}"
    );
    node.apply_first_fix(&report);
    node.sh("nft delete table inet wall; nft -f /etc/nftables.conf");
    wait_for_pods_to_resolve(&node);
    node.expect_healthy();
}

#[test]
fn a_rule_against_one_pod_is_its_policy_and_one_against_all_but_coredns_is_the_nodes() {
    let node = Node::shared().with_client();
    let only = |source: &str| {
        format!(
            "iptables -F clients; for protocol in udp tcp; do iptables -A clients {source} -p $protocol --dport 53 -j REJECT; done"
        )
    };
    node.change(
        "iptables -N clients; iptables -I FORWARD -j clients",
        "iptables -D FORWARD -j clients; iptables -F clients; iptables -X clients",
    );
    node.sh(&only(
        "-s $(kubectl get pod client -o jsonpath={.status.podIP})",
    ));
    node.expect("ok")
        .mentions(&["PodDnsBlocked", "chain clients"]);
    node.sh(&only("! -s $(dns_pod .status.podIP)"));
    node.apply_first_fix(&node.check("").assert("failing FirewallBlocks node"));
    wait_for_pods_to_resolve(&node);
}

#[test]
fn an_upstream_is_probed_over_the_protocol_that_coredns_uses() {
    let node = Node::shared();
    node.stop_dns();
    node.sh("corefile 's/max_concurrent 1000/force_tcp/'; start_dns");
    node.change(
        "iptables -N upstream; iptables -I FORWARD -o eth0 -j upstream",
        "iptables -D FORWARD -o eth0 -j upstream; iptables -F upstream; iptables -X upstream",
    );
    node.sh("iptables -A upstream -p udp -j REJECT");
    node.expect_healthy();
    node.sh("iptables -A upstream -p tcp -j REJECT");
    node.check("")
        .assert("failing FirewallBlocks node")
        .mentions(&["tcp port 53"]);
}
