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
