# The catalog's CoreDNS refuses the settings that kubeadm writes. It forwards to the lab's resolver, which answers at once.
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns, namespace: kube-system}
data:
  Corefile: |
    .:53 {
        errors
        health
        ready
        kubernetes cluster.local in-addr.arpa ip6.arpa
        forward . 198.51.100.1
        cache 30 {
            denial 9984 1 0
        }
    }
---
# Our agent in the place of kind's one provisioner.
apiVersion: apps/v1
kind: Deployment
metadata: {name: volumes, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: volumes}
  template:
    metadata:
      labels: {app: volumes}
    spec:
      serviceAccountName: stand-in
      tolerations: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]
      containers:
      - name: agent
        image: kubewright.internal/agent:1
        args: [volumes, --root=/tmp, --node-path=/tmp]
