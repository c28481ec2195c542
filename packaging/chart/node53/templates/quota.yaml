{{- if include "node53.needsQuota" . }}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "node53.labels" . | nindent 4 }}
spec: {{- include "node53.quota" . | nindent 2 }}
{{- end }}
