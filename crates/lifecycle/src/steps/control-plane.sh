#!/bin/sh
# $1 is kubeadm and $2 its documents. Where a running pod's manifest changes, this ends only once
# the new pod has started, so that no health check takes the old one for it.
set -eu
cd /
runs() { find /var/log/pods -path "*/kube-system_$1-*/$1/*.log" 2>/dev/null | sort; }
manifests() { sha256sum /etc/kubernetes/manifests/kube-*.yaml 2>/dev/null || true; }
pods='kube-apiserver kube-controller-manager kube-scheduler'

manifests_before=$(manifests)
runs_before=$(for pod in $pods; do runs "$pod"; done)
"$1" init phase control-plane all --config "$2"
[ -n "$manifests_before" ] && systemctl is-active --quiet kubelet || exit 0

for pod in $pods; do
    manifests | grep -F "/$pod.yaml" | grep -qvxF "$manifests_before" || continue
    for _ in $(seq 3000); do
        runs "$pod" | grep -qvxF "${runs_before:-none}" && break
        sleep 0.2
    done
done
