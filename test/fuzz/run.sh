#!/bin/bash
# Builds the fuzzers with AddressSanitizer and UndefinedBehaviorSanitizer, and runs each in turn.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=${PMWAL_BUILD_DIR:-$root/build}/fuzz
# shellcheck source=tools/packages.sh
source "$root/tools/packages.sh"
# shellcheck source=tools/dependencies.sh
source "$root/tools/dependencies.sh"

usage() {
    cat >&2 <<'END'
usage: test/fuzz/run.sh [--seconds N] [TARGET...]

Without --seconds, a short pass from the seeds alone, with a fixed random seed.
With it, each target runs that long, and keeps its corpus for the next run.
A target is the NAME of a test/fuzz/fuzz_NAME.c. The default is all of them.
END
    exit 2
}

seconds=
if [[ ${1:-} == --seconds ]]; then
    [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || usage
    seconds=$2
    shift 2
fi
targets=("$@")
if (($# == 0)); then
    mapfile -t targets < <(basename -s .c "$root"/test/fuzz/fuzz_*.c | cut -d_ -f2-)
fi
for target in "${targets[@]}"; do
    [[ -f $root/test/fuzz/fuzz_$target.c ]] || usage
done

need_packages "${BUILD_PACKAGES[@]}" "${FUZZ_PACKAGES[@]}"
cmake -S "$root" -B "$build" -G Ninja --log-level=WARNING -DCMAKE_C_COMPILER=clang \
    -DPMWAL_FUZZ=ON -DPMWAL_SANITIZE=address,undefined -DCMAKE_BUILD_TYPE=Debug \
    -DCMAKE_C_FLAGS='-O1 -fsanitize=fuzzer-no-link' >/dev/null
cmake --build "$build" --parallel "$(nproc)" --target "${targets[@]/#/fuzz_}"

# One file for each string in the unit tests, and the sample settings.
seed_text() {
    local number=0 text
    while IFS= read -r text; do
        number=$((number + 1))
        printf '%b' "${text:1:-1}" >"$1/test-$number" 2>/dev/null
    done < <(grep -ohE '"([^"\\]|\\.)+"' "$root"/test/unit/test_*.c |
        sort -u)
    cp "$root"/conf/*.conf "$1"
}

# The targets work on real files, and a sync on a disk would take all their time.
scratch=$(mktemp -d -p /dev/shm pmwal-fuzz-XXXXXX)
trap 'rm -rf "$scratch"' EXIT
status=0
for target in "${targets[@]}"; do
    if [[ $seconds ]]; then
        corpus=$build/corpus/$target
        limits=(-max_total_time="$seconds")
    else
        corpus=$scratch/corpus-$target
        limits=(-seed=1 -runs=200000 -max_total_time=10)
    fi
    mkdir -p "$corpus"
    [[ $target != text ]] || seed_text "$corpus"
    log=$build/$target.log
    if PMWAL_TEST_DIR=$scratch PMWAL_FUZZ_CORPUS=$corpus "$build/test/fuzz/fuzz_$target" "$corpus" \
        "${limits[@]}" -max_len=8192 -timeout=60 -entropic_scale_per_exec_time=1 \
        -artifact_prefix="$build/$target-" 2>"$log"; then
        echo "$target: $(tail -n 1 "$log"), $(grep -o 'cov: [0-9]*' "$log" | tail -n 1)"
    else
        grep -v '^#[0-9]*	' "$log" | tail -n 60
        echo "$target: FAILED. Replay with: $build/test/fuzz/fuzz_$target FILE" >&2
        status=1
    fi
done
exit $status
