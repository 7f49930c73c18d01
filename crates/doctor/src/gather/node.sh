#!/bin/sh
# Prints a node's vitals as lines of KEY VALUE, and changes nothing. Several numbers are to be multiplied.
# The arguments are the ADDRESS:PORT to connect to.
now=$(date +%s)
echo "now $now"
echo "up $((now - $(stat -c %Y /run/systemd/private)))"
for place; do
    # shellcheck disable=SC2016 # for the inner shell
    if timeout 3 bash -c ': <>"/dev/tcp/$1/$2"' connect "${place%:*}" "${place##*:}" 2>/dev/null; then
        echo "open $place"
    else
        echo "shut $place"
    fi &
done
stat -f -c 'disk %a %S' /var/lib/kubelet 2>/dev/null
sed -n 's/^MemAvailable: *\([0-9]*\) kB/memory \1 1024/p' /proc/meminfo
echo "forwarding $(cat /proc/sys/net/ipv4/ip_forward)"
echo "inotify-limit $(cat /proc/sys/fs/inotify/max_user_instances)"
echo "inotify-used $(find /proc/[0-9]*/fd -user root -lname anon_inode:inotify 2>/dev/null | wc -l)"
for pod in etcd kube-apiserver; do
    log=$(find /var/log/pods/kube-system_"$pod"-*/"$pod" -name '*.log' -printf '%T@ %p\n' 2>/dev/null | sort -n | tail -n 1)
    [ -z "$log" ] || tail -n 3 -- "${log#* }" | cut -d ' ' -f 4- | cut -c -500 | sed "s/^/$pod /"
done
wait
