//! A runtime or an API server that answers late, or not at all.

use node53_tests::{Host, Node, REMARKS, cluster::DROP_DNS};

use crate::{daemon::VERDICT, package};

const EVENTS: &str =
    "kubectl get events --field-selector source=node53 --sort-by .reason -o jsonpath='{..reason}'";

/// Runs a command while a program is stopped for its first three seconds.
fn with_late(program: &str, command: &str) -> String {
    format!("pkill -STOP -x {program}; (sleep 3; pkill -CONT -x {program}) & {command}")
}

#[test]
fn a_slow_runtime_and_a_slow_api_server_are_waited_for() {
    let node = Node::shared();
    node.start_pod(
        "shop",
        "web",
        r#".spec.dnsConfig.nameservers = ["192.0.2.9"] | .spec.dnsPolicy = "None""#,
    );
    node.change(
        "",
        "pkill -CONT -x containerd; pkill -CONT -x kube-apiserver",
    );
    let report = node
        .report_of(&with_late("kube-apiserver", "node53 check -o json"))
        .assert("ok");
    assert!(!report.to_string().contains("no answer"), "{report}");
    node.report_of(&with_late(
        "kube-apiserver",
        "node53 why -o json shop/web upstream.test",
    ))
    .assert("failing PodDnsSettings cluster")
    .mentions(&["take 192.0.2.9 out of dnsConfig.nameservers"]);

    node.start_daemon("--interval 500ms --fail-after 0s --startup-grace 0s");
    node.sh(&with_late("containerd", "wait"));
    package::wait_for_fresh_rounds(&node, &[10530]);
    assert_eq!(
        node.sh("curl -s localhost:10530/v1/history | jq -c 'map(.status) | unique'"),
        r#"["ok"]"#
    );
}

#[test]
fn an_outage_is_published_while_the_runtime_gives_no_answer() {
    let node = Node::shared().with_client();
    node.declare_faults(&["FirewallBlocks"]);
    node.start_packaged_daemon(package::QUICK);
    node.change("pkill -STOP -x containerd", "pkill -CONT -x containerd");
    node.wait("curl -s localhost:10530/healthz | grep '^unknown.*the runtime gave no answer'");
    assert_eq!(
        node.sh(REMARKS),
        "[]",
        "a silent runtime was taken for a fault"
    );

    node.change(
        &format!("iptables -I {DROP_DNS}"),
        &format!("iptables -D {DROP_DNS} || true"),
    );
    node.wait_for_output(VERDICT, "failing FirewallBlocks True");
    assert_eq!(
        node.sh("curl -s -o /dev/null -w '%{http_code}' localhost:10530/healthz"),
        "503"
    );
    node.wait("node53 history | grep FirewallBlocks");

    node.sh(&format!("iptables -D {DROP_DNS}"));
    node.wait("curl -s localhost:10530/healthz | grep ^unknown");
    assert_eq!(
        node.sh(EVENTS),
        "FirewallBlocks",
        "it cleared before a round had shown health"
    );
    node.sh("pkill -CONT -x containerd");
    node.wait_for_output(EVENTS, "FirewallBlocks FirewallBlocksCleared");
}
