{{- /* `helm upgrade --reuse-values` brings no default for a new key. */}}
{{- with .Values.canary | default dict }}
{{- if .enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ printf "%s-canary" $.Release.Name | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "node53.labels" $ | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: node53-canary
      app.kubernetes.io/instance: {{ $.Release.Name | quote }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: node53-canary
        app.kubernetes.io/instance: {{ $.Release.Name | quote }}
        {{- include "node53.extraLabels" $ | nindent 8 }}
      # A service mesh would answer its queries inside it.
      annotations: {sidecar.istio.io/inject: "false", linkerd.io/inject: disabled}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      tolerations: {{- include "node53.tolerations" $ | nindent 8 }}
      nodeSelector: {{- toYaml $.Values.nodeSelector | nindent 8 }}
      imagePullSecrets: {{- toYaml $.Values.imagePullSecrets | nindent 8 }}
      priorityClassName: {{ $.Values.priorityClassName | quote }}
      terminationGracePeriodSeconds: 1
      containers:
        - name: canary
          image: {{ include "node53.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args: [idle]
          resources:
            requests: {cpu: 1m, memory: 4Mi}
            limits: {memory: 32Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            runAsUser: 65535
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
{{- end }}
{{- end }}
