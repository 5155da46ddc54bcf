"""A backlog that is larger than the ring, which goes straight into the archive."""

import signal

import pytest

from harness import MIB, parse_lsn, wait_until
from harness.checks import assert_same_wal, assert_waits, catch_up, restored_notes

BYPASS = "straight into the archive"
FALLBACK = "goes through the ring"


@pytest.fixture
def proxy(lab, primary):
    return lab.proxy(primary)


@pytest.fixture
def stopped(lab, primary, proxy):
    """A synchronous standby with a ring of 4 MB, which has streamed and then stopped."""
    pmwal = lab.synchronous_pmwal(primary, primary_conninfo=proxy.conninfo, ring_size="4MB")
    primary.commit("before")
    pmwal.stop()
    return pmwal


def start_and_deliver_until(pmwal, proxy, condition, what):
    """Leaves the connection stalled, a little after the condition has come true."""

    def met():
        proxy.stall_after(MIB // 4)
        return condition()

    proxy.stall_after(0)
    pmwal.start()
    wait_until(met, what)
    return pmwal


def slot_position(primary):
    return parse_lsn(primary.value("SELECT restart_lsn FROM pg_replication_slots"))


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_a_backlog_is_stored_whole_and_the_waiting_commit_is_released(
    primary, stopped, compression
):
    backup = primary.base_backup()
    start = primary.write_wal(6 * MIB)
    primary.switch_wal()
    primary.write_wal(6 * MIB)
    commit = primary.begin_commit("waited")

    pmwal = stopped.configure(compression=compression).start()
    commit.result()
    assert BYPASS in pmwal.log and FALLBACK not in pmwal.log
    assert_same_wal(pmwal, primary, start - 7 * MIB)
    assert restored_notes(backup, pmwal) == ["before", "waited"]
    pmwal.command("verify")


def test_a_backlog_that_fits_in_the_ring_goes_through_it(primary, stopped):
    start = primary.write_wal(2 * MIB)
    assert_same_wal(stopped.start(), primary, start - 2 * MIB)
    assert BYPASS not in stopped.log


def test_a_record_longer_than_a_segment_is_left_to_the_ring(primary, stopped):
    start = primary.flush_lsn()
    primary.write_wal(4 * MIB)
    primary.write_wal(6 * MIB, 6 * MIB)
    primary.write_wal(2 * MIB)
    assert_same_wal(stopped.start(), primary, start)
    assert FALLBACK in stopped.log
    stopped.command("verify")


def test_the_slot_follows_a_long_backlog_but_never_passes_the_store(primary, stopped, proxy):
    start = primary.flush_lsn()
    primary.write_wal(40 * MIB)
    commit = primary.begin_commit()

    pmwal = start_and_deliver_until(
        stopped, proxy, lambda: slot_position(primary) > start + 15 * MIB, "the slot to follow"
    )
    assert slot_position(primary) <= pmwal.lsn("durable")
    assert pmwal.status()["state"] == "streaming"
    assert_waits(commit)
    proxy.resume()
    commit.result()


@pytest.mark.parametrize("mishap", ["disconnect", "kill", "stop", "fence"])
def test_an_interrupted_backlog_goes_on_with_nothing_lost(primary, stopped, proxy, mishap):
    start = primary.flush_lsn()
    primary.write_wal(16 * MIB)
    name = primary.segment_name(start + 3 * MIB)
    pmwal = start_and_deliver_until(stopped, proxy, lambda: stopped.archived(name), name)

    if mishap == "fence":
        pmwal.command("fence")
    elif mishap != "disconnect":
        getattr(pmwal, mishap)()
    proxy.drop()
    proxy.resume()
    if mishap == "fence":
        pmwal.command("unfence")
    elif mishap != "disconnect":
        pmwal.start()
    primary.commit("after")
    assert_same_wal(pmwal, primary, start)
    assert not pmwal.set_aside()
    pmwal.command("verify")


def test_a_primary_that_shuts_down_during_a_backlog_delivers_all_its_wal(primary, stopped, proxy):
    start = primary.flush_lsn()
    end = primary.write_wal(16 * MIB)
    name = primary.segment_name(start + 2 * MIB)
    pmwal = start_and_deliver_until(stopped, proxy, lambda: stopped.archived(name), name)
    primary.process.send_signal(signal.SIGINT)
    primary.wait_for_log("received fast shutdown request")
    proxy.resume()
    wait_until(lambda: not primary.running, "the primary to stop")
    assert pmwal.lsn("durable") > end


def test_a_slow_backlog_does_not_run_into_wal_sender_timeout(primary, stopped, proxy):
    primary.configure(wal_sender_timeout="4s").restart()
    start = primary.flush_lsn()
    primary.write_wal(12 * MIB)
    proxy.bytes_per_second = MIB
    assert_same_wal(stopped.start(), primary, start)
    assert stopped.log.count(BYPASS) == 1 and "replication timeout" not in primary.log


def test_a_hole_in_the_servers_wal_is_a_gap_from_the_last_record_before_it(lab, primary, stopped):
    start = primary.flush_lsn()
    primary.write_wal(12 * MIB)
    hole = primary.wal_file(primary.segment_name(start + 5 * MIB))
    kept = lab.file(hole.name, hole.read_bytes())
    hole.unlink()

    pmwal = stopped.start()
    pmwal.wait_for_state("gap")
    assert pmwal.lsn("durable") > start - start % MIB + 5 * MIB - 60_000
    pmwal.push(primary.wal_file(primary.segment_name(start + 4 * MIB)))
    pmwal.push(kept)
    catch_up(pmwal, primary)
    pmwal.command("verify")


def test_wal_that_is_corrupted_on_the_way_is_neither_archived_nor_acknowledged(
    primary, stopped, proxy
):
    start = primary.flush_lsn()
    sound = primary.write_wal(5 * MIB)
    commit = primary.begin_commit("a mark to spoil")
    wait_until(lambda: primary.flush_lsn() > sound, "the commit's WAL")
    primary.write_wal(5 * MIB)
    proxy.corrupt(b"a mark to spoil")

    pmwal = stopped.start()
    pmwal.wait_for_problem("CRC")
    assert BYPASS in pmwal.log and not pmwal.archived(primary.segment_name(sound))
    assert_waits(commit)
    proxy.corrupt(b"")
    commit.result()
    assert_same_wal(pmwal, primary, start)


def test_a_backlog_crosses_a_failover(primary, stopped):
    standby = primary.standby(wal_keep_size="1GB")
    start = catch_up(stopped.start(), primary)
    stopped.stop()
    standby.wait_for_replay(primary.write_wal(8 * MIB))
    primary.kill()
    standby.promote()
    switchpoint = standby.flush_lsn()
    standby.write_wal(8 * MIB)

    pmwal = stopped.configure(primary_conninfo=standby.conninfo).start()
    assert_same_wal(pmwal, standby, switchpoint + MIB)
    assert pmwal.log.count(BYPASS) == 2
    name = primary.segment_name(start + 4 * MIB)
    assert pmwal.get(name) == primary.wal_file(name).read_bytes()
    pmwal.command("verify")
