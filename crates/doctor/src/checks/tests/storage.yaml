# PVCs that do not bind.
apiVersion: v1
kind: List
items:
- apiVersion: storage.k8s.io/v1
  kind: StorageClass
  metadata: {name: standard, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
  provisioner: example.com/disks
  volumeBindingMode: WaitForFirstConsumer
- apiVersion: storage.k8s.io/v1
  kind: StorageClass
  metadata: {name: fast}
  provisioner: example.com/disks
- apiVersion: storage.k8s.io/v1
  kind: StorageClass
  metadata: {name: static}
  provisioner: kubernetes.io/no-provisioner
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: mode}
  spec: {storageClassName: mode, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: mode}
  spec: {storageClassName: mode, accessModes: [ReadWriteMany]}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: size}
  spec: {storageClassName: size, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: size}
  spec: {storageClassName: size, resources: {requests: {storage: 2Gi}}}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: block}
  spec: {storageClassName: block, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: block}
  spec: {storageClassName: block, volumeMode: Block}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: labels}
  spec: {storageClassName: labels, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: labels}
  spec: {storageClassName: labels, selector: {matchLabels: {speed: high}}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: expression}
  spec: {storageClassName: labels, selector: {matchExpressions: [{key: speed, operator: Exists}]}}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: released}
  spec: {storageClassName: released, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, claimRef: {namespace: default, name: old}}
  status: {phase: Released}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: released}
  spec: {storageClassName: released}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: taken}
  spec: {storageClassName: taken, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, claimRef: {namespace: default, name: other}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: taken}
  spec: {storageClassName: taken}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: pinned}
  spec: {storageClassName: pinned, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [gone]}]}]}}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: pinned}
  spec: {storageClassName: pinned}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: typo}
  spec: {storageClassName: standrad}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: no-pv}
  spec: {storageClassName: static}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: idle}
  spec: {storageClassName: standard}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: slow, creationTimestamp: "2020-01-01T00:00:00Z"}
  spec: {storageClassName: fast}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: refused, uid: refused}
  spec: {storageClassName: fast}
- apiVersion: v1
  kind: Event
  metadata: {name: refused}
  reason: ProvisioningFailed
  involvedObject: {uid: refused}
  message: "use `storageClassName: standard`"
