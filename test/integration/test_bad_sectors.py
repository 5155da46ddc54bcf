"""A ring on a disk with a sector that cannot be read, for a while or for good."""

import os

import pytest

from harness import MIB, system
from harness.checks import (
    assert_explains,
    assert_restore_stops,
    assert_same_wal,
    assert_waits,
    catch_up,
    finish_segment,
    restored_notes,
    skip_gap,
)
from harness.pmwal import BUILD
from harness.ring import IDENTITY, MEMORY_PAGE, STATE_SLOTS, WAL_START, offset_of, spoil

NOTES = ["before", "victim", "later"]


@pytest.fixture(params=["direct", "fdatasync"])
def pmwal(lab, primary, request):
    pmwal = lab.pmwal(primary, start=False, persist=request.param, ring_path=lab.root / "ring")
    pmwal.program = system.runnable_copy(BUILD / "test" / "nvdimm" / "pmwal_on_bad_sectors")
    pmwal.start().wait_for_streaming()
    primary.make_synchronous()
    return pmwal


def commit_notes(primary):
    """Each on a page of its own."""
    for note in NOTES:
        primary.write_wal(20_000)
        primary.commit(note)


def spoil_victim(pmwal):
    return spoil(pmwal.ring_path, offset_of(pmwal.ring_path, "victim"))


def test_pmwal_stays_up_reports_an_unknown_end_and_resumes_when_the_sector_is_back(primary, pmwal):
    archived = finish_segment(pmwal, primary)
    primary.write_wal(9 * MIB)  # a lap, so the ring has recorded that the segment has left
    backup = primary.base_backup()
    commit_notes(primary)
    pmwal.kill()
    sector = spoil_victim(pmwal)
    commit = primary.begin_commit("waited")

    pmwal.start().wait_for_state("stalled")
    pmwal.wait_for_problem("past 0/.*Input/output error.*skip-gap")
    assert_waits(commit)
    assert pmwal.command("check", check=False).returncode == 2
    assert len(pmwal.get(archived)) == MIB
    assert_restore_stops(backup, pmwal)
    assert pmwal.try_get(primary.segment_name(pmwal.lsn("durable")) + ".partial").returncode == 200
    for command in ("fence", "skip-gap", "retire"):
        refusal = pmwal.command(command, check=False)
        assert refusal.returncode == 1
        assert_explains(refusal.stderr, "Input/output error")

    sector.unlink()
    commit.result()
    assert restored_notes(backup, pmwal) == [*NOTES, "waited"]
    assert not pmwal.set_aside()


@pytest.mark.parametrize("end", ["recorded", "not recorded"])
def test_skip_gap_gives_up_a_lost_sector_and_keeps_what_follows(primary, pmwal, end):
    backup = primary.base_backup()
    primary.commit("first")
    pmwal.stop()
    old_header = pmwal.ring_path.read_bytes()[:MIB]
    pmwal.start()
    commit_notes(primary)
    primary.stop()
    pmwal.stop()
    if end == "not recorded":
        with pmwal.ring_path.open("r+b") as ring:
            ring.write(old_header)
            os.fsync(ring.fileno())
    sector = spoil_victim(pmwal)
    assert_restore_stops(backup, pmwal)

    output = pmwal.command("skip-gap").stdout
    assert ("Skipped" if end == "recorded" else "Accepted") in output
    assert not sector.exists()
    assert any(b"later" in path.read_bytes() for path in pmwal.set_aside())
    assert restored_notes(backup, pmwal) == ["first", "before"]

    pmwal.start()
    primary.start().commit("fetched again")
    assert restored_notes(backup, pmwal) == ["first", *NOTES, "fetched again"]
    pmwal.command("verify")


def test_a_sector_that_fails_under_a_running_daemon_holds_up_only_the_archive(primary, pmwal):
    commit_notes(primary)
    start = primary.flush_lsn()
    spoil_victim(pmwal)
    primary.switch_wal()
    pmwal.wait_for_problem("could not archive.*Input/output error.*skip-gap")
    primary.commit("acknowledged")

    pmwal.stop()
    pmwal.command("skip-gap")
    assert_same_wal(pmwal.start(), primary, start)


@pytest.mark.parametrize("slot", STATE_SLOTS)
def test_a_lost_record_of_the_state_costs_no_commit(primary, pmwal, slot):
    backup = primary.base_backup()
    commit_notes(primary)
    pmwal.kill()
    primary.kill()
    sector = spoil(pmwal.ring_path, slot)
    assert_explains(pmwal.command("run", check=False).stderr, "Input/output error")

    assert "Repaired" in skip_gap(pmwal, "bad_sectors")
    assert not sector.exists()
    assert restored_notes(backup, pmwal.start()) == NOTES


def test_a_ring_whose_first_page_is_lost_is_given_up_but_not_changed(lab, primary, pmwal):
    backup = primary.base_backup()
    commit_notes(primary)
    pmwal.stop()
    sector = spoil(pmwal.ring_path, IDENTITY)
    content = pmwal.ring_path.read_bytes()
    assert_explains(pmwal.command("run", check=False).stderr, "Input/output error")

    assert "Gave up the ring" in skip_gap(pmwal, "lost_ring")
    unchanged = pmwal.ring_path.rename(lab.root / "lost").read_bytes() == content
    assert unchanged
    sector.unlink()
    catch_up(pmwal.start(), primary)
    assert restored_notes(backup, pmwal) == NOTES


def test_skip_gap_repairs_a_first_page_from_the_mirror(lab, primary, pmwal):
    pmwal.restart(mirror_ring_path=lab.root / "mirror")
    backup = primary.base_backup()
    commit_notes(primary)
    pmwal.kill()
    primary.kill()
    sector = spoil(pmwal.ring_path, IDENTITY)

    pmwal.command("skip-gap")
    assert not sector.exists()
    assert restored_notes(backup, pmwal.start()) == NOTES


def test_skip_gap_keeps_a_copy_with_a_bad_sector_when_the_other_is_ruined(lab, primary, pmwal):
    pmwal.restart(mirror_ring_path=lab.root / "mirror")
    backup = primary.base_backup()
    commit_notes(primary)
    pmwal.kill()
    primary.kill()
    os.truncate(lab.root / "mirror", MIB)
    spoil(pmwal.ring_path, STATE_SLOTS[0])

    pmwal.configure(mirror_ring_path=None).command("skip-gap")
    assert restored_notes(backup, pmwal) == NOTES


@pytest.mark.parametrize("apart", [1, 2])
def test_a_record_with_a_bad_sector_in_each_copy_is_pieced_together(lab, primary, pmwal, apart):
    pmwal.restart(mirror_ring_path=lab.root / "mirror")
    backup = primary.base_backup()
    commit_notes(primary)  # a long record follows the victim
    primary.stop()
    pmwal.stop()
    spoil_victim(pmwal)
    spoil(lab.root / "mirror", offset_of(pmwal.ring_path, "victim") + apart * MEMORY_PAGE)

    assert "Repaired" in pmwal.command("skip-gap").stdout
    assert restored_notes(backup, pmwal) == NOTES


def test_a_record_that_neither_copy_can_finish_is_set_aside_whole(lab, primary, pmwal):
    pmwal.restart(mirror_ring_path=lab.root / "mirror")
    commit_notes(primary)
    name = primary.segment_name(primary.flush_lsn())
    primary.stop()
    pmwal.stop()
    wal = pmwal.get(name)
    victim = offset_of(pmwal.ring_path, "victim")
    spoil(pmwal.ring_path, victim + 2 * MEMORY_PAGE)
    spoil(lab.root / "mirror", victim + 3 * MEMORY_PAGE)

    assert "Skipped" in skip_gap(pmwal, "lost_range")
    kept = any(path.read_bytes() == wal for path in pmwal.set_aside())
    assert kept


def test_a_bad_sector_in_a_switchs_padding_costs_no_commit(primary, pmwal):
    backup = primary.base_backup()
    primary.commit("early")
    pmwal.directory.chmod(0o500)  # keeps the segment in the ring
    primary.switch_wal()
    commit_notes(primary)
    primary.kill()
    pmwal.kill()
    pmwal.directory.chmod(0o700)
    spoil(pmwal.ring_path, offset_of(pmwal.ring_path, "early") // MIB * MIB + MIB - 1)

    assert "Repaired" in pmwal.command("skip-gap").stdout
    assert restored_notes(backup, pmwal) == ["early", *NOTES]


def test_bad_sectors_beyond_the_end_of_wal_are_overwritten_unasked(primary, pmwal):
    primary.stop()
    pmwal.stop()
    start = pmwal.lsn("durable") + 2 * MEMORY_PAGE
    pages = range(start, start + 300_000, MEMORY_PAGE)
    sectors = [spoil(pmwal.ring_path, WAL_START + lsn % (8 * MIB)) for lsn in pages]

    assert not pmwal.start().status()["end_unknown"]
    assert not any(sector.exists() for sector in sectors)


def test_an_end_position_is_not_reached_in_a_ring_that_cannot_be_read(primary, pmwal):
    commit_notes(primary)
    pmwal.stop()
    spoil_victim(pmwal)
    result = pmwal.command("run", "--no-loop", "--endpos", "0/1", check=False)
    assert result.returncode == 1 and "Input/output error" in result.stderr


def test_promote_leaves_out_a_daemon_that_does_not_know_its_end(lab, primary, pmwal):
    others = [lab.pmwal(primary, name, slot=name, application_name=name) for name in "bc"]
    quorum = "ANY 2 (pmwal, b, c)"
    primary.require_standby(quorum)
    standby = primary.standby(synchronous_standby_names=quorum, wal_keep_size="1GB")
    commit_notes(primary)
    for daemon in (pmwal, *others):
        catch_up(daemon, primary)
    pmwal.stop()
    spoil_victim(pmwal)
    pmwal.start()
    primary.kill()

    alone = pmwal.command("promote", "--standby", standby.conninfo, check=False)
    assert alone.returncode == 1 and "end is unknown" in alone.stderr
    servers = [word for daemon in (pmwal, *others) for word in ("--server", daemon.conninfo)]
    assert "Leaving out" in pmwal.run("promote", "--standby", standby.conninfo, *servers).stdout
    assert standby.notes() == NOTES
