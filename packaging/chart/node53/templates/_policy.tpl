{{/*
Confines a service account to node53's keys of a Node. RBAC cannot tell one Node or one key from another; this can.
  account     NAMESPACE:NAME
  metadata    of the policy and of its binding, as YAML
  isOwnLabel  CEL that is true if `key` is node53's label
  limit       the message and the expression of one more validation
*/}}
{{- define "node53.policy" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- .metadata | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [UPDATE], resources: [nodes, nodes/status]}
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE], resources: [events]}
  matchConditions:
    - name: is-the-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .account }}'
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
      expression: variables.{{ $side }}Status.?conditions.orValue([]).filter(c, !(c.type in ['NodeDNSProblem', 'NodeDNSReady']))
    {{- end }}
  validations:
    - message: {{ .limit.message }}
      reason: Forbidden
      expression: {{ quote .limit.expression }}
    {{- $own := dict "Annotations" "key.startsWith('node53/')" "Labels" .isOwnLabel "Status" "key == 'conditions'" }}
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
    - message: node53 may change only its own conditions, NodeDNSProblem and NodeDNSReady
      reason: Forbidden
      expression: variables.isEvent || variables.newConditions == variables.oldConditions
    - message: node53 may not change a Node's spec
      reason: Forbidden
      expression: variables.isEvent || variables.new.?spec.orValue({}) == variables.old.?spec.orValue({})
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- .metadata | nindent 2 }}
spec:
  policyName: {{ (fromYaml .metadata).name }}
  validationActions: [Deny]
{{- end }}
