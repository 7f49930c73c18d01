#!/bin/sh
# Prints what must be known of a host before it becomes a node, as lines of KEY VALUE. Changes nothing.
# $1 is etcd's data directory.
echo "time $(date +%s)"
echo "hostname $(uname -n)"
echo "machine-id $(cat /etc/machine-id)"
echo "architecture $(uname -m)"
# shellcheck source=/dev/null
(. /etc/os-release && echo "distribution ${ID-} ${ID_LIKE-}")
echo "cpus $(nproc)"
sed -n 's/^MemTotal: *\([0-9]*\).*/memory \1/p' /proc/meminfo
[ -d /run/systemd/system ] || echo "lacks systemd"
# No pod starts without it.
[ -e /etc/hosts ] || echo "lacks /etc/hosts"
for program in bash find findmnt flock mount unshare; do
    command -v "$program" >/dev/null || echo "lacks $program"
done
if [ -e /proc/net/ip_vs ] || modprobe --dry-run --quiet ip_vs 2>/dev/null; then echo "has ipvs"; fi
# A container has its host's kernel, and loads no module. One may be listed though its file is gone, or be forbidden.
if [ -e /proc/modules ] && ! systemd-detect-virt --container --quiet; then
    for module in br_netfilter nf_conntrack nf_nat nf_tables nft_chain_nat nft_compat nft_masq nft_reject_inet overlay veth \
        xt_addrtype xt_comment xt_conntrack xt_mark xt_MASQUERADE xt_multiport xt_nat xt_statistic; do
        [ ! -d "/sys/module/$module" ] || continue
        { modprobe --show-depends "$module" 2>/dev/null || echo absent; } | while read -r how file _; do
            [ "$how" = builtin ] || { [ "$how" = insmod ] && [ -e "$file" ]; } || { echo "no-module $module" && break; }
        done
    done
fi
for controller in cpu memory pids; do
    grep -qsw "$controller" /sys/fs/cgroup/cgroup.controllers || [ -e "/sys/fs/cgroup/$controller/tasks" ] || echo "no-cgroup $controller"
done
if [ -e /boot/firmware/cmdline.txt ]; then echo "has raspberry-pi"; fi
if grep -qsx '[28]' /proc/sys/net/ipv4/conf/all/arp_ignore /proc/sys/net/ipv4/conf/default/arp_ignore; then echo "has strict-arp"; fi
if grep -qis '^ENABLED="\?yes' /etc/ufw/ufw.conf; then
    echo "has ufw"
    if grep -qis '^MANAGE_BUILTINS="\?yes' /etc/default/ufw; then echo "has flushing-ufw"; fi
fi
if systemctl is-active --quiet fapolicyd && ! grep -qrs /opt/kubewright /etc/fapolicyd; then echo "has fapolicyd"; fi
if grep -qs 1 /sys/fs/selinux/enforce; then echo "has selinux"; fi
for folder in /opt /var/lib; do
    df -Pk "$folder" | tail -n 1 | { read -r _ _ _ free _ && echo "free $folder $((free / 1024))"; }
    if findmnt --noheadings --output OPTIONS --target "$folder" | grep -qw noexec; then echo "noexec $folder"; fi
done

cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | while read -r _ own _ state _; do
    [ "$state" != 0A ] || echo "listening ${own#*:}"
done
tail -n +2 /proc/net/route | while read -r _ destination _ _ _ _ _ mask _; do echo "route $destination $mask"; done
grep -B 1 '/32 host LOCAL' /proc/net/fib_trie | sed -n 's/.*-- \([0-9.]*\)$/address \1/p' | sort -u
ip -o -4 address show secondary 2>/dev/null | sed -n 's/.* inet \([0-9.]*\).*/secondary \1/p'
# Connecting a UDP socket sends nothing, and makes the kernel choose its own address for that peer.
# shellcheck disable=SC2016 # bash expands it
bash -c 'exec 3<>"/dev/udp/$1/9" && inode=$(readlink /proc/$$/fd/3 | tr -dc 0-9) &&
    while read -r _ own _ _ _ _ _ _ _ found _; do [ "$found" != "$inode" ] || echo "source ${own%:*}"; done </proc/net/udp' \
    source "${SSH_CONNECTION%% *}" 2>/dev/null

sed 's/^/member /' /etc/kubewright/member 2>/dev/null
for path in /etc/kubernetes/kubelet.conf /etc/kubernetes/pki/ca.crt /etc/kubernetes/manifests/*.yaml \
    "$1/member" /var/lib/kubelet/config.yaml /etc/rancher/k3s /var/lib/k0s; do
    [ ! -e "$path" ] || echo "kubernetes $path"
done
# A reset empties these, so they must hold nothing of anyone else's.
for folder in /etc/cni/net.d /etc/kubernetes/manifests /etc/kubernetes/pki /opt/kubewright /var/lib/containerd \
    /var/lib/kubelet /var/log/containers /var/log/pods; do
    [ -z "$(find -H "$folder" -mindepth 1 ! -name lost+found -print -quit 2>/dev/null)" ] || echo "occupied $folder"
done
if systemctl cat kubelet.service >/dev/null 2>&1; then echo "kubernetes kubelet.service"; fi
for unit in containerd docker crio; do
    if systemctl cat "$unit.service" >/dev/null 2>&1; then echo "runtime $unit.service"; fi
done
for path in /etc/containerd/config.toml /var/lib/containerd/io.containerd.metadata.v1.bolt; do
    [ ! -e "$path" ] || echo "runtime $path"
done
exit 0
