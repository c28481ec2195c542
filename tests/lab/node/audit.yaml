# Logs what nodes ask, so that tests can count the agent's requests where they arrive.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseStarted]
rules:
- level: Metadata
  userGroups: [system:nodes]
