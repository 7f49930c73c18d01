#!/bin/sh
# Updates a host's own packages. Ours are no packages of its, and these must not arrive, or move, beside them.
set -eu
set -f
kept='kubelet kubeadm kubectl kubernetes-* cri-tools containerd containerd.io cri-o cri-o-* docker-ce docker.io moby-*'
# A run whose caller was killed goes on, and writes to no pipe that could break.
exec 9>/run/kubewright-update.lock
flock 9
log=/run/kubewright-update.log

patiently() {
    for _ in $(seq 60); do
        said=$("$@" 2>&1) && return
        echo "$said" | grep -qE 'Could not get lock|locked by another' || break
        sleep 5
    done
    echo "$said"
    return 1
}

with_apt() {
    export DEBIAN_FRONTEND=noninteractive NEEDRESTART_MODE=l
    pins=/run/kubewright-update.pins
    printf 'Package: %s\nPin: version *\nPin-Priority: -1\n\n' "$kept" >"$pins"
    [ ! -e /etc/apt/preferences ] || cat /etc/apt/preferences >>"$pins"
    set -- -q -y -o DPkg::Lock::Timeout=300 -o Dir::Etc::Preferences="$pins" -o Dpkg::Options::=--force-confold
    # Neither of the first two waits for unattended upgrades to let go of their locks.
    patiently dpkg --force-confold --configure --pending &&
        patiently apt-get "$@" -o APT::Update::Error-Mode=any update &&
        apt-get "$@" --with-new-pkgs upgrade
}

with_zypper() {
    export ZYPP_LOCK_TIMEOUT=300
    # The operator's locks and ours, in a file that zypper is shown in place of its own.
    locks=/run/kubewright-update.locks
    touch /etc/zypp/locks
    cp /etc/zypp/locks "$locks"
    for name in $kept; do
        printf '\ntype: package\nmatch_type: glob\ncase_sensitive: on\nsolvable_name: %s\n' "$name"
    done >>"$locks"
    # shellcheck disable=SC2016 # the inner shell expands it
    unshare --mount sh -c 'mount --bind "$1" /etc/zypp/locks && zypper --non-interactive refresh || exit
        # 103 asks to be run again, and 102 for a reboot.
        status=103
        while [ "$status" = 103 ]; do zypper --non-interactive update; status=$?; done
        [ "$status" = 0 ] || [ "$status" = 102 ]' update "$locks"
}

# shellcheck source=/dev/null
. /etc/os-release
case " ${ID-} ${ID_LIKE-} " in
    *" debian "* | *" ubuntu "*) with_apt ;;
    *" suse "* | *" sles "*) with_zypper ;;
    *) dnf --assumeyes --refresh --exclude="$(echo "$kept" | tr ' ' ,)" upgrade ;;
esac >"$log" 2>&1 </dev/null 9>&- || {
    tail -n 15 "$log" >&2
    exit 1
}
