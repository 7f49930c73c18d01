#!/bin/sh
# Undoes what kubewright did to a host, and only that. It can be run again from any point.
# $1 is the cluster's claim, $2 and $3 its pod and service subnets, and $4 keep-data, delete-data or rejoin.
# $5 is etcd's data directory. With rejoin in $4, etcd's data and the keys are set aside.
set -eu
claim=/etc/kubewright/member
[ "$(cat "$claim" 2>/dev/null)" = "$1" ] || exit 0
for payload in /opt/kubewright/v*/installed; do
    [ ! -e "$payload" ] || programs=${payload%/*}
done
PATH=${programs:-/nonexistent}/bin:$PATH
export XTABLES_LIBDIR="${programs:-/nonexistent}/lib/xtables"
# A runtime that someone else has installed since is not ours to stop.
crio=$(grep -qs kubewright /etc/systemd/system/crio.service && echo crio) || true
containerd=containerd
if unit=$(systemctl cat containerd.service 2>/dev/null) && ! echo "$unit" | grep -q kubewright; then containerd=''; fi

# Mounts strictly beneath a folder, deepest first.
mounts_under() {
    [ -d "$1" ] || return 0
    real=$(realpath "$1")
    findmnt --list --noheadings --output TARGET | while IFS= read -r target; do
        case $target in "$real"/*) printf '%s\n' "$target" ;; esac
    done | sort -r
}

stop_everything() {
    systemctl stop kubelet.service 2>/dev/null || true
    for signal in TERM KILL; do
        processes=$(find /sys/fs/cgroup/kubepods* /sys/fs/cgroup/pids/kubepods* -name cgroup.procs -exec cat {} + 2>/dev/null || true)
        [ -n "$processes" ] || break
        for process in $processes; do kill -s "$signal" "$process" 2>/dev/null || true; done
        [ "$signal" = KILL ] || sleep 1
    done
    systemctl stop kubepods.slice 2>/dev/null || true
    # The containers' shims outlive containerd by design, so they go first.
    [ -z "$containerd" ] || systemctl kill --signal KILL containerd.service 2>/dev/null || true
    for unit in kubelet $containerd $crio kubewright-api-proxy kubewright-dns-relay kubewright-etcd-link kubewright-statd kubewright-network kubewright-kernel kubewright-firewall; do
        systemctl disable --quiet --now "$unit.service" 2>/dev/null || systemctl stop "$unit.service" 2>/dev/null || true
    done
}

stop_everything
# What the kubelet and containerd mounted is theirs, and so ours, to unmount. Never lazily: a mount
# that is merely out of sight would not be proved gone.
for folder in /var/lib/kubelet ${containerd:+/run/containerd /var/lib/containerd} /run/containers/kubewright \
    /var/lib/containers/kubewright /run/netns ${crio:+/run/ipcns /run/utsns /run/userns}; do
    mounts_under "$folder" | while IFS= read -r target; do
        case $crio$target in */run/netns/cni-* | crio/run/netns/????????-????-????-????-????????????) ;; */run/netns/*) continue ;; esac
        timeout -s KILL 30 umount --no-canonicalize -- "$target" || true
    done
done

doomed='/var/lib/kubelet /etc/kubernetes/manifests
    /etc/kubernetes/pki /var/log/pods /var/log/containers /opt/kubewright /run/containers/kubewright /var/lib/containers/kubewright
    /var/lib/kubewright/addresses /var/lib/kubewright/packed-images /var/lib/kubewright/policy /var/lib/kubewright/statd'
# What another project's pod network has left. Our own has only the one file.
overlay=$(find /etc/cni/net.d -maxdepth 1 \( -name '*calico*' -o -name '*weave*' \) 2>/dev/null || true)
[ -z "$overlay" ] || doomed="$doomed /var/lib/calico /var/log/calico /var/lib/weave /var/lib/cni/multus /etc/cni/net.d"
[ -z "$containerd" ] || doomed="$doomed /var/lib/containerd /run/containerd"
# Our CRI-O may have been replaced by containerd since, and the cache is podman's too.
if [ -d /etc/kubewright/crio ] && { [ -n "$crio" ] || ! systemctl cat crio.service >/dev/null 2>&1; }; then
    doomed="$doomed /run/crio /var/lib/crio /var/log/crio"
    [ -e /var/lib/containers/storage ] || doomed="$doomed /var/lib/containers/cache"
    rmdir /etc/crio/auth /etc/crio/policies /etc/crio 2>/dev/null || true
fi
[ "$4" != delete-data ] || doomed="$doomed /var/lib/kubewright/volumes /var/lib/kubewright/registry"
for folder in $doomed "$5/member" "$5"/before-restore-*; do
    mounted=$(mounts_under "$folder")
    if [ -n "$mounted" ]; then
        printf 'nothing was erased, because this is still mounted; unmount it:\n%s\n' "$mounted" >&2
        exit 1
    fi
done

case $4 in
    rejoin)
        if [ -d "$5/member" ]; then
            aside=$(mktemp -d "$5/before-restore-$(date -u +%Y%m%dT%H%M%SZ).XXX")
            [ ! -d /etc/kubernetes/pki ] || cp -a /etc/kubernetes/pki/ "$aside/pki"
            mv "$5/member" "$aside"
        fi
        ;;
    # A host that leaves keeps no key of the cluster's.
    keep-data) rm -rf --one-file-system "$5"/before-restore-*/pki "$5"/before-restore-*/*.conf ;;
    delete-data) rm -rf --one-file-system "$5"/before-restore-* ;;
esac
link=$(cat /etc/kubewright/etcd-link 2>/dev/null) || true
[ ! -L "$link" ] || rm -- "$link"

[ ! -e /etc/kubewright/firewall.conf ] || sh /etc/kubewright/firewall.sh undo
if [ -n "${programs-}" ]; then
    for family in iptables ip6tables; do
        # Only the chains that kube-proxy, the kubelet and the pod network made, and the jumps to them.
        made='(KUBE-|CNI-|WEAVE|cali-)'
        rules=$("$family-save" 2>/dev/null | sed -nE "/^(\*|COMMIT)/p; /^-A $made/d; s/^-A (.* -j $made.*)/-D \1/p; s/^:(${made}[^ ]*) .*/:\1 -/p")
        echo "$rules" | "$family-restore" --noflush || true
        for table in filter nat mangle raw; do
            "$family" -t "$table" -S 2>/dev/null | sed -nE "s/^-N ($made.*)/\1/p" | xargs -r -n 1 "$family" -t "$table" -X || true
        done
    done
    for undo in "nft delete table inet kubewright" "nft delete table ip kubewright" \
        "nft delete table inet kubewright-policy" "ip route flush proto 107" \
        "ip route delete unreachable $2" "ip route delete $3 metric 4096" "ip link delete kubewright0" \
        "ip address delete 169.254.20.53/32 dev lo"; do
        $undo 2>/dev/null || true
    done
    if [ -n "$overlay" ]; then
        for undo in "ip route flush proto bird root $2" "ip address flush dev tunl0" "ip link delete weave" "ip link delete vethwe-bridge"; do
            $undo 2>/dev/null || true
        done
        rm -f /opt/cni/bin/calico* /opt/cni/bin/weave-* /opt/cni/bin/multus
    fi
    for plugin in /opt/kubewright/*/cni/*; do
        copy=/opt/cni/bin/${plugin##*/}
        [ ! -e "$copy" ] || [ "$(sha256sum <"$copy")" != "$(sha256sum <"$plugin")" ] || rm "$copy"
    done
fi
find /usr/local/bin /opt/cni/bin /sbin/ /root/.kube -maxdepth 1 \( -lname '/opt/kubewright/*' -o -lname /etc/kubernetes/admin.conf \) -delete 2>/dev/null || true

if grep -qs swapoff /etc/kubewright/kernel.sh; then
    swapon -a || true
    mode=$(sed -n 's/^SELINUX=//p' /etc/selinux/config 2>/dev/null || true)
    if grep -q setenforce /etc/kubewright/kernel.sh; then setenforce "$mode" 2>/dev/null || true; fi
fi
for setting in /run/kubewright/sysctl/*; do
    mounts_under /proc/sys | while IFS= read -r target; do
        [ "${target##*/}" != "${setting##*/}" ] || umount "$target"
    done
done

# The marks list what was written. The fixed names cover a write that was cut short of its mark.
cat /etc/kubewright/applied/* 2>/dev/null | grep '^/' | xargs -r -d '\n' rm -f --
rm -f ${crio:+/etc/systemd/system/crio.service} /etc/systemd/system/kubewright-*.service /etc/systemd/system/kubelet.service \
    ${containerd:+/etc/systemd/system/containerd.service /etc/containerd/config.toml} \
    /etc/cni/net.d/10-kubewright.conflist /etc/sysctl.d/99-kubewright.conf /run/netns/cni-* \
    /run/kubewright-lock /etc/kubernetes/kubeadm.yaml /etc/kubernetes/admin.conf /etc/kubernetes/super-admin.conf /etc/kubernetes/kubelet.conf \
    /etc/kubernetes/controller-manager.conf /etc/kubernetes/scheduler.conf
for folder in $doomed "$5/member" "$5/.restoring" /run/kubewright /var/lib/cni/results; do
    # A folder that is itself a disk is emptied, and stays.
    [ ! -d "$folder" ] || find -H "$folder" -xdev -mindepth 1 ! -name lost+found -delete
done
# shellcheck disable=SC2086 # one folder a word
rmdir $doomed "$5/member" "$5/.restoring" /run/kubewright /var/lib/cni/results /var/lib/cni /var/lib/etcd /var/lib/kubewright/volumes /var/lib/kubewright \
    /var/lib/containers /etc/kubernetes/audit /etc/kubernetes /etc/containerd/certs.d/* /etc/containerd/certs.d /etc/containerd /etc/cni/net.d /etc/cni /opt/cni/bin \
    /etc/containers/certs.d/* /etc/containers/certs.d /etc/containers/registries.conf.d /etc/containers \
    /etc/ssl/certs /etc/ssl /opt/cni /opt/containerd/bin /opt/containerd/lib /opt/containerd /root/.kube 2>/dev/null || true
systemctl daemon-reload
systemctl reset-failed containerd.service kubelet.service 2>/dev/null || true
# Last, so that a reset that was interrupted still finds the claim.
find /etc/kubewright -mindepth 1 ! -path "$claim" -delete
rm "$claim"
rmdir /etc/kubewright
