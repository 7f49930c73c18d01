#!/bin/sh
# Makes the dataDir that a patch names lead to etcd's data. A directory that holds anything stays.
directory=$(cat /etc/kubewright/etcd-link)
rmdir -- "$directory" 2>/dev/null
[ -e "$directory" ] || { mkdir -p -- /var/lib/etcd "$(dirname -- "$directory")" && ln -sfT -- /var/lib/etcd "$directory"; }
exit 0
