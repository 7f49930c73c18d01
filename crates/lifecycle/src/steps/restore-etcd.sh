#!/bin/sh
# Makes a member's data from the snapshot on standard input. The arguments are etcdutl and its flags.
set -eu
umask 077
work=/var/lib/etcd/.restoring
rm -rf "$work"
mkdir -p "$work"
trap 'rm -rf "$work"' EXIT
cat >"$work/snapshot"
program=$1
shift
# With a later revision and no history, every watcher drops what it has cached.
"$program" snapshot restore "$work/snapshot" --data-dir "$work/data" --bump-revision 1000000000 --mark-compacted "$@"
mv -T "$work/data/member" /var/lib/etcd/member
