#!/bin/sh
# Runs mmdebstrap, which is $2, with the hook $1. Proxy settings come on standard input as NAME=VALUE lines.
set -eu
while IFS= read -r setting; do
    export "${setting?}"
done
export KUBEWRIGHT_HOOK="$1"
shift
exec "$@" </dev/null
