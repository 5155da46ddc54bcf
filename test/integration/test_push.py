"""archive-push succeeds only for a file that is checked and durable, and changes nothing else."""

import gzip
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MIB, system
from harness.boundaries import end_wal_at
from harness.checks import assert_same_wal, catch_up, finish_segment, flip_bit, restored_notes
from harness.wal import segment_start


@pytest.fixture
def archive(lab):
    """A daemon with stream = off."""
    return lab.pmwal()


def archive_to(primary, pmwal, mode="on"):
    primary.configure(archive_mode=mode, archive_command=pmwal.archive_command()).restart()


def full_segment(primary):
    """A finished segment with records from end to end."""
    primary.switch_wal()
    primary.write_wal(MIB + 100_000)
    return primary.wal_file(primary.segment_name(primary.flush_lsn() - MIB))


def conflicting_segment(primary):
    """The current segment, as a clone of the primary finishes it with other records."""
    primary.stop()
    twin = primary.copy("twin").start()
    twin.commit("the twin's")
    primary.start()
    return twin.wal_file(twin.switch_wal())


@pytest.mark.smoke
def test_archive_command_alone_keeps_a_restorable_archive(primary, archive):
    archive_to(primary, archive)
    backup = primary.base_backup()
    primary.write_wal(3 * MIB, record_size=3 * MIB)
    primary.commit("archived")
    primary.wait_for_archiver(primary.switch_wal())

    assert primary.value("SELECT failed_count FROM pg_stat_archiver") == 0
    assert not archive.ring_path.exists()
    assert restored_notes(backup, archive) == ["archived"]


@pytest.mark.versions
def test_partial_history_and_backup_files_are_all_stored(primary, archive):
    archive_to(primary, archive)
    standby = primary.standby(archive_mode=True, archive_command=archive.archive_command())
    primary.commit()
    standby.wait_for_replay(primary.flush_lsn())
    primary.wait_for_archiver(primary.segment_name(primary.flush_lsn() - MIB))
    (label,) = primary.wal_file("").glob("*.backup")
    primary.wait_for_archiver(label.name)
    assert primary.value("SELECT failed_count FROM pg_stat_archiver") == 0
    primary.kill()

    standby.promote().wait_for_archiver(standby.switch_wal())
    (partial,) = standby.wal_file("").glob("*.partial")
    for path in (label, partial, standby.wal_file("00000002.history")):
        same = archive.archived(path.name).read_bytes() == path.read_bytes()
        assert same, path.name
    assert standby.value("SELECT failed_count FROM pg_stat_archiver") == 0
    archive.command("verify")


@pytest.mark.versions
def test_archive_command_and_the_stream_work_side_by_side(primary, pmwal):
    archive_to(primary, pmwal)
    start = primary.flush_lsn()
    for record_size in (1000, 3 * MIB, 9 * MIB):
        primary.write_wal(max(record_size, 3 * MIB), record_size)
        primary.commit()
    primary.wait_for_archiver(primary.switch_wal())

    assert primary.value("SELECT failed_count FROM pg_stat_archiver") == 0
    assert_same_wal(pmwal, primary, start)
    assert pmwal.set_aside() == [] and pmwal.status()["problems"] == []
    pmwal.command("verify")


def test_a_push_of_what_is_stored_writes_no_second_copy(primary, pmwal):
    segment = full_segment(primary)
    stored = pmwal.wait_for_archived(segment.name)
    before = stored.stat()

    pmwal.push(segment)
    pmwal.push(segment)
    assert (stored.stat().st_ino, stored.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_a_push_does_not_wait_for_the_stream(lab, primary):
    proxy = lab.proxy(primary)
    pmwal = lab.synchronous_pmwal(primary, via=proxy, primary_timeout="1h")
    primary.commit()
    start = catch_up(pmwal, primary)
    proxy.stall()
    primary.write_wal(2 * MIB)
    names = [primary.segment_name(start), primary.segment_name(start + MIB)]

    for name in names * 2:
        pmwal.push(primary.wal_file(name))
        same = pmwal.get(name) == primary.wal_file(name).read_bytes()
        assert same

    proxy.resume()
    primary.commit()
    assert_same_wal(pmwal, primary, start)
    assert pmwal.set_aside() == []


def test_pushes_of_one_file_at_the_same_time_all_succeed(primary, archive):
    segment = full_segment(primary)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(archive.push, [segment] * 6))
    assert [path.name for path in archive.directory.glob("0*")] == [segment.name]
    archive.command("verify")


@pytest.mark.parametrize("short_by", [8, 16])
def test_a_segment_with_only_the_end_of_a_switch_record_is_a_whole_one(primary, archive, short_by):
    end = end_wal_at(primary, MIB, short_by)
    primary.sql("SELECT pg_switch_wal()")
    name = primary.segment_name(end + MIB // 2)

    archive.push(primary.wal_file(name))
    assert archive.archived(name)


def test_a_padded_copy_that_is_pushed_back_never_finishes_the_segment(lab, primary, pmwal):
    primary.commit("early")
    name = primary.segment_name(primary.flush_lsn())
    padded = lab.file(name, pmwal.get(name))

    pmwal.push(padded)
    assert pmwal.archived(name) is None
    primary.commit("late")
    assert b"late" in pmwal.get(name)

    assert finish_segment(pmwal, primary) == name
    pmwal.push(padded)
    same = pmwal.get(name) == primary.wal_file(name).read_bytes()
    assert same


def test_a_standby_with_archive_mode_always_does_no_harm(primary, pmwal):
    backup = primary.base_backup()
    primary.commit("early")
    name = primary.segment_name(primary.flush_lsn())
    standby = backup.copy("standby").start_standby(
        restore_command=pmwal.restore_command(),
        archive_mode="always",
        archive_command=pmwal.archive_command(),
    )
    standby.wait_for("SELECT last_archived_wal = %s FROM pg_stat_archiver", name)

    primary.commit("late")
    # Each time it restores the segment again, the server removes the file for a moment.
    failures = standby.value("SELECT failed_count FROM pg_stat_archiver")
    assert failures <= standby.log.count(f'could not open "pg_wal/{name}": No such file')
    assert restored_notes(backup, pmwal) == ["early", "late"]


@pytest.mark.parametrize("where", ["ring", "archive"])
def test_other_records_under_an_acknowledged_name_are_set_aside(primary, pmwal, where):
    backup = primary.base_backup()
    conflicting = conflicting_segment(primary)
    primary.commit("acknowledged")
    assert primary.segment_name(primary.flush_lsn()) == conflicting.name
    if where == "archive":
        finish_segment(pmwal, primary)

    for _ in range(2):
        result = pmwal.push(conflicting, check=False)
        assert result.returncode == 1 and "set-aside" in result.stderr
    same = [path.read_bytes() for path in pmwal.set_aside()] == [conflicting.read_bytes()]
    assert same, "one copy, however often the archiver retries"
    assert restored_notes(backup, pmwal) == ["acknowledged"]


def test_acknowledged_records_replace_a_conflicting_copy_that_was_pushed_first(lab, primary, pmwal):
    backup = primary.base_backup()
    conflicting = conflicting_segment(primary)
    catch_up(pmwal, primary)
    pmwal.push(conflicting, check=False)

    primary.commit("acknowledged")
    assert restored_notes(backup, pmwal) == ["acknowledged"]
    primary.switch_wal()
    system.wait_until(pmwal.set_aside, "the conflicting copy to be set aside")
    assert restored_notes(backup, pmwal) == ["acknowledged"]


def test_between_two_conflicting_pushes_the_first_stays(primary, archive):
    primary.switch_wal()
    conflicting = conflicting_segment(primary)
    first = primary.wal_file(primary.switch_wal())
    archive.push(first)

    assert archive.push(conflicting, check=False).returncode == 1
    same = archive.get(conflicting.name) == first.read_bytes()
    assert same and len(archive.set_aside()) == 1


def test_a_difference_after_a_switch_record_is_no_conflict(lab, primary, pmwal):
    name = finish_segment(pmwal, primary)
    pmwal.push(lab.file(name, flip_bit(primary.wal_file(name).read_bytes(), MIB - 100)))
    assert pmwal.set_aside() == []


def test_bad_files_are_refused_with_the_reason_and_change_nothing(lab, primary, archive):
    archive.push(primary.wal_file(primary.switch_wal()))
    segment = full_segment(primary)
    name, good = segment.name, segment.read_bytes()
    foreign = lab.postgres("foreign", new_cluster=True)
    foreign_name = foreign.switch_wal()
    before = archive.fingerprint()

    for file_name, content, reason in [
        (name, b"", "bytes"),
        (name, good[:-1], "bytes"),
        (name, good[: MIB // 2], "bytes"),
        (name, good + b"\0", "bytes"),
        (name, bytes(MIB), "WAL"),
        (name, flip_bit(good, MIB // 2 + 100), "CRC"),
        (name, gzip.compress(good), "WAL|bytes"),
        (name[:-2] + "EE", good, "belongs at"),
        (name[:-8] + "FFFFFFFF", good, name[:-8]),
        (foreign_name, foreign.wal_file(foreign_name).read_bytes(), "system identifier"),
        ("notes.txt", good, "not the name of a WAL file"),
        (name.lower() + "a", good, "not the name of a WAL file"),
        ("00000002.history", b"not a history\n", "line 1"),
        ("00000002.history", b"1\t0/1\t" + b"x" * 2 * MIB, "bytes"),
    ]:
        result = archive.push(lab.file(file_name, content), check=False)
        assert result.returncode == 1 and re.search(reason, result.stderr), result.stderr

    assert "No such file" in archive.push(lab.root / "absent" / name, check=False).stderr
    assert archive.push(lab.directory("00000003.history"), check=False).returncode == 1
    assert archive.fingerprint() == before


def test_a_push_fails_while_the_daemon_is_down_and_the_archiver_tries_again(primary, archive):
    archive.stop()
    archive_to(primary, archive)
    name = primary.switch_wal()
    primary.wait_for("SELECT failed_count FROM pg_stat_archiver")

    archive.start()
    primary.switch_wal()
    primary.wait_for_archiver(name)
    assert archive.archived(name)


@pytest.mark.parametrize("leftover", ["recycled", "half received", "zeros"])
def test_a_standbys_leftover_of_a_switchpoints_segment_does_not_stop_the_archiver(
    lab, primary, pmwal, leftover
):
    primary.write_wal(MIB)
    earlier = primary.switch_wal()
    standby = primary.standby()
    name = primary.segment_name(primary.write_wal(200_000))
    pmwal.command("promote", "--standby", standby.conninfo)
    recycled = primary.wal_file(earlier).read_bytes()
    content = {
        "recycled": recycled,
        "half received": primary.wal_file(name).read_bytes()[:65536] + recycled[65536:],
        "zeros": bytes(MIB),
    }[leftover]
    kept = pmwal.get(name)
    pmwal.push(lab.file(name, content))
    assert pmwal.get(name) == kept and not pmwal.archived(name)
    # Any other segment must still be sound.
    for other in (primary.segment_name(segment_start(name, MIB) + step * MIB) for step in (-3, 1)):
        assert pmwal.push(lab.file(other, content), check=False).returncode == 1
