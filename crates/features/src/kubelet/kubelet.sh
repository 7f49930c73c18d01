#!/bin/sh
# $1 is kubeadm and $2 its documents. $3 is the kubelet's first certificate, and $4 the link that the
# kubelet moves each time it renews.
set -eu
[ -e "$4" ] || ln -sfn -- "$3" "$4"
mkdir -p /etc/kubernetes/manifests
systemctl enable --quiet --no-reload kubelet.service
"$1" init phase kubelet-start --config "$2"
# kubeadm only warns when it could not start the service.
systemctl start kubelet.service
