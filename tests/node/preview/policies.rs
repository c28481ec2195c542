//! NetworkPolicies of random parts, each applied on top of those before it that did no harm.

use fastrand::Rng;
use node53_tests::Host;
use serde_json::{Value, json};

use super::{PODS, Score, draws, resolves, with_workloads};

fn pick(rng: &mut Rng, choices: Value) -> Value {
    rng.choice(choices.as_array().unwrap()).unwrap().clone()
}

fn namespace(name: &str) -> Value {
    json!({"matchLabels": {"kubernetes.io/metadata.name": name}})
}

fn rule(rng: &mut Rng, peers_key: &str) -> Value {
    let dns = json!({"matchLabels": {"k8s-app": "kube-dns"}});
    let peers = json!([
        null,
        [{"namespaceSelector": {}}],
        [{"namespaceSelector": namespace("kube-system")}],
        [{"namespaceSelector": namespace("kube-system"), "podSelector": dns}],
        [{"namespaceSelector": {"matchLabels": {"name": "kube-system"}}}],
        [{"namespaceSelector": {"matchLabels": {"team": "shop"}}}],
        [{"podSelector": dns}],
        [{"ipBlock": {"cidr": "10.96.0.10/32"}}],
        [{"ipBlock": {"cidr": "10.0.0.0/8"}}],
        [{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"]}}],
    ]);
    let ports = json!([
        null,
        [{"port": 53, "protocol": "UDP"}, {"port": 53, "protocol": "TCP"}],
        [{"port": 53, "protocol": "UDP"}],
        [{"port": "dns", "protocol": "UDP"}],
        [{"port": 1, "endPort": 1024, "protocol": "UDP"}],
        [{"port": 53}],
        [{"port": 443}],
    ]);
    json!({peers_key: pick(rng, peers), "ports": pick(rng, ports)})
}

fn policy(rng: &mut Rng) -> Value {
    let selectors = json!([
        {},
        {},
        {"matchLabels": {"app": "web"}},
        {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["web"]}]},
    ]);
    let (key, peers_key, kind) = rng
        .choice([
            ("egress", "to", "Egress"),
            ("egress", "to", "Egress"),
            ("ingress", "from", "Ingress"),
        ])
        .unwrap();
    let rules: Vec<Value> = (0..rng.u8(..3)).map(|_| rule(rng, peers_key)).collect();
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": pick(rng, json!(["one", "two"])), "namespace": pick(rng, json!(["shop", "shop", "bank", "kube-system"]))},
        "spec": {"podSelector": pick(rng, selectors), "policyTypes": pick(rng, json!([null, [kind], [kind]])), key: rules},
    })
}

#[test]
fn what_it_says_of_a_network_policy_is_what_then_happens() {
    let (node, (mut rng, count)) = (with_workloads("netpols"), draws());
    let mut score = Score::default();
    for index in 0..count {
        let file = serde_json::to_string_pretty(&policy(&mut rng)).unwrap();
        node.write("/policy.json", &file);
        let preview = node.report_of("node53 preview -o json /policy.json");
        node.sh("kubectl get networkpolicies -A -o json | jq 'del(.items[].metadata | .resourceVersion, .uid)' >/before.json
            kubectl replace --force -f /policy.json; /opt/lab/enforce");
        let fails = |script: &str| node.try_sh(script).is_err();
        let pods = PODS.map(|(namespace, name)| format!("{namespace}/{name}"));
        let cut_off: Vec<&String> = pods
            .iter()
            .filter(|pod| fails(&resolves(pod, "web.shop.svc.cluster.local")))
            .collect();
        let in_dns_pod = "in_pod kube-system/$(dns_pod .metadata.name)";
        let is_dns_cut_off = fails(&format!(
            "{in_dns_pod} dig +time=1 +tries=2 @10.200.0.1 n{index}.wild.test; {in_dns_pod} curl -sk -m 2 https://10.96.0.1"
        ));
        let has_broken = !cut_off.is_empty() || is_dns_cut_off;
        score.add(&file, &preview, has_broken);
        let said = preview["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|own| own["severity"] == "failing");
        let said: String = said.map(|own| own["evidence"].to_string()).collect();
        let named: Vec<&String> = pods.iter().filter(|pod| said.contains(*pod)).collect();
        assert_eq!(named, cut_off, "{file}\n{preview}");
        if has_broken {
            node.sh("kubectl delete -f /policy.json; jq -e '.items == []' /before.json || kubectl replace --force -f /before.json");
        }
    }
    score.assert_agrees();
}
