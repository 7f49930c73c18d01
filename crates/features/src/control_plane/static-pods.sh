#!/bin/sh
# Follows static pods whose manifests are replaced. For each, a file in $restarting has the digest of
# the old manifest and the logs that there were. Any other log is a container that has started since.
#
#   begin FILE…   make the lists
#   started       wait until each has a new log; print a word if there is no kubelet to start it
#   crashed       print the last words of one that has failed twice
#   done          forget them, and the manifests to go back to
set -eu
cd /
restarting=/etc/kubewright/restarting
logs() { find /var/log/pods -path "*/kube-system_$1-*/$1/*.log" 2>/dev/null || true; }
case $1 in
    begin)
        shift
        mkdir -p "$restarting"
        for file; do
            { sha256sum <"/etc/kubernetes/manifests/$file" && logs "${file%.yaml}"; } >"$restarting/$file"
        done
        exit 0
        ;;
    done) exec rm -rf "$restarting" /etc/kubewright/previous ;;
esac
systemctl is-active --quiet kubelet || exec echo "no kubelet"

for list in "$restarting"/*.yaml; do
    [ -e "$list" ] || continue
    # Where the manifest is still the same, the command was killed before it wrote the new one.
    [ "$(head -n 1 "$list")" != "$(sha256sum <"/etc/kubernetes/manifests/${list##*/}")" ] || continue
    pod=$(basename "$list" .yaml)
    case $1 in
        started)
            tries=0
            until logs "$pod" | grep -qvxFf "$list"; do
                [ $((tries += 1)) -lt 9000 ]
                sleep 0.2
            done
            ;;
        crashed)
            words='Error: |command failed|unknown flag'
            failed=$(logs "$pod" | grep -vxFf "$list" | xargs -r grep -lE "$words" || true)
            if [ "$(echo "$failed" | wc -l)" -ge 2 ]; then
                echo "$pod does not start:"
                grep -hE "$words" "$(echo "$failed" | head -n 1)" | tail -n 1 | cut -d ' ' -f 4- | cut -c 1-600
                exit 0
            fi
            ;;
    esac
done
