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

# shellcheck disable=SC2086 # one unit a word
activate() {
    if [ -n "$renew" ]; then
        systemctl enable --quiet $renew && systemctl reload-or-restart $renew || return
    fi
    [ -z "$start" ] || systemctl start $start
}

if ! activate; then
    for unit in $start $renew; do
        systemctl is-active --quiet "$unit" || journalctl --unit "$unit" --lines 6 --output cat --no-pager >&2
    done
    exit 1
fi
