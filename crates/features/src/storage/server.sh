#!/bin/sh
# A host as an NFS server. $1 is what to do, and $2 our directory there.
set -eu
verb=$1 home=$2
shift 2
unit=nfs-kubewright.service
policy=/etc/firewalld/policies/kubewright-nfs.xml

listens() { grep -qs '^[ 0-9]*: [0-9A-F]*:0801 [0-9A-F:]* 0A ' /proc/net/tcp /proc/net/tcp6; }
refuse() {
    printf '%s\n' "$*" >&2
    exit 1
}

case $verb in
    survey)
        echo "machine $(uname -m)"
        # A container's kernel is not its own to load a module into.
        if ! systemd-detect-virt --container --quiet && { grep -qw nfsd /proc/filesystems || modinfo nfsd >/dev/null 2>&1; }; then
            echo 'has nfsd'
        fi
        if command -v exportfs >/dev/null; then echo 'has exportfs'; fi
        if listens && ! grep -qs '^[1-9]' /proc/fs/nfsd/threads; then echo 'has another-server'; fi
        theirs=$(find /etc/exports /etc/exports.d -name '*exports' ! -name kubewright.exports -type f -exec cat {} + 2>/dev/null | grep '^[[:space:]]*"\?/') || true
        if [ -n "$theirs" ] && ! grep -qs '^[1-9]' /proc/fs/nfsd/threads; then echo 'has dormant-exports'; fi
        { echo "$theirs" && cat /var/lib/nfs/etab 2>/dev/null; } | sed -nE 's/^\s*("(\/[^"]*)"|(\/\S*)).*/exported \2\3/p'
        ;;
    prepare-directory)
        # $2 is who gets a directory of root's that is empty, if there is a $3. Prints its owner and its group.
        [ "$(realpath -m -- "$1")" = "$1" ] || refuse "$1 goes through a link; export $(realpath -m -- "$1") itself"
        [ -d "$1" ] || [ -n "${3-}" ] || refuse "$1 is gone; put it back, or end its export with \`kubewright delete export\`"
        existing=$1
        until [ -e "$existing" ]; do existing=$(dirname -- "$existing"); done
        kind=$(stat -f -c %T -- "$existing")
        case $kind in
            overlay* | tmpfs | nfs*) refuse "$1 is on $kind, where file handles do not last; use a directory on a disk (in a container, under /var)" ;;
        esac
        (umask 022 && mkdir -p -- "$1")
        if [ -n "${3-}" ] && [ "$(stat -c %u -- "$1")" = 0 ] && [ -z "$(find "$1" -mindepth 1 -maxdepth 1 ! -name lost+found)" ]; then
            chown "$2:$2" -- "$1"
        fi
        stat -c '%u %g' -- "$1"
        ;;
    unexport) for target; do exportfs -u "$target" 2>/dev/null || true; done ;;
    start-ganesha)
        # $1 is the directory of its programs. It passes over an export that it cannot serve, and says so only in its log.
        mkdir -p "$home/recovery"
        journalctl --sync
        cursor=$(journalctl --lines 1 --show-cursor --quiet | sed -n 's/^-- cursor: //p')
        said() { journalctl --unit "$unit" --after-cursor "$cursor" --output cat --no-pager --quiet; }
        systemctl daemon-reload
        systemctl enable --quiet "$unit"
        running=$(readlink "/proc/$(systemctl show --property MainPID --value "$unit")/exe") || true
        if [ "$running" = "$(realpath "$1/bin/ganesha.nfsd")" ]; then systemctl reload "$unit"; else systemctl restart "$unit"; fi
        end=$(($(date +%s) + $2))
        until said | grep -q -e 'NFS SERVER INITIALIZED' -e 'Reread exports complete' -e 'Main process exited'; do
            [ "$(date +%s)" -lt "$end" ] || refuse "NFS-Ganesha did not start in $2 s: $(said | tail -n 5)"
            sleep 0.1
        done
        faults=$(said | grep -e ':\(CONFIG\|EXPORT\|FSAL\) :\(CRIT\|MAJ\)' -e ':FATAL' -e 'error while loading' -e 'Main process exited') || true
        [ -z "$faults" ] || refuse "$(echo "$faults" | sed 's/.*ganesha.nfsd-[0-9]*\[[^]]*\] //')"
        find "$home/programs" -mindepth 1 -maxdepth 1 ! -path "$1" -exec rm -r -- {} +
        ;;
    stop-ganesha)
        systemctl disable --quiet --now "$unit" 2>/dev/null || true
        rm -f "/etc/systemd/system/$unit"
        systemctl daemon-reload
        ;;
    open-firewall)
        # The arguments are addresses and subnets. A reload drops the operator's temporary rules, so it needs a reason.
        [ -d /etc/firewalld ] || exit 0
        wanted=$([ $# = 0 ] || {
            echo '<policy priority="-10" target="CONTINUE"><ingress-zone name="ANY"/><egress-zone name="HOST"/>'
            printf '<rule family="ipv4"><source address="%s"/><port protocol="tcp" port="2049"/><accept/></rule>\n' "$@"
            echo '</policy>'
        })
        [ "$wanted" != "$(cat "$policy" 2>/dev/null)" ] || exit 0
        mkdir -p "${policy%/*}"
        if [ -z "$wanted" ]; then rm "$policy"; else echo "$wanted" >"$policy"; fi
        ! systemctl is-active --quiet firewalld || firewall-cmd --quiet --reload
        ;;
    leave)
        rm -rf --one-file-system /etc/exports.d/kubewright.exports "$home/programs" "$home/recovery" "$home/ganesha.conf" "$home/exports.json"
        rmdir "$home" 2>/dev/null || true
        ;;
esac
