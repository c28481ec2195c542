//! What tenants and policy engines do to pods' queries.

use node53_tests::{Host, Node};

use crate::daemon::{QUICK, VERDICT};

const POLICY: &str = "/opt/lab/policy";

/// A link and a route for each pod, under Calico's names. Its plugin is `ptp`, and its agent only
/// sleeps.
fn like_calico(node: &Node) {
    node.stop_dns();
    node.change(
        r#"ip link delete cni0; cp /opt/cni/bin/{ptp,calico}; cp /bin/sleep /usr/local/bin/calico-node
        systemd-run -q --collect -u calico calico-node 1000
        jq '.plugins[0] |= {type: "calico", nodename_file_optional: true, ipMasq, ipam}' /opt/lab/10-bridge.conflist >/etc/cni/net.d/10-bridge.conflist
        start_dns"#,
        "systemctl stop calico; cp /opt/lab/10-bridge.conflist /etc/cni/net.d/",
    );
}

fn start_pods(node: &Node, namespaces: &[&str]) {
    let each = |verb: &str| {
        namespaces
            .iter()
            .map(|namespace| format!("{verb} {namespace} client\n"))
            .collect::<String>()
    };
    node.change(&(each("start_pod") + &each("pod_ready")), "stop_pods");
    node.wait("is_healthy");
}

fn blocked_namespaces(node: &Node, times: usize) -> Vec<String> {
    let report = node.expect_times(times, "", "ok");
    report
        .remarks()
        .map(|finding| {
            finding["subject"]
                .as_str()
                .unwrap()
                .replace("namespace/", "")
        })
        .collect()
}

fn tenants_are_their_own_matter_and_a_policy_on_coredns_is_the_clusters(node: &Node, engine: &str) {
    start_pods(node, &["a"]);
    node.change(
        &format!("{POLICY} {engine} deny a"),
        &format!("{POLICY} off"),
    );
    node.sh("! pod_resolves a/client");
    assert_eq!(blocked_namespaces(node, 20), ["a"]);

    node.sh(&format!("{POLICY} off"));
    start_pods(node, &["b", "c", "kube-system"]);
    node.sh(&format!("{POLICY} {engine} deny a; pod_resolves b/client"));
    assert_eq!(blocked_namespaces(node, 3), ["a"]);
    node.sh(&format!("{POLICY} {engine} deny a b c"));
    assert_eq!(blocked_namespaces(node, 20), ["a", "b", "c"]);

    node.sh(&format!("{POLICY} {engine} admit kube-system; pod_resolves kube-system/client; ! pod_resolves a/client"));
    node.expect("failing FirewallBlocks cluster")
        .mentions(&["a NetworkPolicy blocks pods"]);
    node.sh(&format!("{POLICY} {engine}"));
    assert_eq!(blocked_namespaces(node, 3), [""; 0]);
}

#[test]
fn a_pod_that_spoils_its_own_packets_is_no_fault_of_the_node() {
    let node = Node::shared().with_client();
    node.change(
        "sysctl -qw net.ipv4.conf.all.rp_filter=1",
        "sysctl -qw net.ipv4.conf.all.rp_filter=0",
    );
    for change in ["ip saddr set 198.51.100.7", "ip daddr set 10.244.0.250"] {
        let chain = "flush ruleset; add table ip own; add chain ip own out { type filter hook postrouting priority 0; }";
        node.sh(&format!(
            "in_pod default/client nft '{chain}; add rule ip own out {change}'"
        ));
        node.sh("! pod_resolves default/client");
        node.check("").assert("ok").mentions(&["PodDnsBlocked"]);
    }
}

#[test]
fn policies_under_kube_routers_rules_never_blame_the_node() {
    tenants_are_their_own_matter_and_a_policy_on_coredns_is_the_clusters(
        &Node::shared(),
        "kube-router",
    );
}

#[test]
fn policies_and_a_silent_upstream_under_calicos_rules_never_blame_the_node() {
    let node = Node::shared();
    like_calico(&node);
    tenants_are_their_own_matter_and_a_policy_on_coredns_is_the_clusters(&node, "calico");

    node.sh(&format!(
        "{POLICY} off; stop_dns; corefile 's#/etc/resolv.conf#192.0.2.53#'; start_dns"
    ));
    node.wait("is_healthy");
    node.sh(&format!("{POLICY} calico"));
    node.expect("failing UpstreamUnreachable undetermined");
}

#[test]
fn an_isolated_pod_costs_the_daemon_no_request_and_no_waiting() {
    let node = Node::shared();
    start_pods(&node, &["a", "b"]);
    node.change("iptables -I FORWARD -s $(kubectl -n a get pod client -o jsonpath={.status.podIP}) -j DROP", "iptables -D FORWARD $(iptables -L FORWARD -n --line-numbers | awk '/^[0-9]+ +DROP .* 10.244/ {print $1; exit}')");
    node.start_daemon(QUICK);
    node.wait_for_output(VERDICT, "ok False");
    node.wait("curl -s localhost:10530/v1/report | grep 'when last asked'");
    let reads = || node.sh(r#"agent_requests 'select(.verb == "get" or .verb == "list")' | wc -l"#);
    let before = reads();
    for _ in 0..4 {
        crate::package::wait_for_fresh_rounds(&node, &[10530]);
        let report = node
            .report_of("node53 status -o json")
            .assert("ok")
            .mentions(&["namespace/a"]);
        assert!(
            report["path"]["probes"]
                .as_array()
                .unwrap()
                .iter()
                .all(|probe| probe["ok"] == true),
            "{}",
            report["path"]
        );
    }
    assert_eq!(reads(), before);
}

#[test]
fn a_pod_that_may_not_send_hides_no_outage_from_the_daemon() {
    let node = Node::shared();
    start_pods(&node, &["a"]);
    node.sh("in_pod a/client iptables -A OUTPUT -j DROP");
    node.expect("ok")
        .mentions(&["PodDnsBlocked", "stopped inside the sender"]);
    node.declare_faults(&["DnsNoEndpoints", "PodDnsBlocked"]);
    node.start_daemon(QUICK);
    node.wait_for_output(VERDICT, "ok False");
    node.change(
        "k scale deployment coredns --replicas=0",
        "k scale deployment coredns --replicas=1",
    );
    node.wait("has_no_endpoints");
    node.sh("await 20 'the verdict' sh -c \"curl -s localhost:10530/healthz | grep '^failing DnsNoEndpoints'\"");
    // With nobody answered, nothing shows that the pod's rule harms it alone.
    let report = node.check("");
    assert_eq!(
        (report.verdict(), report.roots()),
        (
            "failing DnsNoEndpoints cluster".to_owned(),
            vec!["DnsNoEndpoints", "PodDnsBlocked"]
        ),
        "{report}"
    );
}

#[test]
fn a_pod_whose_mesh_answers_inside_it_is_no_evidence() {
    let node = Node::shared();
    start_pods(&node, &["a"]);
    node.sh("in_pod a/client dnsmasq -C /dev/null --pid-file=/run/mesh.pid --no-resolv -p 15053 --address=/#/
        for protocol in udp tcp; do in_pod a/client iptables -t nat -A OUTPUT -p $protocol --dport 53 -j REDIRECT --to-ports 15053; done");
    node.change("! pod_resolves a/client", "kill $(cat /run/mesh.pid)");
    let report = node.expect("ok");
    assert!(
        report.check("path")["unverified"]
            .to_string()
            .contains("a/client"),
        "{report}"
    );

    node.sh("kill $(cat /run/mesh.pid)");
    node.wait(
        "in_pod a/client dnsmasq -C /dev/null --pid-file=/run/mesh.pid --no-resolv -p 15053 --address=/#/10.96.0.1",
    );
    start_pods(&node, &["b"]);
    let rule = node53_tests::cluster::DROP_DNS;
    node.change(
        &format!("iptables -I {rule}; pod_resolves a/client"),
        &format!("iptables -D {rule}"),
    );
    node.expect("failing FirewallBlocks node");
}
