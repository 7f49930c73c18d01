#!/bin/sh
# Makes a Debian root safe to boot in a container.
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
