# shellcheck shell=bash disable=SC2034
# The Debian packages that ./dev installs, by purpose.

BUILD_PACKAGES=(
    build-essential cmake ninja-build pkg-config
    libpq-dev libev-dev libsystemd-dev libssl-dev libmicrohttpd-dev
    libpmem-dev libpmem2-dev libndctl-dev libdaxctl-dev libnuma-dev
    libprotobuf-c-dev protobuf-c-compiler libjansson-dev libyaml-dev
    libisal-dev libzstd-dev liblz4-dev zlib1g-dev
    libcmocka-dev
)

# What test/harness needs to run a server.
HARNESS_PACKAGES=(postgresql python3 python3-psycopg2)

TEST_PACKAGES=(
    systemd man-db python3-yaml
    python3-pytest python3-pytest-xdist python3-pytest-timeout
    zstd lz4 gzip openssl pgbackrest rclone strace
)

# What Patroni imports. etcd is only unpacked, since its package starts a service.
PATRONI_PACKAGES=(python3-pip python3-etcd python3-dateutil python3-psutil python3-urllib3)
# The oldest that docs/patroni.md allows.
PATRONI_VERSION=3.3.2

MODEL_PACKAGES=(spin build-essential python3)

CHAOS_PACKAGES=(e2fsprogs mount)

FUZZ_PACKAGES=(clang libclang-rt-dev)

LINT_PACKAGES=(git clang-format clang-tidy shellcheck python3-venv)
RUFF_VERSION=0.17.8
