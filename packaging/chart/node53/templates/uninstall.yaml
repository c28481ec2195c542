{{- /*
Clears the Nodes at `helm uninstall`. It is a post-delete hook for two reasons: the daemons have lost their account by
then, so none can write again, and a failure there does not keep the release from being removed.
*/ -}}

{{- define "node53.hookMetadata" -}}
name: {{ quote .name }}
labels:
  app.kubernetes.io/name: node53-unpublish
  app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
  {{- include "node53.extraLabels" .root | nindent 2 }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ quote .weight }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
  helm.sh/hook-output-log-policy: hook-failed
{{- end }}

{{- define "node53.removalOnly" -}}
message: this account may only remove node53's marks
expression: >-
  !variables.isEvent
  && variables.newAnnotations.all(key, key in variables.oldAnnotations && variables.oldAnnotations[key] == variables.newAnnotations[key])
  && variables.newLabels.all(key, key in variables.oldLabels && variables.oldLabels[key] == variables.newLabels[key])
  && variables.newStatus.?conditions.orValue([]).all(c, !c.type.startsWith('NodeDNS') || c in variables.oldStatus.?conditions.orValue([]))
{{- end }}

{{- $name := printf "%s-unpublish" .Release.Name }}
{{- $globalName := printf "%s.unpublish" (include "node53.globalName" .) }}
{{- /* The policy is the first to be made and the last to go. */}}
{{- include "node53.policy" (dict
  "account" (printf "%s:%s" .Release.Namespace $name)
  "metadata" (include "node53.hookMetadata" (dict "root" . "name" $globalName "weight" 0))
  "isOwnLabel" `variables.oldAnnotations[?'node53/details'].orValue('').contains('"' + key + '"')`
  "limit" (include "node53.removalOnly" . | fromYaml)) }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "node53.hookMetadata" (dict "root" . "name" $name "weight" 1) | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "node53.hookMetadata" (dict "root" . "name" $globalName "weight" 1) | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "node53.hookMetadata" (dict "root" . "name" $globalName "weight" 2) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $globalName }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- if include "node53.needsQuota" . }}
---
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "node53.hookMetadata" (dict "root" . "name" $name "weight" 0) | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec: {{- include "node53.quota" . | nindent 2 }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "node53.hookMetadata" (dict "root" . "name" $name "weight" 3) | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  # Within Helm's own five minutes. The TTL is for a Helm that was interrupted.
  activeDeadlineSeconds: 180
  ttlSecondsAfterFinished: 300
  backoffLimit: 2
  template:
    metadata:
      labels:
        app.kubernetes.io/name: node53-unpublish
        app.kubernetes.io/instance: {{ .Release.Name | quote }}
        {{- include "node53.extraLabels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ quote $name }}
      restartPolicy: Never
      # It needs no CNI, cluster DNS or kube-proxy: as the daemon does, it reads the API server's address from kubelet.
      hostNetwork: true
      dnsPolicy: Default
      hostPID: true
      enableServiceLinks: false
      tolerations:
        # The first that matches counts. This moves the pod on if its node dies.
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 5}
        - operator: Exists
      affinity:
        # A daemon's pod goes only once its kubelet has stopped it. So this keeps the Job off nodes that are down or
        # have no working runtime, which taints cannot tell from a node that only lacks a CNI.
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "node53.selector" . | nindent 18 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      # So that a pod on a dead node is replaced without its kubelet's word.
      terminationGracePeriodSeconds: 0
      containers:
        - name: unpublish
          image: {{ include "node53.image" . | quote }}
          # Never Always: the registry's name may be among those that do not resolve.
          imagePullPolicy: {{ eq .Values.image.pullPolicy "Never" | ternary "Never" "IfNotPresent" }}
          args: [unpublish, --all]
          env:
            - name: NODE53_NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: NODE53_ROOTLESS_LABEL, value: {{ .Values.rootlessLabel.key | quote }}}
            {{- include "node53.settings" . | trim | nindent 12 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [DAC_READ_SEARCH, SYS_PTRACE]
            seccompProfile: {type: RuntimeDefault}
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
