# shellcheck shell=bash
# Installs missing Debian packages. Source it, then call need_packages.

need_packages() {
    local package missing=() sudo=()
    if ! command -v dpkg-query >/dev/null; then
        echo "Not a Debian system; assuming that these are installed: $*" >&2
        return 0
    fi
    for package in "$@"; do
        if [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" != installed ]; then
            missing+=("$package")
        fi
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" -eq 0 ] || sudo=(sudo)
    echo "Installing: ${missing[*]}" >&2
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq \
        -o DPkg::Lock::Timeout=300 --no-install-recommends "${missing[@]}" >&2
}

# need_program PROGRAM PACKAGE DIRECTORY puts one program on PATH without installing its package,
# for packages that would start a server.
need_program() {
    local path=usr/bin/$1 package=$2 directory=$3 sudo=()
    PATH=$PATH:$directory/usr/bin
    ! command -v "$1" >/dev/null || return 0
    [ "$(id -u)" -eq 0 ] || sudo=(sudo)
    echo "Fetching $1 from the package $package" >&2
    apt-cache show "$package" >/dev/null 2>&1 || "${sudo[@]}" apt-get update -qq
    mkdir -p "$directory"
    (cd "$directory" && apt-get download -qq "$package")
    dpkg-deb --fsys-tarfile "$directory/$package"_*.deb | tar -x -C "$directory" "./$path"
    rm "$directory/$package"_*.deb
}

# Sets PMWAL_WEED to SeaweedFS's program, the S3 server of the tests. Debian does not have it.
need_seaweedfs() {
    # Not in the checkout, which the user that runs the servers may be unable to enter.
    local servers=/var/tmp/pmwal-servers-$UID
    [[ -z ${PMWAL_WEED:-} ]] || return 0
    export PMWAL_WEED=$servers/seaweedfs/bin/weed
    if ! install -d -m 755 "$servers" || [[ -L $servers || ! -O $servers ]]; then
        echo "$servers must be a directory of your own" >&2
        return 2
    elif [[ -x $PMWAL_WEED ]]; then
        return 0
    elif ! command -v micromamba >/dev/null; then
        echo "SeaweedFS is not installed: install micromamba, or set PMWAL_WEED" >&2
        return 2
    fi
    micromamba create -q -y -p "$servers/seaweedfs" -c conda-forge seaweedfs >&2
}
