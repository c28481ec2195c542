# For `promtool test rules`, beside packaging/monitoring/alerts.yaml. Each case counts the pages.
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
