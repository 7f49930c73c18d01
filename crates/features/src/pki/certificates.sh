#!/bin/sh
# Prints a node's certificates, and never a key: a name and the PEM's body, one to a line. $1 is the kubelet's.
# The other arguments are files that must be there. For one that is not whole, a line has !missing, !empty or !cut.
body() { sed -n '/^-----BEGIN CERTIFICATE/,/^-----END/{/^-----END/q;/^-/!p}' | tr -d '\r\n'; }
for file in /etc/kubernetes/pki/*.crt /etc/kubernetes/pki/etcd/*.crt; do
    name=${file#/etc/kubernetes/pki/}
    [ ! -e "$file" ] || echo "${name%.crt} $(body <"$file")"
done
for name in admin super-admin controller-manager scheduler; do
    file=/etc/kubernetes/$name.conf
    # One that names its certificate's file has none of its own.
    [ ! -e "$file" ] || grep -q '^ *client-certificate:' "$file" ||
        echo "$name.conf $(sed -n 's/^ *client-certificate-data: *//p' "$file" | base64 -d 2>/dev/null | body)"
done
[ ! -e "$1" ] || echo "kubelet-client $(body <"$1")"

shift
for file; do
    case $file in
        *.key | *.pem) end='^-----END .*PRIVATE KEY' ;;
        *.crt | *.pub) end='^-----END' ;;
        *) end='[[:graph:]]' ;;
    esac
    if [ ! -e "$file" ]; then
        echo "!missing $file"
    elif [ ! -s "$file" ]; then
        echo "!empty $file"
    elif ! grep -q "$end" "$file"; then
        echo "!cut $file"
    fi
done
