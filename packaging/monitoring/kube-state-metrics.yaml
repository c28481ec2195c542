# Values for the kube-state-metrics chart; the flag itself is --metric-annotations-allowlist.
# They give kube_node_annotations{annotation_node53_status="failing", ...}, with no agent to scrape.
# The annotations with times and sentences are left out: each write would start a new series.
metricAnnotationsAllowList:
  - nodes=[node53/status,node53/reason,node53/scope,node53/rootless,node53/cni,node53/port53,node53/unprivileged-port-start]
