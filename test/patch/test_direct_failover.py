"""Failover, restore, healing and rejoin, with WAL that the primary had not flushed."""

import json
import os
import signal
from contextlib import contextmanager

import pytest
from servers import in_pg_wal
from tails import (
    MARKER,
    SETTINGS,
    completion,
    crash,
    crash_after_commit,
    remote_cluster,
    send_only_to,
    start_without_completion,
    stop_flushing,
    tail_size,
    wait_for_remote,
)

from harness import MIB, parse_lsn, system, wait_until
from harness.checks import assert_explains, assert_waits, catch_up
from harness.failover import QUORUM, promote, promote_with, servers

ALL = ["before", "only in pmwal"]
SECOND_RUN = [*ALL, "second run"]


def standby_of(primary, source=None, **settings):
    """Its source is the primary unless another is given."""
    rule = primary.settings["synchronous_standby_names"]
    if source is not None:
        settings["primary_conninfo"] = source
    return primary.standby(synchronous_standby_names=rule, **SETTINGS | settings)


def assert_stays_without_tail(standby, flushed):
    standby.wait_for_replay(flushed)
    # Only time can show that something does not happen.
    standby.sql("SELECT pg_sleep(0.5)")
    assert standby.notes() == ["before"] and not in_pg_wal(standby, "only in pmwal")


def rejoin(daemon, old, **options):
    return daemon.command("rejoin", "--data", old.data, env=old.env, **options)


def assert_follows(old, new):
    left = {path.name for path in old.data.glob(MARKER + "*")}
    assert left <= {"direct_commit_resumed"}, "only its list of crashes may stay"
    old.start()
    new.commit("streamed")
    old.wait_for_replay(new.write_wal(1))
    assert old.value("SELECT pg_is_in_recovery()") and old.notes() == new.notes()


# One daemon


@pytest.mark.parametrize("route", ["stream from pmwal", "archive-get", "stream from the primary"])
def test_a_standby_gets_the_tail_only_from_promote_and_the_old_primary_rejoins(lab, route):
    primary, (a,) = remote_cluster(lab)
    if route == "archive-get":
        standby = standby_of(primary, "", restore_command=a.restore_command())
    else:
        standby = standby_of(primary, a.conninfo if "pmwal" in route else None)
    flushed = stop_flushing(primary, [a])
    primary.commit("only in pmwal")
    assert_stays_without_tail(standby, flushed)
    crash(primary, "only in pmwal")

    promote(a, standby)
    assert standby.notes() == ALL
    standby.commit("after")
    assert a.status()["losses"] == []

    result = a.command("complete-wal", primary.data / "pg_wal", check=False)
    assert_explains(result.stderr, "has followed timeline 2")
    assert "needs no rewind" in rejoin(a, primary).stdout
    assert "needs no rewind" in rejoin(a, primary).stdout
    assert_follows(primary, standby)


def test_a_tail_that_begins_inside_a_record_is_promoted(lab):
    primary, (a,) = remote_cluster(lab, wal_buffers="256kB")
    standby = standby_of(primary, a.conninfo)
    stop_flushing(primary, [a])
    # The end of a segment is flushed as soon as the buffers overflow past it.
    primary.sql("SELECT pg_logical_emit_message(false, 't', repeat('x', %s))", 3 * MIB // 2)
    primary.commit("only in pmwal")
    crash(primary, "only in pmwal")
    assert parse_lsn(a.status()["flushed_lsn"]) % MIB == 0
    promote(a, standby, "--timeout", "20")
    assert standby.notes() == ALL
    assert "needs no rewind" in rejoin(a, primary).stdout
    assert_follows(primary, standby)


def test_a_fence_lets_standbys_reach_the_final_position(lab):
    primary, (a,) = remote_cluster(lab)
    standby = standby_of(primary, a.conninfo)
    crash_after_commit(primary, [a])
    standby.wait_for_replay(parse_lsn(json.loads(a.command("fence", "--json").stdout)["final_lsn"]))
    assert standby.notes() == ALL


def test_a_promote_that_is_refused_releases_no_tail(lab):
    primary, (a,) = remote_cluster(lab)
    standby = standby_of(primary, recovery_min_apply_delay="1h")
    primary.commit("delayed")
    crash_after_commit(primary, [a])
    result = promote(a, standby, "--timeout", "2", check=False)
    assert_explains(result.stderr, "the standby has stopped at")
    assert tail_size(a) > 0 and a.status()["fenced_timeline"] == 0


def test_a_standby_of_the_restarted_primary_shows_the_tail_to_be_stale(lab):
    primary, (a,) = remote_cluster(lab)
    standby = standby_of(primary)
    stop_flushing(primary, [a])
    primary.commit("only in pmwal")
    send_only_to(primary, a, [], "given up")
    crash(primary, "only in pmwal")
    a.stop()
    start_without_completion(primary)
    standby.wait_for_replay(primary.write_wal(1000))
    primary.kill()
    a.start()

    assert "its unflushed tail is stale" in promote(a, standby).stdout
    standby.commit("after")
    assert standby.notes() == ["before", "after"] and a.status()["losses"] == []


@contextmanager
def stopped(server, process):
    pid = server.wait_for(
        "SELECT (SELECT pid FROM pg_stat_activity WHERE backend_type = %s)", process
    )
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_no_tail_is_released_while_the_old_primary_can_reach_the_standby(lab):
    primary, (a,) = remote_cluster(lab)
    standby = standby_of(primary)
    standby.wait_for_replay(stop_flushing(primary, [a]))
    primary.commit("only in pmwal")
    with stopped(standby, "walreceiver"):
        crash(primary, "only in pmwal")
        result = promote(a, standby, "--timeout", "3", check=False)
        assert_explains(result.stderr, "the standby has stopped at")
        assert tail_size(a) > 0
    promote(a, standby)
    assert standby.notes() == ALL


def test_a_standby_of_pmwal_keeps_its_source_for_the_tail(lab):
    primary, (a,) = remote_cluster(lab)
    standby = standby_of(primary, a.conninfo)
    standby.wait_for_replay(stop_flushing(primary, [a]))
    primary.commit("only in pmwal")
    crash(primary, "only in pmwal")
    assert "Pointing it at" not in promote(a, standby).stdout
    assert standby.notes() == ALL


@contextmanager
def commit_only_on_standby(lab, tail):
    """The daemon's tail is stale, and the standby has replayed nothing that shows it."""
    primary, (a,) = remote_cluster(lab, rule="ANY 1 (a, standby)")
    primary.switch_wal()
    link = lab.proxy(primary)
    # While the standby counts, the primary flushes whenever the daemon's reply is slow.
    source = f"{link.conninfo} application_name=unlisted"
    standby = standby_of(primary, source, restore_command=a.restore_command())
    primary.write_wal(850_000 if tail == "to the segment's end" else 1)
    standby.wait_for_replay(stop_flushing(primary, [a]))
    link.stall()
    send_only_to(primary, a, [], "given up").result()
    crash(primary, "given up")
    a.stop()
    start_without_completion(primary)
    receiver = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walreceiver'"
    first = standby.value(receiver)
    standby.configure(primary_conninfo=f"{link.conninfo} application_name=standby")
    standby.wait_for(f"SELECT ({receiver}) <> %s", first)
    standby.wait_for("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'RecoveryWalStream'")
    with stopped(standby, "startup"):
        link.resume()
        primary.commit("only on the standby")
        primary.kill()
        standby.wait_for(f"SELECT NOT EXISTS ({receiver})")
        yield a.start(), standby


def test_promote_releases_no_tail_before_the_standby_has_replayed_what_it_has(lab):
    with commit_only_on_standby(lab, "short") as (a, standby):
        result = promote(a, standby, "--timeout", "2", check=False)
        assert_explains(result.stderr, "the standby has stopped at")
        assert tail_size(a) > 0
    assert "its unflushed tail is stale" in promote(a, standby).stdout
    assert standby.notes() == ["before", "only on the standby"]


@pytest.mark.parametrize("tail", ["short", "to the segment's end"])
def test_a_released_stale_tail_does_not_overwrite_a_standbys_commit(lab, tail):
    with commit_only_on_standby(lab, tail) as (a, standby):
        a.command("fence", "--quorum", "a")
        assert tail_size(a) == 0
    standby.wait_for("SELECT count(*) > 1 FROM notes")
    assert standby.notes() == ["before", "only on the standby"]


def test_a_live_primary_is_switched_over_and_rewound(lab):
    primary, (a,) = remote_cluster(lab)
    standby = standby_of(
        primary, a.conninfo, wal_direct_commit="remote", wal_complete_command=completion([a])
    )
    primary.configure(wal_writer_delay="10s")
    primary.commit("only in pmwal")
    promote(a, standby)
    assert standby.notes() == ALL
    assert_waits(primary.begin_commit("never acknowledged"))
    primary.write_wal(1)
    primary.kill()
    # As if it had died before its WAL writer noticed that the daemon has left.
    wait_for_remote(standby, [a])
    marker = (standby.data / MARKER).read_text().replace("timeline 2", "timeline 1")
    system.write_file(primary.data / MARKER, marker)

    result = a.command("rejoin", "--data", primary.data, "--work-dir", "/nowhere", check=False)
    assert result.returncode == 1 and (primary.data / MARKER).exists()
    assert "Rewinding" in rejoin(a, primary).stdout
    assert_follows(primary, standby)


@pytest.mark.parametrize("stop", ["immediate", "fast"])
def test_a_primary_that_restarted_short_of_the_switchpoint_does_not_rejoin(lab, stop):
    primary, (a,) = remote_cluster(lab)
    standby, follower = standby_of(primary, a.conninfo), standby_of(primary)
    stop_flushing(primary, [a])
    send_only_to(primary, a, [], "only in pmwal").result()
    crash(primary, "only in pmwal")
    promote(a, standby)
    # A fenced daemon gives its answer, so the command must not reach it.
    start_without_completion(primary.configure(wal_complete_command="false"))
    follower.wait_for_replay(primary.write_wal(1000))
    primary.stop(stop)
    follower.stop()
    for server in (primary, follower):
        control = (server.data / "global/pg_control").read_bytes()
        refusal = rejoin(a, server, check=False).stderr
        assert_explains(refusal, "has other WAL than the cluster")
        assert ("patched pg_rewind can" if server is primary else "pg_rewind cannot") in refusal
        assert (server.data / "global/pg_control").read_bytes() == control
        assert not (server is primary and (server.data / "standby.signal").exists())


# A quorum


def leave_stale_tail(primary, a, b, c):
    """c is stopped with the longest WAL, which the running primary has lost and overwritten."""
    stop_flushing(primary, [a, b, c])
    primary.commit("only in pmwal")
    send_only_to(primary, c, [a, b], "taken back")
    crash(primary, "only in pmwal")
    for daemon in (a, b, c):
        daemon.kill()
    a.start()
    b.start()
    primary.start()
    wait_for_remote(primary, [a, b])


def fail_with_stale_tail(primary, a, b, c):
    """Then the primary and b are lost. a has a shorter tail than c, of the second run."""
    leave_stale_tail(primary, a, b, c)
    stop_flushing(primary, [a, b])
    primary.commit("second run")
    crash(primary, "second run")
    b.kill()
    c.start()
    assert tail_size(a) > 0 and c.lsn("durable") > a.lsn("durable")


def test_promote_passes_over_a_longer_stale_tail(lab):
    primary, (a, b, c) = remote_cluster(lab, "abc", QUORUM)
    standby = standby_of(primary, c.conninfo)
    fail_with_stale_tail(primary, a, b, c)
    check = a.run("check", *servers([c, a]), check=False).stdout
    assert "2 daemons have the same history" in check and "c: its unflushed tail" in check

    assert 'daemon "c" counts only up to' in promote_with([c, b, a], standby).stdout
    standby.commit("after")
    assert standby.notes() == [*SECOND_RUN, "after"]
    assert c.wait_for_streaming(2)["losses"] == []
    a.run("rejoin", "--data", primary.data, *servers([a, b, c]), env=primary.env)
    assert_follows(primary, standby)


def test_a_restore_passes_over_a_longer_stale_tail(lab):
    primary, (a, b, c) = remote_cluster(lab, "abc", QUORUM)
    backup = primary.base_backup()
    fail_with_stale_tail(primary, a, b, c)
    restore_command = completion([c, b, a]).replace("complete-wal", "archive-get")
    restore_command = restore_command.replace("%p", "%f %p")
    assert backup.copy("unfenced").restore(restore_command).notes() == SECOND_RUN

    assert "standbys get its WAL only up to" in c.command("fence").stderr
    output = a.run("fence", *servers([c, b, a])).stdout
    assert 'Every acknowledged commit is on daemon "a"' in output
    assert tail_size(a) == 0 and tail_size(c) > 0
    assert backup.copy("fenced").restore(restore_command).notes() == SECOND_RUN
    alone = c.try_get("00000002.history")
    assert alone.returncode == 200 and "its quorum's" in alone.stderr


def test_the_restore_command_brings_back_commits_that_only_pmwal_has(lab):
    primary, (pmwal,) = remote_cluster(lab)
    pmwal.env |= primary.installation.env
    pmwal.restart(backup_bindir=primary.bindir).wait_for_streaming()
    pmwal.command("backup create")
    wait_for_remote(primary, [pmwal])
    crash_after_commit(primary, [pmwal])
    pmwal.wait_for_state("connecting")
    assert tail_size(pmwal) > 0
    for flags in (["--copy"], []):
        server = lab.empty_postgres("restored", primary)
        pmwal.command("restore", "--to", server.data, "--bindir", primary.bindir, *flags)
        assert server.start().notes() == ALL and not (server.data / MARKER).exists()
    pmwal.restart(primary_conninfo=server.conninfo)
    assert pmwal.wait_for_streaming(2)["losses"] == []


def test_a_daemon_with_a_stale_tail_learns_of_a_failover_from_its_peers(lab):
    primary, (a, b, c) = remote_cluster(lab, "abc", QUORUM)
    standby = standby_of(primary, a.conninfo)
    leave_stale_tail(primary, a, b, c)
    primary.commit("second run")
    primary.kill()
    promote_with([a, b, c], standby)
    c.configure(peers=f"{a.conninfo}; {b.conninfo}").start()
    assert c.wait_for_streaming(2)["losses"] == []
    b.stop()
    standby.commit("after")


def test_a_stale_tail_is_healed_when_the_primary_has_removed_that_wal(lab):
    primary, (a, b, c) = remote_cluster(lab, "abc", QUORUM, wal_keep_size=0, min_wal_size="2MB")
    backup = primary.base_backup()
    leave_stale_tail(primary, a, b, c)
    primary.commit("second run")
    primary.sql("SELECT pg_drop_replication_slot('c')")
    primary.write_wal(3 * MIB)
    last = primary.switch_wal()

    def is_removed():
        primary.write_wal(1)
        primary.sql("CHECKPOINT")
        return not primary.wal_file(last).exists()

    wait_until(is_removed, "the removal of old WAL")
    c.configure(peers=a.conninfo).start().wait_for_streaming()
    catch_up(c, primary)
    c.wait_for_status(lambda status: not status["losses"], "no loss")
    c.configure(peers=None).command("verify")
    assert backup.restore(c.restore_command()).notes() == SECOND_RUN
