# For a Prometheus in the cluster, where the agents come from a package. Add this job to its
# configuration, and set metrics-listen = "0.0.0.0:10531" on each node. Prometheus has to be allowed
# to list and watch nodes.
scrape_configs:
  - job_name: node53
    kubernetes_sd_configs:
      - role: node
    relabel_configs:
      - {source_labels: [__address__], regex: '(.+):\d+', replacement: '$1:10531', target_label: __address__}
      - {source_labels: [__meta_kubernetes_node_name], target_label: node}
