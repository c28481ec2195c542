//! The chart's rules and dashboard, against a real Prometheus that scrapes the agent.

use node53_tests::{Host, Node, repository, tool};
use serde_json::Value;

use crate::{
    daemon::QUICK,
    traffic::{NAME, load, wait_until_settled},
};

const CONFIG: &str = "global: {scrape_interval: 500ms, evaluation_interval: 500ms}
rule_files: [/alerts.yaml]
scrape_configs: [{job_name: node53, static_configs: [{targets: ['127.0.0.1:10531']}]}]";
const TEMPLATE: &str = "helm template node53 /chart";

/// With the rules as the chart's PrometheusRule has them, less their waiting times.
fn start_prometheus(node: &Node) {
    for name in ["helm", "prometheus", "promtool"] {
        node.copy(&tool(name), &format!("/usr/local/bin/{name}"));
    }
    node.copy_in("packaging/chart/node53", "/chart");
    node.copy_in("tests/alerts.yaml", "/tests.yaml");
    node.write("/prometheus.yaml", CONFIG);
    node.change(
        &format!(
            "{TEMPLATE} --set prometheusRule.enabled=true -s templates/monitoring.yaml | sed '1,/^spec:/d' >/alerts.yaml
            promtool check rules --lint-fatal /alerts.yaml; promtool test rules /tests.yaml; sed -i '/^ *for:/d' /alerts.yaml
            systemd-run -q --collect -u prometheus prometheus --config.file /prometheus.yaml --storage.tsdb.path /tsdb --web.listen-address 127.0.0.1:9090"
        ),
        "systemctl stop prometheus; rm -r /tsdb /chart /usr/local/bin/{prom*,helm}",
    );
}

/// Waits until the query has a result, and gives the first value.
fn answer(node: &Node, query: &str) -> f64 {
    let ask = format!("curl -sf localhost:9090/api/v1/query --data-urlencode 'query={query}'");
    let value = node.wait(&format!("{ask} | jq -er '.data.result[0].value[1]'"));
    value.parse().unwrap()
}

#[test]
fn prometheus_accepts_the_metrics_raises_the_alerts_and_answers_every_panel() {
    let node = Node::shared().with_client();
    start_prometheus(&node);
    load(&node, &format!("default/client 20 {NAME}"));
    node.declare_faults(&["CniPluginMissing"]);
    node.start_daemon(&format!("{QUICK} --metrics-listen 127.0.0.1:10531"));
    node.change(
        "chmod -x /opt/cni/bin/bridge",
        "chmod +x /opt/cni/bin/bridge",
    );
    let firing = "curl -sf localhost:9090/api/v1/alerts | jq -r '.data.alerts[] | [.labels.alertname, .annotations.summary, .annotations.description] | join(\" \")'";
    node.wait_for_output(
        firing,
        &format!("Node53NodeDNSFailing CniPluginMissing breaks DNS on 1 of the nodes. kubectl node53 status {}", node.name),
    );
    node.sh("curl -sf localhost:10530/metrics >/metrics; promtool check metrics </metrics; ! grep 'le=.*e+' /metrics");
    node.sh("curl -sf localhost:9090/api/v1/rules | jq -e 'all(.data.groups[].rules[]; .health == \"ok\")'");

    let dashboard = repository().join("packaging/chart/node53/monitoring/dashboard.json");
    let dashboard: Value = serde_json::from_slice(&std::fs::read(dashboard).unwrap()).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let queries = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let answered = queries.map(|target| answer(&node, target["expr"].as_str().unwrap()));
    assert!(answered.collect::<Vec<_>>().len() > 10);

    for typo in [
        "settings.intervall=3s",
        "settings.interval=30",
        "settings.ignore={Loop}",
        "metric.enabled=true",
    ] {
        let refusal = node.output(&format!("{TEMPLATE} --set '{typo}'"));
        assert!(
            String::from_utf8_lossy(&refusal.stderr).contains("schema"),
            "{typo}"
        );
    }
}

#[test]
fn an_outage_of_two_seconds_shows_in_its_namespaces_success_rate_and_in_history() {
    let node = Node::own("counted", &[]).with_client();
    node.start_pod("shop", "web", ".");
    start_prometheus(&node);
    wait_until_settled(&node);
    node.declare_faults(&["FirewallBlocks", "QueriesLost"]);
    node.start_packaged_daemon("metrics-listen = '127.0.0.1:10531'\nstartup-grace = '0s'\n");
    answer(&node, r#"node53_queries_total{namespace="shop"}"#);
    node.sh(&format!(
        r#"for pod in default/client shop/web; do LOAD_SECONDS=12 /opt/lab/load $pod 100 {NAME}; done; sleep 4
        rule="FORWARD -s $(kubectl -n shop get pod web -o jsonpath={{.status.podIP}}) -j DROP"
        iptables -I $rule; sleep 2; iptables -D $rule"#
    ));
    let of_dnsperf = |pod: &str, figure: &str| -> f64 {
        let line = node.wait(&format!("grep 'Queries {figure}' /run/lab/load-{pod}"));
        line.split_whitespace().nth(2).unwrap().parse().unwrap()
    };
    let (sent, lost) = (of_dnsperf("web", "sent"), of_dnsperf("web", "lost"));
    assert!(lost > 150.0);
    // The agent's own probes, from the same pods, are not among them.
    answer(
        &node,
        &format!(r#"sum(node53_queries_total{{namespace="shop"}}) == {sent}"#),
    );
    answer(
        &node,
        &format!(
            r#"sum(node53_queries_total{{namespace="default"}}) == {}"#,
            of_dnsperf("client", "sent")
        ),
    );
    assert_eq!(
        answer(
            &node,
            r#"node53_queries_total{namespace="shop",result="unanswered"}"#
        ),
        lost
    );

    let success = "namespace:node53_query_success:ratio_rate5m";
    answer(
        &node,
        &format!(
            r#"abs({success}{{namespace="shop"}} - {}) < 0.02"#,
            1.0 - lost / sent
        ),
    );
    assert_eq!(
        answer(&node, &format!(r#"{success}{{namespace="default"}}"#)),
        1.0
    );
    assert!(
        answer(
            &node,
            r#"namespace:node53_query_duration_seconds:p99_5m{namespace="shop"}"#
        ) < 2.0
    );

    node.wait(&format!("node53 history | tr -s '\\n ' ' ' | grep 'blip QueriesLost: {lost} of .* from pods in shop'"));
    assert_eq!(node.sh("node53 history -o json | jq -c .incidents"), "[]");
}
