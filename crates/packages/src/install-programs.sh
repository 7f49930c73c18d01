#!/bin/sh
# Unpacks the archive on standard input as the folder $1. It is staged beside that folder, since a
# temporary one may forbid execution. For CRI-O's archive, $2 is the version that it must be.
set -eu
umask 022
PATH=$PATH:/opt/kubewright/tools
folder=$1
real=$folder
# A local node's container is replaceable, so what it gets later than its image goes on its volume.
[ ! -e /var/lib/kubewright/uuid ] || real=/var/lib/kubewright/programs/${folder##*/}
staged=$real.new.$$
trap 'rm -rf -- "$staged"' EXIT
mkdir -p -- "$staged" "${folder%/*}" /opt/cni/bin /usr/local/bin
tar -x -m -f - -C "$staged"
if [ ! -e "$staged/whole" ]; then
    echo "the archive was cut short" >&2
    exit 1
fi
rm -rf -- "$folder" "$real"
mv -T -- "$staged" "$real"
[ "$real" = "$folder" ] || ln -sT -- "$real" "$folder"

if [ -n "$2" ]; then
    "$folder/bin/conmon" --version >/dev/null
    said=$("$folder/bin/crio" --version)
    if ! echo "$said" | head -n 3 | grep -qwF -- "$2"; then
        echo "the bundle's name says CRI-O $2, and the program says: $(echo "$said" | head -n 1)" >&2
        exit 1
    fi
    exec mv -- "$folder/whole" "$folder/installed"
fi

# Real files, not links: other networks' installers write to this folder from inside their pods.
for plugin in "$folder"/cni/*; do
    copy=/opt/cni/bin/${plugin##*/}
    # One that is no payload's own is someone else's, and stays.
    if [ ! -e "$copy" ] || sha256sum /opt/kubewright/*/cni/"${plugin##*/}" | grep -q "^$(sha256sum <"$copy" | cut -c 1-64)"; then
        cp -- "$plugin" /opt/cni/bin/.kubewright-new
        mv -- /opt/cni/bin/.kubewright-new "$copy"
    fi
done

# For operators. A program that someone else put there stays.
place() {
    case $(readlink -- "$2" || true) in
        /opt/kubewright/*) ln -sfn -- "$folder/bin/$1" "$2" ;;
        *) [ -e "$2" ] || ln -sfn -- "$folder/bin/$1" "$2" ;;
    esac
}
for name in ctr etcdctl kubeadm kubectl; do place "$name" "/usr/local/bin/$name"; done
# The same goes for an NFS client.
[ ! -e "$folder/bin/rpc.statd" ] || place kubewright-agent /sbin/mount.nfs

"$folder/bin/kubewright-agent" --version >/dev/null
mv -- "$folder/whole" "$folder/installed"
