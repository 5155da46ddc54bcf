"""promote, fence and archive-get with several daemons, which go by history and not by position."""

import json
import os
import pty
import shlex
import signal
import subprocess

import pytest

from harness import MIB, system, wait_until
from harness.checks import assert_waits, catch_up, damage, finish_segment
from harness.failover import (
    QUORUM,
    assert_refused,
    assert_unchanged,
    promote,
    promote_with,
    roll_back_while_c_is_down,
    servers,
    start_quorum,
)
from harness.pmwal import BUILD


@pytest.fixture
def trio(lab, primary):
    return start_quorum(lab, primary)


def restore_command(daemons, *flags):
    return shlex.join(
        [str(daemons[0].program), "archive-get", *servers(daemons), *flags, "%f", "%p"]
    )


def restored_from(daemons, backup, *flags):
    return backup.copy("restored").restore(restore_command(daemons, *flags)).notes()


def assert_restore_stops(daemons, backup, reason, *flags):
    server = backup.copy("stopped").start_recovery(restore_command(daemons, "--retry", "0", *flags))
    wait_until(lambda: not server.running or "selected new timeline" in server.log, "an outcome")
    assert "exit code 200" in server.log and reason in server.log


def test_the_longest_daemon_is_passed_over_if_it_followed_a_rolled_back_primary(primary, trio):
    backup = primary.base_backup()
    standby = primary.standby(primary_conninfo="", synchronous_standby_names=QUORUM)
    roll_back_while_c_is_down(primary, trio).kill()

    assert restored_from(trio, backup, "--quorum", QUORUM) == ["shared", "lost"]
    fence = json.loads(trio[0].run("fence", *servers(trio), "--quorum", QUORUM, "--json").stdout)
    assert fence["final_lsn"] == trio[0].status()["durable_lsn"]
    assert [daemon["fenced"] for daemon in fence["daemons"]] == [True] * 3
    assert "another history" in promote_with(trio, standby).stdout
    assert standby.notes() == ["shared", "lost"]
    standby.commit("by a and b")


def test_a_disagreement_that_cannot_be_settled_is_refused_with_every_position(primary, trio):
    a, b, c = trio
    backup = primary.base_backup()
    standby = primary.standby(primary_conninfo="", synchronous_standby_names=QUORUM)
    roll_back_while_c_is_down(primary, trio).kill()
    b.kill()

    fence = a.run("fence", *servers(trio), "--quorum", QUORUM, check=False)
    for result in (fence, promote_with(trio, standby, check=False)):
        assert_refused(result, "The daemons disagree", standby)
        assert f"server 2 ({b.directory}:5480) does not answer" in result.stderr
        for daemon in (a, c):
            position = daemon.status()["durable_lsn"]
            assert f'"{daemon.name}" is at {position} on timeline 1' in result.stderr
    assert_unchanged(trio, standby)
    assert_restore_stops(trio, backup, "another history", "--quorum", QUORUM)


@pytest.mark.parametrize("recycled", [False, True])
def test_a_standby_that_followed_the_rolled_back_primary_is_refused(primary, trio, recycled):
    standby = primary.standby(primary_conninfo=trio[2].conninfo, synchronous_standby_names=QUORUM)
    earlier = roll_back_while_c_is_down(primary, trio)
    for _ in range(2 if recycled else 0):
        earlier.write_wal(2 * MIB)
        earlier.sql("CHECKPOINT")
        standby.wait_for_replay(earlier.flush_lsn())
        standby.sql("CHECKPOINT")
    standby.wait_for_replay(earlier.flush_lsn())
    earlier.kill()

    reason = "has seen a second history" if recycled else "does not have the WAL"
    assert_refused(promote_with(trio, standby, check=False), reason, standby)
    assert_unchanged(trio, standby)


def test_the_rule_that_a_dissenting_daemon_saw_must_hold_too(primary, trio):
    """To get commits moving after the rollback, the operator has made c alone synchronous."""
    backup = primary.base_backup()
    standby = primary.standby(primary_conninfo="", synchronous_standby_names=QUORUM)
    earlier = roll_back_while_c_is_down(primary, trio, synchronous_standby_names="c")
    earlier.commit("by c")
    trio[2].wait_for_rule("c")
    earlier.kill()

    assert_refused(promote_with(trio, standby, check=False), "The daemons disagree", standby)
    assert_restore_stops(trio, backup, "another history")


def test_a_daemon_too_far_behind_to_compare_has_a_way_on(lab, primary):
    a, b = pair = start_quorum(lab, primary, "ab", "ANY 1 (a, b)")
    standby = primary.standby(synchronous_standby_names="ANY 1 (a, b)")
    b.stop()
    primary.write_wal(2 * MIB)
    a.command("archive-cleanup", finish_segment(a, primary))
    standby.wait_for_replay(primary.flush_lsn())
    primary.kill()
    b.start()

    assert_refused(promote_with(pair, standby, check=False), "leave the latter out", standby)
    promote_with([a], standby, "--quorum", "a")


def test_a_daemon_that_the_rule_does_not_list_is_not_needed(lab, primary):
    pair = start_quorum(lab, primary, "ab", "ANY 1 (a, b)")
    standby = primary.standby(synchronous_standby_names="ANY 1 (a, b)")
    primary.kill()
    promote_with([*pair, lab.pmwal(primary, "c", slot="c", application_name="c")], standby)
    standby.commit()


def test_a_slow_daemon_is_waited_for_if_only_it_has_the_file(lab, primary, trio):
    a, b, c = trio
    name = primary.switch_wal()
    for daemon in (b, c):
        daemon.wait_for_archived(finish_segment(daemon, primary))
        daemon.archived(name).unlink()
    a.process.send_signal(signal.SIGSTOP)
    arguments = [*servers(trio), "--quorum", QUORUM, "--retry", "0", name, lab.root / "fetched"]
    command = lab.spawn("get", a.program, "archive-get", *arguments)
    with pytest.raises(subprocess.TimeoutExpired):
        command.wait(1)
    a.process.send_signal(signal.SIGCONT)
    assert command.wait() == 0


@pytest.mark.versions
def test_a_restore_uses_every_daemon_and_stops_if_too_few_answer(lab, primary):
    a, b = pair = start_quorum(lab, primary, "ab", "ANY 1 (a, b)")
    backup = primary.base_backup()
    primary.commit("both")
    b.stop()
    primary.commit("only a")
    primary.kill()
    b.start()

    assert restored_from([a, b], backup) == restored_from([b, a], backup) == ["both", "only a"]
    a.stop()
    assert_restore_stops(pair, backup, "does not answer")


def test_a_restore_from_one_daemon_stops_if_the_fence_showed_it_to_be_behind(primary, trio):
    a, b, _ = trio
    backup = primary.base_backup()
    primary.commit("all")
    catch_up(a, primary)
    a.stop()
    primary.commit("by b and c")
    primary.kill()
    a.start().run("fence", *servers(trio))

    assert_restore_stops([a], backup, "and its quorum's at")
    assert restored_from([a], backup, "--quorum", "a") == ["all"]
    assert restored_from([a, b], backup, "--quorum", QUORUM) == ["all", "by b and c"]


def test_a_restore_takes_the_later_timeline_over_the_higher_position(primary, trio):
    a, b, c = trio
    backup = primary.base_backup()
    standby = primary.standby(primary_conninfo=a.conninfo, synchronous_standby_names=QUORUM)
    primary.commit("old")
    c.stop()
    promote_with(trio, standby)
    standby.commit("new")
    standby.kill()
    c.start().wait_for_ack(primary.write_wal(2 * MIB))

    assert restored_from([c, b, a], backup, "--quorum", QUORUM) == ["old", "new"]


def test_any_daemon_that_has_the_wal_supplies_it(lab, primary):
    """Neither has all that the standby and the backup need, and only b has the end."""
    a, b = pair = start_quorum(lab, primary, "ab", "ANY 1 (a, b)")
    backup = primary.base_backup()
    standby = primary.standby(primary_conninfo="", synchronous_standby_names="ANY 1 (a, b)")
    primary.commit("early")
    primary.write_wal(2 * MIB)
    kept = finish_segment(b, primary)
    primary.commit("middle")
    catch_up(a, primary)
    a.stop()
    b.command("archive-cleanup", kept)
    primary.write_wal(2 * MIB)
    primary.commit("late")
    primary.kill()
    damaged = b.archived(kept)
    damage(damaged, 100)
    a.start()

    assert restored_from(pair, backup) == ["early", "middle", "late"]
    output = promote_with(pair, standby).stdout
    assert output.index('Pointing it at daemon "a"') < output.index('Pointing it at daemon "b"')
    assert standby.notes() == ["early", "middle", "late"]


def test_a_fence_bars_the_newest_timeline_on_a_daemon_that_missed_it(primary, trio):
    a, b, c = trio
    standby = primary.standby(
        primary_conninfo=a.conninfo, synchronous_standby_names=QUORUM, wal_keep_size="1GB"
    )
    c.stop()
    primary.kill()
    assert 'Slot "c" keeps WAL' in promote_with(trio, standby).stdout
    assert standby.value("SELECT restart_lsn FROM pg_replication_slots WHERE slot_name = 'c'")
    a.wait_for_rule(QUORUM)
    c.start()

    assert 'on daemon "c"' in a.run("fence", *servers([a, c])).stdout
    c.restart(primary_conninfo=standby.conninfo).wait_for_state("fenced")
    commit = standby.begin_commit()
    assert_waits(commit)
    assert "alone may lack acknowledged commits" in a.command("fence").stderr
    a.run("unfence", *servers(trio))
    commit.result()


def test_promote_does_not_excuse_commits_that_a_promotion_by_hand_abandoned(primary, trio):
    standby = primary.standby(
        primary_conninfo="", synchronous_standby_names=QUORUM, wal_keep_size="1GB"
    )
    primary.commit("abandoned")
    for daemon in trio:
        catch_up(daemon, primary)
    primary.kill()
    standby.promote()
    for daemon in trio:
        daemon.restart(primary_conninfo=standby.conninfo).wait_for_streaming(timeline=2)
    standby.commit()

    promote_with(trio, standby)
    assert [daemon.status()["losses"][0]["kind"] for daemon in trio] == ["abandoned"] * 3


def test_peers_stand_in_for_the_list_of_servers(primary, trio):
    a, b, c = trio
    backup = primary.base_backup()
    standby = primary.standby(primary_conninfo="", synchronous_standby_names=QUORUM)
    a.stop()
    primary.commit("by b and c")
    primary.kill()
    a.configure(peers=f"{b.conninfo}; {c.conninfo}")

    assert backup.restore(a.restore_command()).notes() == ["by b and c"]
    a.start()
    promote(a, standby)
    assert standby.notes() == ["by b and c"]
    assert [daemon.status()["fenced_timeline"] for daemon in trio] == [1, 1, 1]


def test_a_new_store_does_not_count_until_it_has_caught_up(lab, primary, trio):
    a, b, c = trio
    standby = primary.standby(primary_conninfo="", synchronous_standby_names=QUORUM)
    catch_up(a, primary)
    a.stop()
    primary.write_wal(4 * MIB)
    primary.commit("by b and c")
    # b is replaced, and its new store gets only the first of what the old one had.
    slow = lab.proxy(primary)
    b.stop()
    primary.wait_for("SELECT NOT active FROM pg_replication_slots WHERE slot_name = 'b'")
    primary.sql("SELECT pg_drop_replication_slot('b')")
    primary.sql("SELECT pg_copy_physical_replication_slot('a', 'b')")
    slow.stall_after(2 * MIB)
    b.configure(archive_dir=lab.root / "replaced", primary_conninfo=slow.conninfo).start()
    b.wait_for_status(lambda status: status["archive_files"] > 0, "some WAL")
    primary.kill()
    c.kill()
    a.start()

    assert_refused(promote_with(trio, standby, check=False), "has never caught up", standby)


def test_a_store_that_has_only_followed_a_standby_is_still_new(lab, primary):
    standby = primary.standby()
    pmwal = lab.pmwal(standby)
    pmwal.wait_for_ack(primary.write_wal(1000))
    assert pmwal.status()["still_new"]
    standby.promote()
    pmwal.wait_for_status(lambda status: not status["still_new"], "a store that counts")


@pytest.mark.parametrize("fault", ["stopped", "disk"])
def test_a_daemon_that_hangs_is_left_out(lab, primary, trio, fault):
    """It is first by name, so it is also the one that is asked alone."""
    a = trio[0]
    standby = primary.standby(synchronous_standby_names=QUORUM)
    hang = lab.root / "hang"
    a.program = system.runnable_copy(BUILD / "test" / "nvdimm" / "pmwal_on_hung_disk")
    a.env |= {"PMWAL_HANG": str(hang)}
    a.restart().wait_for_streaming()
    if fault == "stopped":
        a.process.send_signal(signal.SIGSTOP)
    else:
        system.write_file(hang, "")
    primary.commit("by b and c")

    # With this timeout, a promote that waited for it would outlast the test's deadline.
    assert "Leaving out" in promote_with(trio, standby, "--timeout", "1000").stdout
    standby.commit("new")
    assert standby.notes() == ["by b and c", "new"]
    hang.unlink(missing_ok=True)


@pytest.mark.skipif(not system.can_mount(), reason="needs the right to mount")
@pytest.mark.parametrize("answer", ["n", "y"])
def test_a_bare_fence_asks_which_cluster_on_a_terminal(lab, pmwal, answer):
    etc = lab.directory("etc")
    system.make_directory(etc / "pmwal")
    for name in ("pmwal", "other"):
        system.write_file(etc / "pmwal" / f"{name}.conf", pmwal.config_path.read_text())
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    script = 'mount -t overlay -o "lowerdir=$1:/etc" overlay /etc && exec "$2" fence'
    command = ["unshare", "--mount", "sh", "-c", script, "sh", etc, pmwal.program]
    result = subprocess.run(command, stdin=terminal, capture_output=True, text=True, check=False)
    os.close(keyboard)
    os.close(terminal)

    assert f'whose store is "{pmwal.directory}"? [y/N]' in result.stderr
    assert pmwal.status()["fenced_timeline"] == 1 - result.returncode == (answer == "y")
    assert (pmwal.status()["system_id"] in result.stdout) == (answer == "y")
