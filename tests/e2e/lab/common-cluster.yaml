apiVersion: kubewright/v1
kind: Cluster
name: main
nodes:
- role: control-plane
- role: worker
  labels: {tier: front}
  ports:
  - {hostPort: 18080, nodePort: 8081}
  mounts:
  - {hostPath: site, nodePath: /srv/site, readOnly: true}
- role: worker
storage:
  share: shared $(dir)
registries:
- {name: "registry.outside.test:5000", insecure: true}
