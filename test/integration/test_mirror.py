"""A ring in two copies, and a ring that is moved, resized or damaged."""

import shutil

import pytest

from harness import MIB, wait_until
from harness.checks import (
    assert_explains,
    assert_restore_stops,
    assert_same_wal,
    catch_up,
    restored_notes,
)
from harness.ring import IDENTITY, STATE_SLOTS, offset_of, scribble

media = pytest.mark.parametrize("persist", ["direct", "emulate"])


@pytest.fixture
def copies(lab):
    return lab.directory("one") / "ring", lab.directory("two") / "ring"


def mirrored(lab, primary, copies, **settings):
    return lab.synchronous_pmwal(
        primary, ring_path=copies[0], mirror_ring_path=copies[1], **settings
    )


@media
@pytest.mark.parametrize("lost", [0, 1])
def test_either_copy_alone_has_every_acknowledged_commit(lab, primary, copies, persist, lost):
    pmwal = mirrored(lab, primary, copies, persist=persist)
    backup = primary.base_backup()
    primary.write_wal(9 * MIB)
    primary.commit("last")
    pmwal.kill()
    primary.kill()
    copies[lost].unlink()
    assert restored_notes(backup, pmwal) == ["last"]

    refusal = pmwal.command("run", check=False)
    assert refusal.returncode == 1 and not copies[lost].exists()
    assert_explains(refusal.stderr, f'{copies[lost]}" is missing')

    pmwal.configure(ring_path=copies[1 - lost], mirror_ring_path=None).start()
    assert restored_notes(backup, pmwal) == ["last"]
    primary.start().commit("alone")
    pmwal.restart(mirror_ring_path=copies[lost])
    primary.commit("mirrored again")
    assert all(b"mirrored again" in copy.read_bytes() for copy in copies)
    assert restored_notes(backup, pmwal) == ["last", "alone", "mirrored again"]


@media
def test_each_copy_repairs_the_other(lab, primary, copies, persist):
    pmwal = mirrored(lab, primary, copies, persist=persist)
    backup = primary.base_backup()
    notes = ["first", "second", "third", "fourth"]
    for note in notes:
        primary.commit(note)
    primary.kill()
    pmwal.stop()
    live = slice(offset_of(copies[0], "first"), offset_of(copies[0], "fourth") + 100)
    sound = copies[0].read_bytes()[live]
    for i, note in enumerate(notes):
        scribble(copies[i % 2], offset_of(copies[i % 2], note))
    for offset in (IDENTITY, *STATE_SLOTS):
        scribble(copies[0], offset)

    pmwal.start().wait_for_log("were repaired")
    assert restored_notes(backup, pmwal) == notes
    pmwal.stop()
    assert all(copy.read_bytes()[live] == sound for copy in copies)
    assert not pmwal.set_aside()
    copies[1].unlink()
    assert restored_notes(backup, pmwal) == notes


@pytest.mark.parametrize("damaged", [0, 1])
def test_a_restore_without_the_daemon_takes_the_sound_copy(lab, primary, copies, damaged):
    pmwal = mirrored(lab, primary, copies)
    backup = primary.base_backup()
    primary.commit("victim")
    pmwal.stop()
    scribble(copies[damaged], offset_of(copies[damaged], "victim"))
    assert restored_notes(backup, pmwal) == ["victim"]


@media
def test_a_restore_reads_around_damage_and_has_it_repaired(lab, primary, copies, persist):
    pmwal = mirrored(lab, primary, copies, persist=persist)
    backup = primary.base_backup()
    primary.commit("victim")
    primary.kill()
    scribble(copies[0], offset_of(copies[0], "victim"))
    assert restored_notes(backup, pmwal) == ["victim"]
    wait_until(lambda: b"victim" in copies[0].read_bytes(), "the repair")


def test_damage_to_both_copies_is_not_taken_for_the_end(lab, primary, copies):
    pmwal = mirrored(lab, primary, copies)
    backup = primary.base_backup()
    primary.commit("victim")
    primary.stop()
    pmwal.stop()
    for copy in copies:
        scribble(copy, offset_of(copy, "victim"))
    assert_restore_stops(backup, pmwal.start())
    primary.start().commit("healed")
    assert restored_notes(backup, pmwal) == ["victim", "healed"]


def test_a_copy_from_an_earlier_time_is_brought_up_to_date(lab, primary, copies):
    pmwal = mirrored(lab, primary, copies)
    backup = primary.base_backup()
    pmwal.stop()
    earlier = copies[0].read_bytes()
    pmwal.start()
    primary.write_wal(9 * MIB)
    primary.commit("last")
    primary.kill()
    pmwal.stop()
    copies[0].write_bytes(earlier)

    assert restored_notes(backup, pmwal) == ["last"]
    pmwal.start().stop()
    copies[1].unlink()
    assert restored_notes(backup, pmwal) == ["last"]


@pytest.mark.parametrize("fault", ["truncated", "emptied"])
def test_a_ruined_copy_can_be_left_out(lab, primary, copies, fault):
    pmwal = mirrored(lab, primary, copies)
    backup = primary.base_backup()
    primary.commit("last")
    primary.kill()
    pmwal.stop()
    with copies[1].open("r+b") as copy:
        copy.truncate(3 * MIB if fault == "truncated" else 0)
    assert restored_notes(backup, pmwal) == ["last"]

    refusal = pmwal.command("run", check=False)
    assert refusal.returncode == 1 and "unset mirror_ring_path" in refusal.stderr
    for flags in (["--dry-run"], []):
        refusal = pmwal.command("skip-gap", *flags, check=False)
        assert refusal.returncode == 1 and "unset mirror_ring_path" in refusal.stderr
    assert restored_notes(backup, pmwal.configure(mirror_ring_path=None).start()) == ["last"]


def test_skip_gap_stops_once_its_opening_has_repaired_the_copies(lab, primary, copies):
    pmwal = mirrored(lab, primary, copies)
    backup = primary.base_backup()
    notes = ["first note", "second note", "last"]
    for note in notes:
        primary.commit(note)
    primary.kill()
    pmwal.stop()
    for copy, note in zip(copies, notes, strict=False):
        scribble(copy, offset_of(copy, note))
    assert "Gave up:       no WAL" in pmwal.command("skip-gap").stdout
    assert restored_notes(backup, pmwal) == notes


def test_one_file_under_two_names_is_no_mirror(lab, primary, copies):
    (lab.root / "alias").symlink_to(copies[0].parent)
    alias = lab.root / "alias" / "ring"
    pmwal = lab.pmwal(primary, start=False, ring_path=copies[0], mirror_ring_path=alias)
    refusal = pmwal.command("run", check=False, timeout=20)
    assert refusal.returncode == 1 and "are both" in refusal.stderr


# Moving and resizing


def test_a_ring_is_resized_and_moved_without_the_primary(lab, primary, pmwal, copies):
    backup = primary.base_backup()
    start = primary.flush_lsn()
    primary.write_wal(3 * MIB)
    primary.commit("last")
    primary.kill()
    default = pmwal.ring_path

    assert pmwal.restart(ring_size="16MB").status()["ring_bytes"] == 16 * MIB
    status = pmwal.restart(ring_size="4MB", ring_path=copies[0]).status()
    assert (status["ring_bytes"], status["ring_paths"]) == (4 * MIB, [str(copies[0])])
    assert not default.exists()
    assert restored_notes(backup, pmwal) == ["last"]

    primary.start().write_wal(5 * MIB)
    assert_same_wal(pmwal, primary, start)


def test_a_ring_that_was_moved_by_hand_is_found(primary, pmwal, copies):
    backup = primary.base_backup()
    primary.commit("last")
    primary.kill()
    pmwal.kill()
    shutil.move(pmwal.ring_path, copies[0])
    pmwal.configure(ring_path=copies[0])
    assert restored_notes(backup, pmwal) == ["last"]
    assert restored_notes(backup, pmwal.start()) == ["last"]


def test_a_move_to_a_bad_place_leaves_the_ring_as_it_was(lab, primary, pmwal):
    primary.commit("last")
    pmwal.stop()
    ring = pmwal.ring_path
    pmwal.configure(ring_path=lab.root / "unmounted" / "ring")
    assert pmwal.command("run", check=False).returncode == 1
    assert b"last" in ring.read_bytes()
    pmwal.configure(ring_path=None).start()
    primary.commit()


def test_a_damaged_ring_keeps_its_size_until_it_is_repaired(primary, pmwal):
    backup = primary.base_backup()
    primary.commit("victim")
    primary.stop()
    pmwal.stop()
    scribble(pmwal.ring_path, offset_of(pmwal.ring_path, "victim"))

    assert pmwal.configure(ring_size="16MB").start().status()["ring_bytes"] == 8 * MIB
    assert_restore_stops(backup, pmwal)
    primary.start().commit("healed")
    assert pmwal.restart().status()["ring_bytes"] == 16 * MIB
    assert restored_notes(backup, pmwal) == ["victim", "healed"]


# Damage while the daemon runs


@media
def test_damage_that_the_drain_meets_is_fetched_again(lab, primary, persist):
    pmwal = lab.synchronous_pmwal(primary, persist=persist)
    start = primary.flush_lsn()
    primary.commit("victim")
    primary.write_wal(100_000)
    catch_up(pmwal, primary)
    scribble(pmwal.ring_path, offset_of(pmwal.ring_path, "victim"))

    name = primary.switch_wal()
    assert b"victim" in pmwal.wait_for_archived(name).read_bytes()
    primary.commit()
    assert "is damaged after" in pmwal.log
    assert_same_wal(pmwal, primary, start)
    wait_until(lambda: pmwal.status()["problems"] == [], "the problems to end")
