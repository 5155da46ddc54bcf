#!/bin/bash
# Build PostgreSQL 18 with the patch series, and install it to build/postgresql/.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
work=$root/build/postgresql-work
# shellcheck source=/dev/null
source "$root/tools/packages.sh"

FEATURES=(pmem_drain buffer overlap remote relation_io cache all)

usage() {
    cat <<END
usage: ./dev patch [--source DIR] [--package] [--test] [--suites [SUITE...]] [--feature NAME]

  --source DIR    patch a copy of this PostgreSQL 18 tree instead of Debian's source
  --package       also build a Debian package, which installs beside Debian's server
  --test          also run the series' TAP tests and test/patch/
  --suites        also run PostgreSQL's own suites, once with each feature on and once with all;
                  SUITE is regress, or a directory or file of TAP tests in the source
                  (default: regress src/test/recovery)
  --feature NAME  run the suites only with this feature; may be repeated. NAME is one of
                  ${FEATURES[*]}
END
}

die() {
    echo "dev patch: $*" >&2
    exit 1
}

# Runs a command with its output in a log, and shows the end of that if it fails.
logged() {
    local log=$work/$1.log
    shift
    "$@" >"$log" 2>&1 && return
    tail -n 40 "$log" >&2
    die "$1 failed; the full output is in $log"
}

debian_mirror() {
    # shellcheck disable=SC2016
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
}

# Fetches Debian's signed source package through a private apt state, leaving the system's alone.
fetch() {
    local apt=$work/apt mirror
    need_packages debian-archive-keyring
    mirror=$(debian_mirror)
    if [[ -z $mirror ]]; then
        if ((EUID == 0)); then apt-get update -qq; else sudo apt-get update -qq; fi
        mirror=$(debian_mirror)
    fi
    [[ -n $mirror ]] || die "apt knows no Debian mirror; pass a PostgreSQL 18 tree with --source"

    echo "Fetching PostgreSQL 18"
    rm -rf "$apt"
    mkdir -p "$apt/lists/partial"
    echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror forky main" \
        >"$apt/sources.list"
    local options=(-o "Dir::Etc::sourcelist=$apt/sources.list" -o Dir::Etc::sourceparts=/dev/null
        -o "Dir::State::lists=$apt/lists" -o "Dir::Cache=$apt" -o Acquire::Retries=3)
    logged fetch apt-get "${options[@]}" update
    (cd "$apt" && logged fetch apt-get "${options[@]}" source --download-only postgresql-18)
    mv "$apt"/postgresql-18_*.orig.tar.bz2 "$work/postgresql.tar.bz2"
    rm -rf "$apt"
}

# Leaves the patched source in $work/src. Unchanged files keep their times, so little is rebuilt.
apply_series() {
    local stage=$work/stage stamp file
    stamp=$(cat "$root"/patches/*.patch | sha256sum)
    if [[ -n $source ]]; then
        stamp=
    elif [[ -f $work/stamp && $(<"$work/stamp") == "$stamp" ]]; then
        return
    fi

    rm -rf "$stage" "$work/stamp"
    mkdir "$stage"
    if [[ -n $source ]]; then
        rsync -a --chmod=u+w --exclude=/.git "$source/" "$stage/"
    else
        [[ -f $work/postgresql.tar.bz2 ]] || fetch
        tar -xf "$work/postgresql.tar.bz2" -C "$stage" --strip-components=1 --no-same-owner
    fi
    echo "Applying the series"
    for file in "$root"/patches/*.patch; do
        logged apply patch -p1 --forward --batch --no-backup-if-mismatch -d "$stage" -i "$file"
    done
    rsync -rlp --checksum --delete "$stage/" "$work/src/"
    rm -rf "$stage"
    echo "$stamp" >"$work/stamp"
}

# build NAME PREFIX MESON_OPTION...
build() {
    local dir=$work/$1 name=$1 prefix=$2
    shift 2
    echo "Building $prefix"
    # A relative run path lets the installation be copied to where another user can read it.
    # shellcheck disable=SC2016
    [[ -f $dir/build.ninja ]] ||
        logged "$name" meson setup "$dir" "$work/src" --prefix="$prefix" --libdir=lib \
            -Dauto_features=disabled -Dlibpmem=enabled -Dzlib=enabled -Ddebug=false \
            -Drpath=false '-Dc_link_args=-Wl,-rpath,$ORIGIN/../lib' "$@"
    logged "$name" ninja -C "$dir" -j "$(nproc)"
    logged "$name" meson install -C "$dir" --no-rebuild --only-changed
}

# The tests need assertions and injection points, which have no place in the installed server.
build_checked() {
    need_packages libipc-run-perl
    build checked "$work/checked-install" -Doptimization=0 -Dcassert=true -Dinjection_points=true
    logged checked ninja -C "$work/checked" -j "$(nproc)" install-test-files
}

run_suites() {
    "$root/test/patch/run_suites.sh" "$work/src" "$work/checked" "$work/checked-install" "$@"
}

source=
package=false
run_tests=false
suites=()
features=()
while (($#)); do
    case $1 in
    --source)
        (($# > 1)) || die "--source needs a directory"
        source=$2
        shift
        grep -qs "^AC_INIT(\[PostgreSQL\], \[18" "$source/configure.ac" ||
            die "\"$source\" is not a PostgreSQL 18 source tree"
        ;;
    --package) package=true ;;
    --test) run_tests=true ;;
    --suites)
        while (($# > 1)) && [[ $2 != -* ]]; do
            suites+=("$2")
            shift
        done
        ((${#suites[@]})) || suites=(regress src/test/recovery)
        ;;
    --feature)
        [[ $# -gt 1 && $2 != *" "* && " ${FEATURES[*]} " == *" $2 "* ]] ||
            die "--feature needs one of: ${FEATURES[*]}"
        features+=("$2")
        shift
        ;;
    -h | --help)
        usage
        exit
        ;;
    *)
        usage >&2
        exit 2
        ;;
    esac
    shift
done
((${#suites[@]} || !${#features[@]})) || die "--feature needs --suites"
((${#features[@]})) || features=("${FEATURES[@]}")

need_packages build-essential meson ninja-build pkg-config bison flex perl bzip2 patch rsync \
    libpmem-dev libreadline-dev zlib1g-dev liblz4-dev libzstd-dev libssl-dev libicu-dev
mkdir -p "$work"
apply_series
build release "$root/build/postgresql" -Doptimization=2 -Dreadline=enabled -Dlz4=enabled \
    -Dzstd=enabled -Dssl=openssl -Dicu=enabled

if $package; then
    need_packages dpkg-dev
    "$root/patches/build-deb.sh" "$root/build/postgresql" "$work/package" "$root/build"
fi
if $run_tests; then
    build_checked
    run_suites none src/test/pmem
    # The tests of a hand-over to a stock server need one, and are skipped without.
    stock=()
    if [[ -x /usr/lib/postgresql/18/bin/postgres ]] || command -v micromamba >/dev/null; then
        stock=(--postgres 18)
    fi
    "$root/dev" test "${stock[@]}" test/patch
fi
if ((${#suites[@]})); then
    build_checked
    logged pmwal "$root/dev" build
    export PMWAL=${PMWAL_BUILD_DIR:-$root/build}/pmwal
    status=0
    for feature in "${features[@]}"; do
        run_suites "$feature" "${suites[@]}" || status=1
    done
    exit "$status"
fi
