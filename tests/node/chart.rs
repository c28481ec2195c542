//! The Helm chart, with the image of `scripts/package`.

use node53_tests::{Host, Node, tool};

use crate::{
    daemon::VERDICT,
    package::{
        LEFT_ON_NODE, REMOVALS, configure, steady_facts, wait_for_fresh_rounds,
        watch_the_condition, with_packages,
    },
    readiness::READY,
};

const INSTALL: &str = "helm install node53 /chart -n node53 --create-namespace --set port=10540,metrics.enabled=true,rootlessLabel.enabled=true \
    --set settings.interval=500ms,settings.fail-after=1s,settings.clear-after=1s,settings.startup-grace=0s,'settings.ignore={ConntrackFull,ConntrackStale}' --set-json 'settings.skip=[]'";
const BREAK_SERVICES: &str =
    "systemctl stop kube-proxy; kube-proxy --cleanup &>/dev/null; conntrack -F";
const AS_AGENT: &str = r#"token=$(cat /var/lib/kubelet/pods/$(kubectl -n node53 get pods --field-selector spec.nodeName=$HOSTNAME -o jsonpath='{.items[0].metadata.uid}')/volumes/*projected/*/token)
    agent() { curl -s --cacert /etc/kubernetes/pki/ca.crt -H "Authorization: Bearer $token" -H "Content-Type: application/${4:-strategic-merge-patch+json}" \
        -X $1 -d "$3" "https://$NODE_IP:6443/api/v1/$2" | jq -r '.message // "accepted"'; }"#;

#[track_caller]
fn assert_same_as_the_unit(node: &Node, verdict: &str) {
    wait_for_fresh_rounds(node, &[10530, 10540]);
    let pod = node
        .report_of("node53 status -o json --address 127.0.0.1:10540")
        .assert(verdict);
    let unit = node.report_of("node53 status -o json").assert(verdict);
    assert_eq!(
        (&pod["summary"], steady_facts(&pod), pod.first_fix()),
        (&unit["summary"], steady_facts(&unit), unit.first_fix())
    );
}

fn with_chart(name: &str) -> Node {
    let node = with_packages(name, &[]);
    node.copy(&tool("helm"), "/usr/local/bin/helm");
    node.copy_in("packaging/chart/node53", "/chart");
    node.sh("ctr -n k8s.io images import /dist/*.oci.tar; helm lint --strict /chart");
    node
}

#[test]
fn its_pod_starts_on_a_broken_node_agrees_with_the_unit_and_writes_only_its_own_keys() {
    let node = with_chart("chart");
    node.sh(&format!(
        "stop_dns; mv /etc/cni/net.d/10-bridge.conflist /; {BREAK_SERVICES}; {INSTALL}"
    ));
    node.wait_for_output(VERDICT, "failing CniConfigMissing True");
    node.sh("curl -sf $NODE_IP:10531/metrics | grep 'node53_publish_failing 0'; kubectl get nodes -l node.kubernetes.io/rootless=false | grep test-");
    node.wait("kubectl get events --field-selector source=node53 | grep CniConfigMissing");
    assert_confined(&node);

    node.declare_faults(&[
        "CniConfigMissing",
        "BindDenied",
        "DnsPodCrashing",
        "ServiceRulesMissing",
        "ApiServiceUnreachable",
    ]);
    node.sh("dpkg -i /dist/*.deb");
    configure(
        &node,
        &format!(
            "{}ignore = ['ConntrackFull', 'ConntrackStale']",
            crate::package::QUICK
        ),
    );
    node.sh("systemctl start kube-proxy; start_dns");
    node.wait("node53 status -o json --address 127.0.0.1:10540 >/report || true; jq -e 'all(.findings[]; .reason != \"ServiceRulesMissing\")' /report");
    assert_same_as_the_unit(&node, "failing CniConfigMissing node");
    node.sh("cp /10-bridge.conflist /etc/cni/net.d");
    node.wait("is_healthy");
    assert_same_as_the_unit(&node, "ok");

    node.sh("stop_dns; start_dns 'sc.runAsUser = 65532'");
    node.wait("dns_has_exited; has_no_endpoints");
    assert_same_as_the_unit(&node, "failing BindDenied node");
    node.sh("stop_dns; start_dns");
    node.wait("is_healthy");
    node.start_pod("default", "client", ".");
    node.sh(BREAK_SERVICES);
    assert_same_as_the_unit(&node, "failing ServiceRulesMissing node");
    node.wait_for_output(VERDICT, "failing ServiceRulesMissing True");
}

#[test]
fn the_canary_is_the_pod_that_a_tainted_node_asks_from_and_the_control_for_its_tenants() {
    let node = with_chart("canary");
    node.sh("kubectl taint node $HOSTNAME readiness.k8s.io/dns-not-ready:NoSchedule");
    node.sh(&format!("{INSTALL} --set canary.enabled=true"));
    node.sh("kubectl -n node53 rollout status daemonset node53-canary --timeout 100s");
    node.wait_for_output(READY, "True PodAnswered");
    node.sh("start_pod a web; start_pod b web; pod_ready a web; pod_ready b web; /opt/lab/policy kube-router deny a b");
    let in_pod = "kubectl -n node53 exec ds/node53 -- node53 check -o json";
    node.report_of(in_pod)
        .assert("ok")
        .mentions(&["PodDnsBlocked"]);
    node.sh("/opt/lab/policy off; helm uninstall node53 -n node53");
    assert_eq!(
        (node.sh(LEFT_IN_CLUSTER), node.sh(LEFT_ON_NODE)),
        (String::new(), "0".to_owned())
    );
}

fn assert_confined(node: &Node) {
    node.sh(r#"echo '{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "other"}}' | kubectl create -f -"#);
    let (own, ours) = (
        "nodes/$HOSTNAME/status",
        r#"{"metadata": {"annotations": {"node53/extra": "1"}}}"#,
    );
    for (path, patch, answer) in [
        ("nodes/other/status", ours, "only to its own Node"),
        (own, ours, "accepted"),
        ("nodes/$HOSTNAME", ours, "cannot patch resource \"nodes\""),
        (
            own,
            r#"{"metadata": {"annotations": {"theirs": "1"}}}"#,
            "Node's annotations",
        ),
        (
            own,
            r#"{"metadata": {"labels": {"kubernetes.io/os": null}}}"#,
            "Node's labels",
        ),
        (
            own,
            r#"{"metadata": {"finalizers": ["example.org/hold"]}}"#,
            "Node's metadata",
        ),
        (
            own,
            r#"{"status": {"capacity": {"pods": "1"}}}"#,
            "Node's status",
        ),
        (
            own,
            r#"{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}"#,
            "only its own conditions",
        ),
    ] {
        let reply = node.sh(&format!("{AS_AGENT}; agent PATCH {path} '{patch}'"));
        assert!(reply.contains(answer), "{patch}: {reply}");
    }
    let event =
        r#"{"metadata": {"name": "forged"}, "involvedObject": {"kind": "Node", "name": "other"}}"#;
    assert!(
        node.sh(&format!(
            "{AS_AGENT}; agent POST namespaces/default/events '{event}' json"
        ))
        .contains("only to its own Node")
    );
    node.sh(
        "kubectl delete node other; kubectl -n node53 delete pods --force --field-selector spec.nodeName!=$HOSTNAME",
    );
}

/// It has no kubelet, the marks of this node, and so much room that the scheduler prefers it.
const DEAD_NODE: &str = r#"kubectl get node $HOSTNAME -o json | jq '{apiVersion, kind, status: (.status | .allocatable += {cpu: "999", memory: "999Gi"} | .capacity = .allocatable),
    metadata: {name: "dead", annotations: (.metadata.annotations + {team: "a"}), labels: (.metadata.labels + {"kubernetes.io/hostname": "dead"})}}' | kubectl create -f -"#;
const LEFT_IN_CLUSTER: &str = "kubectl get -A -o name jobs,daemonsets,serviceaccounts,resourcequotas,secrets,roles,rolebindings,\
    clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings | grep node53 || true";

#[test]
fn an_uninstall_during_a_fault_clears_every_node_and_an_upgrade_clears_none() {
    let node = with_chart("uninstall");
    node.sh(&format!(
        "stop_dns; mv /etc/cni/net.d/10-bridge.conflist /; {BREAK_SERVICES}; {INSTALL}"
    ));
    node.sh("kubectl taint node $HOSTNAME dedicated=a:NoExecute dedicated=a:NoSchedule");
    node.wait_for_output(VERDICT, "failing CniConfigMissing True");
    watch_the_condition(&node);
    for restart in [
        "helm upgrade node53 /chart -n node53 --reuse-values --set settings.interval=400ms",
        "helm rollback node53 -n node53",
        "kubectl -n node53 delete pods --all",
    ] {
        node.sh(&format!(
            "{restart}; kubectl -n node53 rollout status daemonset node53 --timeout 100s"
        ));
        assert_eq!(
            (node.sh(VERDICT), node.sh(REMOVALS)),
            ("failing CniConfigMissing True".into(), "0".into()),
            "{restart}"
        );
    }

    node.sh(DEAD_NODE);
    node.wait("kubectl -n node53 get pods --field-selector spec.nodeName=dead -o name | grep .");
    node.sh("helm uninstall node53 -n node53");
    assert_eq!(node.sh(LEFT_IN_CLUSTER), "");
    node.wait("! pgrep -x node53");
    assert_ne!(node.sh(REMOVALS), "0");
    for name in ["$HOSTNAME", "dead"] {
        assert_eq!(
            node.sh(&LEFT_ON_NODE.replace("$HOSTNAME", name)),
            "0",
            "{name}"
        );
    }
    node.sh("kubectl get node dead -o json | jq -e '.metadata.annotations.team and any(.status.conditions[]; .type == \"Ready\")'");
}

#[test]
fn the_uninstall_hook_may_only_remove_and_one_that_cannot_run_leaves_no_release_and_no_rights() {
    let node = with_chart("no-hook");
    node.sh(INSTALL);
    node.wait_for_output(VERDICT, "ok False");
    node.sh("systemctl stop kube-scheduler; systemd-run -q -u helm -E HOME=/root helm uninstall node53 -n node53 --timeout 30s");
    node.wait("kubectl -n node53 get job node53-unpublish");
    let as_hook = AS_AGENT.replacen(
        "token=",
        "token=$(kubectl -n node53 create token node53-unpublish) # ",
        1,
    );
    let patch = |patch: &str| format!("{as_hook}; agent PATCH nodes/$HOSTNAME/status '{patch}'");
    // The server takes a moment to load a policy.
    node.wait(&format!(
        "{} | grep 'only remove'",
        patch(r#"{"metadata": {"annotations": {"node53/status": "'$RANDOM'"}}}"#)
    ));
    for (change, answer) in [
        (
            r#"{"metadata": {"labels": {"node.kubernetes.io/rootless": "true"}}}"#,
            "only remove",
        ),
        (
            r#"{"status": {"conditions": [{"type": "NodeDNSProblem", "status": "True"}]}}"#,
            "only remove",
        ),
        (
            r#"{"metadata": {"labels": {"kubernetes.io/os": null}}}"#,
            "Node's labels",
        ),
        (
            r#"{"status": {"conditions": [{"type": "Ready", "$patch": "delete"}]}}"#,
            "only its own conditions",
        ),
        (
            r#"{"metadata": {"annotations": {"node53/cni": null}}}"#,
            "accepted",
        ),
    ] {
        let reply = node.sh(&patch(change));
        assert!(reply.contains(answer), "{change}: {reply}");
    }
    node.wait("systemctl is-failed helm");
    assert_eq!(node.sh(LEFT_IN_CLUSTER), "");
}
