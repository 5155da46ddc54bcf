"""Persistent memory as it fails: bad blocks, poison and unsafe shutdowns, on a fake NVDIMM."""

import re
import shutil
from pathlib import Path

import pytest

from harness import MIB, free_port, system, wait_until
from harness.checks import (
    assert_restore_stops,
    assert_same_wal,
    assert_waits,
    catch_up,
    restored_notes,
    skip_gap,
)
from harness.metrics import fetch
from harness.pmwal import BUILD
from harness.ring import IDENTITY, STATE_SLOTS, WAL_START, FakeNvdimm, offset_of


@pytest.fixture
def nvdimm(lab):
    return FakeNvdimm(lab.root / "ring")


@pytest.fixture
def second_nvdimm(lab):
    return FakeNvdimm(lab.root / "mirror")


@pytest.fixture
def pmwal(lab, primary, nvdimm):
    pmwal = lab.pmwal(
        primary, start=False, persist="emulate", ring_path=nvdimm.ring, device_check_interval="20ms"
    )
    pmwal.program = system.runnable_copy(BUILD / "test" / "nvdimm" / "pmwal_on_fake_nvdimm")
    pmwal.start().wait_for_streaming()
    primary.make_synchronous()
    return pmwal


def commit_on_pages_of_their_own(primary, *notes):
    for note in notes:
        primary.write_wal(20_000)
        primary.commit(note)
    primary.write_wal(20_000)


def wait_until_cleared(pmwal, *nvdimms):
    wait_until(lambda: all(nvdimm.is_clean for nvdimm in nvdimms), "the bad blocks to be cleared")
    pmwal.wait_for_log(r"cleared \d+ bad block")


def wait_until_healthy(pmwal):
    return pmwal.wait_for_status(
        lambda status: status["state"] == "streaming" and not status["problems"], "good health"
    )


def findings(pmwal):
    return [(found["level"], found["message"]) for found in pmwal.findings("device")]


def device_metrics(pmwal):
    text = fetch(pmwal, "/metrics")[1]
    return dict(re.findall(r'^pmwal_device_(\w+)\{path=".*/ring"\} (\d+)$', text, re.MULTILINE))


def test_status_check_and_metrics_show_the_devices_health(pmwal, nvdimm):
    port = free_port()
    pmwal.restart(metrics_listen=f"127.0.0.1:{port}")
    assert findings(pmwal) == [("ok", f'"{nvdimm.ring}" has no bad blocks')]

    nvdimm.list_as_bad(WAL_START)
    pmwal.wait_for_status(lambda status: status["devices"][0]["cleared_blocks"], "a cleared block")
    (device,) = wait_until_healthy(pmwal)["devices"]
    assert (device["path"], device["id"]) == (str(nvdimm.ring), "dimm-of-ring")
    assert (
        "bad blocks 0, cleared 1, unsafe shutdowns 7, NUMA node 0" in pmwal.command("status").stdout
    )
    assert [level for level, _ in findings(pmwal) if level != "ok"] == ["warning"]
    assert device_metrics(pmwal) == {
        "bad_blocks": "0",
        "cleared_blocks_total": "1",
        "unsafe_shutdowns_total": "7",
    }

    pmwal.stop()
    nvdimm.list_as_bad(WAL_START)
    assert findings(pmwal) == [("critical", f'"{nvdimm.ring}" has bad blocks')]


def test_what_the_device_does_not_tell_is_unknown_and_no_failure(primary, pmwal, nvdimm):
    port = free_port()
    nvdimm.set(shutdowns=None)
    (nvdimm.directory / "listed").rmdir()
    pmwal.restart(metrics_listen=f"127.0.0.1:{port}")
    primary.commit()

    (device,) = wait_until_healthy(pmwal)["devices"]
    assert (device["bad_blocks"], device["unsafe_shutdowns"]) == (-1, -1)
    assert "bad blocks unknown" in pmwal.command("status").stdout
    assert [level for level, _ in findings(pmwal)] == ["note", "note"]
    assert device_metrics(pmwal) == {"cleared_blocks_total": "0"}


def test_a_region_with_no_dimms_has_no_count_of_unsafe_shutdowns(pmwal, nvdimm):
    nvdimm.set(id="\0", shutdowns=0)
    (device,) = wait_until_healthy(pmwal.restart())["devices"]
    assert device["unsafe_shutdowns"] == -1


def test_a_ring_on_a_disk_has_no_device_to_show(lab, primary):
    assert lab.pmwal(primary).wait_for_streaming()["devices"] == []


# Bad blocks


def test_a_block_beyond_the_ring_is_left_alone(primary, pmwal, nvdimm):
    nvdimm.list_as_bad(WAL_START + pmwal.status()["ring_bytes"])
    assert wait_until_healthy(pmwal.restart())["devices"][0]["bad_blocks"] == 0
    assert not nvdimm.is_clean


@pytest.mark.parametrize("when", ["running", "stopped"])
def test_wal_in_a_listed_block_is_archived_before_the_block_is_cleared(
    primary, pmwal, nvdimm, when
):
    backup = primary.base_backup()
    commit_on_pages_of_their_own(primary, "victim", "later")
    primary.kill()
    if when == "stopped":
        pmwal.stop()
    nvdimm.list_as_bad(offset_of(nvdimm.ring, "victim"))
    if when == "stopped":
        pmwal.start()
    wait_until_cleared(pmwal, nvdimm)

    assert any(b"victim" in path.read_bytes() for path in pmwal.directory.glob("*.partial"))
    assert restored_notes(backup, pmwal) == ["victim", "later"]
    primary.start().commit("healed")
    assert restored_notes(backup, pmwal) == ["victim", "later", "healed"]


def test_a_write_that_raises_sigbus_is_made_again_once_the_page_is_cleared(primary, pmwal, nvdimm):
    start = catch_up(pmwal, primary)
    ahead = WAL_START + (start + 2 * MIB) % pmwal.status()["ring_bytes"]
    nvdimm.poison(ahead, listed=False)
    nvdimm.set(id="seen")
    pmwal.wait_for_status(lambda status: status["devices"][0]["id"] == "seen", "a look")
    nvdimm.set(id="seen again")
    pmwal.wait_for_status(lambda status: status["devices"][0]["id"] != "seen", "a whole look")

    primary.write_wal(3 * MIB)
    primary.commit()
    assert "SIGBUS" in pmwal.log and nvdimm.is_clean
    assert_same_wal(pmwal, primary, start)
    wait_until_healthy(pmwal)


@pytest.mark.parametrize("listed", [True, False], ids=["listed", "found by a reader"])
def test_poisoned_wal_is_fetched_again(primary, pmwal, nvdimm, listed):
    backup = primary.base_backup()
    commit_on_pages_of_their_own(primary, "victim", "later")
    name = primary.segment_name(primary.flush_lsn())
    nvdimm.poison(offset_of(nvdimm.ring, "victim"), listed)
    if not listed:
        wait_until(lambda: pmwal.try_get(name) and nvdimm.is_clean, "a reader to meet the poison")
    wait_until_cleared(pmwal, nvdimm)

    primary.commit("healed")
    wait_until_healthy(pmwal)
    assert restored_notes(backup, pmwal) == ["victim", "later", "healed"]


def test_without_the_primary_poison_stops_a_restore_and_what_follows_it_is_kept(
    primary, pmwal, nvdimm
):
    backup = primary.base_backup()
    commit_on_pages_of_their_own(primary, "before", "victim", "later")
    primary.kill()
    pmwal.kill()
    nvdimm.poison(offset_of(nvdimm.ring, "victim"))

    pmwal.start().wait_for_problem("acknowledged WAL from 0/.* to 0/.* is damaged")
    assert nvdimm.is_clean
    assert any(b"later" in path.read_bytes() for path in pmwal.set_aside())
    assert_restore_stops(backup, pmwal)
    skip_gap(pmwal, "lost_range")
    assert restored_notes(backup, pmwal) == ["before"]


@pytest.mark.parametrize("when", ["running", "stopped"])
def test_each_copy_repairs_the_others_poison(primary, pmwal, nvdimm, second_nvdimm, when):
    pmwal.restart(mirror_ring_path=second_nvdimm.ring)
    backup = primary.base_backup()
    commit_on_pages_of_their_own(primary, "first", "second")
    primary.kill()
    if when == "stopped":
        pmwal.kill()
    nvdimm.poison(offset_of(nvdimm.ring, "first"))
    for offset in (offset_of(second_nvdimm.ring, "second"), IDENTITY, *STATE_SLOTS):
        second_nvdimm.poison(offset)
    if when == "stopped":
        pmwal.start()
    wait_until_cleared(pmwal, nvdimm, second_nvdimm)

    assert restored_notes(backup, pmwal) == ["first", "second"]
    pmwal.stop()
    assert pmwal.command("verify").returncode == 0 and not pmwal.set_aside()


@pytest.mark.parametrize("slot", STATE_SLOTS)
def test_a_poisoned_state_costs_no_commit(primary, pmwal, nvdimm, slot):
    backup = primary.base_backup()
    primary.commit("last")
    primary.kill()
    pmwal.kill()
    nvdimm.poison(slot)
    assert restored_notes(backup, pmwal.start()) == ["last"]
    assert nvdimm.is_clean


def test_a_running_daemon_writes_a_poisoned_header_again(primary, pmwal, nvdimm):
    backup = primary.base_backup()
    primary.commit("last")
    primary.kill()
    for offset in (IDENTITY, *STATE_SLOTS):
        nvdimm.poison(offset)
    wait_until_cleared(pmwal, nvdimm)
    assert restored_notes(backup, pmwal.restart()) == ["last"]


@pytest.mark.parametrize("poisoned", [False, True], ids=["listed", "poisoned"])
def test_a_block_that_cannot_be_cleared_stops_acks_until_the_ring_is_moved(
    lab, primary, pmwal, nvdimm, poisoned
):
    backup = primary.base_backup()
    primary.commit("before")
    free = WAL_START + (primary.flush_lsn() + 2 * MIB) % pmwal.status()["ring_bytes"]
    nvdimm.set(stuck=True)
    (nvdimm.poison if poisoned else nvdimm.list_as_bad)(free)
    assert "ndctl clear-errors" in pmwal.wait_for_problem("could not clear the bad block")

    pmwal.restart().wait_for_state("stalled")
    with primary.begin_commit("after") as commit:
        assert_waits(commit)
        assert ("critical", f'ring "{nvdimm.ring}" has 1 bad block') in findings(pmwal)
        assert restored_notes(backup, pmwal) == ["before"]
        pmwal.restart(ring_path=lab.root / "elsewhere")
        commit.result()
    wait_until_healthy(pmwal)
    assert restored_notes(backup, pmwal) == ["before", "after"]


# Unsafe shutdowns


def lose_the_last_commit(primary, pmwal, nvdimm, standby=None):
    """The ring is left sound in every way, but as it was one acknowledged commit earlier."""
    primary.commit("kept")
    pmwal.stop()
    earlier = nvdimm.ring.read_bytes()
    pmwal.start()
    primary.commit("lost")
    pmwal.kill()
    if standby:
        standby.wait_for_replay(primary.flush_lsn())
    primary.kill()
    nvdimm.ring.write_bytes(earlier)
    nvdimm.set(shutdowns=8)


def test_after_an_unsafe_shutdown_the_end_is_in_doubt_until_the_primary_is_back(
    primary, pmwal, nvdimm
):
    backup = primary.base_backup()
    lose_the_last_commit(primary, pmwal, nvdimm)
    assert "acknowledged commits may be missing" in assert_restore_stops(backup, pmwal)
    assert "may be missing" in " ".join(pmwal.status()["problems"])
    assert "critical" in dict(findings(pmwal))

    pmwal.start().wait_for_log("unsafe shutdown: its count went from 7 to 8")
    pmwal.restart().wait_for_problem("acknowledged commits may be missing")
    assert pmwal.status()["end_in_doubt"] and "critical" in dict(findings(pmwal))
    assert_restore_stops(backup, pmwal)

    primary.start()
    assert not wait_until_healthy(pmwal)["end_in_doubt"]
    assert restored_notes(backup, pmwal) == ["kept", "lost"]
    primary.kill()
    assert not pmwal.restart().status()["end_in_doubt"]


@pytest.mark.parametrize("when", ["running", "stopped"])
def test_skip_gap_accepts_an_end_that_is_in_doubt(primary, pmwal, nvdimm, when):
    backup = primary.base_backup()
    lose_the_last_commit(primary, pmwal, nvdimm)
    if when == "running":
        pmwal.start()
    assert "as the end of WAL" in skip_gap(pmwal, "end_in_doubt")
    assert restored_notes(backup, pmwal) == ["kept"]
    assert pmwal.command("skip-gap", check=False).returncode == 1


def test_a_standby_does_not_end_the_doubt_and_is_not_promoted_during_it(primary, pmwal, nvdimm):
    standby = primary.standby()
    lose_the_last_commit(primary, pmwal, nvdimm, standby)
    pmwal.configure(primary_conninfo=standby.conninfo).start().wait_for_streaming()

    refusal = pmwal.command("promote", "--standby", standby.conninfo, check=False)
    assert refusal.returncode != 0 and "unsafe shutdown" in refusal.stderr
    status = pmwal.status()
    assert (status["end_in_doubt"], status["fenced_timeline"]) == (True, 0)

    fence = pmwal.command("fence", check=False)
    assert fence.returncode == 1 and "unsafe shutdown" in fence.stderr
    assert pmwal.status()["fenced_timeline"] == 1


@pytest.mark.parametrize("mirror_count, in_doubt", [(7, False), (8, True), (None, True)])
def test_a_mirror_whose_count_has_not_risen_removes_the_doubt(
    primary, pmwal, nvdimm, second_nvdimm, mirror_count, in_doubt
):
    pmwal.restart(mirror_ring_path=second_nvdimm.ring)
    backup = primary.base_backup()
    lose_the_last_commit(primary, pmwal, nvdimm)
    second_nvdimm.set(shutdowns=mirror_count)

    assert pmwal.status()["end_in_doubt"] == in_doubt
    assert pmwal.start().status()["end_in_doubt"] == in_doubt
    if not in_doubt:
        assert restored_notes(backup, pmwal) == ["kept", "lost"]


def test_a_rise_is_noticed_after_a_start_that_could_not_read_the_count(primary, pmwal, nvdimm):
    primary.kill()
    nvdimm.set(shutdowns=None)
    assert not pmwal.restart().status()["end_in_doubt"]
    nvdimm.set(shutdowns=8)
    assert pmwal.restart().status()["end_in_doubt"]


def test_another_devices_count_is_not_compared(lab, primary, pmwal, nvdimm, second_nvdimm):
    primary.kill()
    pmwal.stop()
    second_nvdimm.set(shutdowns=99)
    system.give_away(Path(shutil.move(nvdimm.ring, second_nvdimm.ring)))
    pmwal.configure(ring_path=second_nvdimm.ring).start()

    pmwal.wait_for_log("on another device than before")
    assert not pmwal.status()["end_in_doubt"]
    second_nvdimm.set(shutdowns=100)
    assert pmwal.restart().status()["end_in_doubt"]
