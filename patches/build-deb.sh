#!/bin/bash
# Packs an installed patched server as a Debian package, and prints its path last.
#
# usage: build-deb.sh INSTALL WORK OUTPUT_DIRECTORY
set -euo pipefail

install=$1 work=$2 output=$3
name=postgresql-18-pmwal
# The server finds its libraries and shared files beside its programs, wherever those are.
prefix=usr/lib/$name
stage=$work/stage

umask 022
rm -rf -- "$work"
install -d "$stage/usr/lib" "$stage/DEBIAN" "$work/debian"
cp -a "$install" "$stage/$prefix"
chmod -R u=rwX,go=rX "$stage"
install -D -m 644 "$work/../src/COPYRIGHT" "$stage/usr/share/doc/$name/copyright"

# dpkg-shlibdeps works only beside a debian/control. The server brings its own libpq.
echo "Source: $name" >"$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O --warnings=0 --ignore-missing-info -xlibpq5 \
    -l"$stage/$prefix/lib" "$stage/$prefix"/bin/* | sed 's/^shlibs:Depends=//')
patches=("$(dirname "${BASH_SOURCE[0]}")"/*.patch)
version=$("$install/bin/pg_config" --version | cut -d ' ' -f 2)+pmwal${#patches[@]}
architecture=$(dpkg --print-architecture)

(cd "$stage" && find usr -type f -exec md5sum {} + | sort -k 2) >"$stage/DEBIAN/md5sums"
cat >"$stage/DEBIAN/control" <<END
Package: $name
Version: $version
Architecture: $architecture
Maintainer: pmwal developers <pmwal@localhost>
Installed-Size: $(du -sk "$stage" | cut -f 1)
Depends: $libraries
Suggests: pmwal, postgresql-common
Section: database
Priority: optional
Description: PostgreSQL 18 with direct commit and support for persistent memory
 The server, its programs and its extensions, with pmwal's patches,
 in /$prefix.
 It shares no file with Debian's PostgreSQL, and creates and starts no cluster.
END

package=$output/${name}_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zzstd -z6 --build "$stage" "$package" >/dev/null
echo "$package"
