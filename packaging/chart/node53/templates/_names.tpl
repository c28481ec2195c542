{{- define "node53.selector" -}}
app.kubernetes.io/name: node53
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "node53.labels" -}}
{{ include "node53.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- include "node53.extraLabels" . }}
{{- end }}

{{/* Less those that the chart selects by. */}}
{{- define "node53.extraLabels" -}}
{{- with omit (.Values.labels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/version" "app.kubernetes.io/managed-by" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Takes the context, and the value that has an object's own labels. */}}
{{- define "node53.monitoringMetadata" -}}
{{- $root := index . 0 -}}
name: {{ $root.Release.Name | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- merge (include "node53.labels" $root | fromYaml) ((index . 1).labels | default dict) | toYaml | nindent 2 }}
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
