apiVersion: lima/clusterconfig/v1alpha2
spec:
  clusterName: Prod_1
  kubernetesVersion: 1.34.3
  apiEndpoint: 192.0.2.11:6443
  masterHost: 192.0.2.11
  masterPassword: change-me
