"""The patched PostgreSQL on real DAX, where libpmem needs no forcing, through a killed QEMU."""

import os
import re
import subprocess
from pathlib import Path

import psycopg2
import pytest
from patched_servers import (
    BIN,
    DAX,
    DISK,
    RESTING_PAGES,
    TIMEOUT,
    BusyFiles,
    Server,
    start_cached,
    start_mapped,
)
from test_nvdimm import sector_of

from harness import system, wait_until
from harness.durability import Counters

PMWAL_CONF = f"{DISK}/pmwal.conf"


@pytest.fixture(scope="module")
def installed(guest):
    if bindir := os.environ.get("PATCHED_BINDIR"):
        prefix = Path(bindir).parent
    else:
        subprocess.run([system.REPOSITORY / "dev", "patch"], check=True)
        prefix = system.REPOSITORY / "build" / "postgresql"
    for part in ("bin", "lib", "share"):
        guest.copy_in(prefix / part, f"/opt/postgresql/{part}")
    guest.install_pmwal()
    assert (guest.make_disk(), guest.make_fsdax()) == (DISK, DAX)
    guest.run(
        f"""
        {BIN}/initdb -D {DISK}/template -A trust --no-locale --no-sync --wal-segsize=1 \\
            -c shared_buffers=16MB -c listen_addresses=127.0.0.1 -c unix_socket_directories= \\
            -c wal_buffers=2MB
        """,
        user="postgres",
    )
    return guest


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("no_drain", "wal_sync_method = pmem_drain"),
        ("no_buffer", f"wal_pmem_buffer_file = '{DISK}/wal_buffer'"),
        ("no_cache", f"pmem_cache_file = '{DISK}/cache'\npmem_cache_size = 1MB"),
    ],
)
def test_an_ordinary_disk_is_refused(installed, name, setting):
    result = Server(installed, name, 5440).create(setting).start(check=False)
    assert result.returncode != 0
    assert "is not on persistent memory" in result.stdout


def list_bad_block(guest, file, offset):
    """Until the next boot. The file must stay, or another one may get the block."""
    guest.run(f"echo {sector_of(guest, file, offset)} 1 >/sys/block/pmem0/badblocks")


def test_a_bad_block_in_the_buffer_is_reported_and_a_new_file_avoids_it(installed):
    file = f"{DAX}/poisoned"
    server = Server(installed, "poisoned", 5444).create(f"wal_pmem_buffer_file = '{file}'")
    server.start()
    server.stop("fast")
    list_bad_block(installed, file, 1_000_000)

    server.start()
    server.stop("fast")
    assert "Could not access all of the file" in server.log()

    server.run(f"mv {file} {file}.bad")
    server.start()
    server.run(f"test -e {server.data}/pg_wal/pmem_buffer_in_use")
    server.stop("fast")


def test_a_risen_shutdown_count_is_found_through_the_kernel(installed):
    """QEMU's NVDIMM has no count, so a directory with one is mounted over its own."""
    nfit = "/sys/bus/nd/devices/nmem0/nfit"
    installed.run(f"mount -t tmpfs -o mode=755 tmpfs {nfit}; echo 3 >{nfit}/dirty_shutdown")
    server = Server(installed, "unsafe", 5445).create(f"wal_pmem_buffer_file = '{DAX}/unsafe'")
    server.start()
    server.stop("immediate")
    installed.run(f"echo 4 >{nfit}/dirty_shutdown")

    result = server.start(check=False)
    installed.run(f"umount {nfit}")
    assert result.returncode != 0
    assert "count of unsafe shutdowns went from 3 to 4" in result.stdout


def test_a_bad_block_makes_the_page_cache_only_colder(installed):
    server = start_cached(installed, "bad_cache", 5448, "8MB")
    server.stop("fast")
    found = installed.run(f"grep -abo 'at rest' {DAX}/bad_cache").stdout.splitlines()
    # Several, since a copy may be out of use.
    for line in found[::100]:
        list_bad_block(installed, f"{DAX}/bad_cache", int(line.split(":")[0]))

    server.start()
    assert server.value("SELECT sum(value) FROM resting") == RESTING_PAGES
    assert server.value("SELECT active FROM pmem_cache") is False
    server.stop("fast")
    assert "terminated by signal" not in server.log()


def test_relation_io_gives_the_stock_errors_for_a_bad_block_and_a_full_device(installed):
    server = start_mapped(installed, "failing", 5449, "bgwriter_lru_maxpages = 0")
    server.sql("CREATE TABLE bad AS SELECT 1; CREATE TABLE sparse AS SELECT '' AS filler")
    bad, sparse = server.file_of("bad"), server.file_of("sparse")
    server.stop("fast")
    list_bad_block(installed, bad, 0)
    # As a sparse copy leaves empty pages.
    server.run(f"truncate -s 1M {sparse}")
    server.start()

    with pytest.raises(psycopg2.Error, match="could not read blocks .*: Input/output error"):
        server.sql("TABLE bad")

    server.sql("VACUUM (TRUNCATE off, DISABLE_PAGE_SKIPPING) sparse")
    insert = "INSERT INTO sparse SELECT repeat('x', 1000) FROM generate_series(1, {})"
    try:
        # Each fails once the space is gone.
        server.run(f"fallocate -l 1G {DAX}/ballast || :; cat /dev/zero >{DAX}/ballast2 || :")
        server.sql(insert.format(700))
        with pytest.raises(psycopg2.Error, match="checkpoint request failed"):
            server.sql("CHECKPOINT")
        with pytest.raises(psycopg2.errors.DiskFull, match="could not extend file"):
            server.sql(insert.format(2000))
    finally:
        server.run(f"rm -f {DAX}/ballast*; sync")
    server.sql("CHECKPOINT")
    assert server.value("SELECT count(*) FROM sparse") == 701
    server.stop("fast")
    assert re.search("could not write blocks .*: No space left on device", server.log())
    assert "terminated by signal" not in server.log()


def start_pmwal(guest, settings=PMWAL_CONF):
    unit = f"--unit=pmwal-{Path(settings).stem}"
    guest.run(["systemd-run", unit, "--collect", "--uid=postgres", "pmwal", "run", "-c", settings])


def boot_again(guest):
    guest.boot()
    guest.wait_until(f"mountpoint -q {DISK} && mountpoint -q {DAX}")
    # In the new boot, another server may get the process number that a stale lock file names.
    guest.run(f"rm -f {DISK}/*/postmaster.pid")


class RemotePair:
    """A primary under wal_direct_commit = remote, with a lazy WAL writer, and a ring on DAX."""

    def __init__(self, guest, name, port, *settings):
        self.guest = guest
        self.name = name
        self.settings = f"{DISK}/{name}.conf"
        self.server = Server(guest, name, port).create(
            "wal_direct_commit = remote",
            f"wal_complete_command = '/usr/local/bin/pmwal complete-wal -c {self.settings} %p'",
            "synchronous_standby_names = pmwal",
            "wal_writer_delay = 10s",
            *settings,
        )
        self.server.start()
        self.conninfo, self.sql = self.server.conninfo, self.server.sql
        self.sql("SET synchronous_commit = local; CREATE EXTENSION direct_commit")

    def path(self):
        """The walsender's pid, the sender, the reason, and how often backends have sent."""
        query = "SELECT pid, sender, reason, backend_sends FROM pg_stat_direct_commit()"
        return wait_until(lambda: self.sql(f"{query} WHERE mode = 'remote'"), "remote", TIMEOUT)[0]

    def start_pmwal(self, options=""):
        source = f"host=127.0.0.1 port={self.server.port} user=postgres {options}"
        self.guest.write(
            self.settings,
            f"""
            archive_dir = '{DISK}/{self.name}-store'
            ring_path = '{DAX}/{self.name}-ring'
            ring_size = 16MB
            persist = pmem
            busy_poll = off
            primary_conninfo = '{source}'
            """,
        )
        self.guest.run("sync")
        start_pmwal(self.guest, self.settings)
        return self.path()

    def stop_pmwal(self):
        self.guest.run(f"systemctl stop pmwal-{self.name}")
        self.server.wait_for("SELECT count(*) = 0 FROM pg_stat_replication")


def queue_keepalive_behind_blocked_write(pair):
    """That enlarges the walsender's buffer, and OpenSSL retries from the old address."""
    pair.guest.run(f"systemctl kill -s STOP pmwal-{pair.name}")
    pair.sql(
        "SET synchronous_commit = local;"
        "SELECT pg_logical_emit_message(true, 't', repeat('x', 4000000))"
    )
    pair.server.wait_for(
        "SELECT sent_lsn < pg_current_wal_flush_lsn() AND now() - reply_time > '12 s'"
        " FROM pg_stat_replication"
    )
    pair.guest.run(f"systemctl kill -s CONT pmwal-{pair.name}")


def test_backends_send_through_kernel_tls(installed):
    key, certificate = f"{DISK}/server.key", f"{DISK}/server.crt"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    installed.run(f"{request} -subj /CN=guest -keyout {key} -out {certificate}", user="postgres")
    installed.run("modprobe tls; sysctl net.ipv4.tcp_wmem='4096 16384 262144'")
    tls = ["ssl = on", f"ssl_key_file = '{key}'", f"ssl_cert_file = '{certificate}'"]
    pair = RemotePair(installed, "encrypted", 5446, "wal_sender_timeout = 20s", *tls)

    _, sender, reason, _ = pair.start_pmwal("sslmode=require")
    assert sender == "walsender"
    assert "receiving needs TLS 1.2, or OpenSSL 3.2" in reason
    counters = Counters(f"{pair.conninfo} sslmode=disable")
    with counters:
        counters.wait_for_commits(50, TIMEOUT)
    pair.stop_pmwal()

    path = pair.start_pmwal("sslmode=require ssl_max_protocol_version=TLSv1.2")
    assert path[1:3] == ("backend", "")
    queue_keepalive_behind_blocked_write(pair)
    with counters:
        wait_until(lambda: pair.path()[3] > 100, "backends to send", TIMEOUT)
        assert pair.path()[:3] == path[:3]
        pair.server.stop("immediate")
    pair.server.start()
    assert counters.losses(pair.conninfo) == []
    pair.stop_pmwal()
    pair.server.stop("fast")


def test_no_remote_commit_is_lost_when_the_machine_dies(installed):
    pair = RemotePair(installed, "remote", 5447)
    pair.start_pmwal()
    with Counters(pair.conninfo) as counters:
        counters.wait_for_commits(300, TIMEOUT)
        # The start of a segment, so that the next flush is far off.
        pair.sql("SELECT pg_switch_wal()")
        counters.wait_for_commits(50, TIMEOUT)
        installed.kill()
    boot_again(installed)

    pair.server.start()
    assert "completed WAL from" in pair.server.log()
    assert counters.losses(pair.conninfo) == []
    pair.server.stop("fast")


def test_no_commit_is_lost_when_the_machine_dies(installed):
    guest = installed
    busy = BusyFiles(guest)
    drained = Server(guest, "drained", 5441).create("wal_sync_method = pmem_drain")
    drained.run(f"mv {drained.data}/pg_wal {DAX}/; ln -s {DAX}/pg_wal {drained.data}/; sync")
    drained.start()
    # The WAL writer is lazy here, so that the buffer has commits that the disk lacks.
    buffered = Server(guest, "buffered", 5442).create(
        f"wal_pmem_buffer_file = '{DAX}/wal_buffer'", "wal_writer_delay = 10s"
    )
    buffered.start()

    guest.write(
        PMWAL_CONF,
        f"""
        archive_dir = '{DISK}/store'
        ring_path = '{DAX}/ring'
        ring_size = 16MB
        persist = pmem
        busy_poll = off
        primary_conninfo = 'host=127.0.0.1 port={drained.port} user=postgres'
        """,
    )
    start_pmwal(guest)
    drained.configure("synchronous_standby_names = pmwal")
    drained.run(f"{BIN}/pg_ctl -D {drained.data} reload")
    drained.wait_for("SELECT sync_state = 'sync' FROM pg_stat_replication")

    counters = [Counters(server.conninfo, padding=8192) for server in (drained, buffered)]
    restored = Server(guest, "restored", 5443)
    source = f"-h 127.0.0.1 -p {drained.port}"
    restored.run(f"{BIN}/pg_basebackup {source} -D {restored.data} -c fast -X none")

    with busy.counters[0], busy.counters[1]:
        busy.wait_until_in_effect()
        with counters[0], counters[1]:
            for each in counters:
                each.wait_for_commits(400, TIMEOUT)
            guest.run(f"grep -qs ' {DAX}/pg_wal/0' /proc/[0-9]*/maps")
            guest.kill()
    boot_again(guest)
    busy.recover_and_check()

    # From pmwal alone, before the primary is back to send anything again.
    restored.run(f"touch {restored.data}/recovery.signal")
    restored.configure(
        f"restore_command = '/usr/local/bin/pmwal archive-get -c {PMWAL_CONF} %f %p'",
        "wal_sync_method = fdatasync",
        "synchronous_standby_names = ''",
    ).start()
    restored.wait_for("SELECT NOT pg_is_in_recovery()")
    assert counters[0].losses(restored.conninfo) == []

    for server, each in zip((drained, buffered), counters, strict=True):
        server.start()
        assert each.losses(each.conninfo) == []
    assert "restoring WAL from" in buffered.log()
