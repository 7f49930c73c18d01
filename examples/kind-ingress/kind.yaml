kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
- role: control-plane
- role: worker
  labels: {ingress-node: "true"}
  extraPortMappings:
  - {containerPort: 80, hostPort: 18080, protocol: TCP}
  - {containerPort: 443, hostPort: 18443, protocol: TCP}
- role: worker
  labels: {apps-node: "true"}
  extraMounts:
  - {hostPath: ./stores, containerPath: /home/stores}
