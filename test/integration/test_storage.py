"""The ring through long records, reuse, damage and a full disk."""

import os
import re

import pytest

from harness import MIB, PAGE, system, wait_until
from harness.boundaries import UnfinishedRecord
from harness.checks import (
    assert_explains,
    assert_restore_stops,
    assert_same_wal,
    assert_waits,
    catch_up,
    fill,
    restored_notes,
)

long_records = pytest.mark.parametrize(
    "size", [3 * MIB, 12 * MIB], ids=["longer than a segment", "longer than the ring"]
)
needs_mount = pytest.mark.skipif(not system.can_mount(), reason="needs to mount a file system")


def receive_part_of_a_record(pmwal, primary, size):
    record = UnfinishedRecord(primary, size)
    pmwal.wait_for_received(record.flushed)
    return record


def write_into_ring(pmwal, offset, content):
    with pmwal.ring_path.open("r+b") as ring:
        os.pwrite(ring.fileno(), content, offset)
        os.fsync(ring.fileno())


@long_records
@pytest.mark.parametrize("how", ["stop", "kill"])
def test_pmwal_restarts_inside_a_long_record(primary, pmwal, size, how):
    backup = primary.base_backup()
    primary.commit("before")
    record = receive_part_of_a_record(pmwal, primary, size)
    getattr(pmwal, how)()

    pmwal.start().wait_for_streaming()
    record.finish()
    primary.commit("after")
    assert_same_wal(pmwal, primary, record.start)
    assert restored_notes(backup, pmwal) == ["before", "after"]
    wait_until(lambda: not list(pmwal.directory.glob("*.provisional*")), "final names")
    pmwal.command("verify")


@long_records
def test_a_commit_just_before_a_record_that_never_ends_is_restored(primary, pmwal, size):
    backup = primary.base_backup()
    primary.commit("acknowledged")
    receive_part_of_a_record(pmwal, primary, size)
    primary.kill()

    assert restored_notes(backup, pmwal) == ["acknowledged"]
    pmwal.kill()
    assert restored_notes(backup, pmwal) == ["acknowledged"]
    assert restored_notes(backup, pmwal.start()) == ["acknowledged"]


def test_nothing_is_cleared_to_be_fetched_again_at_any_step_of_a_reconnection(lab, primary):
    proxy = lab.proxy(primary)
    pmwal = lab.synchronous_pmwal(primary, via=proxy)
    backup = primary.base_backup()
    primary.write_wal(300_000)
    primary.commit("acknowledged")
    end = catch_up(pmwal, primary)
    name = primary.segment_name(end)
    acknowledged = pmwal.get(name)[: end % MIB]

    proxy.stall_after(0)
    proxy.drop()
    pmwal.stop()
    before = proxy.delivered
    proxy.resume()
    pmwal.start().wait_for_streaming()
    primary.wait_for_synchronous()
    handshake = proxy.delivered - before
    pmwal.stop()

    for size in (handshake // 4, handshake // 2, handshake * 3 // 4, handshake - 200):
        goal = proxy.delivered + size
        proxy.stall_after(size)
        pmwal.start()
        wait_until(lambda goal=goal: proxy.delivered == goal, "part of the handshake")
        pmwal.kill()
        proxy.drop()
        intact = pmwal.get(name).startswith(acknowledged)
        assert intact
    primary.kill()
    assert restored_notes(backup, pmwal) == ["acknowledged"]


@pytest.mark.parametrize("persist", ["direct", "emulate"])
def test_old_pages_in_a_reused_slot_are_not_taken_for_new_wal(lab, primary, persist):
    pmwal = lab.synchronous_pmwal(primary, persist=persist)
    primary.write_wal(17 * MIB)
    primary.switch_wal()
    primary.commit()
    catch_up(pmwal, primary)
    primary.stop()
    end = pmwal.lsn("durable")
    pmwal.kill()

    assert pmwal.start().lsn("durable") == end
    assert not any(pmwal.get(primary.segment_name(end))[end % MIB :])


@pytest.mark.parametrize("persist", ["direct", "emulate"])
def test_later_pages_that_persisted_before_earlier_ones_are_not_taken(lab, primary, persist):
    pmwal = lab.synchronous_pmwal(primary, persist=persist)
    primary.switch_wal()
    primary.commit("landmark")
    catch_up(pmwal, primary)
    pmwal.stop()
    end = pmwal.lsn("durable")
    primary.write_wal(10 * PAGE, record_size=500)
    primary.kill()
    name = primary.segment_name(end)
    segment = primary.wal_file(name).read_bytes()

    slot = pmwal.ring_path.read_bytes().index(b"landmark") - segment.index(b"landmark")
    beyond_a_hole = (end % MIB // PAGE + 2) * PAGE
    write_into_ring(pmwal, slot + beyond_a_hole, segment[beyond_a_hole:])

    assert pmwal.start().lsn("durable") == end
    assert not any(pmwal.get(name)[end % MIB :])


@pytest.mark.parametrize("persist", ["direct", "emulate"])
def test_damage_below_the_durable_end_stops_a_restore_until_it_is_fetched_again(
    lab, primary, persist
):
    pmwal = lab.synchronous_pmwal(primary, persist=persist)
    backup = primary.base_backup()
    primary.commit("victim")
    primary.commit("later")
    name = primary.segment_name(primary.flush_lsn())
    primary.stop()
    pmwal.stop()
    write_into_ring(pmwal, pmwal.ring_path.read_bytes().index(b"victim"), b"V")

    refusal = pmwal.try_get(name)
    assert refusal.returncode == 200 and re.search("from 0/.* to 0/.* damaged", refusal.stderr)
    assert pmwal.command("verify", check=False).returncode != 0
    pmwal.start()
    assert_restore_stops(backup, pmwal)
    assert_restore_stops(backup, pmwal.restart())

    primary.start().commit("healed")
    assert restored_notes(backup, pmwal) == ["victim", "later", "healed"]


@needs_mount
@pytest.mark.parametrize("persist", ["direct", "emulate"])
def test_when_the_archive_disk_fills_commits_go_on_then_wait_then_resume(lab, primary, persist):
    volume = lab.small_volume("volume", 32)
    # A mapped ring shares the full file system, where a missing block would raise SIGBUS.
    ring = (volume if persist == "emulate" else lab.root) / "ring"
    pmwal = lab.synchronous_pmwal(
        primary, archive_dir=volume / "store", ring_path=ring, persist=persist, stall_timeout="1s"
    )
    backup = primary.base_backup()
    start = catch_up(pmwal, primary)
    ballast = fill(volume)

    primary.write_wal(3 * MIB)
    primary.commit("the ring has room")
    pmwal.wait_for_problem("No space left on device")
    primary.write_wal(6 * MIB)
    commit = primary.begin_commit("the ring is full")
    pmwal.wait_for_state("stalled")
    assert_waits(commit)
    assert restored_notes(backup, pmwal) == ["the ring has room"]

    ballast.unlink()
    commit.result()
    pmwal.wait_for_status(lambda status: not status["problems"], "no problems")
    assert_same_wal(pmwal, primary, start)
    pmwal.command("verify")


@needs_mount
def test_a_push_to_a_full_disk_fails_and_succeeds_later(lab, primary):
    volume = lab.small_volume("volume", 5)
    pmwal = lab.pmwal(archive_dir=volume / "store")
    pmwal.push(primary.wal_file(primary.switch_wal()))
    segment = primary.wal_file(primary.switch_wal())
    ballast = fill(volume)
    before = pmwal.fingerprint()

    result = pmwal.push(segment, check=False)
    assert result.returncode == 1
    assert_explains(result.stderr, "No space left on device")
    assert pmwal.fingerprint() == before
    pmwal.wait_for_problem("archive-push failed.*No space left")

    ballast.unlink()
    pmwal.push(segment)
    assert pmwal.status()["problems"] == []
    pmwal.command("verify")


@needs_mount
def test_a_ring_that_does_not_fit_is_explained(lab, primary):
    volume = lab.small_volume("volume", 4)
    pmwal = lab.pmwal(primary, start=False, ring_path=volume / "ring", persist="emulate")
    result = pmwal.command("run", "-n", check=False)
    assert result.returncode == 1
    assert_explains(result.stderr, "No space left on device")
    assert list(volume.iterdir()) == []
