#!/bin/sh
# The cluster's lock and the copy of its record, on one control plane.
# $1 is take, renew, publish or release. $2 is the cluster's id, $3 the admin machine, $4 this one
# command, $5 how others are told of it, and $6 the seconds for which the lock lasts.
# For publish, $7 is the revision, and the record comes on standard input.
set -eu
umask 077
lock=/run/kubewright-lock
revision=/etc/kubewright/revision
carried=$(cat "$revision" 2>/dev/null || echo "$2")
if [ "${carried%% *}" != "$2" ] || [ ! -e /etc/kubernetes/pki/ca.key ] || [ ! -d /etc/kubewright ]; then
    echo absent
    exit 0
fi

exec 9>>"$lock"
flock 9
# The host's own steady clock, so that no one's time of day matters.
now=$(cut -d . -f 1 /proc/uptime)
read -r ends machine command holder <"$lock" || true
if [ -n "${command-}" ] && [ "$command" != "$4" ]; then
    # One machine's commands shut one another out there, so its own earlier one has died.
    if [ "$1" != take ] || { [ "$machine" != "$3" ] && [ "$ends" -gt "$now" ]; }; then
        echo "held $holder"
        exit 0
    fi
fi
if [ "$1" = release ]; then ends=0; else ends=$((now + $6)); fi
echo "$ends $3 $4 $5" >"$lock"

if [ "$1" = publish ]; then
    cat >/etc/kubewright/.cluster.json
    # The record's last line is its closing brace.
    [ "$(tail -n 1 /etc/kubewright/.cluster.json)" = "}" ]
    carried="$2 $7"
    echo "$carried" >/etc/kubewright/.revision
    sync /etc/kubewright/.cluster.json /etc/kubewright/.revision
    mv /etc/kubewright/.cluster.json /etc/kubewright/cluster.json
    mv /etc/kubewright/.revision "$revision"
fi
echo "ours $carried"
