//! The packaged daemon, with its default settings, through half an hour of a busy cluster's life on
//! a starved machine.

use std::time::{Duration, Instant};

use node53_tests::{
    Host, Node,
    cluster::{DROP_DNS, SPREAD_DNS, pair},
    setting,
};

const CONDITIONS: &str = r#"kubectl get nodes -o json |
    jq -r '.items[].status.conditions[] | select(.type == "NodeDNSProblem") | "\(.status) \(.lastTransitionTime)"'"#;
const VERDICT: &str = r#"kubectl get node $HOSTNAME -o json | jq -r '[.metadata.annotations["node53/status", "node53/reason"],
    (.status.conditions[] | select(.type == "NodeDNSProblem") | .status)] | map(values) | join(" ")'"#;
const DENY: &str = "/opt/lab/policy kube-router deny locked";
/// A Service, and an outside name with its walk of the search list.
const NAMES: &str = "kubernetes.default.svc.cluster.local a%.wild.test.busy.svc.cluster.local a%.wild.test.svc.cluster.local \
    a%.wild.test.cluster.local a%.wild.test";

fn churn(node: &Node, cycle: usize) {
    let name = format!("{}-{cycle}", node.name);
    let passing = r#".metadata.labels.life = "short""#;
    node.sh(&format!("for namespace in web locked; do start_pod $namespace {name} '{passing}'; pod_ready $namespace {name}; done; {DENY}"));
    node.sh(&format!(
        "pod_resolves web/{name} || pod_resolves web/{name}; ! pod_resolves locked/{name}"
    ));
    let unit = ["kubelet", "containerd", "kube-proxy", "node53"][cycle % 4];
    node.sh(&format!("systemctl restart {unit}"));
    node.wait("is_healthy");
    node.sh(&format!(
        "kubectl delete pods -A -l life=short --grace-period=1; {DENY}"
    ));
}

#[test]
fn rollouts_restarts_and_churn_change_no_condition_and_then_a_fault_does() {
    let (first, second) = pair("soak-a", "soak-b");
    let nodes = [&first, &second];
    first.sh(SPREAD_DNS);
    for node in nodes {
        node.sh(&format!(
            "start_pod locked {0}; pod_ready locked {0}; {DENY}; rm /usr/local/bin/node53",
            node.name
        ));
        node.copy_packages();
        node.sh("dpkg -i /dist/*.deb");
        // The nodes have only just booted, and the grace would hide what this test looks for.
        node.sh(
            "echo \"startup-grace = '0s'\" >>/etc/node53/config.toml; systemctl restart node53",
        );
        node.wait_for_output(VERDICT, "ok False");
    }
    let seconds = setting("SOAK_SECONDS", 1800) as u64;
    for node in nodes {
        node.sh(&format!(
            "start_pod busy {0}; pod_ready busy {0}; LOAD_SECONDS={seconds} /opt/lab/load busy/{0} 200 {NAMES}
            for core in $(seq $(nproc)); do systemd-run -q --collect timeout {seconds} sh -c 'while :; do :; done'; done",
            node.name
        ));
    }
    let (before, began) = (first.sh(CONDITIONS), Instant::now());
    let mut cycles = 0;
    while began.elapsed() < Duration::from_secs(seconds) {
        first.sh("k rollout restart deployment coredns; k rollout status deployment coredns");
        nodes.iter().for_each(|node| churn(node, cycles));
        assert_eq!(
            first.sh(CONDITIONS),
            before,
            "{}",
            nodes.map(|node| node.sh("journalctl -u node53")).join("\n")
        );
        cycles += 1;
    }
    assert_eq!(
        first.sh("kubectl get events -A --field-selector source=node53 -o name"),
        ""
    );
    assert_eq!(
        nodes.map(|node| node.sh("journalctl -u node53 -o cat | grep counted: || true")),
        ["", ""]
    );
    println!(
        "{cycles} cycles; the agents made {} requests",
        first.sh("agent_requests | wc -l")
    );

    second.declare_faults(&["FirewallBlocks"]);
    first.declare_faults(&["DnsEndpointUnreachable"]);
    second.start_pod("web", "client", ".");
    for (change, verdict) in [("-I", "failing FirewallBlocks True"), ("-D", "ok False")] {
        let changed = Instant::now();
        second.sh(&format!("iptables {change} {DROP_DNS}"));
        second.wait_for_output(VERDICT, verdict);
        println!("{verdict} after {:.0?}", changed.elapsed());
        // The other node loses one replica to that rule, and must not be blamed for it.
        assert!(!first.sh(VERDICT).ends_with("True"));
    }
    first.wait_for_output(VERDICT, "ok False");
}
