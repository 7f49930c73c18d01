apiVersion: v1
kind: ServiceAccount
metadata: {name: kubewright-ingress, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubewright-ingress}
rules:
- {apiGroups: [""], resources: [configmaps, namespaces, nodes, pods, secrets, services], verbs: [get, list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
- {apiGroups: [networking.k8s.io], resources: [ingressclasses, ingresses], verbs: [get, list, watch]}
- {apiGroups: [networking.k8s.io], resources: [ingresses/status], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubewright-ingress}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubewright-ingress}
subjects: [{kind: ServiceAccount, name: kubewright-ingress, namespace: kube-system}]
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: traefik}
spec: {controller: traefik.io/ingress-controller}
{% if nginxController %}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: nginx}
spec: {controller: {{ nginxController }}}
{% endif %}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kubewright-ingress, namespace: kube-system}
spec:
  selector:
    matchLabels: {k8s-app: kubewright-ingress}
  template:
    metadata:
      labels: {k8s-app: kubewright-ingress}
    spec:
      serviceAccountName: kubewright-ingress
      priorityClassName: system-cluster-critical
      # On the node's own network and its own way to the API, it starts without waiting for any other pod.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      nodeSelector: {{ selector }}
      {% if pinned %}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: {{ pinned }}}]}]
      {% endif %}
      {% if pinned or selector %}
      tolerations: [{operator: Exists, effect: NoSchedule}]
      {% endif %}
      # Large request bodies are buffered there.
      volumes: [{name: scratch, emptyDir: {}}]
      containers:
      - name: traefik
        image: {{ image }}
        args: {{ arguments }}
        env:
        - {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}
        - {name: KUBERNETES_SERVICE_PORT, value: {{ proxyPort }}}
        volumeMounts: [{name: scratch, mountPath: /tmp}]
        resources:
          requests: {cpu: 50m, memory: 64Mi}
        readinessProbe: {httpGet: {host: 127.0.0.1, port: 10254, path: /ping}, periodSeconds: 1, failureThreshold: 10}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
