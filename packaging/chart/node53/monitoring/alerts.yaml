# Prometheus rules for node53. Where one Prometheus has several clusters, the label `cluster` keeps them apart.
groups:
  - name: node53
    rules:
      # NXDOMAIN is an answer: most of it is the walk of a search list.
      - record: namespace:node53_query_success:ratio_rate5m
        expr: >-
          sum by (cluster, namespace) (rate(node53_queries_total{result=~"answered|nxdomain"}[5m]))
          / (sum by (cluster, namespace) (rate(node53_queries_total{result!="unjudged"}[5m])) > 0)
      - record: namespace:node53_query_duration_seconds:p99_5m
        expr: histogram_quantile(0.99, sum by (cluster, namespace, le) (rate(node53_query_duration_seconds_bucket[5m]))) > 0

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
          summary: Cluster DNS is failing on {{ $value }} of the nodes. `kubectl node53 fleet` names the cause.
          description: >-
            {{ range printf `topk(5, node53_node_info{cluster=%q} and on (cluster, instance) node53_status{status="failing"} > 0)`
            $labels.cluster | query | sortByLabel "node" }}kubectl node53 status {{ .Labels.node }}{{ "\n" }}{{ end }}
      # It waits longer than the alert above, so that the first and last nodes of an outage do not page.
      - alert: Node53NodeDNSFailing
        expr: >-
          count by (cluster, reason, scope) (
            (node53_finding{root="true", severity="failing", scope="node"}
              unless on (cluster) cluster:node53_failing:widespread)
            or (node53_finding{root="true", severity="failing", scope="undetermined"}
              unless on (cluster) cluster:node53_failing:outage))
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.reason }} breaks DNS on {{ $value }} of the nodes."
          description: &on_nodes_with_reason >-
            {{ range printf `topk(5, node53_node_info{cluster=%q} and on (cluster, instance) node53_finding{root="true", severity!="info", reason=%q})`
            $labels.cluster $labels.reason | query | sortByLabel "node" }}kubectl node53 status {{ .Labels.node }}{{ "\n" }}{{ end }}

      - alert: Node53DNSAtRisk
        expr: >-
          count by (cluster, reason) (node53_finding{root="true", severity="warning", check!~"path|network|traffic"}
            or node53_finding{root="true", severity="warning", reason="BreaksAtReboot"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.reason }} puts DNS at risk on {{ $value }} of the nodes."
          description: *on_nodes_with_reason
      # Some queries fail now, as with one replica cut off, so it does not wait as long.
      - alert: Node53DNSDegraded
        expr: >-
          count by (cluster, reason)
            (node53_finding{root="true", severity="warning", check=~"path|network|traffic", reason!="BreaksAtReboot"})
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.reason }} makes some queries fail on {{ $value }} of the nodes."
          description: *on_nodes_with_reason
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
          description: >-
            {{ range printf `topk(5, sum by (cluster, instance) (increase(node53_probes_total{cluster=%q, result="unanswered"}[15m]))
            * on (cluster, instance) group_right node53_node_info > 0)`
            $labels.cluster | query }}kubectl node53 check {{ .Labels.node }} --observe 30s{{ "\n" }}{{ end }}
      - alert: Node53CannotTell
        expr: sum by (cluster) (node53_status{status="unknown"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: node53 reaches no verdict on {{ $value }} of the nodes.
          description: >-
            {{ range printf `topk(5, node53_node_info{cluster=%q} and on (cluster, instance) node53_status{status="unknown"} > 0)`
            $labels.cluster | query | sortByLabel "node" }}kubectl node53 status {{ .Labels.node }}{{ "\n" }}{{ end }}
      - alert: Node53NotPublishing
        expr: sum by (cluster) (node53_publish_failing) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the agents cannot write to their Node."
          description: >-
            {{ range printf `topk(5, node53_node_info{cluster=%q} and on (cluster, instance) node53_publish_failing > 0)`
            $labels.cluster | query | sortByLabel "node" }}kubectl node53 status {{ .Labels.node }}{{ "\n" }}{{ end }}
      - alert: Node53AgentDown
        expr: count by (cluster) (up{job=~".*node53.*"} == 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the agents do not answer Prometheus."
          description: >-
            {{ range printf `topk(5, up{cluster=%q, job=~".*node53.*"} == 0)`
            $labels.cluster | query }}kubectl node53 check {{ or .Labels.node .Labels.instance }}{{ "\n" }}{{ end }}
