#!/bin/sh
# Written by kubewright. Its agent turns firewall.conf and firewall.members into rules.
for agent in /var/lib/kubewright-agent/*/run /opt/kubewright/v*/bin/kubewright-agent; do
    if "$agent" firewall --help >/dev/null 2>&1; then exec "$agent" firewall "$1"; fi
done
echo "no kubewright-agent on this host's disk can set the firewall" >&2
exit 1
