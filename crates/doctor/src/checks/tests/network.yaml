# Services and Ingresses that lead nowhere.
apiVersion: v1
kind: List
items:
- apiVersion: networking.k8s.io/v1
  kind: IngressClass
  metadata: {name: traefik}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: shop}
  spec: {template: {metadata: {labels: {app: cookies}}}}
- apiVersion: v1
  kind: Pod
  metadata: {name: shop, labels: {app: cookies}}
  spec: {nodeName: a, containers: [{name: c, ports: [{containerPort: 8080}]}]}
  status: {podIP: 10.244.0.5, conditions: [{type: Ready, status: "True"}]}
- apiVersion: v1
  kind: Service
  metadata: {name: cookies}
  spec: {selector: {app: cookies}, ports: [{port: 80, targetPort: 8080}]}
- apiVersion: v1
  kind: Service
  metadata: {name: wrong-port}
  spec: {selector: {app: cookies}, ports: [{port: 80, targetPort: 81}]}
- apiVersion: v1
  kind: Service
  metadata: {name: port-name}
  spec: {selector: {app: cookies}, ports: [{port: 80, targetPort: http}]}
- apiVersion: v1
  kind: Service
  metadata: {name: typo}
  spec: {selector: {app: cookie}, ports: [{port: 80, targetPort: 8080}]}
- apiVersion: v1
  kind: Service
  metadata: {name: empty}
  spec: {selector: {app: other}, ports: [{port: 80, targetPort: 8080}]}
- apiVersion: v1
  kind: Service
  metadata: {name: unused}
  spec: {selector: {app: other}, ports: [{port: 80, targetPort: 8080}]}
- apiVersion: v1
  kind: Service
  metadata: {name: alias}
  spec: {type: ExternalName, externalName: cookie.default.svc.cluster.local}
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: class}
  spec: {ingressClassName: nginx, rules: [{http: {paths: [{backend: {service: {name: cookies, port: {number: 80}}}}]}}]}
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: port}
  spec: {ingressClassName: traefik, rules: [{http: {paths: [{backend: {service: {name: cookies, port: {number: 8080}}}}]}}]}
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: service}
  spec: {ingressClassName: traefik, rules: [{http: {paths: [{backend: {service: {name: cookie, port: {number: 80}}}}]}}]}
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: no-service}
  spec: {ingressClassName: traefik, rules: [{http: {paths: [{backend: {service: {name: zzz, port: {number: 80}}}}]}}]}
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: alias}
  spec: {ingressClassName: traefik, rules: [{http: {paths: [{backend: {service: {name: alias, port: {number: 80}}}}]}}]}
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: empty}
  spec: {ingressClassName: traefik, rules: [{http: {paths: [{backend: {service: {name: empty, port: {number: 80}}}}]}}]}
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: target-port}
  spec: {ingressClassName: traefik, rules: [{http: {paths: [{backend: {service: {name: wrong-port, port: {number: 80}}}}]}}]}
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: tls}
  spec: {ingressClassName: traefik, rules: [{http: {paths: [{backend: {service: {name: cookies, port: {number: 80}}}}]}}], tls: [{secretName: shop}]}
- apiVersion: v1
  kind: Service
  metadata: {name: kube-dns, namespace: kube-system}
  spec: {selector: {k8s-app: kube-dns}}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: coredns, namespace: kube-system}
  spec: {replicas: 0, template: {metadata: {labels: {k8s-app: kube-dns}}}}
