#!/bin/sh
# Prints a tar archive of a node's journal and of its pods' logs.
set -eu
PATH=$PATH:/opt/kubewright/tools
work=$(mktemp -d /var/tmp/kubewright-logs.XXXXXX)
trap 'rm -rf "$work"' EXIT
journalctl --no-pager --lines 100000 >"$work/journal.log"
for unit in kubelet containerd crio; do
    [ ! -e "/etc/systemd/system/$unit.service" ] || journalctl --no-pager --lines 100000 --unit "$unit" >"$work/$unit.log"
done
# A copy, since tar fails on a file that grows.
cp -RL /var/log/pods "$work/pods" 2>/dev/null || true
cd "$work" && tar -c -- *
