# Pods that no node takes.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Pod
  metadata: {name: affinity, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [b]}]}]}}}}
  status: &pending {conditions: [{type: PodScheduled, reason: Unschedulable, message: 0/4 nodes are available}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: control-plane, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {nodeSelector: {kubernetes.io/hostname: cp}}
  status: *pending
- apiVersion: v1
  kind: Pod
  metadata: {name: cordoned, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {nodeSelector: {kubernetes.io/hostname: cordoned}}
  status: *pending
- apiVersion: v1
  kind: Pod
  metadata: {name: tainted, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {nodeSelector: {kubernetes.io/hostname: gpu}}
  status: *pending
- apiVersion: v1
  kind: Pod
  metadata: {name: selector, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {nodeSelector: {disk: ssd}}
  status: *pending
- apiVersion: v1
  kind: Pod
  metadata: {name: greedy, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {containers: [{name: c, resources: {requests: {cpu: "5"}}}]}
  status: *pending
- apiVersion: v1
  kind: Pod
  metadata: {name: spread, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {topologySpreadConstraints: [{topologyKey: zone, whenUnsatisfiable: DoNotSchedule}]}
  status: *pending
- apiVersion: v1
  kind: Pod
  metadata: {name: no-pvc, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: absent}}]}
  status: *pending
- apiVersion: v1
  kind: Pod
  metadata: {name: unexplained, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {}
  status: *pending
