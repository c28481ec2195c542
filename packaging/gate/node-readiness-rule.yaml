# For the node-readiness controller: keeps pods off a new node until DNS works there.
# Register new nodes with the taint (kubelet's registerWithTaints), or pods can land before the controller sets it.
# Your CNI, kube-proxy and CoreDNS must tolerate it, or the first node of a cluster never gets DNS.
apiVersion: readiness.node.x-k8s.io/v1alpha1
kind: NodeReadinessRule
metadata:
  name: node53-dns-ready
spec:
  conditions:
    - {type: NodeDNSReady, requiredStatus: "True"}
  taint: {key: readiness.k8s.io/dns-not-ready, effect: NoSchedule}
  # With `continuous`, an outage of cluster DNS would taint every node.
  enforcementMode: bootstrap-only
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
