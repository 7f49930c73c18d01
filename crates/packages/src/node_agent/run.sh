#!/bin/sh
# Written by kubewright. Runs the agent beside it on the libraries beside it, where there are any.
for loader in "${0%/*}"/ld-*; do
    [ ! -e "$loader" ] || exec "$loader" --library-path "${0%/*}" "${0%/*}/kubewright-agent" "$@"
done
exec "${0%/*}/kubewright-agent" "$@"
