//! A Service, a workload or pods that the cluster does not have.

use node53_tests::{Host, Node};

const ADMIN: &str = "--kubeconfig /root/.kube/config";
const WEBHOOK: &str = r#"{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "gate"},
  "webhooks": [{"name": "gate.corp.test", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": {"url": "https://127.0.0.1:9"},
    "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}]}]}"#;

/// By `check`, and by `fleet` with no agent.
fn assert_named(node: &Node, verdict: &str, texts: &[&str]) {
    let report = node.expect_with(ADMIN, verdict).mentions(texts);
    assert_eq!(report.roots().len(), 1, "{report}");
    let fleet = node.sh("node53 fleet -o json | jq -r '.dnsWorkload[].message'");
    assert!(fleet.contains(texts[0]), "{fleet}");
}

#[test]
fn a_webhook_a_taint_a_deleted_workload_and_a_deleted_service() {
    let node = Node::own("absent", &[]).with_client();
    assert_eq!(
        node.sh("node53 fleet -o json | jq '.dnsWorkload | length'"),
        "0"
    );
    node.sh(&format!(
        "stop_dns; echo '{WEBHOOK}' | kubectl create -f -; sleep 2; start_dns"
    ));
    node.wait("k get deployment coredns -o json | grep gate.corp.test && has_no_endpoints");
    assert_named(
        &node,
        "failing DnsPodsMissing cluster",
        &["gate.corp.test", "cannot create its pods"],
    );
    node.expect("failing DnsNoEndpoints cluster");

    node.sh("stop_dns; kubectl delete validatingwebhookconfiguration gate; kubectl taint node $HOSTNAME storage=only:NoSchedule");
    node.sh("start_dns");
    node.wait("dns_event FailedScheduling");
    assert_named(
        &node,
        "failing DnsPodsMissing cluster",
        &["storage", "Pending on no node"],
    );

    node.sh("stop_dns; kubectl taint node $HOSTNAME storage-; start_dns");
    node.expect_healthy();
    node.sh(
        "k scale deployment coredns --replicas 0; k wait --for=delete pods -l k8s-app=kube-dns",
    );
    node.wait("has_no_endpoints");
    node.apply_first_fix(
        &node
            .expect_with(ADMIN, "failing DnsPodsMissing cluster")
            .mentions(&["scaled to 0"]),
    );
    node.expect_healthy();

    node.sh("stop_dns");
    node.wait("has_no_endpoints");
    assert_named(
        &node,
        "failing DnsPodsMissing cluster",
        &["has the label k8s-app=kube-dns"],
    );
    node.sh("k delete service kube-dns");
    node.wait("! service_rules | grep 10.96.0.10 && ! iptables-save | grep 10.96.0.10");
    assert_named(
        &node,
        "failing DnsServiceMisconfigured cluster",
        &["no DNS Service", "has the label"],
    );
    node.expect("failing DnsServiceMisconfigured cluster");
}

#[test]
fn a_server_that_was_killed_for_memory_and_runs_again_is_a_warning() {
    let node = Node::shared().with_client();
    node.replace_dns(".");
    node.expect_healthy();
    let exhaust_memory = |victim| {
        node.sh(&format!("cd $(cgroup_of $(pgrep -x coredns) memory); echo 0 >memory.swappiness || true
            (echo $BASHPID >cgroup.procs; echo 1000 >/proc/{victim}/oom_score_adj; exec python3 -c 'import time; a = b\"x\" * (200 << 20); time.sleep(2)') || true"))
    };
    // containerd says Error if it hears of the exit before the OOM, so an OOM comes first.
    exhaust_memory("self");
    node.wait("id=$(dns_pod .status.containerStatuses[0].containerID); journalctl -u containerd | grep \"TaskOOM.*${id#*//}\"");
    exhaust_memory("$(pgrep -x coredns)");
    node.wait("dns_pod .status.containerStatuses[0].lastState.terminated.reason | grep OOMKilled && is_healthy");
    node.apply_first_fix(
        &node
            .expect("warning DnsPodOomKilled cluster")
            .mentions(&["170Mi"]),
    );
    node.expect_healthy();
}
