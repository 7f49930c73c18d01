#!/bin/sh
# $2 is the old runtime's unit, $3 its socket, and $4 the agent. $1 is one of:
#
#   empty    stop the kubelet and end every pod; print a word if the runtime runs
#   remove   stop the runtime for good. Its settings stay, since others may have added to them.
set -eu
case $1 in
    empty)
        systemctl stop kubelet.service
        # One that does not start, as after a change to it that failed, has no pods.
        timeout 60 systemctl start "$2.service" 2>/dev/null || exit 0
        "$4" remove-pods "$3" --grace 15
        echo emptied
        ;;
    remove)
        systemctl disable --quiet --now "$2.service" 2>/dev/null || true
        rm -f "/etc/kubewright/applied/$2" "/etc/systemd/system/$2.service"
        systemctl daemon-reload
        ;;
esac
