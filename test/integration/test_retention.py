"""Pruning removes the oldest WAL, and never what someone still needs."""

import os
import time

import pytest

from harness import MIB, system, wait_until
from harness.checks import catch_up, finish_segment, restored_notes

HOUR = 3600


def stored(pmwal):
    return sorted(path.name for path in pmwal.directory.glob("0*"))


def aged_archive(lab, primary, hours, **settings):
    """A store that has imported one segment of each age."""
    directory = lab.directory("wal")
    names = [primary.switch_wal() for _ in hours]
    for name, age in zip(names, hours, strict=True):
        copy = system.write_file(directory / name, primary.wal_file(name).read_bytes())
        os.utime(copy, (time.time() - age * HOUR,) * 2)
    return lab.pmwal(archive_dir=directory, **settings), names


@pytest.mark.smoke
def test_cleanup_up_to_a_backup_keeps_what_that_backup_needs(primary, pmwal):
    old = [finish_segment(pmwal, primary) for _ in range(2)]
    backup = primary.base_backup()
    start = (backup.data / "backup_label").read_text().split("(file ")[1][:24]
    primary.commit("kept")
    finish_segment(pmwal, primary)
    before = stored(pmwal)
    expected = [name for name in before if name < start]
    assert set(old) <= set(expected)

    assert pmwal.command("archive-cleanup", "--dry-run", start).stdout.split() == expected
    assert stored(pmwal) == before
    pmwal.command("archive-cleanup", f"{start}.00000028.backup")
    assert stored(pmwal) == before[len(expected) :]
    assert pmwal.try_get(old[-1]).returncode == 200
    assert restored_notes(backup, pmwal) == ["kept"]
    pmwal.restart().command("verify")


def test_nothing_is_pruned_by_default(lab, primary):
    archive, names = aged_archive(lab, primary, [9000, 8000, 7000])
    result = archive.command("archive-cleanup", check=False)
    assert result.returncode == 1 and "retain_time" in result.stderr
    assert stored(archive) == names


@pytest.mark.parametrize("name", ["", "../x", "00000002.history", "0000000100000000FFFFFFFF"])
def test_a_bad_name_removes_nothing(lab, primary, name):
    archive, names = aged_archive(lab, primary, [3, 2, 1])
    archive.stop()
    archive.configure(retain_size="1MB")
    result = archive.command("archive-cleanup", name, check=False)
    assert result.returncode == 1 and f'"{name}"' in result.stderr
    assert stored(archive) == names


def test_retain_time_prunes_old_files_up_to_the_first_young_one(lab, primary):
    archive, names = aged_archive(lab, primary, [5, 4, 1, 6, 0], retain_time="2h")
    archive.wait_for_log("pruned 2 files")
    assert "retain_time" in archive.command("archive-cleanup", names[-1]).stdout
    assert stored(archive) == names[2:]


def test_retain_size_never_passes_retain_time_and_says_so(lab, primary):
    archive, names = aged_archive(lab, primary, [5, 1, 1, 1], retain_time="2h", retain_size="1MB")
    archive.wait_for_problem("retain_size.*retain_time")
    assert stored(archive) == names[1:]


def test_a_file_from_the_future_is_reported_and_passed_only_by_name(lab, primary):
    archive, names = aged_archive(lab, primary, [5, -365 * 24, 4, 1, 0], retain_time="2h")
    assert "--force NAME" in archive.wait_for_problem(f"{names[1]}.*dated in the future")
    assert "dated in the future" in archive.command("archive-cleanup", names[2]).stdout
    archive.command("archive-cleanup", "--force")
    assert stored(archive) == names[1:]

    archive.command("archive-cleanup", "--force", names[2])
    archive.wait_for_status(lambda status: not status["problems"], "no problem")
    wait_until(lambda: stored(archive) == names[3:], "pruning by age")


def test_retain_size_keeps_the_newest_that_fit(lab, primary):
    pmwal = lab.synchronous_pmwal(primary, retain_size="3MB")
    names = [finish_segment(pmwal, primary) for _ in range(6)]
    wait_until(lambda: stored(pmwal) == names[-3:], "pruning")
    pmwal.command("verify")


def test_it_works_while_the_daemon_is_down_and_keeps_the_newest_file(lab, primary):
    archive, names = aged_archive(lab, primary, [5, 4, 3])
    archive.stop()
    archive.configure(retain_time="1h")
    assert archive.command("archive-cleanup", "-n").stdout.split() == names[:2]
    assert "newest" in archive.command("archive-cleanup").stdout
    assert stored(archive) == names[2:]


def test_the_last_record_stays_for_the_comparison_on_reconnect(primary, pmwal):
    start = primary.flush_lsn()
    primary.sql("SELECT pg_logical_emit_message(false, 't', repeat('x', %s))", 3 * MIB)
    name = finish_segment(pmwal, primary)
    pmwal.command("archive-cleanup", primary.segment_name(start + 100 * MIB))
    assert name in stored(pmwal) and primary.segment_name(start) not in stored(pmwal)
    pmwal.restart()
    primary.commit("goes on")
    assert pmwal.wait_for_streaming()["problems"] == []


def test_pruning_goes_by_position_across_timelines_and_keeps_history(lab, primary):
    archive = lab.pmwal()
    standby = primary.standby(wal_keep_size="1GB")
    shared = primary.switch_wal()
    standby.wait_for_replay(primary.write_wal(1000))
    standby.promote()
    abandoned = [primary.switch_wal() for _ in range(4)]
    new = [standby.switch_wal() for _ in range(3)]
    for name in [shared, *abandoned]:
        archive.push(primary.wal_file(name))
    for name in ["00000002.history", *new]:
        archive.push(standby.wal_file(name))

    assert "abandoned WAL starts there" in archive.command("archive-cleanup", new[1]).stdout
    archive.command("skip-gap")
    archive.command("archive-cleanup", new[1])
    assert stored(archive) == sorted([*abandoned[1:], *new[1:], "00000002.history"])
    archive.command("verify")


def test_an_unforwarded_file_stays_until_it_is_forwarded(lab, primary):
    gate = lab.root / "gate"
    settings = {"retain_size": "1MB", "forward_command": f"test -e {gate}"}
    archive, names = aged_archive(lab, primary, [3, 2, 1], **settings)
    assert "not been forwarded" in archive.command("archive-cleanup", "--force", names[-1]).stdout
    assert stored(archive) == names
    gate.touch()
    wait_until(lambda: stored(archive) == names[-1:], "pruning")


def test_a_consumers_slot_holds_its_wal_with_or_without_the_daemon(lab, primary, pmwal):
    finish_segment(pmwal, primary)
    primary.commit("from here")
    held = primary.segment_name(catch_up(pmwal, primary))
    replication = f"host={pmwal.directory} port=5480 replication=true"
    primary.tool("psql", replication, "-c", "CREATE_REPLICATION_SLOT far PHYSICAL RESERVE_WAL")
    last = [finish_segment(pmwal, primary) for _ in range(3)][-1]

    assert "slot" in pmwal.command("archive-cleanup", last).stdout
    pmwal.stop()
    assert "slot" in pmwal.command("archive-cleanup", last).stdout
    assert held in stored(pmwal)
    pmwal.start().command("slot drop", "far")
    pmwal.command("archive-cleanup", last)
    assert stored(pmwal) == [last]


def test_a_standby_can_clean_up_behind_itself(primary, pmwal):
    standby = primary.base_backup(wal="fetch").start_standby(
        restore_command=pmwal.restore_command(),
        archive_cleanup_command=pmwal.shell_command("archive-cleanup", "%r"),
        checkpoint_timeout="30s",
    )
    old = finish_segment(pmwal, primary)

    def cleaned():
        finish_segment(pmwal, primary)
        primary.sql("CHECKPOINT")
        primary.commit("replayed")
        standby.wait_for_replay(primary.flush_lsn())
        standby.sql("CHECKPOINT")
        return old not in stored(pmwal)

    wait_until(cleaned, "a restartpoint's clean-up")
    primary.commit("after")
    wait_until(lambda: "after" in standby.restart().notes(), "replay after a restart")


@pytest.mark.parametrize("hold", [{"retain_time": "9h"}, {"forward_command": "false"}])
def test_the_daemons_holds_bind_a_cleanup_that_has_not_read_its_settings(lab, primary, hold):
    archive, names = aged_archive(lab, primary, [3, 2, 1], **hold)
    cleanup = ["archive-cleanup", "-D", archive.directory, names[-1]]
    archive.stop()
    archive.run(*cleanup)
    assert stored(archive) == names

    archive.configure(**dict.fromkeys(hold)).start().stop()
    archive.run(*cleanup)
    assert stored(archive) == names[-1:]


def test_a_ring_that_stream_off_has_left_does_not_hold_back_pruning(primary, pmwal):
    primary.commit("streamed")
    catch_up(pmwal, primary)
    first = primary.segment_name(primary.flush_lsn())
    primary.configure(synchronous_standby_names="")
    pmwal.restart(stream="off", retain_size="3MB")
    for _ in range(8):
        primary.write_wal(1000)
        last = primary.switch_wal()
        pmwal.push(primary.wal_file(last))
    wait_until(lambda: len(stored(pmwal)) <= 3, "pruning")
    assert stored(pmwal)[0] > first and stored(pmwal)[-1] == last
    assert pmwal.status()["problems"] == []
    pmwal.command("verify")

    # The stream goes on from the pushed files, even if the primary has nothing older.
    pmwal.stop()
    primary.wal_file(first).unlink()
    pmwal.configure(stream="on", retain_size=None).start().wait_for_streaming()
    finish_segment(pmwal, primary)
    pmwal.command("verify")
