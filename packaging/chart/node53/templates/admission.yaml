{{- define "node53.ownNodeOnly" -}}
message: node53 may write only to its own Node
expression: >-
  variables.ownNode != '' && (variables.isEvent
    ? variables.new.involvedObject.kind == 'Node' && variables.new.involvedObject.name == variables.ownNode
    : variables.newMetadata.name == variables.ownNode)
{{- end }}

{{- define "node53.policyMetadata" -}}
name: {{ include "node53.globalName" . }}
labels: {{- include "node53.labels" . | nindent 2 }}
{{- end }}

{{- include "node53.policy" (dict
  "account" (printf "%s:%s" .Release.Namespace .Release.Name)
  "metadata" (include "node53.policyMetadata" .)
  "isOwnLabel" (ternary (printf "key == '%s'" .Values.rootlessLabel.key) "false" .Values.rootlessLabel.enabled)
  "limit" (include "node53.ownNodeOnly" . | fromYaml)) }}
