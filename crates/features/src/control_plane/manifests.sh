#!/bin/sh
# Prints the manifests of static pods as lines of KIND FILE BASE64: `live`, `base` (what we last
# generated), and `pending` for a restart that was not seen through. With arguments, which are a
# kubeadm command, also `new`: what that would write.
set -eu
live=/etc/kubernetes/manifests
show() {
    for file in "$2"/*; do
        [ ! -f "$file" ] || echo "$1 $(printf %s "${file##*/}" | tr -c '[:graph:]' _) $(base64 -w 0 <"$file")"
    done
}
if [ $# -gt 0 ]; then
    new=$(mktemp -d /run/kubewright-manifests.XXXXXX)
    trap 'rm -r "$new"' EXIT
    mkdir -p "$live"
    # kubeadm writes to one place only, so it is shown another folder there.
    # shellcheck disable=SC2016 # the inner shell expands it
    unshare --mount sh -c 'mount --bind "$1" "$2" && shift 2 && exec "$@"' generate "$new" "$live" "$@" >&2
    show new "$new"
fi
show live "$live"
show base /etc/kubewright/base
show previous /etc/kubewright/previous
show pending /etc/kubewright/restarting
