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

# A layer that deletes files does so with devices and attributes that an image's own layers cannot hold.
deletes_files() {
    [ -n "$(find "$1" -type c)" ] ||
        find "$1" -type d -print0 | tar -c --xattrs --no-recursion --null -T - | grep -q overlay.opaque
}

mkdir -p "$seed/layers" "$seed/packed-layers"
cd /var/lib/containerd
for snapshot in io.containerd.snapshotter.v1.overlayfs/snapshots/*; do
    if deletes_files "$snapshot/fs"; then
        tar -c --xattrs --numeric-owner -f "$seed/packed-layers/${snapshot##*/}.tar" "$snapshot/fs"
        rm -r "$snapshot/fs"
        continue
    fi
    # Named by content, so that a node's links still hold in an image that was built again.
    name=$(cd "$snapshot/fs" && tar -c --sort=name --mtime=@0 --numeric-owner . | cksum | tr ' ' -)
    [ -e "$seed/layers/$name" ] || mv "$snapshot/fs" "$seed/layers/$name"
    rm -rf "$snapshot/fs"
    ln -s "$seed/layers/$name" "$snapshot/fs"
done
echo "${payload##*/} $(find "$seed/layers" -maxdepth 1 | sort | cksum)" >seeded-from
cp -a /var/lib/containerd "$seed/containerd"
rm -rf /run/unpack.* /run/containerd
