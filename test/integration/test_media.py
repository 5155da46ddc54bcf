"""Each medium gives back what it acknowledged, and says truly what it survives."""

import shutil
from pathlib import Path

import pytest

from harness import MIB, system
from harness.checks import assert_explains, assert_same_wal, restored_notes


@pytest.fixture
def tmpfs(lab):
    directory = system.temporary_directory(Path("/dev/shm"))
    lab.on_close(shutil.rmtree, directory)
    return directory


@pytest.mark.parametrize("persist", ["direct", "fdatasync", "emulate"])
def test_a_medium_keeps_commits_through_a_wrap_around_and_a_kill(lab, primary, persist):
    pmwal = lab.synchronous_pmwal(primary, persist=persist)
    backup = primary.base_backup()
    start = primary.flush_lsn()
    primary.write_wal(10 * MIB)
    primary.commit("before the kill")

    status = pmwal.status()
    assert (status["persist"], status["problems"]) == (persist, [])
    assert status["power_safe"] == (persist != "emulate")
    pmwal.kill()
    assert restored_notes(backup, pmwal) == ["before the kill"]

    pmwal.start()
    primary.commit()
    assert_same_wal(pmwal, primary, start)


def test_auto_takes_direct_io_on_a_disk(pmwal):
    status = pmwal.wait_for_status(lambda now: not now["warnings"], "no warning")
    assert (status["persist"], status["power_safe"]) == ("direct", True)


def test_auto_refuses_a_ring_in_memory(lab, primary, tmpfs):
    result = lab.pmwal(primary, start=False, ring_path=tmpfs / "ring").command("run", check=False)
    assert result.returncode == 1
    assert_explains(result.stderr, "power cut")


def test_pmem_refuses_a_disk(lab, primary):
    result = lab.pmwal(primary, start=False, persist="pmem").command("run", check=False)
    assert result.returncode == 1
    assert_explains(result.stderr, "not on persistent memory")


@pytest.mark.parametrize(
    "persist, variables",
    [("emulate", {}), ("fdatasync", {}), ("auto", {"PMEM_IS_PMEM_FORCE": "1"})],
)
def test_what_does_not_survive_a_power_cut_says_so(lab, primary, tmpfs, persist, variables):
    pmwal = lab.pmwal(primary, start=False, persist=persist, ring_path=tmpfs / "ring")
    pmwal.env |= variables
    status = pmwal.start().wait_for_streaming()

    assert status["power_safe"] is False
    assert "power cut" in " ".join(status["warnings"])
    assert "power cut" in pmwal.command("status").stdout
    pmwal.wait_for_log("power cut")


def test_the_ring_can_change_its_medium_size_and_place_between_runs(lab, primary, pmwal):
    backup = primary.base_backup()
    changes = [
        {"persist": "emulate"},
        {"ring_size": "16MB", "persist": "fdatasync"},
        {"ring_path": lab.directory("volume") / "ring"},
        {"ring_size": "4MB", "ring_path": None, "persist": None},
    ]
    for change in changes:
        primary.commit(str(change))
        pmwal.restart(**change)
    primary.commit("last")
    assert restored_notes(backup, pmwal) == [*map(str, changes), "last"]


def test_a_ring_can_leave_a_medium_that_the_new_persist_would_refuse(lab, primary, tmpfs):
    pmwal = lab.synchronous_pmwal(primary, persist="emulate", ring_path=tmpfs / "ring")
    start = primary.flush_lsn()
    primary.commit()
    status = pmwal.restart(persist=None, ring_path=None).wait_for_streaming()
    assert status["power_safe"] and not (tmpfs / "ring").exists()
    assert_same_wal(pmwal, primary, start)
