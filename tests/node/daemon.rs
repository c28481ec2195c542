use node53_tests::{Host, Node, REMARKS};

pub const QUICK: &str = "--interval 500ms --fail-after 1s --clear-after 1s --startup-grace 0s";
pub const VERDICT: &str = r#"kubectl get node $HOSTNAME -o json | jq -r '[.metadata.annotations["node53/status", "node53/reason"],
    (.status.conditions[] | select(.type == "NodeDNSProblem") | .status)] | map(values) | join(" ")'"#;

#[test]
fn healthz_and_the_node_follow_a_fault_and_its_repair() {
    let node = Node::shared();
    node.declare_faults(&["BindDenied", "DnsPodCrashing"]);
    node.start_daemon(QUICK);
    node.wait_for_output(VERDICT, "ok False");
    let yaml = node.sh("kubectl get node -o yaml");
    for line in [
        "port53: systemd-resolved",
        "unprivileged-port-start: \"1024\"",
        "rootless: rootful",
        "cni: bridge",
        "version: ",
        "expires-at: ",
        "details: ",
    ] {
        assert!(
            yaml.contains(&format!("node53/{line}")),
            "{line} is not in {yaml}"
        );
    }

    node.replace_dns("sc.runAsUser = 65532");
    node.wait("curl -s -w '%{http_code}' localhost:10530/healthz | tr '\\n' ' ' | grep '^failing BindDenied: .* 503$'");
    node.wait_for_output(VERDICT, "failing BindDenied True");
    node.apply_first_fix(&node.report_of("node53 status -o json"));
    node.wait("curl -sf localhost:10530/healthz");
    node.wait_for_output(VERDICT, "ok False");
    assert!(
        !node
            .sh("kubectl get node -o yaml")
            .contains("node53/summary")
    );
    node.wait_for_output(
        "kubectl get events --field-selector source=node53 -o jsonpath='{..reason}' | tr ' ' '\\n' | grep BindDenied | sort | xargs",
        "BindDenied BindDeniedCleared",
    );
}

#[test]
fn with_the_api_server_down_all_but_the_annotations_work() {
    let node = Node::shared();
    node.declare_faults(&["ApiServiceUnreachable"]);
    node.change(
        "systemctl kill -s KILL kube-apiserver; systemctl stop kube-apiserver",
        "systemctl start kube-apiserver",
    );
    let report = node.expect_with("--only port53,bind,rootless,cni,resolver", "ok");
    assert!(report["node"]["runningInUserNamespace"].is_null());
    assert!(
        report.check("rootless")["unverified"][0]
            .as_str()
            .unwrap()
            .contains("refused"),
        "{report}"
    );
    node.start_daemon(QUICK);
    node.wait("curl -s localhost:10530/v1/report | jq -e '.agent.publish.lastError'");
    node.sh("systemctl start kube-apiserver");
    node.wait_for_output(VERDICT, "ok False");
}

#[test]
fn a_daemon_that_starts_in_an_outage_never_says_ok_and_the_node_names_the_current_rule() {
    let node = Node::shared();
    node.start_pod("default", "client", ".");
    let block = |name: &str| {
        format!(
            "iptables -F wall; iptables -A wall -p udp --dport 53 -m comment --comment {name} -j REJECT"
        )
    };
    node.change(
        &format!(
            "iptables -N wall; iptables -I FORWARD -j wall; {}",
            block("first")
        ),
        "iptables -D FORWARD -j wall; iptables -F wall; iptables -X wall",
    );
    node.declare_faults(&["FirewallBlocks"]);
    node.start_daemon("--interval 1s --fail-after 5s --clear-after 1s --startup-grace 0s");
    node.sh("! curl -sf localhost:10530/healthz");
    let names = |name: &str| {
        let summary = "kubectl get node $HOSTNAME -o jsonpath='{..annotations.node53/summary}'";
        node.sh(&format!(
            "await 60 'the rule' sh -c \"{summary} | grep {name} && node53 fleet | grep {name}\""
        ));
    };
    names("first");
    node.sh("curl -s localhost:10530/v1/history | jq -e 'all(.status != \"ok\")'");
    node.sh(&block("second"));
    names("second");

    node.sh("iptables -F wall");
    // A round that the flush cuts in two is healthy, and still has the old rule as a pending
    // warning.
    node.wait(&format!(
        "curl -sf localhost:10530/healthz; {REMARKS} | jq -e 'length == 0'"
    ));
    node.sh(&block("third"));
    let first_seen = node.wait(&format!("{REMARKS} | jq -e '.[0].message'"));
    assert!(first_seen.contains("third"), "{first_seen}");
}
