#!/bin/bash
# Builds pmwal and runs the benchmarks. `./dev bench --help` lists them.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=${PMWAL_BUILD_DIR:-$root/build}
# shellcheck source=tools/packages.sh
source "$root/tools/packages.sh"
# shellcheck source=tools/dependencies.sh
source "$root/tools/dependencies.sh"

need_packages "${HARNESS_PACKAGES[@]}" pgbackrest rclone openssl time strace
"$root/dev" build >&2
export PMWAL=$build/pmwal PYTHONPATH=$root/test

if [[ $# == 0 || " $*" == *" offsite"* ]]; then
    need_seaweedfs
fi

case ${1:-} in
patch | direct)
    [[ -n ${PATCHED_BINDIR:-} ]] || "$root/dev" patch >&2
    exec /usr/bin/python3 "$root/test/bench/${1/patch/core_patch}.py" "${@:2}"
    ;;
soak) exec /usr/bin/python3 "$root/test/bench/soak.py" "${@:2}" ;;
*) exec /usr/bin/python3 -m bench --output "$build" "$@" ;;
esac
