#!/bin/sh
# Installs the package $1 from the host's own repositories.
set -eu
# shellcheck source=/dev/null
. /etc/os-release
case " ${ID-} ${ID_LIKE-} " in
    *" debian "* | *" ubuntu "*)
        export DEBIAN_FRONTEND=noninteractive
        install() { apt-get -q -y -o DPkg::Lock::Timeout=300 --no-install-recommends install "$1"; }
        install "$1" 2>/dev/null || { apt-get -q update && install "$1"; }
        ;;
    *" suse "* | *" sles "*) ZYPP_LOCK_TIMEOUT=300 zypper --non-interactive install --no-recommends "$1" ;;
    *) dnf --assumeyes --setopt=install_weak_deps=False install "$1" ;;
esac
