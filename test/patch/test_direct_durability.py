"""Power cuts of a primary under direct commit, in which it loses WAL that it had sent."""

import os
import shlex
import signal

import pytest
from direct import INSERT, each_mode, start_cluster
from servers import BINDIR, in_pg_wal, refusal, stop_wal_writer
from tails import (
    MARKER,
    begin_long_commit,
    crash_after_commit,
    remote_cluster,
    start_without_completion,
    tail_size,
)

from harness import MIB, format_lsn, parse_lsn, system, wait_until
from harness.checks import assert_same_wal, flip_bit
from harness.durability import Counters
from harness.failover import QUORUM, servers

CUTS = 3
COMPLETED = "completed WAL from"
TAKEN_BACK = "took back unflushed WAL"
WAITING = "waiting to get the last commits back"

each_quorum = pytest.mark.parametrize(
    ("names", "rule"), [("a", "a"), ("abc", QUORUM)], ids=["one daemon", "any 2 of 3"]
)


def restore_command(daemons):
    return shlex.join([str(daemons[0].program), "archive-get", *servers(daemons), "%f", "%p"])


@each_mode
@each_quorum
def test_power_cuts_lose_no_commit(lab, mode, names, rule):
    cluster = start_cluster(lab, mode, names, rule)
    primary = cluster.primary
    counters = Counters(primary.conninfo)
    backup, start = primary.base_backup(), primary.flush_lsn()
    for _ in range(CUTS):
        cluster.cut_power_under_load(counters)
        assert counters.losses(primary.start().conninfo) == []
        for name in names:
            cluster.wait_for_mode(name)

    assert primary.log.count(COMPLETED) == (CUTS if mode == "remote" else 0)
    for daemon in cluster.daemons:
        assert daemon.log.count(TAKEN_BACK) == (CUTS if mode == "overlap" else 0)
        assert_same_wal(daemon, primary, start)
    cluster.cut_power_under_load(counters)
    assert counters.losses(backup.restore(restore_command(cluster.daemons)).conninfo) == []


@each_mode
def test_a_daemon_that_dies_with_the_primary_takes_no_commit_with_it(lab, mode):
    cluster = start_cluster(lab, mode, "abc", QUORUM)
    counters = Counters(cluster.primary.conninfo)
    for daemon in cluster.daemons:
        cluster.cut_power_under_load(counters)
        daemon.kill()
        assert counters.losses(cluster.primary.start().conninfo) == []
        with counters:
            counters.wait_for_commits(20)
        daemon.start()
        for name in "abc":
            cluster.wait_for_mode(name)


@each_quorum
def test_the_same_cut_loses_commits_if_the_completion_is_skipped(lab, names, rule):
    cluster = start_cluster(lab, "remote", names, rule)
    counters = Counters(cluster.primary.conninfo)
    cluster.primary.sql("CHECKPOINT")
    cluster.disk.stall()
    cluster.cut_power_under_load(counters, 20)
    start_without_completion(cluster.primary.configure(wal_complete_command="false"))

    losses = counters.losses(cluster.primary.conninfo)
    assert losses
    assert all("was acknowledged" in loss for loss in losses)


@each_mode
def test_many_clients_lose_no_commit(lab, mode):
    cluster = start_cluster(lab, mode)
    counters = Counters(cluster.primary.conninfo, clients=24, padding=64)
    with counters:
        wait_until(lambda: min(counters.acknowledged) >= 20, "every client to commit")
        wait_until(lambda: cluster.path("a").backend_sends > 20, "backends to send")
        cluster.disk.cut_power_behind(cluster.daemons)
    assert counters.losses(cluster.primary.start().conninfo) == []


def test_reloads_change_the_mode_under_load(lab):
    cluster = start_cluster(lab, "remote")
    primary = cluster.primary
    walsender = cluster.path("a").pid
    with Counters(primary.conninfo) as counters:
        for mode in ("off", "overlap", "remote", "overlap", "off", "remote"):
            primary.configure(wal_direct_commit=mode)
            cluster.wait_for_mode("a", mode)
            assert (primary.data / MARKER).exists() == (mode == "remote")
            counters.wait_for_commits(50)
        assert cluster.path("a").pid == walsender
        cluster.disk.cut_power_behind(cluster.daemons)
    assert counters.losses(primary.start().conninfo) == []


def test_the_marker_outlasts_remote_until_its_commits_are_flushed(lab):
    cluster = start_cluster(lab, "remote")
    primary = cluster.primary
    wal_writer = stop_wal_writer(primary)
    primary.commit("only in pmwal")
    cluster.disk.stall()
    primary.configure(wal_direct_commit="off")
    os.kill(wal_writer, signal.SIGCONT)
    primary.wait_for("SELECT true FROM pg_stat_activity WHERE wait_event = 'WalWrite'")
    cluster.disk.cut_power()

    assert not in_pg_wal(primary, "only in pmwal")
    assert primary.start().notes() == ["before", "only in pmwal"]


def test_under_first_the_next_daemon_takes_over(lab):
    cluster = start_cluster(lab, "remote")
    a, b = cluster.daemons[0], cluster.add_daemon("b")
    cluster.require("FIRST 1 (a, b)", "a")
    cluster.wait_for_mode("b", "off", "not a synchronous standby")
    counters = Counters(cluster.primary.conninfo)
    with counters:
        counters.wait_for_commits(50)
        assert tail_size(b) == 0
        a.kill()
        cluster.wait_for_mode("b")
    cluster.cut_power_under_load(counters)
    assert counters.losses(cluster.primary.start().conninfo) == []
    assert COMPLETED in cluster.primary.log


def test_a_restart_after_a_backends_crash_completes_too(lab):
    cluster = start_cluster(lab, "remote")
    primary = cluster.primary
    cluster.disk.stall()
    with primary.session() as session:
        session.sql(INSERT, "only in pmwal")
        os.kill(session.connection.get_backend_pid(), signal.SIGKILL)
    primary.wait_for_log("all server processes terminated")
    assert not in_pg_wal(primary, "only in pmwal")
    cluster.disk.resume()

    wait_until(primary._accepts_connections, "the restart")
    assert primary.notes() == ["before", "only in pmwal"]
    cluster.wait_for_mode("a")
    cluster.stop_walsender_on_loan("a")


def test_a_long_record_comes_back_across_a_segment_boundary(lab):
    cluster = start_cluster(lab, "remote")
    primary = cluster.primary
    primary.switch_wal()
    start = primary.write_wal(700_000)
    cluster.disk.stall()
    begin_long_commit(primary, "long", 600_000).result()
    assert primary.insert_lsn() // MIB > start // MIB
    cluster.disk.cut_power()

    assert primary.start().notes() == ["before", "long"]
    assert COMPLETED in primary.log
    assert_same_wal(cluster.daemons[0], primary, start)


@each_mode
def test_commits_larger_than_the_lead_and_the_ring_are_kept(lab, mode):
    cluster = start_cluster(lab, mode)
    primary, start = cluster.primary, cluster.primary.flush_lsn()
    begin_long_commit(primary, "one record", 10 * MIB).result()
    assert tail_size(cluster.daemons[0]) <= primary.segment_size
    primary.sql("CREATE TABLE rows AS SELECT repeat('x', 1000) FROM generate_series(1, 10000)")
    assert tail_size(cluster.daemons[0]) <= primary.segment_size
    cluster.disk.cut_power()

    assert primary.start().notes() == ["before", "one record"]
    assert primary.value("SELECT count(*) FROM rows") == 10000
    assert_same_wal(cluster.daemons[0], primary, start)


@each_mode
def test_it_works_with_a_wal_buffer_in_persistent_memory(lab, mode):
    buffer = {"wal_pmem_buffer_file": lab.scratch / "wal_buffer", "fsync": True}
    cluster = start_cluster(lab, mode, **buffer)
    primary, start = cluster.primary, cluster.primary.flush_lsn()
    counters = Counters(primary.conninfo)
    for _ in range(2):
        cluster.wait_for_mode("a")
        with counters:
            wait_until(lambda: cluster.path("a").backend_sends > 50, "backends to send")
            cluster.disk.stall()
            counters.wait_for_commits(20)
            cluster.disk.cut_power()
        assert counters.losses(primary.start().conninfo) == []
    assert "restoring WAL from" in primary.log
    primary.sql("CHECKPOINT")  # for what is durable only in the buffer
    assert_same_wal(cluster.daemons[0], primary, start)


def test_remote_needs_the_command_at_a_start(lab):
    primary = lab.postgres(bindir=BINDIR, start=False, wal_direct_commit="remote")
    assert 'cannot be "remote" without "wal_complete_command"' in refusal(primary)
    primary.configure(wal_direct_commit="overlap").start()


def test_a_reload_that_drops_the_command_makes_commits_flush(lab):
    cluster = start_cluster(lab, "remote", wal_writer_delay="10s")
    primary = cluster.primary.configure(wal_complete_command=None)
    cluster.wait_for_mode("a", "overlap", "wal_complete_command is not set")
    assert 'cannot be "remote" without "wal_complete_command"' in primary.log
    primary.commit("flushed here")
    assert in_pg_wal(primary, "flushed here")
    assert not (primary.data / MARKER).exists()


def wal_between(server, start, end):
    first = start - start % server.segment_size
    names = map(server.segment_name, range(first, end, server.segment_size))
    return b"".join(server.wal_file(name).read_bytes() for name in names)[
        start - first : end - first
    ]


def test_no_wrong_answer_lets_the_primary_start_short(lab):
    cluster = start_cluster(lab, "remote")
    primary, (pmwal,) = cluster.primary, cluster.daemons
    command = primary.settings["wal_complete_command"]
    cluster.disk.stall()
    begin_long_commit(primary, "only in pmwal", 20_000).result()
    cluster.disk.cut_power()
    pmwal.command("complete-wal", primary.data / "pg_wal")
    (path,) = primary.data.glob("pg_wal/direct_commit_tails/*")
    header, _, wal = path.read_bytes().partition(b"\n")
    names = ("version", "system", "timeline", "run", "flushed", "start", "end")
    fields = dict(zip(names, header.decode().split(), strict=True))
    run, start, end = (parse_lsn(fields[name]) for name in ("run", "start", "end"))
    sibling = lab.postgres("sibling", bindir=BINDIR, wal_keep_size="1GB")
    sibling.write_wal(end - sibling.flush_lsn() + 100_000)

    def answering(content=wal, **changes):
        line = " ".join((fields | changes).values())
        file = lab.file("answer", f"{line}\n".encode() + content)
        return f"cp {file} %p/direct_commit_tails/{path.name}"

    def assert_waits(command, reason):
        before = len(primary.log)
        primary.configure(wal_complete_command=command).start(wait=False)
        wait_until(lambda: WAITING in primary.log[before:], "the primary to wait")
        wait_until(lambda: reason in primary.log[before:], reason)
        primary.kill()

    def assert_stops(command):
        primary.configure(wal_complete_command=command)
        assert "does not continue this server's" in refusal(primary)

    assert_waits("true", 'these have not: "a"')
    assert_waits(f"{answering()}; false", '"wal_complete_command" failed')
    assert_waits(answering(wal[:-8]), "is not a valid answer")
    assert_waits(answering(version="2"), "is not a valid answer")
    assert_waits(answering(system="1"), "is not a valid answer")
    assert_waits(answering(timeline="2"), "is not a valid answer")
    assert_stops(answering(flip_bit(wal, len(wal) - 10_000)))
    assert_stops(answering(wal[:-8], end=format_lsn(end - 8)))
    assert_stops(answering(wal[-10_000:], start=format_lsn(end - 10_000)))
    assert_stops(answering(wal_between(sibling, start, end)))
    assert_stops(answering(run=format_lsn(run + 8)))

    assert not in_pg_wal(primary, "only in pmwal")
    primary.configure(wal_complete_command=command)
    assert primary.start().notes() == ["before", "only in pmwal"]


def test_an_override_that_comes_too_late_is_not_kept_for_the_next_crash(lab):
    primary = start_cluster(lab, "remote").primary
    signal_file = system.write_file(primary.data / "incomplete_wal.signal", "")
    primary.wait_for_log('removed file "incomplete_wal.signal"')
    assert not signal_file.exists()


@pytest.mark.parametrize("how", ["fast", "smart"])
def test_a_shutdown_during_the_wait_for_the_daemon_loses_nothing(lab, how):
    primary, (a,) = remote_cluster(lab)
    crash_after_commit(primary, [a])
    a.kill()
    primary.start(wait=False).wait_for_log("waiting to get the last commits back")
    primary.stop(how)
    assert "in production" in primary.tool("pg_controldata", primary.data).stdout
    a.start()
    assert primary.start().notes() == ["before", "only in pmwal"]
