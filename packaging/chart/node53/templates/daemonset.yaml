apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "node53.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "node53.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {{- include "node53.labels" . | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      # So that it starts on a node with no CNI and no cluster DNS.
      hostNetwork: true
      dnsPolicy: Default
      hostPID: true
      enableServiceLinks: false
      tolerations: {{- include "node53.tolerations" . | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      terminationGracePeriodSeconds: 5
      containers:
        - name: node53
          image: {{ include "node53.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run]
          # As variables, so that `kubectl exec ... node53 check` has them too.
          env:
            - name: NODE53_NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - {name: NODE53_LISTEN, value: "127.0.0.1:{{ .Values.port }}"}
            - {name: NODE53_ADDRESS, value: "127.0.0.1:{{ .Values.port }}"}
            - {name: NODE53_LABEL_ROOTLESS, value: {{ .Values.rootlessLabel.enabled | quote }}}
            - {name: NODE53_ROOTLESS_LABEL, value: {{ .Values.rootlessLabel.key | quote }}}
            - {name: NODE53_STATE_DIR, value: {{ include "node53.stateDir" . | quote }}}
            {{- include "node53.settings" . | trim | nindent 12 }}
            {{- if or .Values.metrics.enabled (.Values.podMonitor).enabled }}
            - name: HOST_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
            - {name: NODE53_METRICS_LISTEN, value: "[$(HOST_IP)]:{{ .Values.metrics.port }}"}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
            {{- end }}
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: {{ .Values.port }}, path: /livez}
            periodSeconds: 30
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: {{ include "node53.stateDir" . | quote }}}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [DAC_READ_SEARCH, SYS_PTRACE, SYS_ADMIN, NET_ADMIN, NET_RAW, SETUID, SETGID]
            seccompProfile: {type: RuntimeDefault}
            # The default profile and type hide the host's processes.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
      volumes:
        - name: state
          hostPath: {path: {{ include "node53.stateDir" . | quote }}, type: DirectoryOrCreate}
