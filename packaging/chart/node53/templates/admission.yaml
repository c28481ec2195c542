# RBAC cannot tell one agent from another, or one key of a Node from another. This can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "node53.globalName" . }}
  labels: {{- include "node53.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [UPDATE], resources: [nodes, nodes/status]}
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE], resources: [events]}
  matchConditions:
    - name: is-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}'
  variables:
    - name: ownNode
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
    - {name: isEvent, expression: "request.resource.resource == 'events'"}
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
    {{- range $side := list "new" "old" }}
    - {name: {{ $side }}Metadata, expression: variables.{{ $side }}.metadata}
    - {name: {{ $side }}Status, expression: "variables.{{ $side }}.?status.orValue({})"}
    - {name: {{ $side }}Annotations, expression: "variables.{{ $side }}Metadata.?annotations.orValue({})"}
    - {name: {{ $side }}Labels, expression: "variables.{{ $side }}Metadata.?labels.orValue({})"}
    - name: {{ $side }}Conditions
      expression: variables.{{ $side }}Status.?conditions.orValue([]).filter(c, c.type != 'NodeDNSProblem')
    {{- end }}
  validations:
    - message: node53 may write only to its own Node
      reason: Forbidden
      expression: >-
        variables.ownNode != '' && (variables.isEvent
          ? variables.new.involvedObject.kind == 'Node' && variables.new.involvedObject.name == variables.ownNode
          : variables.newMetadata.name == variables.ownNode)
    {{- $label := ternary (printf "key == '%s'" .Values.rootlessLabel.key) "false" .Values.rootlessLabel.enabled }}
    {{- $own := dict "Annotations" "key.startsWith('node53/')" "Labels" $label "Status" "key == 'conditions'" }}
    {{- $_ := set $own "Metadata" "key in ['annotations', 'labels', 'managedFields', 'resourceVersion']" }}
    {{- range $part, $isOwn := $own }}
    - message: node53 may change only its own keys, and this changes others in the Node's {{ lower $part }}
      reason: Forbidden
      expression: >-
        variables.isEvent || (
          variables.new{{ $part }}.all(key, {{ $isOwn }} ||
            (key in variables.old{{ $part }} && variables.old{{ $part }}[key] == variables.new{{ $part }}[key])) &&
          variables.old{{ $part }}.all(key, {{ $isOwn }} || key in variables.new{{ $part }}))
    {{- end }}
    - message: node53 may change only its own condition, NodeDNSProblem
      reason: Forbidden
      expression: variables.isEvent || variables.newConditions == variables.oldConditions
    - message: node53 may not change a Node's spec
      reason: Forbidden
      expression: variables.isEvent || variables.new.?spec.orValue({}) == variables.old.?spec.orValue({})
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "node53.globalName" . }}
  labels: {{- include "node53.labels" . | nindent 4 }}
spec:
  policyName: {{ include "node53.globalName" . }}
  validationActions: [Deny]
