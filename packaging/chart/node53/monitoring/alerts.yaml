# Prometheus rules for node53. Where one Prometheus has several clusters, the label `cluster` keeps them apart.
groups:
  - name: node53
    rules:
      - record: cluster:node53_failing:sum
        expr: sum by (cluster) (node53_status{status="failing"})
      # So many nodes fail together that they share a cause, whatever each one blames.
      - record: cluster:node53_failing:widespread
        expr: >-
          cluster:node53_failing:sum >= 10
          or (cluster:node53_failing:sum >= 2
            and cluster:node53_failing:sum >= 0.25 * count by (cluster) (node53_status{status="failing"}))
      - record: cluster:node53_failing:outage
        expr: >-
          cluster:node53_failing:widespread
          or (cluster:node53_failing:sum
            and count by (cluster) (node53_finding{root="true", severity="failing", scope="cluster"}))

      - alert: Node53ClusterDNSFailing
        expr: cluster:node53_failing:outage
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Cluster DNS is failing on {{ $value }} nodes. `node53 fleet` names the cause.
      # It waits longer than the alert above, so that the first and last nodes of an outage do not page.
      - alert: Node53NodeDNSFailing
        expr: >-
          (node53_finding{root="true", severity="failing", scope="node"}
            unless on (cluster) cluster:node53_failing:widespread)
          or (node53_finding{root="true", severity="failing", scope="undetermined"}
            unless on (cluster) cluster:node53_failing:outage)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.reason }} on {{ $labels.instance }}. `node53 status` there gives the fix."

      - alert: Node53DNSAtRisk
        expr: >-
          count by (cluster, reason) (node53_finding{root="true", severity="warning", check!~"path|network|traffic"}
            or node53_finding{root="true", severity="warning", reason="BreaksAtReboot"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.reason }} on {{ $value }} nodes. See `node53 explain {{ $labels.reason }}`."
      # Some queries fail now, as with one replica cut off, so it does not wait as long.
      - alert: Node53DNSDegraded
        expr: >-
          count by (cluster, reason)
            (node53_finding{root="true", severity="warning", check=~"path|network|traffic", reason!="BreaksAtReboot"})
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.reason }} on {{ $value }} nodes. `node53 fleet` says how much, and where."
      # Nodes that each lose too few queries to be sure of it.
      - alert: Node53QueriesUnanswered
        expr: >-
          (sum by (cluster) (rate(node53_probes_total{hop="service", result="unanswered"}[15m]))
            / sum by (cluster) (rate(node53_probes_total{hop="service"}[15m])) > 0.02)
          and count by (cluster) (increase(node53_probes_total{hop="service", result="unanswered"}[15m]) > 0) >= 5
          unless on (cluster) node53_finding{root="true", severity!="info"}
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the probes get no answer, and no single node can say why."
      - alert: Node53CannotTell
        expr: sum by (cluster) (node53_status{status="unknown"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: node53 reaches no verdict on {{ $value }} nodes. `node53 status` there says what it cannot read.
      - alert: Node53NotPublishing
        expr: sum by (cluster) (node53_publish_failing) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} agents cannot write to their Node. `node53 status` there has the error."
      - alert: Node53AgentDown
        expr: count by (cluster) (up{job=~".*node53.*"} == 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} agents do not answer Prometheus."
