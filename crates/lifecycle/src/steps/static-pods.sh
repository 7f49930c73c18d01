#!/bin/sh
# Follows the static pods whose manifests were replaced. Each has a file in $restarting, written just before.
#
#   started   wait until each has a container that is newer than that; print a word if there is no kubelet
#   crashed   print the last words of one that has failed twice since
#   done      forget them, and the manifests to go back to
set -eu
cd /
restarting=/etc/kubewright/restarting
[ "$1" != "done" ] || exec rm -rf "$restarting" /etc/kubewright/previous
systemctl is-active --quiet kubelet || exec echo "no kubelet"

for marker in "$restarting"/*.yaml; do
    [ -e "$marker" ] || continue
    pod=$(basename "$marker" .yaml)
    # A folder of logs changes when a container starts.
    runs() { find /var/log/pods -mindepth 2 -maxdepth 2 -path "*/kube-system_$pod-*/$pod" -newer "$marker" ! -empty 2>/dev/null || true; }
    case $1 in
        started)
            tries=0
            until [ -n "$(runs)" ]; do
                [ $((tries += 1)) -lt 9000 ]
                sleep 0.2
            done
            ;;
        crashed)
            words='Error: |command failed|unknown flag'
            failed=$(runs | while read -r folder; do find "$folder" -name '*.log' -newer "$marker" -exec grep -lE "$words" {} +; done)
            if [ "$(echo "$failed" | wc -l)" -ge 2 ]; then
                echo "$pod does not start:"
                grep -hE "$words" "$(echo "$failed" | head -n 1)" | tail -n 1 | cut -d ' ' -f 4- | cut -c 1-600
                exit 0
            fi
            ;;
    esac
done
