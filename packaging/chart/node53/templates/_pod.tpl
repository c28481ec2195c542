{{- define "node53.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "node53.tolerations" -}}
{{ hasKey .Values "tolerations" | ternary .Values.tolerations (list (dict "operator" "Exists")) | toYaml }}
{{- end }}

{{/* As variables. */}}
{{- define "node53.settings" -}}
{{- range $key, $value := .Values.settings }}
{{- if has ($key | replace "_" "-") (list "listen" "metrics-listen" "label-rootless" "rootless-label" "state-dir") }}
{{- fail (printf "settings.%s has a value of its own: see port, metrics, rootlessLabel and stateDir" $key) }}
{{- end }}
{{- with join "," $value }}
- name: NODE53_{{ $key | upper | replace "-" "_" }}
  value: {{ quote . }}
{{- end }}
{{- end }}
{{- end }}

{{/* GKE admits a system priority class only to a namespace that has a quota for it. */}}
{{- define "node53.needsQuota" -}}
{{- if and (hasPrefix "system-" .Values.priorityClassName) (ne .Release.Namespace "kube-system") }}yes{{ end }}
{{- end }}

{{- define "node53.quota" -}}
hard: {pods: 1G}
scopeSelector:
  matchExpressions:
    - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName | quote }}]}
{{- end }}
