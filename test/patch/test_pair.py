"""The patched server among the programs around it: pmwal, a stock server, a full disk.

`./dev patch --test` runs these. Ordinary files stand in for persistent memory.
"""

import contextlib
import os
import re
import shutil

import psycopg2
import pytest
from direct import start_cluster
from servers import cache_status, maps_relation_files, patched, settings_of

from harness import MIB, system
from harness.churn import LEDGER_PAGES, ChurningCounters, checksum_script
from harness.durability import Counters
from harness.installation import find_installation

KILLS = 10

each_feature = pytest.mark.parametrize("feature", ["pmem_drain", "buffer"])
needs_mount = pytest.mark.skipif(not system.can_mount(), reason="needs to mount a file system")


def kill_under_load(server, counters, commits):
    with counters:
        counters.wait_for_commits(commits)
        server.kill()


def losses_over_repeated_kills(server, counters, spacing=150):
    server.sql("CHECKPOINT")
    for kill in range(KILLS):
        kill_under_load(server, counters, 100 + spacing * kill)
        if losses := counters.losses(server.start().conninfo):
            return losses
    return []


@each_feature
def test_repeated_kills_lose_no_commit(lab, feature):
    server = patched(lab, feature, max_wal_size="4MB", min_wal_size="2MB").start()
    assert losses_over_repeated_kills(server, Counters(server.conninfo)) == []
    assert ("restoring WAL from" in server.log) == (feature == "buffer")


@pytest.mark.parametrize("feature", ["relation_io", "cache", "all"])
def test_repeated_kills_leave_no_stale_or_torn_page(lab, feature):
    if feature == "all":
        server = start_cluster(lab, "remote", fsync=True, **settings_of(lab, "all")).primary
    else:
        server = patched(lab, feature).start()
    server.configure(restart_after_crash=False)
    counters = ChurningCounters(server.conninfo)

    assert losses_over_repeated_kills(server, counters, spacing=10) == []
    assert maps_relation_files(server) == (feature != "cache")
    if feature != "relation_io":
        assert cache_status(server, "hits") > 0

    # The files alone hold it all.
    server.stop()
    system.run(["sh", "-ec", checksum_script(server.bindir, server.data)])
    server.configure(pmem_relation_io=None, pmem_cache_file=None).start()
    assert counters.losses(server.conninfo) == []


def test_the_same_kills_lose_asynchronous_commits(lab):
    server = patched(lab, "buffer", synchronous_commit=False).start()
    losses = losses_over_repeated_kills(server, Counters(server.conninfo))
    assert losses
    assert all("was acknowledged" in loss for loss in losses)


@each_feature
def test_pmwal_has_every_commit_of_a_patched_primary(lab, feature):
    primary = patched(lab, feature).start()
    pmwal = lab.synchronous_pmwal(primary)
    counters = Counters(primary.conninfo)
    backup = primary.base_backup()
    kill_under_load(primary, counters, 2000)

    assert counters.losses(backup.restore(pmwal.restore_command()).conninfo) == []


@each_feature
def test_pmwal_carries_on_after_a_patched_primary_crashes(lab, feature):
    primary = patched(lab, feature).start()
    pmwal = lab.synchronous_pmwal(primary)
    counters = Counters(primary.conninfo)
    backup = primary.base_backup()
    for _ in range(3):
        kill_under_load(primary, counters, 500)
        primary.start()
    kill_under_load(primary, counters, 500)

    assert counters.losses(backup.restore(pmwal.restore_command()).conninfo) == []


@pytest.fixture
def stock():
    installation = find_installation()
    if installation.version != 18:
        pytest.skip("needs a stock PostgreSQL 18 in PG_BINDIR")
    return installation


def start_stock_server_on(original, stock):
    server = original.lab.postgres("stock", bindir=stock.bindir, start=False)
    server.data = original.data
    return server.start()


def test_a_stock_server_recovers_from_a_crash_under_pmem_drain(lab, stock):
    server = patched(lab, "pmem_drain", max_wal_size="4MB", min_wal_size="2MB").start()
    counters = Counters(server.conninfo)
    kill_under_load(server, counters, 8000)

    assert counters.losses(start_stock_server_on(server, stock).conninfo) == []


def test_a_stock_server_takes_over_after_a_clean_shutdown_with_the_buffer(lab, stock):
    server = patched(lab, "buffer").start()
    server.commit("kept")
    server.stop()
    server.settings["wal_pmem_buffer_file"].unlink()

    assert start_stock_server_on(server, stock).notes() == ["kept"]


def test_a_buffer_never_overwrites_what_a_stock_server_wrote_since(lab, stock):
    server = patched(lab, "buffer").start()
    server.commit("flushed")
    server.sql("CHECKPOINT")
    kill_under_load(server, Counters(server.conninfo), 100)
    successor = start_stock_server_on(server, stock)
    successor.commit("newer")
    successor.kill()

    assert server.start(wait=False).process.wait(system.DEADLINE) != 0
    assert "file is stale" in server.log
    (server.data / "pg_wal" / "pmem_buffer_in_use").unlink()
    assert server.start().notes() == ["flushed", "newer"]


def test_a_stock_server_recovers_from_a_crash_under_pmem_relation_io(lab, stock):
    server = patched(lab, "relation_io").start()
    counters = ChurningCounters(server.conninfo)
    kill_under_load(server, counters, 100)

    assert counters.losses(start_stock_server_on(server, stock).conninfo) == []


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_the_cache_serves_no_page_from_before_a_stock_server_ran(lab, stock, ending):
    server = patched(lab, "cache", debug_pmem_cache_check=False).start()
    counters = ChurningCounters(server.conninfo)
    assert counters.losses(server.conninfo) == []
    server.restart()
    assert cache_status(server, "blocks_used") >= LEDGER_PAGES
    dropped = cache_status(server, "last_dropped")
    getattr(server, ending)()

    successor = start_stock_server_on(server, stock)
    counters.conninfo = successor.conninfo
    with counters:
        counters.wait_for_commits(100)
        getattr(successor, ending)()

    assert counters.losses(server.start().conninfo) == []
    assert cache_status(server, "last_dropped") not in (None, dropped)


@needs_mount
@each_feature
@pytest.mark.parametrize("zeroed", [True, False], ids=["allocated segments", "sparse segments"])
def test_a_full_disk_gives_the_stock_error_and_loses_nothing(lab, feature, zeroed):
    server = patched(lab, feature, wal_init_zero=zeroed, restart_after_crash=False)
    volume = lab.small_volume("volume", 24)
    system.run(["cp", "-a", server.data / "pg_wal", volume])
    shutil.rmtree(server.data / "pg_wal")
    (server.data / "pg_wal").symlink_to(volume / "pg_wal")
    server.start().sql("CREATE TABLE rows (filler text)")
    ballast = volume / "ballast"
    ballast.write_bytes(bytes(shutil.disk_usage(volume).free - 5 * MIB // 2))

    acknowledged = 0
    with contextlib.suppress(psycopg2.Error), server.session() as session:
        while acknowledged < 100_000:
            session.sql("INSERT INTO rows VALUES (repeat('x', 1000))")
            acknowledged += 1
    server.process.wait(system.DEADLINE)
    assert "PANIC:  could not write to" in server.log
    assert "No space left on device" in server.log
    assert "Bus error" not in server.log

    ballast.unlink()
    assert server.start().value("SELECT count(*) FROM rows") >= acknowledged > 1000


@needs_mount
def test_a_buffer_that_does_not_fit_is_refused(lab):
    server = patched(lab, "buffer", wal_pmem_buffer_file=lab.small_volume("volume", 1) / "buffer")

    assert server.start(wait=False).process.wait(system.DEADLINE) == 1
    assert "No space left on device" in server.log


@needs_mount
def test_a_full_disk_gives_the_stock_error_for_a_mapped_relation_file(lab):
    server = patched(lab, "relation_io", shared_buffers="16MB", bgwriter_lru_maxpages=0).start()
    volume = lab.small_volume("volume", 4)
    server.sql("CREATE TABLESPACE small LOCATION %s", str(volume))
    server.sql("CREATE TABLE rows TABLESPACE small AS SELECT repeat('x', 1000) AS filler")
    file = server.data / server.value("SELECT pg_relation_filepath('rows')")
    server.stop()
    # As a sparse copy leaves empty pages. On tmpfs, even reading a mapped hole needs space.
    os.truncate(file, MIB)
    server.start().sql("VACUUM (TRUNCATE off, DISABLE_PAGE_SKIPPING) rows")
    server.restart()
    ballast = volume / "ballast"
    ballast.write_bytes(bytes(shutil.disk_usage(volume).free))

    insert = "INSERT INTO rows SELECT repeat('x', 1000) FROM generate_series(1, %s)"
    server.sql(insert, 100)
    with pytest.raises(psycopg2.Error, match="checkpoint request failed"):
        server.sql("CHECKPOINT")
    assert re.search("could not write blocks .*: No space left on device", server.log)
    with pytest.raises(psycopg2.errors.DiskFull, match="could not extend file"):
        server.sql(insert, 2000)
    assert "terminated by signal" not in server.log

    ballast.unlink()
    assert maps_relation_files(server)
    assert server.restart().value("SELECT count(*) FROM rows") == 101
