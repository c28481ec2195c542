//! `node53 rootless`, against the real API server.

use node53_tests::{Host, Node};
use serde_json::{Value, json};

const KEY: &str = "node.kubernetes.io/rootless";
/// A node that no kubelet backs, so that its pods are never started.
const OBJECTS: &str = r#"
kubectl create -f - <<'YAML'
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: other
    labels: {lab: rollout, node.kubernetes.io/rootless: "false"}
    annotations: {node53/status: ok, node53/rootless: rootless, node53/expires-at: "2999-01-01T00:00:00Z"}
- {apiVersion: v1, kind: PersistentVolume, metadata: {name: share, labels: {lab: rollout}},
   spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteMany], nfs: {server: 192.0.2.1, path: /}}}
- {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: share, labels: {lab: rollout}},
   spec: {volumeName: share, accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}}
YAML
daemon_set() {
  jq -n --arg name $1 '{apiVersion: "apps/v1", kind: "DaemonSet", metadata: {name: $name, labels: {lab: "rollout"}}, spec: {
    selector: {matchLabels: {set: $name}}, template: {metadata: {labels: {set: $name}}, spec: ({terminationGracePeriodSeconds: 0,
    nodeSelector: {lab: "rollout"}, containers: [{name: "main", image: "none"}]} + '"$2"')}}}' | kubectl create -f -
}
daemon_set logs '{}'
daemon_set tolerant '{tolerations: [{operator: "Exists"}]}'
daemon_set elsewhere '{nodeSelector: {gpu: "yes"}}'
pod() { start_pod default $1 ".spec += {nodeName: \"other\"} + $2"; }
pod network '{volumes: [{name: "a", hostPath: {path: "/etc/cni/net.d"}}]} | .spec.containers[0].securityContext.privileged = true'
pod storage '{volumes: [{name: "a", hostPath: {path: "/var/lib/kubelet/plugins_registry"}}]}'
pod gpu '{volumes: [{name: "a", hostPath: {path: "/var/lib/kubelet/device-plugins/"}}]}'
pod data '{volumes: [{name: "files", persistentVolumeClaim: {claimName: "share"}}, {name: "disk", iscsi: {targetPortal: "192.0.2.1", iqn: "iqn.2001-04.com.example:a", lun: 0}}]}'
pod nested '{hostUsers: false}'
"#;
const REMOVAL: &str = "kubectl delete --wait=false daemonsets,nodes,pvc,pv -l lab=rollout
    kubectl delete pods --field-selector spec.nodeName=other --force";

fn stock(node: &Node, name: &str) -> Value {
    serde_json::from_str(&node.sh(&format!("node53 rootless {name} -o json"))).unwrap()
}

#[test]
fn it_lists_what_a_taint_affects_and_changes_nothing() {
    let node = Node::shared();
    node.start_daemon(crate::daemon::QUICK);
    node.start_pod("default", "canary", r#".spec.volumes = [{name: "a", emptyDir: {}}] | .spec.containers[0].volumeMounts = [{name: "a", mountPath: "/a"}]"#);
    node.change(OBJECTS, REMOVAL);
    node.wait_for_output(crate::daemon::VERDICT, "ok False");

    let table = node.sh("node53 rootless | tr -s ' '");
    assert!(
        table
            .contains("other absent rootless false - ! the label says rootful, the agent rootless"),
        "{table}"
    );
    assert!(
        table
            .lines()
            .any(|row| row.starts_with(&node.name) && row.ends_with("absent rootful - -")),
        "{table}"
    );

    let other = stock(&node, "other");
    let needs = json!([
        {"pod": "default/data", "needs": ["NFS volume files", "iSCSI volume disk"]},
        {"pod": "default/gpu", "needs": ["device plugin", "hostPath /var/lib/kubelet/device-plugins/"]},
        {"pod": "default/network", "needs": ["CNI plugin", "privileged", "hostPath /etc/cni/net.d"]},
        {"pod": "default/storage", "needs": ["CSI plugin", "hostPath /var/lib/kubelet/plugins_registry"]},
    ]);
    assert_eq!(other["mayNeedRoot"], needs);
    assert_eq!(
        (&other["daemonSetsKeptOut"], &other["userNamespacePods"]),
        (&json!(["default/logs"]), &json!(["default/nested"]))
    );
    assert_eq!(
        (
            &other["canary"]["podsCreated"],
            &other["canary"]["dnsAnswers"]
        ),
        (&0.into(), &Value::Null)
    );

    let own = stock(&node, &node.name);
    let canary = &own["canary"];
    assert!(
        own["verified"] == false && canary["sinceIsBoot"] == true && canary["dnsAnswers"] == true,
        "{own}"
    );
    assert_eq!(
        (
            &canary["podsCreated"],
            &canary["volumesMounted"]["emptyDir"]
        ),
        (&2.into(), &1.into())
    );
    assert!(
        node.sh("node53 rootless $HOSTNAME | tail -n 2")
            .lines()
            .all(|line| line.starts_with("    # kubectl"))
    );

    let text = node.sh("node53 rootless other");
    println!("{table}\n\n{text}");
    assert_eq!(
        node.sh(&format!(
            "kubectl get node other -o json | jq '.spec.taints // [] | any(.key == \"{KEY}\")'"
        )),
        "false"
    );
    node.sh("node53 rootless other | tail -n 2 | sh -e");
    assert!(
        node.sh("node53 rootless other | tail -n 1")
            .contains("no step is left")
    );
    node.sh(&format!("kubectl taint node other {KEY}-"));
    assert_eq!(
        stock(&node, "other")["commandsLeft"],
        json!([other["commands"][1]])
    );
    node.sh("node53 rootless other | tail -n 1 | sh -e");
    let after = &stock(&node, "other")["node"];
    assert_eq!(
        (&after["label"], &after["taint"], &after["disagreements"]),
        (&"true".into(), &"true:NoSchedule".into(), &json!([]))
    );

    let refusal = node
        .try_sh("node53 rootless $HOSTNAME --kubeconfig /etc/kubernetes/kubelet.conf")
        .unwrap_err();
    assert!(
        refusal.contains("no permission to list daemonsets"),
        "{refusal}"
    );
}
