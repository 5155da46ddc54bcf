#!/bin/bash
# Builds the Debian package into the build directory, and prints its path last.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
output=$(realpath -m -- "${PMWAL_BUILD_DIR:-$root/build}")
work=$output/package
stage=$work/stage
# shellcheck source=tools/packages.sh
source "$root/tools/packages.sh"
# shellcheck source=tools/dependencies.sh
source "$root/tools/dependencies.sh"

stage_files() {
    CFLAGS="-D_FORTIFY_SOURCE=2 -ffile-prefix-map='$root'=." LDFLAGS=-Wl,-z,relro,-z,now \
        cmake -S "$root" -B "$work/build" -G Ninja --log-level=WARNING -DCMAKE_INSTALL_PREFIX=/usr
    cmake --build "$work/build" --target pmwal --parallel "$(nproc)"
    rm -rf -- "$stage"
    DESTDIR=$stage cmake --install "$work/build" >/dev/null
    install -d "$stage/DEBIAN"
    strip --strip-debug "$stage/usr/bin/pmwal"
    gzip -9n "$stage"/usr/share/man/man?/*
    install -m 644 "$root/LICENSE" "$stage/usr/share/doc/pmwal/copyright"
}

# dpkg-shlibdeps works only beside a debian/control, though it needs nothing from it.
needed_libraries() (
    mkdir -p "$work/debian"
    cd "$work"
    echo 'Source: pmwal' >debian/control
    dpkg-shlibdeps -O "$stage/usr/bin/pmwal" | sed 's/^shlibs:Depends=//'
)

(($# == 0)) || {
    echo "usage: ./dev package" >&2
    exit 2
}
need_packages "${BUILD_PACKAGES[@]}" dpkg-dev
umask 022
stage_files

version=$("$stage/usr/bin/pmwal" --version | cut -d ' ' -f 2)
architecture=$(dpkg --print-architecture)
libraries=$(needed_libraries)
size=$(du -sk "$stage" | cut -f 1)
sums=$(cd "$stage" && find usr -type f -exec md5sum {} + | sort -k 2)

install -m 755 "$root"/packaging/debian/{postinst,prerm,postrm} "$stage/DEBIAN"
install -m 644 "$root"/packaging/debian/{conffiles,triggers} "$stage/DEBIAN"
echo "$sums" >"$stage/DEBIAN/md5sums"
sed -e "s/@VERSION@/$version/; s/@ARCHITECTURE@/$architecture/" \
    -e "s/@SIZE@/$size/; s/@LIBRARIES@/$libraries/" \
    "$root/packaging/debian/control" >"$stage/DEBIAN/control"

package=$output/pmwal_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$stage" "$package" >/dev/null
echo "$package"
