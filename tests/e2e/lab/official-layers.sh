#!/usr/bin/env bash
# Makes the layers of an image that is shaped like an official one, and prints their names, lowest first.
# It has no shell, and many small layers that it shares with the others.
#
#   official-layers.sh PROGRAM CATALOG_PROXY_IMAGE IPTABLES_WRAPPER    in a directory that has Debian's files in debian/
set -euo pipefail
program=$1 proxy_image=$2 wrapper=$3 name=${1##*/} count=0

# Packs what has been put in root/.
layer() {
    count=$((count + 1))
    tar -c --xattrs --sort=name --mtime=@0 --numeric-owner -C root -f "layer-$count.tar" .
    rm -r root
    echo "layer-$count.tar"
}

text_layer() {
    install -D -m 644 /dev/stdin "root/$1" <<<"$2"
    layer
}

mkdir -p root/{bin,etc,run,sbin,usr/sbin,var/lib}
layer
text_layer etc/passwd $'root:x:0:0::/root:/sbin/nologin\nnonroot:x:65532:65532::/home/nonroot:/sbin/nologin'
text_layer etc/group $'root:x:0:\nnonroot:x:65532:'
text_layer etc/nsswitch.conf 'hosts: files dns'
text_layer etc/os-release 'ID=stand-in'
text_layer etc/protocols $'tcp 6 TCP\nudp 17 UDP'
install -d -o 65532 -g 65532 -m 700 root/home/nonroot
layer
install -d -m 1777 root/tmp
layer

if [[ $name == kube-proxy ]]; then
    # conntrack, nft and iptables' libraries are those of the catalog's image.
    mkdir root
    blob=$(tar -tvf "$proxy_image" | sort -k 3 -n | awk 'END { print $NF }')
    tar -xOf "$proxy_image" "$blob" | tar -x --zstd --exclude kube-proxy -C root
    layer
    # This layer deletes files: the wrapper takes the place of that image's iptables, and chooses between two.
    mkdir -p root/usr/{sbin,local/bin}
    cp -a debian/usr/lib root/usr
    cp debian/usr/sbin/xtables-{nft,legacy}-multi "$wrapper" root/usr/sbin
    for tool in ip{,6}tables{,-save,-restore}; do
        touch "root/usr/local/bin/.wh.$tool"
        ln -s iptables-wrapper "root/usr/sbin/$tool"
    done
    layer
fi

place=root/usr/local/bin/$name
[[ $name != coredns ]] || place=root/coredns
install -D "$program" "$place"
[[ $name != coredns && $name != kube-apiserver ]] || setcap cap_net_bind_service=+ep "$place"
layer
