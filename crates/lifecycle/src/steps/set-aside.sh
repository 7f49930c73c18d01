#!/bin/sh
# Moves a stopped control plane's data, manifests and certificates to a new folder beside etcd's.
set -eu
umask 077
mkdir -p /var/lib/etcd
aside=$(mktemp -d "/var/lib/etcd/before-restore-$(date -u +%Y%m%dT%H%M%SZ).XXX")
[ ! -d /etc/kubernetes/pki ] || cp -a /etc/kubernetes/pki/ "$aside/pki"
rm -rf /etc/kubewright/applied/certificates /etc/kubewright/applied/control-plane /etc/kubewright/applied/etcd \
    /etc/kubewright/restarting /etc/kubewright/previous
# The certificates may have expired while the cluster was down, so they are made again.
for name in apiserver apiserver-etcd-client apiserver-kubelet-client front-proxy-client etcd/server etcd/peer etcd/healthcheck-client; do
    rm -f "/etc/kubernetes/pki/$name.crt" "/etc/kubernetes/pki/$name.key"
done
for path in /var/lib/etcd/member /etc/kubernetes/manifests/etcd.yaml /etc/kubernetes/manifests/kube-apiserver.yaml \
    /etc/kubernetes/manifests/kube-controller-manager.yaml /etc/kubernetes/manifests/kube-scheduler.yaml \
    /etc/kubernetes/admin.conf /etc/kubernetes/super-admin.conf /etc/kubernetes/controller-manager.conf /etc/kubernetes/scheduler.conf; do
    [ ! -e "$path" ] || mv "$path" "$aside"
done
rmdir "$aside" 2>/dev/null || true
