#!/bin/sh
# Prints the last words of whatever is failing on a node.
show() { cut -c 1-300 | sed 's/^/  /'; }
for unit in kubewright-network containerd kubewright-api-proxy kubelet; do
    if ! systemctl is-active --quiet "$unit"; then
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
