#!/usr/bin/env bash
# Turns our node image into one that is laid out as kind expects. $1 is Kubernetes' version.
set -euo pipefail
payload=$(echo /opt/kubewright/*)
# With the seed gone, our boot script treats this as a bare host.
rm -r /usr/local/lib/kubewright /etc/{cni,containerd,kubernetes,kubewright} /var/lib/kubewright
cp -r /tmp/root/. /
mkdir -p /etc/cni/net.d /etc/kubernetes/manifests
ln -sf "$payload"/bin/* /usr/local/bin
echo "$1" >/kind/version
echo "XTABLES_LIBDIR=$payload/lib/xtables" >/kind/environment
systemctl enable containerd kubelet kind-node

# As in kind's own image, the images are in containerd's store under /var, and are unpacked when first used.
containerd >/tmp/containerd.log 2>&1 </dev/null &
export CONTAINERD_NAMESPACE=k8s.io
until ctr version >/dev/null 2>&1; do sleep 0.1; done
rm /tmp/images/registry.tar
for archive in /tmp/images/*; do ctr images import --no-unpack "$archive"; done
ours() { ctr images list --quiet | grep "^kubewright.internal/$1:"; }
etcd=$(ours etcd)
wanted=$(kubeadm config images list --kubernetes-version "$1" | grep -v /etcd:)
for name in $wanted "registry.k8s.io/etcd:${etcd##*:}"; do
    last=${name##*/}
    ctr images tag "$(ours "${last%:*}")" "$name"
done
ctr images tag "$(ours kubewright-agent)" kubewright.internal/agent:1
kill $!
wait
rm -rf /tmp/* /run/containerd
