# For `promtool test rules`, beside the chart's monitoring/alerts.yaml. Each case counts the pages.
rule_files: [alerts.yaml]
tests:
  - name: CoreDNS is down, and the nodes notice one after the other
    interval: 1m
    input_series:
      - {series: 'node53_status{instance="a", status="failing"}', values: 1+0x10}
      - series: 'node53_finding{instance="a", root="true", severity="failing", scope="undetermined", reason="DnsServiceUnreachable"}'
        values: 1+0x10
      - {series: 'node53_status{instance="b", status="failing"}', values: 0+0x1 1+0x8}
      - series: 'node53_finding{instance="b", root="true", severity="failing", scope="cluster", reason="DnsNoEndpoints"}'
        values: _ _ 1+0x8
      - {series: 'node53_status{instance="c", status="failing"}', values: 0+0x1 1+0x8}
      - series: 'node53_finding{instance="c", root="true", severity="failing", scope="cluster", reason="DnsPodCrashing"}'
        values: _ _ 1+0x8
    promql_expr_test:
      - expr: sum by (alertname) (max_over_time(ALERTS{alertstate="firing"}[10m]))
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="Node53ClusterDNSFailing"}', value: 1}
  - name: one bad change reaches every node, and each blames itself
    interval: 1m
    input_series:
      - {series: 'node53_status{instance="a", status="failing"}', values: 1+0x10}
      - series: 'node53_finding{instance="a", root="true", severity="failing", scope="node", reason="FirewallBlocks"}'
        values: 1+0x10
      - {series: 'node53_status{instance="b", status="failing"}', values: 0+0x1 1+0x8}
      - series: 'node53_finding{instance="b", root="true", severity="failing", scope="node", reason="FirewallBlocks"}'
        values: _ _ 1+0x8
      - {series: 'node53_status{instance="c", status="failing"}', values: 0+0x1 1+0x8}
      - series: 'node53_finding{instance="c", root="true", severity="failing", scope="node", reason="ForwardingDisabled"}'
        values: _ _ 1+0x8
    promql_expr_test:
      - expr: sum by (alertname) (max_over_time(ALERTS{alertstate="firing"}[10m]))
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="Node53ClusterDNSFailing"}', value: 1}
  - name: one node is broken
    interval: 1m
    input_series:
      - {series: 'node53_status{instance="a", status="failing"}', values: 1+0x10}
      - series: 'node53_finding{instance="a", root="true", severity="failing", scope="node", reason="ResolverLoop"}'
        values: 1+0x10
      - {series: 'node53_status{instance="b", status="failing"}', values: 0+0x10}
      - {series: 'node53_status{instance="c", status="failing"}', values: 0+0x10}
    promql_expr_test:
      - expr: sum by (alertname) (max_over_time(ALERTS{alertstate="firing"}[10m]))
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="Node53NodeDNSFailing"}', value: 1}
  - name: a fault of the cluster that few nodes feel does not hide one node's own
    interval: 1m
    input_series:
      - {series: 'node53_status{instance="a", status="failing"}', values: 1+0x10}
      - series: 'node53_finding{instance="a", root="true", severity="failing", scope="node", reason="ResolverLoop"}'
        values: 1+0x10
      - {series: 'node53_status{instance="b", status="failing"}', values: 1+0x10}
      - series: 'node53_finding{instance="b", root="true", severity="failing", scope="cluster", reason="DnsPodCrashing"}'
        values: 1+0x10
      - {series: 'node53_status{instance="c", status="failing"}', values: 0+0x10}
      - {series: 'node53_status{instance="d", status="failing"}', values: 0+0x10}
      - {series: 'node53_status{instance="e", status="failing"}', values: 0+0x10}
      - {series: 'node53_status{instance="f", status="failing"}', values: 0+0x10}
      - {series: 'node53_status{instance="g", status="failing"}', values: 0+0x10}
      - {series: 'node53_status{instance="h", status="failing"}', values: 0+0x10}
      - {series: 'node53_status{instance="i", status="failing"}', values: 0+0x10}
    promql_expr_test:
      - expr: sum by (alertname) (max_over_time(ALERTS{alertstate="firing"}[10m]))
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="Node53ClusterDNSFailing"}', value: 1}
          - {labels: '{alertname="Node53NodeDNSFailing"}', value: 1}
  - name: a loss on one node is one alert, and an early one
    interval: 1m
    input_series:
      - series: 'node53_finding{instance="a", root="true", severity="warning", check="traffic", reason="QueriesLost"}'
        values: 1+0x20
    promql_expr_test:
      - expr: sum by (alertname) (count_over_time(ALERTS{alertstate="firing"}[20m]))
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="Node53DNSDegraded"}', value: 18}
  - name: a replica that is cut off is degraded, and one that crashes or a reboot is a risk
    interval: 1m
    input_series:
      - series: 'node53_finding{instance="a", root="true", severity="warning", check="network", reason="FirewallBlocks"}'
        values: 1+0x20
      - series: 'node53_finding{instance="a", root="true", severity="warning", check="network", reason="BreaksAtReboot"}'
        values: 1+0x20
      - series: 'node53_finding{instance="b", root="true", severity="warning", check="bind", reason="BindDenied"}'
        values: 1+0x20
    promql_expr_test:
      - expr: sum by (alertname, reason) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="Node53DNSDegraded", reason="FirewallBlocks"}', value: 1}
          - {labels: '{alertname="Node53DNSAtRisk", reason="BreaksAtReboot"}', value: 1}
          - {labels: '{alertname="Node53DNSAtRisk", reason="BindDenied"}', value: 1}
  - name: five nodes each lose a few probes
    interval: 1m
    input_series:
      - {series: 'node53_node_info{instance="a", node="one"}', values: 1+0x40}
      - {series: 'node53_probes_total{instance="a", hop="service", result="answered"}', values: 0+50x40}
      - {series: 'node53_probes_total{instance="a", hop="service", result="unanswered"}', values: 0+0.3x40}
      - {series: 'node53_probes_total{instance="b", hop="service", result="unanswered"}', values: 0+0.3x40}
      - {series: 'node53_probes_total{instance="c", hop="service", result="unanswered"}', values: 0+0.3x40}
      - {series: 'node53_probes_total{instance="d", hop="service", result="unanswered"}', values: 0+0.3x40}
      - {series: 'node53_probes_total{instance="e", hop="service", result="unanswered"}', values: 0+0.3x40}
    promql_expr_test:
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="Node53QueriesUnanswered"}', value: 1}
    alert_rule_test:
      - alertname: Node53QueriesUnanswered
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 2.913% of the probes get no answer, and no single node can say why.
              description: "kubectl node53 check one --observe 30s\n"
  - name: nine nodes have one cause, and give one page with the names that are known
    interval: 1m
    input_series:
      - {series: 'node53_finding{instance="a", root="true", severity="failing", scope="node", reason="ResolverLoop"}', values: 1+0x10}
      - {series: 'node53_finding{instance="b", root="true", severity="failing", scope="node", reason="ResolverLoop"}', values: 1+0x10}
      - {series: 'node53_finding{instance="c", root="true", severity="failing", scope="node", reason="ResolverLoop"}', values: 1+0x10}
      - {series: 'node53_finding{instance="d", root="true", severity="failing", scope="node", reason="ResolverLoop"}', values: 1+0x10}
      - {series: 'node53_finding{instance="e", root="true", severity="failing", scope="node", reason="ResolverLoop"}', values: 1+0x10}
      - {series: 'node53_finding{instance="f", root="true", severity="failing", scope="node", reason="ResolverLoop"}', values: 1+0x10}
      - {series: 'node53_finding{instance="g", root="true", severity="failing", scope="node", reason="ResolverLoop"}', values: 1+0x10}
      - {series: 'node53_finding{instance="h", root="true", severity="failing", scope="node", reason="ResolverLoop"}', values: 1+0x10}
      - {series: 'node53_finding{instance="i", root="true", severity="failing", scope="node", reason="ResolverLoop"}', values: 1+0x10}
      - {series: 'node53_node_info{instance="b", node="worker-b"}', values: 1+0x10}
      - {series: 'node53_node_info{instance="a", node="worker-a"}', values: 1+0x10}
      - {series: 'node53_node_info{instance="z", node="healthy"}', values: 1+0x10}
    alert_rule_test:
      - alertname: Node53NodeDNSFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, reason: ResolverLoop, scope: node}
            exp_annotations:
              summary: ResolverLoop breaks DNS on 9 of the nodes.
              description: "kubectl node53 status worker-a\nkubectl node53 status worker-b\n"
  - name: each other alert has its node and its command
    interval: 1m
    input_series:
      - {series: 'node53_node_info{cluster="x", instance="a", node="one"}', values: 1+0x20}
      - {series: 'node53_status{cluster="x", instance="a", status="unknown"}', values: 1+0x20}
      - {series: 'node53_publish_failing{cluster="x", instance="a"}', values: 1+0x20}
      - {series: 'node53_node_info{cluster="y", instance="a", node="two"}', values: 1+0x20}
      - {series: 'node53_status{cluster="y", instance="a", status="failing"}', values: 1+0x20}
      - {series: 'node53_finding{cluster="y", instance="a", root="true", severity="failing", scope="cluster"}', values: 1+0x20}
      - {series: 'up{cluster="y", instance="b", job="node53", node="three"}', values: 0+0x20}
    alert_rule_test:
      - alertname: Node53CannotTell
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: "x"}
            exp_annotations: {summary: "node53 reaches no verdict on 1 of the nodes.", description: "kubectl node53 status one\n"}
      - alertname: Node53NotPublishing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: "x"}
            exp_annotations: {summary: "1 of the agents cannot write to their Node.", description: "kubectl node53 status one\n"}
      - alertname: Node53ClusterDNSFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: "y"}
            exp_annotations: {summary: "Cluster DNS is failing on 1 of the nodes. `kubectl node53 fleet` names the cause.", description: "kubectl node53 status two\n"}
      - alertname: Node53AgentDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: "y"}
            exp_annotations: {summary: "1 of the agents do not answer Prometheus.", description: "kubectl node53 check three\n"}
