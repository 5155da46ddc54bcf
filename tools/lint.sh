#!/bin/bash
# Runs every linter, even after one has failed. "./dev lint" installs them and calls this.
set -uo pipefail

if [[ $# -lt 1 || $# -gt 2 || ${2:---fix} != --fix ]]; then
    echo "usage: tools/lint.sh BUILD_DIRECTORY [--fix]" >&2
    exit 2
fi
build=$(realpath -- "$1")
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
failed=()

sources() {
    git ls-files --cached --others --exclude-standard -- "$@"
}

check() {
    local name=$1
    shift
    echo "== $name"
    "$@" || failed+=("$name")
}

# A file that the build does not compile, such as a fuzzer, borrows the flags of one that it does.
tidy() {
    printf '%s\n' "$@" | grep '\.c$' |
        xargs -d '\n' -n 1 -P "$(nproc)" clang-tidy --quiet -p "$build" 2>&1 |
        sed '/^[0-9]* warnings\? generated\.$/d'
}

mapfile -t c_files < <(sources '*.c' '*.h')
mapfile -t scripts < <(sources | xargs -d '\n' awk \
    'FNR == 1 { if (/^#!.*[\/ ](ba)?sh( |$)|^# shellcheck shell=/) print FILENAME; nextfile }')

if [[ ${2:-} == --fix ]]; then
    clang-format -i "${c_files[@]}"
    ruff check -q --fix-only
    ruff format -q
fi
check layers tools/check_layers.py .
check clang-format clang-format --dry-run -Werror "${c_files[@]}"
check "ruff format" ruff format -q --diff
check "ruff check" ruff check -q
check shellcheck shellcheck --external-sources "${scripts[@]}"
check clang-tidy tidy "${c_files[@]}"

if ((${#failed[@]})); then
    printf 'lint: %s failed\n' "${failed[@]}" >&2
    exit 1
fi
echo "lint: all clean"
