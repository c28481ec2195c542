# For medik8s: reboots a worker whose own fault has broken DNS for ten minutes.
# It does not use NodeDNSReady, which is False on every node when cluster DNS itself is down.
apiVersion: remediation.medik8s.io/v1alpha1
kind: NodeHealthCheck
metadata:
  name: node53-dns
spec:
  selector:
    matchExpressions:
      - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
  unhealthyConditions:
    - {type: NodeDNSProblem, status: "True", duration: 600s}
  # A fault in the node image is on every node.
  minHealthy: 80%
  remediationTemplate:
    apiVersion: self-node-remediation.medik8s.io/v1alpha1
    kind: SelfNodeRemediationTemplate
    name: self-node-remediation-automatic-strategy-template
    # Where that operator is installed.
    namespace: self-node-remediation
