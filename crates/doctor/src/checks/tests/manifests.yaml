# Manifests that contradict themselves.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: local}
  spec: {local: {path: /a}}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: nfs}
  spec: {nfs: {server: nas.default.svc}}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: disk}
  spec: {storageClassName: disk, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [a]}]}]}}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: data}
  spec: {storageClassName: disk, accessModes: [ReadWriteOncePod]}
- apiVersion: apps/v1beta1
  kind: Deployment
  metadata: {name: db}
  spec:
    replicas: 2
    selector: {matchLabels: {app: maria}}
    template:
      metadata: {labels: {app: mysql}}
      spec:
        nodeSelector: {zone: b}
        volumes: [{name: store, persistentVolumeClaim: {claimName: data}}]
        containers: [{name: c, volumeMounts: [{name: stor}], resources: {requests: {cpu: 2}, limits: {cpu: 1}}}]
- apiVersion: batch/v1beta1
  kind: CronJob
  metadata: {name: nightly}
- apiVersion: policy/v1beta1
  kind: PodSecurityPolicy
  metadata: {name: strict}
