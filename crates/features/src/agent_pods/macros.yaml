{% macro identity(name, rules) %}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ name }}, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ name }}}
rules: {{ rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ name }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ name }}}
subjects: [{kind: ServiceAccount, name: {{ name }}, namespace: kube-system}]
{% endmacro %}
{# The agent is on the node's own network and uses the node's own way to the API, so it depends on no other pod. #}
{% macro workload(kind, name, args, capabilities, folder=none, at="/volumes", node=none, replicas=none, health=none) %}
apiVersion: apps/v1
kind: {{ kind }}
metadata: {name: {{ name }}, namespace: kube-system}
spec:
  selector:
    matchLabels: {k8s-app: {{ name }}}
  {% if kind == "Deployment" %}
  strategy: {type: Recreate}
  {% endif %}
  {% if replicas is not none %}
  replicas: {{ replicas }}
  {% endif %}
  template:
    metadata:
      labels: {k8s-app: {{ name }}}
    spec:
      serviceAccountName: {{ name }}
      hostNetwork: true
      {% if node %}
      nodeName: {{ node }}
      {% endif %}
      {% if kind == "Deployment" %}
      priorityClassName: system-cluster-critical
      tolerations:
      - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      - {key: node-role.kubernetes.io/master, effect: NoSchedule}
      - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
      {% else %}
      priorityClassName: system-node-critical
      tolerations: [{operator: Exists}]
      {% endif %}
      {% if folder %}
      volumes: [{name: volumes, hostPath: {path: {{ folder }}, type: DirectoryOrCreate}}]
      {% endif %}
      containers:
      - name: agent
        image: {{ agentImage }}
        args: {{ args }}
        env:
        - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}
        - {name: KUBERNETES_SERVICE_PORT, value: {{ proxyPort }}}
        {% if folder %}
        # Mounts beneath a volume must be seen, so that no removal crosses one.
        volumeMounts: [{name: volumes, mountPath: {{ at }}, mountPropagation: HostToContainer}]
        {% endif %}
        {% if health %}
        readinessProbe: {httpGet: {host: 127.0.0.1, port: {{ health }}}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 8}
        {% endif %}
        resources:
          requests: {cpu: 10m, memory: 16Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL], add: {{ capabilities }}}
{% endmacro %}
