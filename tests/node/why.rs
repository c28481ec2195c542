//! `node53 why`, for what is one pod's own matter.

use node53_tests::{Host, Node};

const ADMIN: &str = "--kubeconfig /root/.kube/config";
const UNKNOWN: &str = "unknown InspectionIncomplete undetermined";

/// Starts them together. Each is a name and a jq filter.
fn start_pods(node: &Node, pods: &[(&str, &str)]) {
    let started = pods
        .iter()
        .map(|(name, filter)| format!("start_pod shop {name} '{filter}'\n"));
    let ready = pods
        .iter()
        .map(|(name, _)| format!("pod_ready shop {name}\n"));
    node.change(&started.chain(ready).collect::<String>(), "stop_pods");
}

#[test]
fn the_pods_own_settings_are_named_and_change_no_status() {
    let node = Node::shared();
    start_pods(
        &node,
        &[
            ("plain", "."),
            ("default", r#".spec.dnsPolicy = "Default""#),
            (
                "dead",
                r#".spec += {dnsPolicy: "None", dnsConfig: {nameservers: ["192.0.2.9"]}}"#,
            ),
            (
                "second",
                r#".spec += {dnsPolicy: "None", dnsConfig: {nameservers: ["192.0.2.9", "10.96.0.10"]}}"#,
            ),
            ("host", ".spec.hostNetwork = true"),
            (
                "alias",
                r#".spec.hostAliases = [{ip: "192.0.2.7", hostnames: ["upstream.test"]}]"#,
            ),
        ],
    );
    let answer = node.why("shop/plain kubernetes.default", "ok");
    assert_eq!(
        answer["resolver"]["libraries"],
        serde_json::json!(["glibc"])
    );
    assert_eq!(
        (&answer["addresses"][0], &answer["resolvedAs"]),
        (
            &"10.96.0.1".into(),
            &"kubernetes.default.svc.cluster.local".into()
        )
    );
    assert_eq!(answer["queries"].as_array().unwrap().len(), 4);
    let dns_pod = node.sh("dns_pod .metadata.name");
    assert_eq!(
        node.why(&format!("kube-system/{dns_pod} upstream.test"), "ok")["library"],
        "go"
    );

    let settings = "failing PodDnsSettings cluster";
    node.why("shop/default kubernetes.default", settings)
        .mentions(&["dnsPolicy: Default", "set dnsPolicy: ClusterFirst"]);
    node.why("shop/default kubernetes.default.svc --offline", settings)
        .mentions(&["dnsPolicy"]);
    node.why("shop/default upstream.test", "ok");
    node.why("shop/dead upstream.test", settings).mentions(&[
        "dnsPolicy: None",
        "192.0.2.9",
        "left this node",
    ]);
    let slow = node
        .why(
            "shop/second upstream.test",
            "warning PodDnsSettings cluster",
        )
        .mentions(&["192.0.2.9"]);
    assert_eq!(slow["seconds"].as_f64().unwrap().round(), 5.0);
    node.why("shop/host kubernetes.default", settings)
        .mentions(&["ClusterFirstWithHostNet"]);
    node.why("shop/alias upstream.test", "ok")
        .mentions(&["hostAliases", "192.0.2.7"]);
    assert!(node.expect("ok").is_quiet());
}

#[test]
fn a_name_that_is_no_services_and_input_that_is_bad() {
    let node = Node::shared();
    start_pods(&node, &[("web", ".")]);
    node.change(
        "kubectl create namespace payments; kubectl -n payments create service clusterip ledger --tcp=80
        kubectl -n shop create service clusterip cache --clusterip=None --tcp=80
        kubectl -n shop create service externalname mail --external-name=gone.test",
        "kubectl -n shop delete services cache mail; kubectl delete namespace payments --wait=false",
    );
    node.wait("in_pod shop/web dig @10.96.0.10 mail.shop.svc.cluster.local CNAME | grep gone.test");
    let missing = "failing ServiceNotFound cluster";
    node.why("shop/web ledger.payments", "ok");
    node.why("shop/web ledger.paymnets", missing)
        .mentions(&["ask for ledger.payments"]);
    node.why("shop/web ledger.paymnets.svc.cluster.local", missing)
        .mentions(&["ask for ledger.payments"]);
    node.why("shop/web ledger", missing)
        .mentions(&["the pod's namespace shop", "ask for ledger.payments"]);
    node.why("shop/web cache", "failing HeadlessServiceEmpty cluster")
        .mentions(&["no ready endpoint", "app=cache"]);
    node.why("shop/web mail", "failing ExternalNameDangling cluster")
        .mentions(&["gone.test"]);
    node.why("shop/web gone.test", "failing NameNotFound cluster");

    let refusal = |arguments: &str| {
        node.why(arguments, UNKNOWN)["summary"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert!(refusal("shop/wep db").contains("the nearest here is shop/web"));
    assert!(refusal(&format!("shop/wep db {ADMIN}")).starts_with("there is no pod shop/wep"));
    node.sh(r#"start_pod shop stuck '.spec.volumes = [{name: "v", configMap: {name: "none"}}] | .spec.containers[0].volumeMounts = [{name: "v", mountPath: "/v"}]'"#);
    node.wait("node53 why shop/stuck db 2>&1 | grep 'has no network yet, since'");
    node.sh("node53 why -n shop web https://user@kubernetes.default:443/api | grep 'resolves to 10.96.0.1'");

    let file = node.sh("ls /var/lib/containerd/*/sandboxes/$(grep -o '[0-9a-f]\\{64\\}' /proc/$(pause_of shop/web)/cgroup | head -1)/resolv.conf");
    node.sh(&format!(
        "echo 'root:hunter2:1' >>{file}; echo 'search a=hunter2' >>{file}"
    ));
    assert!(
        !node
            .sh("node53 why shop/web db || true; node53 snapshot")
            .contains("hunter2")
    );
    node.sh(&format!("echo search $(seq -f 'd%g.test' 500) >{file}"));
    assert!(refusal("shop/web db").contains("limit of 64 search domains"));
    node.sh(&format!("truncate -s 100G {file}"));
    assert!(
        refusal("shop/web db")
            .contains("/etc/resolv.conf of pod shop/web: it is larger than the limit")
    );
    node.expect("ok");
}

#[test]
fn a_rule_for_one_pod_and_a_policy_that_opens_tcp_alone() {
    let node = Node::shared().with_client();
    start_pods(&node, &[("web", ".")]);
    let address = node.sh("kubectl -n shop get pod web -o jsonpath='{.status.podIP}'");
    node.sh("in_pod shop/web iptables -A OUTPUT -p udp --dport 53 -j DROP");
    node.why(
        "shop/web kubernetes.default",
        "failing FirewallBlocks cluster",
    )
    .mentions(&["inside the pod", "--dport 53 -j DROP"]);
    node.sh("in_pod shop/web iptables -F OUTPUT");

    let rule = format!("FORWARD -s {address} -p udp --dport 53 -j DROP");
    node.change(
        &format!("iptables -I {rule}"),
        &format!("iptables -D {rule} || true"),
    );
    let answer = node
        .why("shop/web kubernetes.default", "failing FirewallBlocks node")
        .mentions(&[&format!("-s {address}/32")]);
    assert!(
        answer["unverified"][0]
            .as_str()
            .unwrap()
            .contains("--kubeconfig")
    );
    node.why("default/client kubernetes.default", "ok");

    let policy = r#"{"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "allow-dns"},
        "spec": {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{"ports": [{"port": 53}]}]}}"#;
    node.change(
        &format!("kubectl -n shop create -f - <<<'{policy}'"),
        "kubectl delete networkpolicies -A --all",
    );
    let with_access = format!("shop/web kubernetes.default {ADMIN}");
    let answer = node
        .why(&with_access, "failing NetworkPolicyDenies cluster")
        .mentions(&["shop/allow-dns", "TCP alone"]);
    node.sh(&format!("iptables -D {rule}"));
    node.why(&with_access, "ok").mentions(&["nothing enforces"]);
    node.apply_first_fix(&answer);
    assert!(node.why(&with_access, "ok").findings().is_empty());

    node.sh(r#"k create -f - <<<'{"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "closed"},
        "spec": {"podSelector": {}, "policyTypes": ["Ingress"]}}'"#);
    node.change(
        "/opt/lab/policy kube-router admit default",
        "/opt/lab/policy off",
    );
    node.apply_first_fix(
        &node
            .why(&with_access, "failing NetworkPolicyDenies cluster")
            .mentions(&["kube-system/closed", "ingress"]),
    );
    node.sh("/opt/lab/policy off");
    assert!(node.why(&with_access, "ok").findings().is_empty());
}
