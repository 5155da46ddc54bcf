"""Failovers after which the new primary's pg_wal is not simply the old one's, continued."""

import pytest

from harness import MIB, format_lsn, parse_lsn, system
from harness.checks import assert_waits, catch_up, damage, restored_notes
from harness.ring import offset_of, scribble

pytestmark = pytest.mark.versions


def promote_again(server, **settings):
    server.stop()
    return server.start_standby(primary_conninfo=None, **settings).promote()


def standby_with_recycled_segments(primary, conninfo):
    """Its next segments still have old WAL in them."""
    standby = primary.standby(primary_conninfo=conninfo)
    for size in (1000, 6 * MIB):  # the first round uses up the backup's nearly empty segment
        primary.write_wal(size)
        primary.sql("CHECKPOINT")
        standby.wait_for_replay(primary.flush_lsn())
        standby.sql("CHECKPOINT")
    standby.configure(wal_keep_size="1GB")
    primary.switch_wal()
    standby.wait_for_replay(primary.flush_lsn())
    return standby


def test_a_standby_that_got_a_switch_without_its_padding_has_not_diverged(lab, primary, pmwal):
    backup = primary.base_backup()
    proxy = lab.proxy(primary)
    standby = standby_with_recycled_segments(primary, proxy.conninfo)
    primary.commit("shared")
    standby.wait_for_replay(primary.flush_lsn())
    proxy.stall_after(MIB // 2)
    name = primary.switch_wal()
    standby.wait_for_replay(primary.flush_lsn() // MIB * MIB)
    assert any(standby.wal_file(name).read_bytes()[-MIB // 4 :])
    primary.commit("abandoned")
    primary.kill()
    proxy.cut()

    pmwal.restart(primary_conninfo=standby.promote().conninfo).wait_for_streaming(timeline=2)
    standby.make_synchronous()
    standby.commit("new")
    assert restored_notes(backup, pmwal) == ["shared", "new"]


def test_a_restore_passes_a_timeline_number_that_only_another_archive_knows(lab, primary, pmwal):
    backup = primary.base_backup()
    primary.commit("old")
    other = lab.directory("other")
    system.write_file(other / "00000002.history", "1\t0/200000\tno recovery target specified\n")
    promote_again(primary, restore_command=f"cp {other}/%f %p", recovery_target_timeline="current")
    assert primary.timeline() == 3 and not primary.wal_file("00000002.history").exists()

    primary.commit("new")
    assert restored_notes(backup, pmwal) == ["old", "new"]
    pmwal.command("verify")


def test_an_ancestors_history_file_is_made_again_if_the_primary_lacks_it(lab, primary, pmwal):
    backup = primary.base_backup()
    primary.commit("1")
    pmwal.stop()
    primary.require_standby("")
    promote_again(primary).commit("2")
    primary.write_wal(2 * MIB)
    promote_again(primary)
    # As in a base backup, which has only its own timeline's file.
    history = lab.file("00000002.history", primary.wal_file("00000002.history").read_bytes())
    primary.wal_file(history.name).unlink()

    pmwal.start()
    primary.make_synchronous()
    primary.commit("3")
    assert restored_notes(backup, pmwal) == ["1", "2", "3"]
    pmwal.push(history)


def test_two_promotions_in_one_segment_with_archiving_on(primary, pmwal):
    """The second renames the first's segment to .partial, where a walsender does not find it."""
    backup = primary.base_backup()
    primary.commit("1")
    pmwal.stop()
    primary.require_standby("")
    primary.write_wal(2 * MIB)
    archiving = {"archive_mode": True, "archive_command": "true"}
    promote_again(primary, **archiving).commit("2")
    primary.kill()
    primary.start_standby().promote()
    assert list(primary.wal_file("").glob("00000002*.partial"))

    pmwal.start().wait_for_streaming(timeline=3)
    primary.make_synchronous()
    primary.commit("3")
    assert restored_notes(backup, pmwal) == ["1", "2", "3"]
    pmwal.command("verify")


def test_a_standby_can_archive_the_segment_in_which_its_timeline_ended(lab, primary):
    """Under archive_mode = always it does so by the plain name, old WAL at the end and all."""
    archive = lab.pmwal()
    standby = standby_with_recycled_segments(primary, primary.conninfo)
    standby.stop()
    standby.configure(archive_mode="always", archive_command=archive.archive_command()).start()
    primary.commit("old")
    name = primary.segment_name(primary.flush_lsn())
    promote_again(primary).commit("new")

    archive.wait_for_archived(primary.switch_wal())
    assert archive.archived(name + ".partial") and not archive.archived(name)


def test_a_fence_bars_the_primary_whose_older_timeline_pmwal_still_needs(primary, pmwal):
    pmwal.stop()
    primary.wait_for("SELECT NOT active FROM pg_replication_slots")
    primary.sql("SELECT pg_drop_replication_slot('pmwal')")
    primary.write_wal(5 * MIB)
    promote_again(primary, wal_keep_size=0).sql("CHECKPOINT")
    assert pmwal.start().wait_for_state("gap")["timeline"] == 1

    assert "Fenced timeline 2" in pmwal.command("fence").stdout
    pmwal.wait_for_state("fenced")


@pytest.mark.parametrize("harm", ["damaged", "removed"])
def test_a_history_file_that_is_lost_comes_again_from_the_primary(primary, pmwal, harm):
    promote_again(primary).commit("second timeline")
    pmwal.stop()
    history = pmwal.archived("00000002.history")
    if harm == "removed":
        history.unlink()
    else:
        damage(history, 3)

    pmwal.start()
    primary.commit("again")
    assert pmwal.get(history.name) == primary.wal_file(history.name).read_bytes()


def test_no_wal_of_a_timeline_is_taken_until_its_history_file_is_stored(primary, pmwal):
    pmwal.stop()
    commit = promote_again(primary).begin_commit()
    obstacle = system.write_file(pmwal.directory / "00000002.history", "", mode=0)

    pmwal.start().wait_for_state("stalled")
    assert_waits(commit)
    assert pmwal.status()["timeline"] == 1
    obstacle.unlink()
    commit.result()


def test_damage_on_a_timeline_that_pmwal_has_left_stops_its_restore(primary, pmwal):
    backup = primary.base_backup()
    standby = primary.standby(wal_keep_size="1GB")
    primary.commit("shared")
    standby.wait_for_replay(primary.flush_lsn())
    standby.promote()
    primary.commit("only on the old timeline")
    pmwal.stop()
    primary.kill()
    scribble(pmwal.ring_path, offset_of(pmwal.ring_path, "only on the old timeline"))

    pmwal.configure(primary_conninfo=standby.conninfo).start().wait_for_streaming(timeline=2)
    assert restored_notes(backup, pmwal) == ["shared"]
    refusal = pmwal.try_get(primary.segment_name(standby.flush_lsn(), timeline=1))
    assert refusal.returncode == 200 and "was damaged" in refusal.stderr
    pmwal.command("skip-gap")
    assert restored_notes(backup, pmwal, recovery_target_timeline=1) == ["shared"]


def test_no_acknowledgement_passes_the_point_where_the_server_leaves_a_timeline(
    lab, primary, pmwal
):
    """Recovery stops before its target timeline began, yet the parent is sent up to there."""
    backup = primary.base_backup()
    catch_up(pmwal, primary)
    pmwal.stop()
    primary.require_standby("")
    primary.write_wal(2 * MIB)
    primary.switch_wal()
    switchpoint = parse_lsn(primary.value("SELECT pg_create_restore_point('switchpoint')"))
    primary.write_wal(MIB * 3 // 4)
    promote_again(primary).stop()
    backup.restore(
        f"cp {primary.wal_file('%f')} %p", recovery_target_name="switchpoint", wal_keep_size="1GB"
    )
    assert backup.timeline() == 3

    slow = lab.proxy(backup)
    slow.bytes_per_second = 4 * MIB
    pmwal.configure(primary_conninfo=slow.conninfo).start(
        "-E", format_lsn(switchpoint + 1), wait=False
    )
    assert pmwal.wait_for_exit() == 0 and pmwal.status()["timeline"] == 1
    backup.wait_for("SELECT NOT active FROM pg_replication_slots")
    assert parse_lsn(backup.value("SELECT restart_lsn FROM pg_replication_slots")) <= switchpoint
