#!/bin/sh
# Makes a bare Debian root fit to boot in a container, and starts a containerd to unpack images.
# $1 is the payload's folder.
set -eu

# These would change the host's kernel, take over its consoles, or clean up a shared folder that is
# mounted under /tmp. The timers would only wake up to no purpose.
mkdir -p /usr/local/lib/systemd/system /etc/tmpfiles.d
for unit in systemd-sysctl.service systemd-binfmt.service systemd-modules-load.service \
    proc-sys-fs-binfmt_misc.automount proc-sys-fs-binfmt_misc.mount systemd-pstore.service \
    sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount dev-hugepages.mount \
    getty.target getty@.service getty-static.service console-getty.service systemd-logind.service \
    systemd-journald-audit.socket ldconfig.service systemd-remount-fs.service tmp.mount \
    systemd-tmpfiles-clean.timer apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer fstrim.timer; do
    ln -sfn /dev/null "/usr/local/lib/systemd/system/$unit"
done
ln -sfn /dev/null /etc/tmpfiles.d/tmp.conf
mkdir -p /etc/systemd/system.conf.d /etc/systemd/journald.conf.d
printf '[Manager]\nDefaultTimeoutStopSec=5s\nLogColor=no\n' >/etc/systemd/system.conf.d/node.conf
printf '[Journal]\nReadKMsg=no\nSystemMaxUse=100M\n' >/etc/systemd/journald.conf.d/node.conf

# Settings belong to the node and not to its container, so they live on its volume, which is /var.
for folder in cni containerd kubernetes kubewright; do
    mkdir -p "/var/lib/kubewright/etc/$folder"
    ln -sT "../var/lib/kubewright/etc/$folder" "/etc/$folder"
done
cp -a /etc/systemd/system /var/lib/kubewright/etc/units

printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n' >/run/unpack.toml
"$1/bin/containerd" --config /run/unpack.toml </dev/null >/run/unpack.log 2>&1 &
echo $! >/run/unpack.pid
for _ in $(seq 600); do
    [ -S /run/containerd/containerd.sock ] && exit
    sleep 0.05
done
cat /run/unpack.log >&2
exit 1
