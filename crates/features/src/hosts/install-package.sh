#!/bin/sh
# Installs the package $1 from the host's own repositories. With a $2, a repository for apt comes on
# standard input as a tar archive, and is the only one.
set -eu
export DEBIAN_FRONTEND=noninteractive
on_debian=$1 on_suse=$1 on_rhel=$1
case $1 in
    # Debian 12's firewalld cannot start without /etc/protocols, and does not ask for it.
    firewalld) on_debian='firewalld netbase' ;;
    nfs-server) on_debian=nfs-kernel-server on_suse=nfs-kernel-server on_rhel=nfs-utils ;;
esac
# shellcheck disable=SC2086 # one package a word
install() { apt-get -q -y -o DPkg::Lock::Timeout=300 --no-install-recommends install $on_debian "$@"; }

if [ -n "${2-}" ]; then
    directory=$(mktemp -d /var/tmp/kubewright-packages.XXXXXX)
    trap 'rm -r "$directory"' EXIT
    tar -x -m -f - -C "$directory"
    chmod 755 "$directory"
    mkdir -p "$directory/lists/partial"
    echo "deb [trusted=yes] file:$directory ./" >"$directory/sources.list"
    # The host's own lists and caches stay as they are.
    set -- -o Dir::Etc::SourceList="$directory/sources.list" -o Dir::Etc::SourceParts=/dev/null \
        -o Dir::State::Lists="$directory/lists" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=
    apt-get -q "$@" update
    install "$@"
    exit
fi

# shellcheck source=/dev/null
. /etc/os-release
case " ${ID-} ${ID_LIKE-} " in
    *" debian "* | *" ubuntu "*) install 2>/dev/null || { apt-get -q update && install; } ;;
    *" suse "* | *" sles "*) ZYPP_LOCK_TIMEOUT=300 zypper --non-interactive install --no-recommends "$on_suse" ;;
    *) dnf --assumeyes --setopt=install_weak_deps=False install "$on_rhel" ;;
esac
