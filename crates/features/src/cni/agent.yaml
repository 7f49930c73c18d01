{{ identity("kubewright-network", [
  {"apiGroups": [""], "resources": ["namespaces", "nodes", "pods"], "verbs": ["list", "watch"]},
  {"apiGroups": ["networking.k8s.io"], "resources": ["networkpolicies"], "verbs": ["list", "watch"]},
]) }}
---
  {% if policyPlugin %}
{# The CNI plugin asks as its node whether there are any policies. #}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubewright-policy}
rules: [{apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubewright-policy}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubewright-policy}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}]
---
{{ workload("DaemonSet", "kubewright-network", ["network", "--health=127.0.0.1:" ~ healthPort], ["NET_ADMIN"],
    "/run/kubewright/network", "/run/kubewright/network", health=healthPort) }}
  {% else %}
{{ workload("DaemonSet", "kubewright-network", ["network"], ["NET_ADMIN"], "/var/lib/kubewright/policy", "/policy") }}
  {% endif %}
