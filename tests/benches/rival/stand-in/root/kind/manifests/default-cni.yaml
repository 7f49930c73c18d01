# Our agent in kindnet's place. CoreDNS's settings are in the other file, which kind applies and does not create.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: stand-in}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: stand-in, namespace: kube-system}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: stand-in, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: network, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: network}
  template:
    metadata:
      labels: {app: network}
    spec:
      serviceAccountName: stand-in
      hostNetwork: true
      tolerations: [{operator: Exists}]
      volumes: [{name: policy, emptyDir: {}}]
      containers:
      - name: agent
        image: kubewright.internal/agent:1
        args: [network, "--health=127.0.0.1:10244"]
        env:
        - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: KUBERNETES_SERVICE_HOST, value: rival-control-plane}
        - {name: KUBERNETES_SERVICE_PORT, value: "6443"}
        volumeMounts: [{name: policy, mountPath: /run/kubewright/network}]
        securityContext: {capabilities: {add: [NET_ADMIN]}}
