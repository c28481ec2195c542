//! `NodeDNSReady`, with the daemon's default timers.

use std::time::Instant;

use node53_tests::{Host, Node};

pub const READY: &str = r#"kubectl get node $HOSTNAME -o json | jq -r '.status.conditions[] | select(.type == "NodeDNSReady") | "\(.status) \(.reason)"'"#;
const CANARY: &str =
    "sed 's#SANDBOX_IMAGE#localhost/pause:lab#' /canary.yaml | kubectl create -f -";

#[track_caller]
fn assert_opens_in_time(node: &Node, repair: &str) {
    node.sh(repair);
    let repaired_at = Instant::now();
    node.wait_for_output(READY, "True PodAnswered");
    println!("the gate opened after {:?}", repaired_at.elapsed());
    assert!(repaired_at.elapsed().as_secs() < 20);
}

#[test]
fn a_new_node_with_no_route_to_dns_stays_closed_and_opens_soon_after_each_repair() {
    let first = Node::own("cluster", &[]);
    let new = Node::own("newcomer", &["--join", &first.name]);
    first.sh(&format!(
        "kubectl taint node {} readiness.k8s.io/dns-not-ready:NoSchedule; /opt/lab/connect routes",
        new.name
    ));
    new.sh("/opt/lab/connect routes");
    new.wait("cni_is_loaded; is_healthy");
    new.declare_faults(&[
        "PodRouteMissing",
        "FirewallBlocks",
        "DnsEndpointUnreachable",
    ]);
    new.start_daemon("");
    new.wait_for_output(READY, "False NoPodAnswered");

    new.sh("ip route delete 10.244.0.0/24");
    first.copy_in("packaging/gate/canary.yaml", "/canary.yaml");
    first.sh(&format!(
        "{CANARY}; k rollout status daemonset node53-canary"
    ));
    new.wait("curl -s localhost:10530/v1/report | jq -e '.path.probes[] | select(.pod // \"\" | contains(\"canary\"))'");
    new.wait("curl -s localhost:10530/metrics | grep -E '^node53_rounds_total ([6-9]|[0-9]{2})'");
    assert!(new.sh(READY).starts_with("False "));
    assert_opens_in_time(&new, "ip route add 10.244.0.0/24 via 10.200.0.2");

    new.sh("iptables -I FORWARD -p udp --dport 53 -j DROP");
    new.wait_for_output(READY, "False FirewallBlocks");
    assert_opens_in_time(&new, "iptables -D FORWARD 1");
}
