#!/bin/bash
# Runs the tests in this directory, in QEMU. Arguments go to pytest.
#
# PMWAL names the program to test; without it, this builds one. PMWAL_VM_CACHE names another
# directory than build/vm/ for the guest's image.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/../.."
# shellcheck source=tools/packages.sh
source tools/packages.sh
# shellcheck source=tools/dependencies.sh
source tools/dependencies.sh

need_packages "${BUILD_PACKAGES[@]}" "${HARNESS_PACKAGES[@]}" "${TEST_PACKAGES[@]}" \
    qemu-system-x86 qemu-utils mmdebstrap e2fsprogs openssh-client socat

if [[ -z ${PMWAL:-} ]]; then
    ./dev build
    export PMWAL=${PMWAL_BUILD_DIR:-$PWD/build}/pmwal
fi
test/vm/image.sh >/dev/null

# Each file boots its own guest, and a guest keeps one core busy.
exec /usr/bin/python3 -m pytest -o testpaths=test/vm -o timeout=900 \
    -n "$(($(nproc) < 4 ? $(nproc) : 4))" --dist loadfile "$@"
