#!/bin/sh
# A fix: moves the directory $dir onto the node's volume, and mounts it in its old place, now and at every boot.
# It is printed as one line, with `;` between these, and after the setting of $dir, $agent and $socket.
# shellcheck disable=SC2154
set -e
kept=/var/lib/kubewright/kept$dir
[ "$(stat -c %d:%i "$kept" 2>&1)" != "$(stat -c %d:%i "$dir" 2>/dev/null)" ] || exit 0
unit=$(systemd-escape --path --suffix=mount "$dir")
printf "%s\n" "[Unit]" Before=kubelet.service "[Mount]" What=/var/lib/kubewright/kept%f Where=%f Options=bind "[Install]" RequiredBy=kubelet.service >"/etc/systemd/system/$unit"
# Nothing may write during the copy, and the kubelet must bind the new directory into its pods.
trap "systemctl start kubelet" EXIT
systemctl stop kubelet
"$agent" remove-pods "$socket" --grace 30
findmnt -rno TARGET | grep -E "^/var/lib/kubelet/pods/.*(~local-volume|volume-subpaths)/" | sort -r | xargs -rn 1 umount || true
mkdir -p "$dir" "$kept"
cp -aT "$dir" "$kept"
sync -f "$kept"
systemctl enable --quiet "$unit"
find "$dir" -xdev -mindepth 1 -delete || true
mount --bind "$kept" "$dir"
