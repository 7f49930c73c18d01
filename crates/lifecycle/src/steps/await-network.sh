#!/bin/sh
# $1 is the payload's folder, $2 the DNS Service's address, $3 how many other nodes there are, and
# $4 the seconds to wait.
set -eu
end=$(($(date +%s) + $4))
"$1/bin/kubewright-agent" await-dns "$2:53" kubernetes.default.svc.cluster.local --seconds "$4"
until [ "$("$1/bin/ip" route show proto 107 | wc -l)" -ge "$3" ]; do
    if [ "$(date +%s)" -gt "$end" ]; then
        echo "DNS answers, but the kubewright-network pod has not set a route to every other node" >&2
        exit 1
    fi
    sleep 0.1
done
