apiVersion: v2
name: node53
description: Says why cluster DNS is broken on a node, and whether the node is really rootless
type: application
version: 0.1.0
appVersion: 0.1.0
# For ValidatingAdmissionPolicy, and the node's name in a pod's token.
kubeVersion: ">=1.30.0-0"
