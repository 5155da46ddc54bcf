#!/bin/bash
# Builds the guest's kernel, initrd and root file system, unless they are cached, and prints their
# directory. The guest is the host's own Debian release, so that it runs what the host compiles.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${PMWAL_VM_CACHE:-${PMWAL_BUILD_DIR:-$here/../../build}/vm}
# shellcheck source=tools/dependencies.sh
source "$here/../../tools/dependencies.sh"

# A -dev package depends on exactly its own version of the library that it describes.
runtime_libraries() {
    dpkg-query -W -f '${Depends},' "${BUILD_PACKAGES[@]}" | tr ',' '\n' |
        awk '$1 ~ /^(lib|zlib)/ && $1 !~ /-dev$/ && $2 == "(=" { print $1 }' | sort -u
}

mapfile -t packages < <(runtime_libraries)
packages+=(
    linux-image-amd64 tiny-initramfs-core tiny-initramfs systemd-sysv udev dbus openssh-server
    postgresql ndctl daxctl e2fsprogs acl curl procps rclone
)

build() {
    local root=$1/root sources=() source
    for source in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
        [[ ! -s $source ]] || sources+=("$source")
    done
    mmdebstrap --quiet --variant=apt --include="${packages[*]}" \
        --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/locale/*' \
        --dpkgopt='path-exclude=/lib/modules/*/kernel/drivers/[gn][pe][ut]/*' \
        --dpkgopt='path-exclude=/lib/modules/*/kernel/drivers/media/*' \
        --dpkgopt='path-exclude=/lib/modules/*/kernel/sound/*' \
        --customize-hook="upload '$here/prepare_guest.sh' /tmp/prepare.sh" \
        --customize-hook="chroot \"\$1\" sh -eu /tmp/prepare.sh" \
        "" "$root" "${sources[@]}"
    cp "$root"/boot/vmlinuz-* "$1/kernel"
    cp "$root/boot/initrd" "$1/initrd"
    mke2fs -q -t ext4 -E lazy_itable_init=0 -d "$root" "$1/root.img" 4G
    rm -rf --one-file-system "$root"
}

recipe=$(echo "${packages[*]}" | cat - "$here/image.sh" "$here/prepare_guest.sh" | sha256sum)
mkdir -p "$cache"
image=$(realpath "$cache")/${recipe:0:12}
exec 9>"$cache/lock"
flock 9
if [[ ! -d $image ]]; then
    if ((EUID != 0)); then
        echo "Building the guest's image needs root: run sudo ./dev vm" >&2
        exit 2
    fi
    echo "Building the guest's image in $image" >&2
    # Not in the cache, which apt's unprivileged downloader may be unable to enter.
    work=$(mktemp -d /var/tmp/pmwal-image-XXXXXX)
    trap 'rm -rf --one-file-system "$work"' EXIT
    chmod 755 "$work"
    build "$work" >&2 9>&-
    rm -rf "$image.new"
    mv "$work" "$image.new"
    mv "$image.new" "$image"
fi
echo "$image"
