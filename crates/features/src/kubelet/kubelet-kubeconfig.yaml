apiVersion: v1
kind: Config
clusters:
- name: default
  cluster:
    server: {{ server }}
    certificate-authority: /etc/kubernetes/pki/ca.crt
users:
- name: default
  user:
    client-certificate: {{ kubeletCertificate }}
    client-key: {{ kubeletCertificate }}
contexts:
- name: default
  context: {cluster: default, user: default}
current-context: default
