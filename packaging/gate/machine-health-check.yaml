# For Cluster API: replaces a worker whose own fault has broken DNS for ten minutes.
# It does not use NodeDNSReady, which is False on every node when cluster DNS itself is down.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: node53-dns
  # That of the Cluster object.
  namespace: default
spec:
  clusterName: my-cluster
  selector:
    matchExpressions:
      - {key: cluster.x-k8s.io/control-plane, operator: DoesNotExist}
  checks:
    unhealthyNodeConditions:
      - {type: NodeDNSProblem, status: "True", timeoutSeconds: 600}
  remediation:
    # A fault in the node image is on every replacement too.
    triggerIf: {unhealthyLessThanOrEqualTo: 20%}
