# Healthy nodes, for the other files.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata: {name: cp, labels: {kubernetes.io/hostname: cp}}
  spec: {taints: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]}
  status: &ready
    nodeInfo: {kubeletVersion: v1.34.0, architecture: arm64}
    allocatable: {cpu: "2", memory: 4Gi}
    conditions: [{type: Ready, status: "True"}]
- {apiVersion: v1, kind: Node, metadata: {name: a, labels: {kubernetes.io/hostname: a}}, status: *ready}
- apiVersion: v1
  kind: Node
  metadata: {name: cordoned, labels: {kubernetes.io/hostname: cordoned}}
  spec: {taints: [{key: node.kubernetes.io/unschedulable, effect: NoSchedule}]}
  status: *ready
- apiVersion: v1
  kind: Node
  metadata: {name: gpu, labels: {kubernetes.io/hostname: gpu}}
  spec: {taints: [{key: gpu, value: big, effect: NoSchedule}]}
  status: *ready
