#!/bin/sh
# Moves a stopped member's data from $1 to /var/lib/etcd, together with the manifests that name that directory.
set -eu
# Whatever becomes of the caller, the data and the manifest must move together.
trap '' HUP PIPE TERM
umask 077
work=/var/lib/etcd/.moving
rm -rf "$work/member"
cp -a -- "$1/member" "$work/member"
sync -f "$work/member"
cp "$work/live.yaml" /etc/kubernetes/manifests/.etcd.yaml
mv -T "$work/member" /var/lib/etcd/member
mv /etc/kubernetes/manifests/.etcd.yaml /etc/kubernetes/manifests/etcd.yaml
[ ! -e "$work/base.yaml" ] || mv "$work/base.yaml" /etc/kubewright/base/etcd.yaml
sync -f /var/lib/etcd/member /etc/kubernetes/manifests
rm -rf --one-file-system -- "$work" "$1/member"
if rmdir -- "$1" 2>/dev/null; then ln -sT -- /var/lib/etcd "$1"; fi
