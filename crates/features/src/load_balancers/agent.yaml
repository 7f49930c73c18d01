{{ identity("kubewright-balancers", [
  {"apiGroups": [""], "resources": ["nodes", "services"], "verbs": ["list", "watch"]},
  {"apiGroups": [""], "resources": ["services/status"], "verbs": ["patch"]},
  {"apiGroups": ["events.k8s.io"], "resources": ["events"], "verbs": ["create", "patch"]},
]) }}
---
{{ workload("Deployment", "kubewright-balancers", arguments, [], node=node, replicas=replicas) }}
