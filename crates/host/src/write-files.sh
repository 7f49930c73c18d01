#!/bin/sh
# Arguments: PATH MODE SIZE, for each file. The contents follow one another on standard input, and then a full stop.
# Each file is staged beside its destination under a hidden name. They are renamed once all are whole, and on disk.
set -eu
umask 077
# Runs a function for each file.
each() {
    work=$1 number=0
    shift
    while [ $# -gt 0 ]; do
        path=$1 mode=$2 size=$3 folder=${1%/*}/ number=$((number + 1))
        staged=$folder.kubewright-new.$$.$number
        "$work"
        shift 3
    done
}
# Runs a function once, on all the staged files.
all() {
    work=$1 count=$(($# / 3)) number=0
    shift
    while [ $((number += 1)) -le "$count" ]; do
        set -- "$@" "${1%/*}/.kubewright-new.$$.$number"
        shift 3
    done
    "$work" "$@"
}
stage() {
    [ -d "$folder" ] || (umask 022 && mkdir -p -- "$folder")
    head -c "$size" >"$staged"
    chmod "$mode" "$staged"
}
flush() { [ $# = 0 ] || sync -- "$@"; }
commit() { mv -fT -- "$staged" "$path"; }
discard() { rm -f -- "$@"; }

trap 'all discard "$@"' EXIT
each stage "$@"
if [ "$(head -c 1)" != . ]; then
    echo "the files' content was cut short" >&2
    exit 1
fi
all flush "$@"
each commit "$@"
trap - EXIT
