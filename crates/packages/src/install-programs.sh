#!/bin/sh
# Unpacks the archive on standard input as the folder $1. It is staged beside that folder, since a
# temporary one may forbid execution.
set -eu
umask 022
folder=$1
staged=$folder.new.$$
trap 'rm -rf -- "$staged"' EXIT
mkdir -p -- "$staged" /opt/cni/bin /usr/local/bin
tar -x -m -f - -C "$staged"
if [ ! -e "$staged/whole" ]; then
    echo "the archive was cut short" >&2
    exit 1
fi
rm -rf -- "$folder"
mv -T -- "$staged" "$folder"

# Real files, not links: other networks' installers write to this folder from inside their pods.
for plugin in "$folder"/cni/*; do
    if [ ! -e "/opt/cni/bin/${plugin##*/}" ]; then
        cp -- "$plugin" /opt/cni/bin/.kubewright-new
        mv -- /opt/cni/bin/.kubewright-new "/opt/cni/bin/${plugin##*/}"
    fi
done

# For operators. A program that someone else put there stays.
for name in ctr etcdctl kubeadm kubectl; do
    link=/usr/local/bin/$name
    case $(readlink -- "$link" || true) in
        /opt/kubewright/*) ln -sfn -- "$folder/bin/$name" "$link" ;;
        *) [ -e "$link" ] || ln -sfn -- "$folder/bin/$name" "$link" ;;
    esac
done

"$folder/bin/kubewright-agent" --version >/dev/null
mv -- "$folder/whole" "$folder/installed"
