#!/bin/sh
# Turns containerd's folder into a seed for every node's own. The unpacked layers stay in the node
# image, where all nodes share them on disk and in memory, and the seed only links to them.
# $1 is the payload's folder.
set -eu
ctr() { "$payload/bin/ctr" --namespace k8s.io "$@"; }
payload=$1
seed=/usr/local/lib/kubewright

# Once unpacked, the layers' archives are dead weight. All other content is JSON.
for blob in /var/lib/containerd/io.containerd.content.v1.content/blobs/sha256/*; do
    [ "$(head -c 1 "$blob")" = "{" ] || echo "sha256:${blob##*/}"
done >/run/unpack.layers
# shellcheck disable=SC2046 # one digest a word
ctr content delete $(cat /run/unpack.layers) >/dev/null

# Nothing here reaps containerd when it ends, so wait for its lock on its database instead.
kill "$(cat /run/unpack.pid)"
flock --timeout 60 /var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db true
# It would have removed their files only at its next collection.
sed 's|^sha256:|/var/lib/containerd/io.containerd.content.v1.content/blobs/sha256/|' /run/unpack.layers | xargs rm -f

mkdir -p "$seed/layers"
for snapshot in /var/lib/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots/*; do
    # Named by content, so that a node's links still hold in an image that was built again.
    name=$(cd "$snapshot/fs" && find . -type f -printf '%p %s\n' | sort | sha256sum | cut -c 1-16)
    mv "$snapshot/fs" "$seed/layers/$name"
    ln -s "$seed/layers/$name" "$snapshot/fs"
done
echo "${payload##*/}" >/var/lib/containerd/seeded-from
cp -a /var/lib/containerd "$seed/containerd"
rm -rf /run/unpack.* /run/containerd
