"""A fence holds whatever state the daemon is in: out of space, starting, or about to start."""

import fcntl
import os

import pytest

from harness import system, wait_until
from harness.checks import assert_waits, fill

needs_mount = pytest.mark.skipif(not system.can_mount(), reason="needs to mount a file system")


@pytest.fixture
def volume(lab):
    return lab.small_volume("volume", 24)


@pytest.fixture
def cramped(lab, primary, volume):
    """A daemon on the volume. Its store began without spare files, as those of release 1.0 do."""
    pmwal = lab.synchronous_pmwal(primary, archive_dir=volume / "store", persist="emulate")
    pmwal.stop()
    for name in ("control.spare", "redirect", "redirect.spare"):
        (pmwal.directory / "pmwal" / name).unlink()
    pmwal.start().wait_for_streaming()
    return pmwal


@needs_mount
@pytest.mark.parametrize("daemon", ["running", "killed"])
def test_a_fence_needs_no_free_space(primary, volume, cramped, daemon):
    primary.commit("acknowledged")
    if daemon == "killed":
        cramped.kill()
    for command in ("fence", "unfence", "fence"):
        (volume / "ballast").unlink(missing_ok=True)
        fill(volume)
        cramped.command(command)
    cramped.kill()
    cramped.start().wait_for_state("fenced")
    assert_waits(primary.begin_commit("after the fence"))


@needs_mount
def test_a_daemon_with_a_full_disk_remembers_the_new_primary(primary, volume, cramped):
    standby = primary.standby(primary_conninfo=cramped.conninfo, synchronous_standby_names="pmwal")
    ballast = fill(volume)
    primary.commit("in the ring")
    primary.kill()
    cramped.command("promote", "--standby", standby.conninfo, "--timeout", "5", check=False)
    assert not standby.value("SELECT pg_is_in_recovery()")
    cramped.wait_for_problem("No space left on device")

    cramped.kill()
    ballast.unlink()
    cramped.start()
    standby.commit("new")
    assert standby.notes() == ["in the ring", "new"]


def test_a_copy_of_the_control_file_that_is_a_hard_link_stays_as_it_was(lab, pmwal):
    copy = lab.root / "copy"
    os.link(pmwal.directory / "pmwal" / "control", copy)
    before = copy.read_bytes()
    for timeline in "123":
        pmwal.command("fence", "--timeline", timeline)
    assert copy.read_bytes() == before


@pytest.mark.parametrize("starts", [True, False], ids=["a daemon starts", "none does"])
def test_a_fence_and_a_starting_daemon_wait_for_the_stores_lock(lab, pmwal, starts):
    pmwal.kill()
    with (pmwal.directory / "pmwal" / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        fence = lab.spawn("fence", pmwal.program, "fence", "-c", pmwal.config_path)
        if starts:
            pmwal.start(wait=False).wait_for_log("waiting for another pmwal process")
        wait_until(lambda: "waiting for it" in lab.logs()["fence.log"], "the fence to wait")
    assert fence.wait() == 0
    assert pmwal.status()["fenced_timeline"] == 1
    if starts:
        pmwal.wait_for_state("fenced")


def test_a_daemon_that_waits_for_the_stores_lock_can_be_stopped(lab):
    pmwal = lab.pmwal()
    pmwal.stop()
    with (pmwal.directory / "pmwal" / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        pmwal.start(wait=False).wait_for_log("waiting for another pmwal process")
        pmwal.stop()
