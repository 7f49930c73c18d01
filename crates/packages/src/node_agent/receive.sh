#!/bin/sh
# Keeps an agent as $1/$2, in place of any other. Then come NAME SIZE for each file on standard input.
# A library whose size is 0 is copied from the node's packages, if it has any.
set -eu
umask 077
home=$1 checksum=$2 new=$1/new.$$
shift 2
[ ! -e "$home/$checksum/run" ] || exit 0
trap 'rm -rf "$new"; rmdir "$home" 2>/dev/null || true' EXIT
mkdir -p "$home"
case $home in /run/*) mountpoint -q "$home" || mount -t tmpfs -o mode=700 kubewright-agent "$home" ;; esac
mkdir -p "$new"
for receipt in /opt/kubewright/v*/installed; do libraries=${receipt%/*}/lib; done
while [ $# -gt 0 ]; do
    if [ "$2" = 0 ]; then [ ! -e "$libraries/$1" ] || cp "$libraries/$1" "$new"; else head -c "$2" >"$new/$1"; fi
    [ "$2" = 0 ] || [ "$(wc -c <"$new/$1")" = "$2" ] || { echo "$1 was cut short" >&2 && exit 1; }
    shift 2
done
chmod 700 "$new"/* && sync "$new"/* && "$new/run" --version >/dev/null || exit
# Another command may have sent the same meanwhile, or may be sending still.
mv -T "$new" "$home/$checksum" || [ -e "$home/$checksum/run" ]
find "$home" -mindepth 1 -maxdepth 1 ! -name "$checksum" \( ! -name 'new.*' -o -mmin +60 \) -exec rm -rf {} + || true
