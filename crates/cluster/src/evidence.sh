#!/bin/sh
# Prints the last words of whatever is failing on a node.
# In a long line, the cause is at the end.
show() { sed -E 's/^(.{140}).{10,}(.{200})$/\1 ... \2/; s/^/  /'; }
for unit in kubewright-network containerd crio kubewright-api-proxy kubelet; do
    if [ -e "/etc/systemd/system/$unit.service" ] && ! systemctl is-active --quiet "$unit"; then
        echo "$unit is not running, and said:"
        journalctl --unit "$unit" --lines 5 --output cat --no-pager | show
    fi
done
# A container that has been restarted has a log numbered above 0. The one before tells why.
for container in /var/log/pods/kube-system_*/*; do
    ended=$(find "$container" -name '*.log' 2>/dev/null | sort -V | tail -n 2 | sed '$d')
    if [ -n "$ended" ]; then
        echo "${container##*/} was restarted, after saying:"
        tail -n 3 "$ended" | cut -d ' ' -f 4- | show
    fi
done
echo "the kubelet's last errors:"
journalctl --unit kubelet --lines 200 --output cat --no-pager | grep '^[EF][0-9]' | tail -n 3 | show
