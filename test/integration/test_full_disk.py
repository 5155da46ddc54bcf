"""What frees space needs none, so a full disk is never a deadlock."""

import os
import signal

import pytest

from harness import MIB, system, wait_until
from harness.checks import assert_same_wal, catch_up, fill, finish_segment

pytestmark = pytest.mark.skipif(not system.can_mount(), reason="needs to mount a file system")


def test_forwarding_and_pruning_empty_a_full_disk_unaided(lab, primary):
    volume, offsite = lab.small_volume("volume", 14), lab.root / "offsite"
    pmwal = lab.synchronous_pmwal(
        primary,
        archive_dir=volume / "store",
        ring_size="4MB",
        persist="emulate",
        compression="lz4",
        stall_timeout="1s",
    )
    noise = "SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 1000) WHERE i = i"
    write = (
        f"SELECT count(pg_logical_emit_message(true, 't', ({noise}))) FROM generate_series(1, %s) i"
    )
    primary.sql(write, 120)
    first = finish_segment(pmwal, primary)
    fill(volume)
    primary.sql(f"SET synchronous_commit = local; {write}", 170)
    commit = primary.begin_commit("waits")
    pmwal.wait_for_state("stalled")

    # Even a start works, though the ring cannot be replaced as it asks.
    pmwal.restart(ring_size="5MB", retain_size="1MB", forward_command=f"cp %p {offsite}/%f")
    pmwal.wait_for_problem("forward_command failed")
    pmwal.wait_for_log("the ring keeps its size and place")
    assert "No space left" in pmwal.wait_for_problem("could not archive")
    system.make_directory(offsite)
    pmwal.process.send_signal(signal.SIGHUP)
    commit.result()
    last = finish_segment(pmwal, primary)
    pmwal.wait_for_status(
        lambda status: not status["problems"] and status["forwarding"]["waiting_files"] == 0,
        "an empty queue",
    )
    assert {first, last} < {path.name for path in offsite.iterdir()}
    for path in offsite.iterdir():
        same = path.read_bytes() == primary.wal_file(path.name).read_bytes()
        assert same, path.name
    reserve = pmwal.directory / "pmwal" / "reserve"
    wait_until(lambda: reserve.exists() and reserve.stat().st_blocks * 512 > MIB, "a new reserve")
    pmwal.command("verify")


def test_a_slot_can_be_dropped_and_its_wal_pruned(lab, primary):
    volume = lab.small_volume("volume", 8)
    pmwal = lab.synchronous_pmwal(
        primary, archive_dir=volume / "store", ring_path=lab.root / "ring", retain_size="1MB"
    )
    replication = f"{pmwal.conninfo} replication=true"
    for slot in ("far", "idle"):
        reserve = "RESERVE_WAL" * (slot == "far")
        primary.tool(
            "psql", replication, "-c", f"CREATE_REPLICATION_SLOT {slot} PHYSICAL {reserve}"
        )
    held = [finish_segment(pmwal, primary) for _ in range(4)]
    assert "slot drop" in pmwal.wait_for_problem("larger than retain_size")
    start = catch_up(pmwal, primary)
    fill(volume)
    last = primary.switch_wal()
    pmwal.wait_for_problem("No space left")

    pmwal.command("slot drop", "far")
    wait_until(lambda: not pmwal.archived(held[0]), "pruning")
    pmwal.wait_for_archived(last)
    assert_same_wal(pmwal, primary, start)


def test_a_reserve_with_holes_is_allocated_and_an_unusable_one_stops_no_commit(primary, pmwal):
    finish_segment(pmwal, primary)
    pmwal.stop()
    reserve = pmwal.directory / "pmwal" / "reserve"
    size = reserve.stat().st_size
    for length in (0, size):  # as in a sparse copy of the store
        os.truncate(reserve, length)
    pmwal.start()
    assert reserve.stat().st_blocks * 512 >= size

    reserve.chmod(0)
    pmwal.restart().wait_for_log("forwarding will need free space")
    finish_segment(pmwal, primary)
