# What is in the snapshots: rows on a `standard` volume, a file on a `shared` one, a web tier from a loaded image, and a
# custom resource with a finalizer.
apiVersion: v1
kind: Service
metadata: {name: db}
spec: {selector: {app: db}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: main
        image: kubewright.internal/busybox:1
        # Like a database, it keeps in memory what it has read.
        command: [sh, -c, ': >>/data/rows; cp /data/rows /tmp/index.html; exec httpd -f -p 8080 -h /tmp']
        volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: uploads}
spec: {storageClassName: shared, accessModes: [ReadWriteMany], resources: {requests: {storage: 1Mi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 1
      volumes: [{name: uploads, persistentVolumeClaim: {claimName: uploads}}]
      containers:
      - name: main
        image: shop:1
        command: [/bin/sleep, "86400"]
        volumeMounts: [{name: uploads, mountPath: /uploads}]
---
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: of-the-shop}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.org}
spec:
  group: example.org
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
