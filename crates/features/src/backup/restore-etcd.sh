#!/bin/sh
# One member's part in a restore. $2 is etcd's data directory, $3 the id of the command, and $1 one of:
#
#   stage     make a member's data from the snapshot on standard input, beside the data in use. $4 is the least
#             revision to begin at, $5 etcdutl, and the rest are its flags.
#   swap      move the stopped member's data, manifests and certificates aside, and put the new data in their place
#   back      undo this command's swap, if it got that far
set -eu
umask 077
verb=$1 data=$2 id=$3
work=$data/.restoring
moved='/etc/kubewright/applied/certificates /etc/kubewright/applied/control-plane /etc/kubewright/applied/etcd
    /etc/kubernetes/manifests/etcd.yaml /etc/kubernetes/manifests/kube-apiserver.yaml
    /etc/kubernetes/manifests/kube-controller-manager.yaml /etc/kubernetes/manifests/kube-scheduler.yaml
    /etc/kubernetes/admin.conf /etc/kubernetes/super-admin.conf /etc/kubernetes/controller-manager.conf /etc/kubernetes/scheduler.conf'

case $verb in
    stage)
        least=$4 program=$5
        shift 5
        rm -rf "$work"
        mkdir -p "$work"
        trap 'rm -rf "$work"' EXIT
        cat >"$work/snapshot"
        status=$("$program" snapshot status "$work/snapshot" --write-out=json)
        revision=${status#*\"revision\":}
        bump=$((least - ${revision%%[,\}]*}))
        [ "$bump" -ge 1 ] || bump=5000000
        # With a later revision and no history, every watcher drops what it has cached.
        "$program" snapshot restore "$work/snapshot" --data-dir "$work/data" --bump-revision "$bump" --mark-compacted "$@"
        rm "$work/snapshot"
        trap - EXIT
        ;;
    swap)
        aside=$data/before-restore-$(date -u +%Y%m%dT%H%M%SZ).$id
        mkdir "$aside"
        for copied in /etc/kubernetes/pki /etc/kubewright/base; do
            [ ! -d "$copied" ] || { cp -a "$copied/" "$aside/new" && mv -T "$aside/new" "$aside/${copied##*/}"; }
        done
        rm -rf /etc/kubewright/restarting /etc/kubewright/previous
        # The certificates may have expired while the cluster was down, so they are made again.
        for name in apiserver apiserver-etcd-client apiserver-kubelet-client front-proxy-client etcd/server etcd/peer etcd/healthcheck-client; do
            rm -f "/etc/kubernetes/pki/$name.crt" "/etc/kubernetes/pki/$name.key"
        done
        for path in $moved "$data/member"; do
            [ ! -e "$path" ] || mv "$path" "$aside"
        done
        mv -T "$work/data/member" "$data/member"
        rm -rf "$work"
        [ -d "$aside/member" ] || rmdir "$aside/base" "$aside" 2>/dev/null || true
        ;;
    back)
        rm -rf "$work"
        for aside in "$data"/before-restore-*."$id"; do
            [ -d "$aside" ] || continue
            if [ -d "$aside/member" ]; then
                rm -rf "$data/member"
                mv -T "$aside/member" "$data/member"
            fi
            [ ! -d "$aside/pki" ] || cp -a "$aside/pki/." /etc/kubernetes/pki/
            [ ! -d "$aside/base" ] || cp -a "$aside/base/." /etc/kubewright/base/
            for path in $moved; do
                [ ! -e "$aside/${path##*/}" ] || mv "$aside/${path##*/}" "$path"
            done
            rm -rf "$aside"
        done
        if systemctl is-enabled --quiet kubelet.service 2>/dev/null; then systemctl start kubelet.service; fi
        ;;
esac
