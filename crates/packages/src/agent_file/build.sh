#!/bin/sh
# Builds /source/agent, in a container of Rust's official image, for the architecture that Debian calls $1 and Rust $2.
set -eu
cd /source
sed -i 's|^members = .*|members = ["crates/agent"]|' Cargo.toml

target=$2-unknown-linux-gnu
if [ "$(uname -m)" != "$2" ]; then
    [ -d "$(rustc --print target-libdir --target "$target")" ] || rustup target add "$target"
    command -v "$2-linux-gnu-gcc" || { apt-get -q update &&
        apt-get -q -y --no-install-recommends install "gcc-$(echo "$2" | tr _ -)-linux-gnu" "libc6-dev-$1-cross"; }
fi

# The compiler needs most of a gigabyte for the largest crates, and the machine may run the user's containers too.
jobs=$(($(sed -n 's/^MemAvailable: *\([0-9]*\).*/\1/p' /proc/meminfo) / 750000))
[ "$jobs" -le "$(nproc)" ] || jobs=$(nproc)
# The lock file's versions hold. It only loses the crates that the agent does not use.
cargo build --quiet --profile agent --jobs "$((jobs > 0 ? jobs : 1))" --target "$target" \
    --config "target.$target.linker='$2-linux-gnu-gcc'"
mv "target/$target/agent/kw-agent" agent
