image:
  # The name in the archive of scripts/package. Set it to where you push the image.
  repository: localhost/node53
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Any key of node53's config file, as in: {interval: 30s, ignore: [SearchDomainWildcard]}
settings: {}

# On the node's loopback. The package's unit takes the same port, so run one of the two.
port: 10530

# On the node, for the report and the incidents. kubectl reaches them only under /var/log.
stateDir: /var/log/node53

metrics:
  # Serves /metrics and /livez on the node's address.
  enabled: false
  port: 10531

# These two need the Prometheus Operator. Give them the labels that your Prometheus selects by,
# which for kube-prometheus-stack is {release: ITS_RELEASE}.
podMonitor:
  # It turns metrics on too.
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

dashboard:
  # A ConfigMap, with the label that Grafana's sidecar looks for.
  enabled: false
  labels: {grafana_dashboard: "1"}

rootlessLabel:
  # Keeps the label up to date, and lets the agent change it.
  enabled: false
  key: node.kubernetes.io/rootless

canary:
  # An idle pod on each node, so that a new node has a pod to ask from. NodeDNSReady needs one.
  enabled: false

resources:
  requests: {cpu: 5m, memory: 24Mi}
  # For nft and iptables-save on a large ruleset.
  limits: {memory: 256Mi}
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
# For every object and pod.
labels: {}
podAnnotations: {}
