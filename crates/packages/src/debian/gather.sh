#!/bin/sh
# A hook for mmdebstrap, once it has unpacked packages into $2 without running anything of them.
# $1 is `status`, to list them where dpkg would have, or a file to pack them into as a repository for apt.
set -eu
cd "$2/var/cache/apt/archives"
for package in *.deb; do
    dpkg-deb -f "$package"
    printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' "$(echo "$package" | tr % _)" "$(wc -c <"$package")" "$(sha256sum <"$package" | cut -c 1-64)"
done >Packages
if [ "$1" = status ]; then
    mkdir -p "$2/var/lib/dpkg"
    mv Packages "$2/var/lib/dpkg/status"
else
    # apt would take `%3a` in a name for a colon.
    tar -c --transform 's/%/_/g' -f "$2/$1" Packages ./*.deb
fi
