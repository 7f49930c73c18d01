#!/bin/sh
# Runs the agent: the one in the packages at $1, or else the one that was sent as $2. Without either it exits with 44,
# or with 45 on a host that does not belong to the cluster $3.
installed=$1 checksum=$2 member=$3
shift 4
if [ -e "$installed/installed" ] || [ -e "$installed/whole" ]; then exec "$installed/bin/kubewright-agent" "$@"; fi
for home in /var/lib/kubewright-agent /run/kubewright-agent; do
    [ ! -e "$home/$checksum/run" ] || exec "$home/$checksum/run" "$@"
done
[ -z "$member" ] || [ "$(cat /etc/kubewright/member 2>/dev/null)" = "$member" ] || exit 45
exit 44
