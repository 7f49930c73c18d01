#!/bin/sh
# A probe, for busybox. Each argument is `peer ADDRESS:PORT NODE`, `dns ADDRESS` or `port ADDRESS:PORT`.
twice() { timeout 2 "$@" >/dev/null 2>&1 || timeout 3 "$@" >/dev/null 2>&1; }
domain=$(sed -n 's/^search [^ ]* \(svc\.[^ ]*\).*/\1/p' /etc/resolv.conf)

try() {
    case $1 in
        peer)
            if ! twice wget -q -O /dev/null "http://$2/small"; then
                echo "unreachable $3"
            elif ! twice wget -q -O /dev/null "http://$2/large"; then
                echo "only-small $3"
            fi
            ;;
        dns) if twice nslookup "kubernetes.default.$domain" "$2"; then echo dns-pod-answers; fi ;;
        port)
            # One of busybox's two kinds of nc says why only with -v, which the other does not take.
            host=$(echo "${2%:*}" | tr -d '[]')
            if { nc -w 1 "$host" "${2##*:}" || nc -v -w 1 "$host" "${2##*:}"; } </dev/null 2>&1 | grep -q 'Connection refused'; then
                echo "refused $2"
            fi
            ;;
    esac
}

for task; do
    # shellcheck disable=SC2086 # its words are the arguments
    (set -f; try $task) &
done
[ -z "$domain" ] || twice nslookup "kubernetes.default.$domain" || echo dns-service-fails
wait
echo "done"
