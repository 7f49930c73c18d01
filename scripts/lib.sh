# shellcheck shell=bash
# Shared by the scripts: installing what this machine lacks, and saying so.

say() { printf '%s\n' "$*" >&2; }

die() {
    say "error: $*"
    exit 1
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo -- "$@"; fi
}

PATH=$PATH:/usr/sbin:/sbin:${CARGO_HOME:-$HOME/.cargo}/bin

# Each argument is PROGRAM, or PROGRAM=PACKAGE where the names differ. A PROGRAM may be a file's path.
need() {
    local wanted missing=()
    for wanted; do
        command -v "${wanted%=*}" >/dev/null || [[ ${wanted%=*} == /* && -e ${wanted%=*} ]] || missing+=("${wanted#*=}")
    done
    ((${#missing[@]})) || return 0
    command -v apt-get >/dev/null || die "this needs ${missing[*]}, and can install them only with apt"
    say "installing with apt: ${missing[*]}"
    # Scripts that run side by side take turns. One source that is out of reach need not stop the rest.
    as_root flock /etc/apt apt-get -qq update || true
    as_root flock /etc/apt env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}" >/dev/null
}

need_rust() {
    if [[ $(uname -s) == Darwin ]]; then
        xcode-select --print-path >/dev/null 2>&1 || die "this needs a C compiler: run \`xcode-select --install\`"
    elif command -v apt-get >/dev/null; then
        need cc=build-essential /etc/ssl/certs/ca-certificates.crt=ca-certificates
    fi
    local wanted have
    wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    have=$(rustc --version 2>/dev/null | cut -d ' ' -f 2) || true
    if [[ -n $have ]] && printf '%s\n' "$wanted" "$have" | sort -V -C; then
        return
    fi
    if ! command -v rustup >/dev/null; then
        need curl
        say "installing rustup, from rustup.rs, into ${CARGO_HOME:-$HOME/.cargo}"
        curl --proto '=https' -fsS https://sh.rustup.rs | sh -s -- -y --no-modify-path --default-toolchain none
    fi
    say "installing Rust $wanted with rustup"
    rustup toolchain install "$wanted" --profile minimal --component clippy,rustfmt
    PATH=$(dirname "$(rustup which --toolchain "$wanted" cargo)"):$PATH
}

need_debian_roots() {
    need mmdebstrap /usr/share/keyrings/debian-archive-keyring.gpg=debian-archive-keyring gpg newuidmap=uidmap
}

need_docker() {
    need dockerd=docker.io iptables
    # Debian 13 packages the client by itself.
    need docker=docker-cli
}

# Installs conda-forge's packages, from $2 on, into the directory $1 of target/tools, if it is not there yet.
need_conda() {
    local directory=${CARGO_TARGET_DIR:-target}/tools/$1
    command -v micromamba >/dev/null || die "this needs micromamba, to install $2 from conda-forge"
    [[ -d $directory/bin ]] || micromamba create --quiet --yes --prefix "$(realpath -m "$directory")" --channel conda-forge "${@:2}"
}
