{{- define "node53.selector" -}}
app.kubernetes.io/name: node53
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "node53.labels" -}}
{{ include "node53.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* For objects outside the release's namespace. */}}
{{- define "node53.globalName" -}}
{{ .Release.Name }}.{{ .Release.Namespace }}
{{- end }}

{{- define "node53.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* With a default, since `helm upgrade --reuse-values` brings none for a new key. */}}
{{- define "node53.stateDir" -}}
{{ .Values.stateDir | default "/var/log/node53" }}
{{- end }}
