#!/bin/bash
# Run PostgreSQL's test suites against a patched build; ./dev patch calls this.
#
# usage: run_suites.sh SOURCE BUILD INSTALL FEATURE SUITE...
#   FEATURE  what to turn on in every server: none, pmem_drain, buffer, overlap, remote,
#            relation_io, cache, or all together
#   SUITE    regress, or a directory or file of TAP tests, relative to SOURCE
#
# Under overlap, remote and all, the regression suite's commits wait for the pmwal that PMWAL names.
# The servers of TAP tests choose their own standbys, and none of those takes direct commit.
set -euo pipefail

source=$1 build=$2 install=$3 feature=$4
shift 4

# Few shared buffers make the servers read and write their files. Scans would then be synchronized,
# which changes the order of rows.
few_buffers=("shared_buffers = 2MB" "synchronize_seqscans = off")

parts=("$feature")
[[ $feature != all ]] || parts=(pmem_drain buffer remote relation_io cache)
settings=("wal_complete_command = 'false'")
direct_mode=
# Paths are relative to the data directory, so that each server has its own file.
for part in "${parts[@]}"; do
    case $part in
    none) ;;
    pmem_drain) settings+=("wal_sync_method = pmem_drain") ;;
    buffer) settings+=("wal_pmem_buffer_file = 'wal_buffer'") ;;
    overlap | remote) settings+=("wal_direct_commit = $part") direct_mode=$part ;;
    relation_io) settings+=("pmem_relation_io = on" "${few_buffers[@]}") ;;
    cache)
        settings+=("pmem_cache_file = 'pmem_cache'" "pmem_cache_size = 16MB"
            "debug_pmem_cache_check = on" "${few_buffers[@]}")
        ;;
    *)
        echo "unknown feature \"$feature\"" >&2
        exit 2
        ;;
    esac
done

# PostgreSQL refuses root, and another user may be unable to read the checkout: work on a copy.
tmp=$(mktemp -d -t pmwal-suites.XXXXXX)
cp -a "$install" "$tmp/postgresql"
cp "$build"/src/test/regress/{pg_regress,regress.so} "$tmp/postgresql/bin/"
mkdir "$tmp/source"
cp -a "$source"/{src,contrib} "$tmp/source/"
printf '%s\n' "${settings[@]}" >"$tmp/feature.conf"
[[ -z $direct_mode ]] || cp "$PMWAL" "$tmp/postgresql/bin/"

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
    until "${run[@]}" pmwal status -c pmwal.conf --json 2>&1 |
        grep -q "\"mode\": *\"$direct_mode\""; do
        sleep 1
    done && touch engaged &
    trap 'kill "$daemon" $! 2>/dev/null; wait' EXIT

    regress "$tmp/regress.conf" || exit
    [[ -e engaged ]] || echo "The mode $direct_mode was never in effect" >&2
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

run_suite() {
    case $1 in
    regress)
        if [[ -n $direct_mode ]]; then regress_with_pmwal; else regress "$tmp/feature.conf"; fi
        ;;
    # A file name may be a pattern.
    *.pl) (cd "source/${1%/t/*}" && mapfile -t files < <(compgen -G "t/${1##*/}" | sort) &&
        ((${#files[@]})) && tap "${1%/t/*}" "${files[@]}") ;;
    *) tap "$1" t ;;
    esac
}

uses() {
    [[ " ${parts[*]} " == *" $1 "* ]]
}

# A mapping leaves no trace in the log, so look for one while the servers run.
watch_for_mapping() {
    until grep -qs " $tmp/.*/base/[0-9]*/[0-9]" /proc/[0-9]*/maps; do
        sleep 0.2
    done
    touch mapped
}

cache_had_hit() {
    find "$tmp" -name '*.log' -newer began -exec cat {} + |
        grep -ac 'first hit in the persistent memory cache matches' >/dev/null
}

# Both features fall back to plain reads and writes, with which every suite would pass.
run_suite_in_effect() (
    rm -f mapped
    touch began
    if uses relation_io; then
        watch_for_mapping &
        watcher=$!
        trap 'kill "$watcher" 2>/dev/null || :' EXIT
    fi
    run_suite "$1" || exit
    if uses relation_io && [[ ! -e mapped ]]; then
        echo "No relation file was ever mapped" >&2
        exit 1
    elif uses cache && ! cache_had_hit; then
        echo "The cache never had a hit" >&2
        exit 1
    fi
)

status=0
for suite; do
    echo "Running $suite with the feature \"$feature\""
    run_suite_in_effect "$suite" || status=1
done

if ((status == 0)); then
    rm -rf "$tmp"
else
    echo "The logs of the failed tests are in $tmp" >&2
fi
exit "$status"
