//! `unpublish --all` against the real API server, with 5,000 Node objects.

use std::time::{Duration, Instant};

use node53_tests::{Host, Node};
use serde_json::{Value, json};

use crate::daemon::{QUICK, VERDICT};

/// Every Node, less what is node53's and what each write changes.
const THEIRS: &str = r#"kubectl get --raw /api/v1/nodes | jq -cS '.items[] | select(.metadata.name != "worker-4999")
    | del(.metadata | .managedFields, .resourceVersion, .labels["node.kubernetes.io/rootless"])
    | .metadata.annotations |= (. // {} | with_entries(select(.key | startswith("node53/") | not)))
    | .status.conditions |= map(select(.type | startswith("NodeDNS") | not))' | sha256sum"#;
const MARKED: &str = r#"kubectl get --raw /api/v1/nodes | jq -r '.items[]
    | select(tojson | test("node53/status|node53/summary|NodeDNS(Problem|Ready)\"|/rootless\":\"false")) | .metadata.name'"#;
const LOCK_ONE: &str = r#"kubectl create -f - <<YAML
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: locked}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status], resourceNames: [worker-2000]}]
  validations: [{expression: "false", message: it is locked}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: locked}
spec: {policyName: locked, validationActions: [Deny]}
YAML"#;

/// Runs `script` once the command has cleared `reached`. Returns its exit code and its JSON.
fn interrupted_by(node: &Node, reached: &str, script: &str) -> (String, Value) {
    let code = node.sh(&format!(
        r#"kubectl node53 --context $(kubectl config current-context) unpublish --all -o json >/outcome 2>/errors & pid=$!
        is_cleared() {{ kubectl get node {reached} -o json | jq -e '.metadata.annotations["node53/status"] == null'; }}
        await 100 {reached} is_cleared >/dev/null
        kill -STOP $pid; {script} >/dev/null; kill -CONT $pid; wait $pid || echo $?"#
    ));
    (
        code,
        serde_json::from_str(&node.sh("cat /outcome")).unwrap(),
    )
}

#[test]
fn it_clears_five_thousand_nodes_past_any_that_fail_and_leaves_all_else() {
    let node = Node::own("unpublish", &[]);
    node.sh(&format!(
        "systemd-run -q --collect -u daemon node53 run {QUICK} --label-rootless"
    ));
    node.wait_for_output(VERDICT, "ok False");
    // They would mark each of the nodes as lost.
    node.sh("systemctl stop daemon kube-controller-manager kube-scheduler kube-proxy kubelet");
    node.sh(&format!(
        "ln -s node53 /usr/local/bin/kubectl-node53; {LOCK_ONE}"
    ));
    crate::fleet::create_nodes(&node);
    node.sh(r#"kubectl label node worker-3000 node-restriction.kubernetes.io/quarantined=true
        kubectl annotate --overwrite node worker-3000 node53/details='{"v":1,"label":"node-restriction.kubernetes.io/quarantined"}' \
            example.org/node53=theirs node53.example.org/note=theirs"#);
    let before = node.sh(THEIRS);

    let began = Instant::now();
    let (code, outcome) = interrupted_by(
        &node,
        "worker-0001",
        "systemctl kill -s KILL kube-apiserver; systemctl stop kube-apiserver",
    );
    assert!(
        code == "2" && outcome["failed"].as_array().unwrap().len() > 1000,
        "{code}"
    );
    assert!(
        began.elapsed() < Duration::from_secs(60),
        "each Node waited for a server that was gone"
    );
    let first_failed = outcome["failed"][100]["node"].as_str().unwrap();
    node.sh("systemctl start kube-apiserver");
    node.wait("kubectl get --raw /readyz");

    let began = Instant::now();
    let (code, outcome) = interrupted_by(
        &node,
        first_failed,
        "kubectl delete node worker-4999 --wait=false",
    );
    println!(
        "{} Nodes in {:?}",
        outcome["cleared"].as_array().unwrap().len(),
        began.elapsed()
    );
    assert_eq!(
        (code.as_str(), &outcome["vanished"]),
        ("2", &json!(["worker-4999"]))
    );
    assert_eq!(outcome["labelsLeft"][0]["node"], "worker-3000");
    assert_eq!(
        (
            outcome["failed"].as_array().unwrap().len(),
            node.sh(MARKED).as_str()
        ),
        (1, "worker-2000")
    );
    node.sh("grep 'cannot change Node worker-2000: .*it is locked' /errors");

    node.sh("kubectl delete validatingadmissionpolicybinding locked");
    node.wait("kubectl patch node worker-2000 --subresource status -p '{}'");
    let last = node.sh("node53 unpublish --all --kubeconfig /etc/kubernetes/super-admin.conf");
    assert_eq!(last, "removed node53's marks from 1 Node; 4,998 had none");
    assert_eq!((node.sh(MARKED), node.sh(THEIRS)), (String::new(), before));
    let refused = node
        .try_sh("node53 unpublish --all --kubeconfig /etc/kubernetes/kubelet.conf")
        .unwrap_err();
    assert!(
        refused.contains("status: 2") && refused.contains("no permission to list nodes"),
        "{refused}"
    );
}
