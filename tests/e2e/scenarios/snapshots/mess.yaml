# What a test run leaves behind. Every process has `mess` in its command line.
apiVersion: v1
kind: Namespace
metadata: {name: mess, finalizers: [example.org/never]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: mess, namespace: mess}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.example.org}
spec:
  group: example.org
  scope: Cluster
  names: {kind: Gadget, plural: gadgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: mess, namespace: mess}
spec:
  template:
    spec:
      serviceAccountName: mess
      restartPolicy: Never
      containers: [{name: main, image: "kubewright.internal/busybox:1", command: [sh, -c, "sleep 600; : mess"]}]
---
apiVersion: v1
kind: Service
metadata: {name: mess, namespace: mess}
spec: {type: NodePort, selector: {app: mess}, ports: [{port: 80, nodePort: 30080}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: mess, namespace: mess}
spec:
  serviceName: mess
  selector: {matchLabels: {app: mess}}
  template:
    metadata: {labels: {app: mess}}
    spec:
      serviceAccountName: mess
      containers:
      - name: main
        image: kubewright.internal/busybox:1
        command: [sh, -c, "while echo mess >>/data/log; do sleep 0.1; done"]
        volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
---
# Nothing answers it, so no Secret or ConfigMap can be written or deleted through the API.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: mess}
webhooks:
- name: mess.example.org
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 1
  clientConfig: {service: {name: absent, namespace: mess}}
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: ["*"], resources: [secrets, configmaps]}]
