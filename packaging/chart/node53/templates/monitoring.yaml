{{- /* The parentheses are for `helm upgrade --reuse-values`, which brings no default for a new key. */}}
{{- if (.Values.podMonitor).enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "node53.monitoringMetadata" (list . .Values.podMonitor) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "node53.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval | default "30s" | quote }}
      # The label `namespace` is the asking pod's, and not the agent's.
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: job, replacement: node53}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
{{- end }}
{{- if (.Values.prometheusRule).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "node53.monitoringMetadata" (list . .Values.prometheusRule) | nindent 2 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if (.Values.dashboard).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "node53.monitoringMetadata" (list . .Values.dashboard) | nindent 2 }}
data:
  node53.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
