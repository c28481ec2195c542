//! A cluster DNS that answers, and says what is not true.

use node53_tests::{Host, Node};

fn with_corefile(node: &Node, lines: &str) {
    node.stop_dns();
    node.sh(&format!(r"corefile 's/^ *loop$/{lines}/'; start_dns"));
    node.wait("is_healthy");
}

#[test]
fn a_template_without_fallthrough_fails_aaaa_and_a_filter_a_rewrite_and_a_block_list_are_meant() {
    let node = Node::shared().with_client();
    with_corefile(&node, r"template IN AAAA {\nmatch cdn\n}");
    node.expect("warning RecordTypeFails cluster").mentions(&[
        "AAAA",
        "template on line",
        "no fallthrough",
    ]);
    for name in ["kubernetes.default", "upstream.test."] {
        node.why(
            &format!("default/client {name}"),
            "warning RecordTypeFails cluster",
        )
        .mentions(&["template on line"]);
    }

    with_corefile(
        &node,
        r"template ANY AAAA {\nrcode NOERROR\n}\nhosts {\n0.0.0.0 ads.test\nfallthrough\n}",
    );
    assert!(node.expect("ok").is_quiet());
    node.why("default/client kubernetes.default", "ok");
    with_corefile(&node, r"acl {\nblock type AAAA SRV PTR\n}");
    assert!(node.expect("ok").is_quiet());

    node.stop_dns();
    node.sh(r"corefile 's/^ *loop$/rewrite name kubernetes.default.svc.cluster.local upstream.test/'; start_dns");
    node.wait("dns_is_ready && in_pod default/client dig +short +time=1 +tries=1 @10.96.0.10 kubernetes.default.svc.cluster.local | grep 10.200");
    let message = node.expect("ok").finding("WrongAddress")["message"].to_string();
    assert!(message.contains("rewrite on line"), "{message}");
    node.why("default/client kubernetes.default", "ok")
        .mentions(&["rewrite on line"]);
}

#[test]
fn a_replica_whose_watch_has_stopped_lacks_a_new_service_and_has_an_old_address() {
    let node = Node::shared().with_client();
    node.stop_dns();
    node.change(
        "systemd-run -q --collect -u relay -E HOME=/root kubectl proxy --address=$NODE_IP --accept-hosts=.
        kubectl create service clusterip moved --clusterip=10.96.0.71 --tcp=80
        await 60 'the relay' curl -sf $NODE_IP:8001/version
        corefile \"s#pods insecure#endpoint http://$NODE_IP:8001#\"; start_dns",
        "systemctl kill -s KILL relay; kubectl delete --ignore-not-found service moved added",
    );
    node.expect_healthy();
    node.sh("systemctl kill -s STOP relay; kubectl delete service moved
        kubectl create service clusterip moved --clusterip=10.96.0.72 --tcp=80; sleep 1
        kubectl create service clusterip added --tcp=80");
    node.expect("ok");
    node.why("default/client added", "failing NameNotFound undetermined")
        .mentions(&["only just been made"]);

    node.sh("sleep 36");
    node.expect("warning DnsRecordsStale cluster")
        .mentions(&["default/added", "the DNS pod coredns-"]);
    node.why("default/client added", "failing DnsRecordsStale cluster");
    node.why("default/client moved", "warning WrongAddress cluster")
        .mentions(&["10.96.0.71", "10.96.0.72", "the DNS pod coredns-"]);
    node.sh("systemctl kill -s CONT relay");
    node.wait(
        "in_pod default/client dig +short @10.96.0.10 added.default.svc.cluster.local | grep ^10",
    );
    node.expect("ok");
}

#[test]
fn why_compares_the_hosts_file_and_asks_for_other_types() {
    let node = Node::shared().with_client();
    let aliases = r#".spec.hostAliases = [{ip: "192.0.2.7", hostnames: ["kubernetes.default"]}, {ip: "10.96.0.1", hostnames: ["kubernetes"]}]"#;
    node.start_pod("default", "pinned", aliases);
    node.why(
        "default/pinned kubernetes.default",
        "warning WrongAddress cluster",
    )
    .mentions(&["hostAliases", "192.0.2.7", "10.96.0.1"]);
    node.why("default/pinned kubernetes", "ok");

    let srv = node.why(
        "default/client _https._tcp.kubernetes.default.svc.cluster.local --type srv",
        "ok",
    );
    assert_eq!(
        srv["records"][0],
        "0 100 443 kubernetes.default.svc.cluster.local."
    );
    node.why(
        "default/client _web._tcp.kubernetes.default.svc.cluster.local --type SRV",
        "failing ServiceNotFound cluster",
    )
    .mentions(&["_https._tcp"]);
    let ptr = node.why("default/client 10.96.0.1 --type PTR", "ok");
    assert_eq!(ptr["records"][0], "kubernetes.default.svc.cluster.local.");
    let txt = node.why("default/client dns-version.cluster.local. --type TXT", "ok");
    assert_eq!(txt["records"][0], "1.1.0");
    node.why("default/client pinned", "failing ServiceNotFound cluster")
        .mentions(&["pinned is a pod"]);
    assert_eq!(
        node.output("node53 why default/client 10.96.0.1")
            .status
            .code(),
        Some(64)
    );
}

#[test]
fn a_large_answer_fails_where_the_upstream_takes_no_tcp() {
    let node = Node::shared().with_client();
    node.change(
        "seq -f '192.0.2.%g big.test' 120 >/run/lab/big; ip address add 10.200.0.56/32 dev lo
        systemd-run -q --collect -u big dnsmasq -k -C /dev/null -R -h -H /run/lab/big -z -a 10.200.0.56 --local=/big.test/",
        "systemctl stop big; ip address delete 10.200.0.56/32 dev lo",
    );
    node.stop_dns();
    node.sh(r"corefile '$s/$/\nbig.test {\nerrors\nforward . 10.200.0.56\n}/'; start_dns");
    node.wait("is_healthy");
    node.expect_with("--probe-names big.test", "ok");

    let rule = "INPUT -d 10.200.0.56 -p tcp --dport 53 -j REJECT --reject-with tcp-reset";
    node.change(
        &format!("iptables -I {rule}"),
        &format!("iptables -D {rule}"),
    );
    node.expect_with(
        "--probe-names big.test",
        "failing LargeAnswersFail undetermined",
    )
    .mentions(&[
        "the upstream 10.200.0.56 gives none over TCP",
        "the DNS pod's log",
    ]);
    node.why(
        "default/client big.test.",
        "failing LargeAnswersFail undetermined",
    );
}
