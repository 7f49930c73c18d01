#!/bin/sh
# Arguments: start:UNIT, renew:UNIT (its files changed), or remove:PATH (a file of ours that is obsolete).
set -eu
start='' renew=''
for argument; do
    case $argument in
        start:*) start="$start ${argument#*:}" ;;
        renew:*) renew="$renew ${argument#*:}" ;;
        remove:*) rm -f -- "${argument#*:}" ;;
    esac
done

# A reload would leave HAProxy the program of an earlier payload.
runs_another_program() {
    [ "$1" = kubewright-api-proxy.service ] || return 1
    running=$(readlink "/proc/$(systemctl show --property MainPID --value "$1")/exe") || return 1
    [ "$running" != "$(readlink -f "$(sed -n 's/^ExecStart=\([^ ]*\).*/\1/p' "/etc/systemd/system/$1")")" ]
}

# shellcheck disable=SC2086 # one unit a word
activate() {
    if [ -n "$renew" ]; then
        systemctl enable --quiet $renew || return
        for unit in $renew; do
            ! runs_another_program "$unit" || systemctl stop "$unit"
        done
        systemctl reload-or-restart $renew || return
    fi
    [ -z "$start" ] || systemctl start $start
}

if ! activate; then
    for unit in $start $renew; do
        systemctl is-active --quiet "$unit" || journalctl --unit "$unit" --lines 6 --output cat --no-pager >&2
    done
    exit 1
fi
