# An idle pod on each node, so that node53 has a pod's network to ask from before any workload runs.
# For nodes with the DEB or the RPM; the chart has the value canary.enabled.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node53-canary
  namespace: kube-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: node53-canary}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: node53-canary}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      tolerations:
        - operator: Exists
      nodeSelector: {kubernetes.io/os: linux}
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 1
      containers:
        - name: canary
          # Put in any image that only waits. Every node has its runtime's sandbox image already.
          image: SANDBOX_IMAGE
          resources:
            requests: {cpu: 1m, memory: 4Mi}
            limits: {memory: 32Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65535
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
