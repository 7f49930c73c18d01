apiVersion: lima/nodeconfig/v1alpha1
clusterName: Prod_1
spec:
  masters:
  # It is a member already, and is passed over.
  - {host: 192.0.2.11, user: root, password: change-me}
  # With no password, it logs in by key.
  - {host: 192.0.2.12, user: ops}
  # sudo gets the same password.
  - {host: 192.0.2.13, user: admin, password: '_!?-^@#$%*&():.,;<>'}
  workers:
  - {host: 192.0.2.21, user: root, password: change-me}
  - {host: 192.0.2.22, user: root, password: change-me}
