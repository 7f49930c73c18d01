#!/bin/sh
# Prints a node's certificates, and never a key: a name and the PEM's body, one to a line.
body() { sed -n '/^-----BEGIN CERTIFICATE/,/^-----END/{/^-----END/q;/^-/!p}' | tr -d '\r\n'; }
for file in /etc/kubernetes/pki/*.crt /etc/kubernetes/pki/etcd/*.crt; do
    name=${file#/etc/kubernetes/pki/}
    [ ! -e "$file" ] || echo "${name%.crt} $(body <"$file")"
done
for name in admin super-admin controller-manager scheduler; do
    file=/etc/kubernetes/$name.conf
    [ ! -e "$file" ] || echo "$name.conf $(sed -n 's/^ *client-certificate-data: *//p' "$file" | base64 -d | body)"
done
[ ! -e "$1" ] || echo "kubelet-client $(body <"$1")"
