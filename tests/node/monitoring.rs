//! The files of `packaging/monitoring`, against a real Prometheus that scrapes the agent.

use node53_tests::{Host, Node, repository, tool};
use serde_json::Value;

const CONFIG: &str = "global: {scrape_interval: 500ms, evaluation_interval: 500ms}
rule_files: [/monitoring/alerts.yaml]
scrape_configs: [{job_name: node53, static_configs: [{targets: ['127.0.0.1:10531']}]}]";

fn packaged(name: &str) -> String {
    std::fs::read_to_string(repository().join("packaging/monitoring").join(name)).unwrap()
}

#[test]
fn prometheus_accepts_the_metrics_raises_the_alerts_and_answers_every_panel() {
    let node = Node::shared();
    ["prometheus", "promtool"]
        .iter()
        .for_each(|name| node.copy(&tool(name), &format!("/usr/local/bin/{name}")));
    node.copy_in("packaging/monitoring", "/monitoring");
    node.copy_in("tests/alerts.yaml", "/monitoring/tests.yaml");
    node.sh("cd /monitoring; promtool check rules --lint-fatal alerts.yaml; promtool test rules tests.yaml");

    node.declare_faults(&["CniPluginMissing"]);
    node.start_daemon(&format!(
        "{} --metrics-listen 127.0.0.1:10531",
        crate::daemon::QUICK
    ));
    node.write("/prometheus.yaml", CONFIG);
    node.change(
        "sed -i '/^ *for:/d' /monitoring/alerts.yaml
        systemd-run -q --collect -u prometheus prometheus --config.file /prometheus.yaml --storage.tsdb.path /tsdb --web.listen-address 127.0.0.1:9090",
        "systemctl stop prometheus; rm -r /tsdb /monitoring /usr/local/bin/prom*",
    );
    node.change(
        "chmod -x /opt/cni/bin/bridge",
        "chmod +x /opt/cni/bin/bridge",
    );
    let firing = "curl -sf localhost:9090/api/v1/alerts | jq -r '.data.alerts[] | .labels.alertname + \" \" + .annotations.summary[:16]'";
    node.wait_for_output(firing, "Node53NodeDNSFailing CniPluginMissing");
    node.sh("curl -sf localhost:10530/metrics | promtool check metrics");
    node.sh("curl -sf localhost:9090/api/v1/rules | jq -e 'all(.data.groups[].rules[]; .health == \"ok\")'");

    let dashboard: Value = serde_json::from_str(&packaged("dashboard.json")).unwrap();
    let queries: Vec<&Value> = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
        .collect();
    assert!(queries.len() > 10);
    for query in queries
        .iter()
        .map(|target| target["expr"].as_str().unwrap())
    {
        node.wait(&format!(
            "curl -sf localhost:9090/api/v1/query --data-urlencode 'query={query}' | jq -e '.data.result[0]'"
        ));
    }

    // As node-problem-detector runs it: exit code 1 is a problem, and the line is the condition's
    // message.
    let plugin = node
        .output(r#"cd /monitoring; node53 $(jq -r '.rules[0].args[]' node-problem-detector.json)"#);
    assert!(
        plugin.status.code() == Some(1)
            && plugin.stdout.starts_with(b"failing CniPluginMissing")
            && plugin.stdout.len() <= 80
    );
    let allowed = packaged("kube-state-metrics.yaml");
    for key in allowed
        .split_once("nodes=[")
        .unwrap()
        .1
        .trim_end_matches([']', '\n'])
        .split(',')
    {
        node.wait(&format!(
            "kubectl get node $HOSTNAME -o json | jq -e '.metadata.annotations[\"{key}\"]'"
        ));
    }
}
