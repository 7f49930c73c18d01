#!/bin/sh
# $1 is kubeadm, $2 its documents, and $3 the phases to skip. Certificates that exist are kept, but for
# those whose names may have changed. The servers pick up the new ones by themselves.
set -eu
# A run whose caller was killed may still be at work.
exec 9>/run/kubewright-certificates.lock
flock 9
rm -f /etc/kubernetes/pki/apiserver.crt /etc/kubernetes/pki/apiserver.key
! grep -qE '(server|peer)CertSANs' "$2" || rm -f /etc/kubernetes/pki/etcd/server.* /etc/kubernetes/pki/etcd/peer.*
"$1" init --config "$2" --skip-phases "$3"
# For kubectl on the node. As a link it follows renewals, and an operator's own file stays.
mkdir -p /root/.kube
[ -e /root/.kube/config ] || ln -sfn /etc/kubernetes/admin.conf /root/.kube/config
