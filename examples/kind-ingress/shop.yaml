# An application that serves a directory of the host, and in another namespace the Ingress that leads to it.
apiVersion: v1
kind: Namespace
metadata: {name: apps}
---
apiVersion: v1
kind: Namespace
metadata: {name: front}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cookies, namespace: apps}
spec:
  selector:
    matchLabels: {app: cookies}
  template:
    metadata:
      labels: {app: cookies}
    spec:
      nodeSelector: {apps-node: "true"}
      terminationGracePeriodSeconds: 0
      volumes:
      - {name: stores, hostPath: {path: /home/stores, type: Directory}}
      containers:
      - name: main
        image: kubewright.internal/busybox:1
        command: [httpd, -f, -p, "8080", -h, /www]
        volumeMounts: [{name: stores, mountPath: /www}]
        readinessProbe: {httpGet: {path: /cookies/, port: 8080}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: cookies, namespace: apps}
spec:
  selector: {app: cookies}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: v1
kind: Service
metadata: {name: cookies, namespace: front}
spec:
  type: ExternalName
  externalName: cookies.apps.svc.cluster.local
  ports: [{port: 80}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: cookies, namespace: front}
spec:
  ingressClassName: nginx
  tls: [{hosts: [shop.example], secretName: shop}]
  rules:
  - host: shop.example
    http:
      paths:
      - {path: /cookies, pathType: Prefix, backend: {service: {name: cookies, port: {number: 80}}}}
