# A database whose files are in ./data on your machine. Create that directory first.
apiVersion: kubewright/v1
kind: Cluster
name: shop
nodes:
- role: control-plane
- role: worker
  mounts:
  - {hostPath: ./data, nodePath: /srv/database}
