#!/bin/bash
# Run PostgreSQL's test suites against a patched build; ./dev patch calls this.
#
# usage: run_suites.sh SOURCE BUILD INSTALL FEATURE SUITE...
#   FEATURE  none, pmem_drain, buffer, overlap or remote: what to turn on in every server
#   SUITE    regress, or a directory or file of TAP tests, relative to SOURCE
#
# Under overlap and remote, the regression suite's commits wait for the pmwal that PMWAL names.
# The servers of TAP tests choose their own standbys, and none of those takes direct commit.
set -euo pipefail

source=$1 build=$2 install=$3 feature=$4
shift 4

case $feature in
none) setting= ;;
pmem_drain) setting="wal_sync_method = pmem_drain" ;;
# Relative to the data directory, so that each server has its own.
buffer) setting="wal_pmem_buffer_file = 'wal_buffer'" ;;
overlap | remote) setting="wal_direct_commit = $feature" ;;
*)
    echo "unknown feature \"$feature\"" >&2
    exit 2
    ;;
esac

# PostgreSQL refuses root, and another user may be unable to read the checkout: work on a copy.
tmp=$(mktemp -d -t pmwal-suites.XXXXXX)
cp -a "$install" "$tmp/postgresql"
cp "$build"/src/test/regress/{pg_regress,regress.so} "$tmp/postgresql/bin/"
mkdir "$tmp/source"
cp -a "$source"/{src,contrib} "$tmp/source/"
printf '%s\n' "$setting" "wal_complete_command = 'false'" >"$tmp/feature.conf"
[[ $setting != wal_direct_commit* ]] || cp "$PMWAL" "$tmp/postgresql/bin/"

run=(env -i "HOME=$tmp" LANG=C.UTF-8 "PATH=$tmp/postgresql/bin:/usr/bin:/bin"
    "LD_LIBRARY_PATH=$tmp/postgresql/lib" PMEM_IS_PMEM_FORCE=1 enable_injection_points=yes
    with_libpmem=yes with_icu=no
    "PG_REGRESS=$tmp/postgresql/bin/pg_regress" "REGRESS_SHLIB=$tmp/postgresql/bin/regress.so"
    "TEMP_CONFIG=$tmp/feature.conf" "INITDB_TEMPLATE=$tmp/template")
if ((EUID == 0)); then
    chown -R nobody: "$tmp"
    run=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups "${run[@]}")
fi
cd "$tmp"
"${run[@]}" initdb --auth=trust --no-sync --no-instructions --lc-messages=C template >/dev/null

# The server listens only on a socket in $tmp.
port=5432

# regress CONFIGURATION
regress() {
    local dir=$tmp/source/src/test/regress
    "${run[@]}" "PG_REGRESS_SOCK_DIR=$tmp" pg_regress --port=$port --outputdir="$tmp/regress" \
        --temp-instance="$tmp/regress-instance" --temp-config="$1" --bindir="$tmp/postgresql/bin" \
        --dlpath="$tmp/postgresql/bin" --inputdir="$dir" --schedule="$dir/parallel_schedule" |
        grep -v -e '^ok' -e '^# parallel group'
}

regress_with_pmwal() (
    cat feature.conf - >regress.conf <<<"synchronous_standby_names = pmwal"
    cat >pmwal.conf <<END
archive_dir = '$tmp/store'
primary_conninfo = 'host=$tmp port=$port'
END
    "${run[@]}" pmwal run -c pmwal.conf 2>pmwal.log &
    daemon=$!
    until "${run[@]}" pmwal status -c pmwal.conf --json 2>&1 | grep -q "\"mode\": *\"$feature\""; do
        sleep 1
    done && touch engaged &
    trap 'kill "$daemon" $! 2>/dev/null; wait' EXIT

    regress "$tmp/regress.conf" || exit
    [[ -e engaged ]] || echo "The mode $feature was never in effect" >&2
    [[ -e engaged ]]
)

# tap DIRECTORY FILE...
tap() (
    cd "$tmp/source/$1"
    shift
    # Each file gets its own directory, as under meson, so that several can run at once.
    "${run[@]}" prove --ext .pl --timer --jobs "$(nproc)" --exec "$tmp/run-one" "$@"
)
cat >run-one <<'END'
#!/bin/sh
out=$HOME/tap/$(basename "$PWD")/$(basename "$1" .pl)
mkdir -p "$out"
TESTDATADIR=$out/data TESTLOGDIR=$out/log exec perl -I "$HOME/source/src/test/perl" -I . "$1"
END
chmod 755 run-one

status=0
for suite; do
    echo "Running $suite${setting:+ with $setting}"
    case $suite in
    regress) if [[ -e postgresql/bin/pmwal ]]; then regress_with_pmwal; else regress "$tmp/feature.conf"; fi ;;
    # A file name may be a pattern.
    *.pl) (cd "source/${suite%/t/*}" && mapfile -t files < <(compgen -G "t/${suite##*/}" | sort) &&
        ((${#files[@]})) && tap "${suite%/t/*}" "${files[@]}") ;;
    *) tap "$suite" t ;;
    esac || status=1
done

if ((status == 0)); then
    rm -rf "$tmp"
else
    echo "The logs of the failed tests are in $tmp" >&2
fi
exit "$status"
