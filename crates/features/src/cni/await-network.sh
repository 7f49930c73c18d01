#!/bin/sh
# $1 is the payload's folder, $2 the DNS Service's address and port, $3 how many other nodes there are,
# $4 the seconds to wait and $5 the cluster's domain. The rest are its families: -4 or -6.
set -eu
programs=$1/bin peers=$3 end=$(($(date +%s) + $4))
"$programs/kubewright-agent" await-dns "$2" "kubernetes.default.svc.$5" --seconds "$4"
shift 5
for family; do
    until [ "$("$programs/ip" "$family" route show proto 107 | wc -l)" -ge "$peers" ]; do
        if [ "$(date +%s)" -gt "$end" ]; then
            echo "DNS answers, but the kubewright-network pod has not set a route to every other node" >&2
            exit 1
        fi
        sleep 0.1
    done
done
