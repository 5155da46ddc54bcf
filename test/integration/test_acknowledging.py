"""When pmwal acknowledges, when it does not, and that it never holds up the primary for nothing."""

import re
import signal

import pytest

from harness import MIB, PAGE, parse_lsn, system, wait_until
from harness.boundaries import CHECKPOINT_SIZE, UnfinishedRecord, end_wal_at
from harness.checks import (
    assert_same_wal,
    assert_waits,
    catch_up,
    finish_segment,
    reported_flush,
    restored_notes,
)
from harness.durability import Counters

WAITING_COMMITS = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
# The daemon's looks at the primary show in this view too.
ITS_STREAM = "pg_stat_replication WHERE application_name = 'pmwal'"
SENDER = f"SELECT pid FROM {ITS_STREAM}"
NO_RECEIVER = "SELECT count(*) = 0 FROM pg_stat_replication"
# With these, no timer can come to the rescue of a reply that pmwal forgot to send.
NO_TIMERS = {"status_interval": "1h", "primary_timeout": "1h"}


def last_checkpoint(stopped):
    control = stopped.tool("pg_controldata", stopped.data).stdout
    assert re.search(r"cluster state: +shut down\n", control)
    return parse_lsn(re.search(r"Latest checkpoint location: +(\S+)", control)[1])


@pytest.mark.smoke
def test_commits_wait_for_pmwal_and_status_says_so(primary, pmwal):
    start = primary.flush_lsn()
    primary.commit()
    end = catch_up(pmwal, primary)

    status = pmwal.status()
    assert (status["state"], status["timeline"], status["problems"]) == ("streaming", 1, [])
    assert int(status["system_id"]) == primary.system_id()
    positions = [parse_lsn(status[f"{which}_lsn"]) for which in ("acked", "durable", "received")]
    assert [end, *positions] == sorted([end, *positions])
    assert_same_wal(pmwal, primary, start)

    pmwal.stop()
    assert_waits(primary.begin_commit())


@pytest.mark.versions
def test_an_idle_primary_stops_and_pmwal_holds_its_shutdown_checkpoint(primary, pmwal):
    primary.commit()
    primary.stop("fast")
    assert pmwal.lsn("durable") >= last_checkpoint(primary) + CHECKPOINT_SIZE

    primary.start().commit("after the restart")


def test_a_busy_primary_stops_and_pmwal_holds_its_shutdown_checkpoint(primary, pmwal):
    with Counters(primary.conninfo) as counters:
        counters.wait_for_commits(100)
        primary.stop("fast")
        assert pmwal.lsn("durable") >= last_checkpoint(primary) + CHECKPOINT_SIZE

        primary.start()
        counters.wait_for_commits(100)


@pytest.mark.versions
def test_a_commit_that_was_already_waiting_returns_with_no_other_traffic(lab, primary):
    primary.configure(wal_sender_timeout=0)
    pmwal = lab.synchronous_pmwal(primary, **NO_TIMERS)
    pmwal.stop()
    primary.write_wal(3 * MIB)
    commit = primary.begin_commit()
    primary.wait_for(WAITING_COMMITS)

    pmwal.start()
    commit.result(timeout=10)  # sooner than the background writer's next record


def test_remote_apply_does_not_hang_unless_that_is_asked_for(primary, pmwal):
    primary.configure(synchronous_commit="remote_apply")
    primary.commit()

    pmwal.restart(report_apply=False)
    primary.wait_for_synchronous()
    commit = primary.begin_commit()
    primary.wait_for(WAITING_COMMITS)
    catch_up(pmwal, primary)
    assert_waits(commit)


def test_pmwal_can_be_named_synchronous_after_it_has_connected(lab, primary):
    lab.pmwal(primary).wait_for_streaming()
    sender = primary.value(SENDER)

    primary.require_standby("pmwal")
    primary.commit()
    primary.wait_for_synchronous()
    assert primary.value(SENDER) == sender


def test_a_silent_connection_is_dropped_and_made_again(lab, primary):
    proxy = lab.proxy(primary)
    pmwal = lab.synchronous_pmwal(primary, via=proxy, primary_timeout="1s")
    proxy.stall()
    commit = primary.begin_commit()

    pmwal.wait_for_problem()
    # The new connections are silent too, so connecting must have its own deadline.
    connections = proxy.connections
    wait_until(lambda: proxy.connections >= connections + 2, "two more attempts")
    assert_waits(commit)

    proxy.resume()
    commit.result()
    pmwal.wait_for_status(lambda status: not status["problems"], "no problems")


def test_a_connection_that_goes_silent_at_any_step_of_the_handshake_is_made_again(lab, primary):
    proxy = lab.proxy(primary)
    pmwal = lab.synchronous_pmwal(primary, via=proxy, primary_timeout="500ms")
    pmwal.stop()
    proxy.stall_after(0)
    pmwal.start()
    for size in (1, 450, 600, 700, 800):
        connections = proxy.connections
        proxy.stall_after(size)
        wait_until(lambda seen=connections: proxy.connections > seen, "another attempt")
    proxy.resume()
    primary.commit()


def test_a_stop_while_connecting_unloads_no_library_that_is_in_use(lab, primary):
    proxy = lab.proxy(primary)
    proxy.stall()
    pmwal = lab.pmwal(proxy, start=False)
    pmwal.env["LD_DEBUG"] = "files"  # the loader then logs each destructor that it calls
    # A request for the status would hide the race from ThreadSanitizer.
    pmwal.start(wait=False)
    wait_until(lambda: proxy.connections, "a connection")

    pmwal.stop()
    assert "calling init" in pmwal.log and "calling fini" not in pmwal.log


@pytest.mark.parametrize("meanwhile", [signal.SIGCONT, signal.SIGSTOP], ids=["running", "frozen"])
def test_an_idle_connection_stays_up_on_pings(lab, primary, meanwhile):
    proxy = lab.proxy(primary)
    primary.configure(wal_sender_timeout=0)
    pmwal = lab.synchronous_pmwal(
        primary, via=proxy, primary_timeout="4s", primary_check_interval=0
    )
    catch_up(pmwal, primary)
    connections = proxy.connections

    pmwal.process.send_signal(meanwhile)
    primary.sql("SELECT pg_sleep(5)")
    pmwal.process.send_signal(signal.SIGCONT)
    primary.sql("SELECT pg_sleep(1)")
    assert proxy.connections == connections


def test_a_short_wal_sender_timeout_survives_a_long_catch_up(lab, primary):
    proxy = lab.proxy(primary)
    pmwal = lab.synchronous_pmwal(primary, via=proxy, status_interval="10s")
    pmwal.stop()
    end = primary.write_wal(30 * MIB, record_size=10 * MIB)
    primary.configure(wal_sender_timeout="4s")
    proxy.bytes_per_second = 3 * MIB

    pmwal.start().wait_for_ack(end)
    assert "due to replication timeout" not in primary.log


def test_with_a_full_ring_pmwal_leaves_so_that_a_second_daemon_takes_over(lab, primary):
    first = lab.synchronous_pmwal(primary, stall_timeout="500ms")
    lab.pmwal(primary, "second", slot="second", application_name="second").wait_for_streaming()
    primary.require_standby("FIRST 1 (pmwal, second)")
    start = primary.flush_lsn()

    first.directory.chmod(0o500)
    primary.write_wal(10 * MIB)
    primary.commit("acknowledged by the second")
    first.wait_for_problem("Permission denied")
    assert first.lsn("acked") <= start + 8 * MIB

    first.directory.chmod(0o700)
    primary.wait_for_synchronous("pmwal")
    assert_same_wal(first, primary, start)


def test_with_a_full_ring_pmwal_does_not_block_the_primarys_shutdown(lab, primary):
    pmwal = lab.synchronous_pmwal(primary, stall_timeout="500ms")
    pmwal.directory.chmod(0o500)
    lab.on_close(pmwal.directory.chmod, 0o700)
    primary.write_wal(9 * MIB)

    primary.stop("fast")
    assert pmwal.lsn("durable") < last_checkpoint(primary)


@pytest.mark.parametrize("persist", ["direct", "fdatasync"])
def test_while_the_ring_cannot_be_written_pmwal_leaves_and_acknowledges_nothing(
    lab, primary, persist
):
    pmwal = lab.synchronous_pmwal(primary, persist=persist, stall_timeout="500ms")
    start = catch_up(pmwal, primary)

    # The kernel refuses each write beyond this offset, and all of the ring's WAL lies beyond it.
    system.run(["prlimit", "--pid", pmwal.process.pid, f"--fsize={MIB}:"])
    commit = primary.begin_commit()
    pmwal.wait_for_problem("File too large")
    primary.wait_for(NO_RECEIVER)
    assert_waits(commit)

    system.run(["prlimit", "--pid", pmwal.process.pid, "--fsize=unlimited:"])
    commit.result()
    assert_same_wal(pmwal, primary, start)


def test_wal_that_the_network_corrupts_is_never_acknowledged(lab, primary):
    proxy = lab.proxy(primary)
    pmwal = lab.synchronous_pmwal(primary, via=proxy, stall_timeout="500ms")
    backup = primary.base_backup()
    primary.commit("before")
    start = primary.flush_lsn()

    proxy.corrupt(b"precious")
    commit = primary.begin_commit("precious")
    pmwal.wait_for_problem("CRC")
    primary.wait_for(NO_RECEIVER)
    wait_until(lambda: proxy.corrupted >= 2, "a second try")
    assert_waits(commit)
    assert restored_notes(backup, pmwal) == ["before"]

    proxy.corrupt(b"")
    commit.result()
    assert_same_wal(pmwal, primary, start)
    assert restored_notes(backup, pmwal) == ["before", "precious"]


def test_a_connection_that_keeps_dropping_loses_nothing(lab, primary):
    proxy = lab.proxy(primary)
    pmwal = lab.synchronous_pmwal(primary, via=proxy)
    start = primary.flush_lsn()
    with Counters(primary.conninfo, padding=20_000) as counters:
        for _ in range(5):
            counters.wait_for_commits(20)
            proxy.drop()
        counters.wait_for_commits(20)
    assert_same_wal(pmwal, primary, start)


def test_half_a_record_is_not_acknowledged(primary, pmwal):
    primary.commit()
    record = UnfinishedRecord(primary)
    pmwal.wait_for_received(record.flushed)
    assert reported_flush(primary) <= record.start

    pmwal.wait_for_ack(record.finish())


@pytest.mark.versions
@pytest.mark.parametrize("unit", [PAGE, MIB], ids=["page", "segment"])
def test_a_record_that_ends_on_a_boundary_is_reported_exactly(primary, pmwal, unit):
    end = end_wal_at(primary, unit)
    wait_until(lambda: reported_flush(primary) >= end, "the report")
    assert primary.value(f"SELECT flush_lsn <= sent_lsn FROM {ITS_STREAM}")

    end = end_wal_at(primary, unit, short_by=CHECKPOINT_SIZE) + CHECKPOINT_SIZE
    primary.stop("fast")
    assert pmwal.lsn("acked") == max(end, last_checkpoint(primary) + CHECKPOINT_SIZE)
    primary.start().commit()


# Not 24: PostgreSQL 15's WAL writer panics after a switch record that fills its segment exactly.
@pytest.mark.parametrize("short_by", [8, 16])
def test_a_switch_record_may_cross_into_the_next(primary, pmwal, short_by):
    start = end_wal_at(primary, MIB, short_by)
    last = primary.segment_name(parse_lsn(primary.value("SELECT pg_switch_wal()")) - 1)
    pmwal.wait_for_archived(last)

    pmwal.restart().push(primary.wal_file(last))
    primary.commit()
    assert_same_wal(pmwal, primary, start)
    pmwal.command("verify")


def test_a_message_that_crosses_a_segment_boundary_needs_no_later_traffic(lab, primary):
    primary.configure(wal_sender_timeout=0)
    pmwal = lab.synchronous_pmwal(primary, **NO_TIMERS)
    backup = primary.base_backup()
    primary.commit("first")
    end_wal_at(primary, MIB, short_by=64)

    primary.begin_commit("across").result(timeout=10)
    primary.kill()
    pmwal.kill()
    assert restored_notes(backup, pmwal) == ["first", "across"]


@pytest.mark.versions
@pytest.mark.parametrize("segment_mb", [1, 16])
def test_finished_segments_reach_the_archive_byte_for_byte(lab, segment_mb):
    primary = lab.postgres(segment_mb=segment_mb, wal_keep_size="1GB")
    pmwal = lab.synchronous_pmwal(primary)
    start = primary.flush_lsn()
    primary.write_wal(20 * MIB)
    last = finish_segment(pmwal, primary)

    names = sorted(path.name for path in pmwal.directory.glob("0*"))
    assert (names[0], names[-1]) <= (primary.segment_name(start), last)
    assert len(names) > 20 // segment_mb
    for name in names:
        same = pmwal.archived(name).read_bytes() == primary.wal_file(name).read_bytes()
        assert same, name
    primary.tool("pg_waldump", "-q", "-p", pmwal.directory, primary.segment_name(start), last)
