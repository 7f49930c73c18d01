#!/bin/sh
# Arguments: PATH MODE SIZE, for each file. The contents follow one another on standard input.
# Each file is staged beside its destination under a hidden name, and renamed only when whole.
set -eu
umask 077
staged=
trap 'rm -f -- "$staged"' EXIT
while [ $# -gt 0 ]; do
    path=$1 mode=$2 size=$3
    shift 3
    folder=${path%/*}/
    [ -d "$folder" ] || (umask 022 && mkdir -p -- "$folder")
    staged=$folder.kubewright-new.$$
    head -c "$size" >"$staged"
    if [ "$(wc -c <"$staged")" -ne "$size" ]; then
        echo "the content of $path was cut short" >&2
        exit 1
    fi
    chmod "$mode" "$staged"
    sync "$staged"
    mv -fT -- "$staged" "$path"
done
