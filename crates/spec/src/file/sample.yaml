# Create this cluster with `kubewright apply -f FILE`. `kubewright schema` describes every field.
apiVersion: kubewright/v1
kind: Cluster
name: "NAME"
# kubernetesVersion: "VERSION"
nodes:
- role: control-plane
- role: worker
  count: 2
  # labels:
  #   tier: apps
  # mounts:
  # - hostPath: ./site
  #   nodePath: /srv/site

# A directory on this machine for the StorageClass `shared`, mounted on every node.
# storage:
#   share: ./shared

# network:
#   podSubnet: 10.244.0.0/16
#   serviceSubnet: 10.96.0.0/16
#   offline: true
