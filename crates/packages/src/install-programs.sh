#!/bin/sh
# Unpacks the archive on standard input as the directory $1. It is staged beside that directory, since a
# temporary one may forbid execution. The agent does the rest.
set -eu
umask 022
PATH=$PATH:/opt/kubewright/tools
directory=$1
real=$directory
# A local node's container is replaceable, so what it gets later than its image goes on its volume.
[ ! -e /var/lib/kubewright/uuid ] || real=/var/lib/kubewright/programs/${directory##*/}
staged=$real.new.$$
trap 'rm -rf -- "$staged"' EXIT
mkdir -p -- "$staged" "${directory%/*}"
tar -x -m -f - -C "$staged"
[ -e "$staged/whole" ] || { echo "the archive was cut short" >&2 && exit 1; }
rm -rf -- "$directory" "$real"
mv -T -- "$staged" "$real"
[ "$real" = "$directory" ] || ln -sT -- "$real" "$directory"
