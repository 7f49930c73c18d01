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
{% set provisioning = [
  {"apiGroups": [""], "resources": ["persistentvolumeclaims"], "verbs": ["list", "watch"]},
  {"apiGroups": [""], "resources": ["persistentvolumes"], "verbs": ["get", "list", "watch", "create", "patch", "delete"]},
  {"apiGroups": ["storage.k8s.io"], "resources": ["storageclasses"], "verbs": ["list", "watch"]},
  {"apiGroups": ["events.k8s.io"], "resources": ["events"], "verbs": ["create", "patch"]},
] %}
{% set overFiles = ["CHOWN", "DAC_OVERRIDE", "FOWNER"] %}
{% if builtinNetwork %}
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
---
{% endif %}
{{ identity("kubewright-local-volumes", provisioning) }}
---
{{ workload("DaemonSet", "kubewright-local-volumes",
    ["volumes", "--root=/volumes", "--node-path=/var/lib/kubewright/volumes", "--node=$(NODE_NAME)"],
    overFiles, "/var/lib/kubewright/volumes") }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ localClass }}
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: kubewright/local
volumeBindingMode: WaitForFirstConsumer
{% if hasShared %}
---
{{ identity("kubewright-shared-volumes", provisioning) }}
---
{{ workload("Deployment", "kubewright-shared-volumes", ["volumes", "--root=/volumes", sharedArgument], overFiles, sharedPath) }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: {{ sharedClass }}}
provisioner: kubewright/shared
{% endif %}
---
{{ identity("kubewright-balancers", [
  {"apiGroups": [""], "resources": ["nodes", "services"], "verbs": ["list", "watch"]},
  {"apiGroups": [""], "resources": ["services/status"], "verbs": ["patch"]},
  {"apiGroups": ["events.k8s.io"], "resources": ["events"], "verbs": ["create", "patch"]},
]) }}
---
{{ workload("Deployment", "kubewright-balancers", balancers.arguments, [], node=balancers.node, replicas=balancers.replicas) }}
{% if nfs %}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: {{ nfs.driver }}}
# The driver sets a pod's group on the volume's top folder. The kubelet's walk would fail where root is squashed.
spec: {attachRequired: false, fsGroupPolicy: None}
---
{{ identity("kubewright-nfs-volumes", provisioning) }}
{# A mount is tied to the network that it was made from, so both use the node's own, which outlasts them. #}
{% for kind, name in [["Deployment", "kubewright-nfs-volumes"], ["DaemonSet", "kubewright-nfs"]] %}
---
apiVersion: apps/v1
kind: {{ kind }}
metadata: {name: {{ name }}, namespace: kube-system}
spec:
  selector:
    matchLabels: {k8s-app: {{ name }}}
  {% if kind == "Deployment" %}
  strategy: {type: Recreate}
  {% endif %}
  template:
    metadata:
      labels: {k8s-app: {{ name }}}
    spec:
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {% if kind == "Deployment" %}
      serviceAccountName: {{ name }}
      priorityClassName: system-cluster-critical
      tolerations: {{ nfs.tolerations }}
      {% else %}
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      tolerations: [{operator: Exists}]
      volumes:
      - {name: pods, hostPath: {path: /var/lib/kubelet/pods}}
      - {name: socket, hostPath: {path: {{ nfs.folder }}, type: DirectoryOrCreate}}
      - {name: registration, hostPath: {path: /var/lib/kubelet/plugins_registry}}
      - {name: statd, hostPath: {path: /var/lib/kubewright/statd, type: DirectoryOrCreate}}
      {% endif %}
      containers:
      - name: agent
        image: {{ agentImage }}
        env:
        - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}
        - {name: KUBERNETES_SERVICE_PORT, value: {{ proxyPort }}}
        resources:
          requests: {cpu: 10m, memory: 16Mi}
        securityContext: {privileged: true}
        {% if kind == "Deployment" %}
        args: [nfs-volumes]
        {% else %}
        args: {{ nfs.arguments }}
        volumeMounts:
        - {name: pods, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional}
        - {name: socket, mountPath: {{ nfs.folder }}}
        - {name: registration, mountPath: /registration}
        - {name: statd, mountPath: /statd}
        {% endif %}
{% endfor %}
{% for class in nfs.classes %}
---
{{ class }}
{% endfor %}
{% endif %}
