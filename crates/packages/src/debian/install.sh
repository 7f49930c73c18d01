#!/bin/sh
# Installs the packages named as arguments in a container of Debian's official image.
# Proxy settings, which may hold a password, come on standard input as NAME=VALUE lines.
set -eu
while IFS= read -r setting; do
    export "${setting?}"
done
export DEBIAN_FRONTEND=noninteractive
apt-get -q update
apt-get -q -y --no-install-recommends install "$@"
apt-get clean
rm -rf /var/lib/apt/lists/*
