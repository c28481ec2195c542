apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "node53.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "node53.globalName" . }}
  labels: {{- include "node53.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, watch]}
  # The admission policy narrows this to the agent's own keys on its own Node.
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  # Where OpenShift has cluster DNS.
  - {apiGroups: [""], resources: [services, endpoints], resourceNames: [dns-default], verbs: [get]}
  {{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "node53.globalName" . }}
  labels: {{- include "node53.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "node53.globalName" . }}}
{{ include "node53.subjects" . }}
{{- range $namespace := list "kube-system" "default" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "node53.globalName" $ }}
  namespace: {{ $namespace }}
  labels: {{- include "node53.labels" $ | nindent 4 }}
rules:
  {{- if eq $namespace "kube-system" }}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [endpoints], verbs: [get]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  # For the status of this node's DNS pod, kube-proxy and CNI agent, while one is unwell.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [coredns], verbs: [get, watch]}
  {{- else }}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Its address is compared with what cluster DNS answers.
  - {apiGroups: [""], resources: [services], resourceNames: [kubernetes], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "node53.globalName" $ }}
  namespace: {{ $namespace }}
  labels: {{- include "node53.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "node53.globalName" $ }}}
{{ include "node53.subjects" $ }}
{{- end }}
