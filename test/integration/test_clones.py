"""A copy of the primary that inherited archive_command cannot spoil the primary's history."""

import pytest

from harness import MIB, parse_lsn
from harness.checks import catch_up, restored_notes


def promoted_clone(primary):
    clone = primary.standby("clone", wal_keep_size="1GB")
    clone.wait_for_replay(primary.flush_lsn())
    clone.promote().commit("the clone's")
    return clone


@pytest.mark.parametrize("first_push, ring_size", [("refused", "8MB"), ("set aside later", "16MB")])
def test_a_clone_that_keeps_pushing_is_still_refused_once_the_primary_is_dead(
    lab, primary, first_push, ring_size
):
    proxy = lab.proxy(primary)
    pmwal = lab.synchronous_pmwal(primary, via=proxy)
    backup = primary.base_backup()
    primary.commit("shared")
    clone = promoted_clone(primary)
    history = clone.wal_file("00000002.history")
    if first_push == "set aside later":
        proxy.cut()
        pmwal.wait_for_state("connecting")
    assert pmwal.push(history, check=False).returncode == (first_push == "refused")
    proxy.target_port = primary.port
    primary.commit("acknowledged")
    primary.kill()

    pmwal.restart(ring_size=ring_size)  # a new size leaves the store without a ring for now
    clone.switch_wal()
    for file in (history, clone.wal_file(clone.switch_wal())):
        assert pmwal.push(file, check=False).returncode == 1
    assert restored_notes(backup, pmwal) == ["shared", "acknowledged"]


def test_a_clone_is_refused_before_the_first_record_of_a_stream_has_ended(lab, primary):
    proxy = lab.proxy(primary)
    pmwal = lab.synchronous_pmwal(primary, via=proxy)
    backup = primary.base_backup()
    history = promoted_clone(primary).wal_file("00000002.history")
    end = catch_up(pmwal, primary)
    pmwal.stop()
    primary.write_wal(6 * MIB, record_size=6 * MIB)
    proxy.bytes_per_second = 3 * MIB
    pmwal.start().wait_for_status(lambda s: parse_lsn(s["received_lsn"]) > end, "a part")
    proxy.stall_after(0)

    pmwal.push(history, check=False)
    proxy.resume()
    primary.commit("acknowledged")
    assert restored_notes(backup, pmwal) == ["acknowledged"]


def test_a_refused_server_can_push_once_pmwal_has_followed_it(primary, pmwal):
    backup = primary.base_backup()
    successor = promoted_clone(primary)
    history = successor.wal_file("00000002.history")
    primary.commit("abandoned")
    assert pmwal.push(history, check=False).returncode == 1
    primary.kill()

    pmwal.restart(primary_conninfo=successor.conninfo).wait_for_streaming(timeline=2)
    pmwal.push(history)
    pmwal.push(successor.wal_file(successor.switch_wal()))
    assert restored_notes(backup, pmwal) == ["the clone's"]


def push_ahead_from_a_twin(primary, pmwal):
    """A base backup that is started with no recovery.signal stays on the primary's timeline."""
    twin = primary.base_backup("twin", wal="fetch", wal_keep_size="1GB").start()
    twin.require_standby("")
    twin.commit("the twin's")
    catch_up(pmwal, primary)
    names = [twin.switch_wal() for _ in range(3)]
    for name in names:
        pmwal.push(twin.wal_file(name), check=False)
    return names


def test_segments_that_a_clone_pushed_ahead_of_the_stream_do_not_bar_a_restore(primary, pmwal):
    backup = primary.base_backup()
    names = push_ahead_from_a_twin(primary, pmwal)
    primary.commit("acknowledged")
    assert restored_notes(backup, pmwal) == ["acknowledged"]

    catch_up(pmwal, primary)
    pmwal.wait_for_archived(primary.switch_wal())
    pmwal.wait_for_log("differs from what the primary sent")
    assert pmwal.try_get(names[2]).returncode == 1
    primary.write_wal(MIB // 2)
    primary.commit("later")
    assert restored_notes(backup, pmwal) == ["acknowledged", "later"]


def test_the_last_wal_before_a_gap_can_be_fetched_from_the_ring(lab, primary):
    proxy = lab.proxy(primary)
    pmwal = lab.synchronous_pmwal(primary, via=proxy)
    primary.commit("acknowledged")
    proxy.cut()
    last = primary.switch_wal()
    pmwal.push(primary.wal_file(primary.switch_wal()))

    assert f"{last}.partial" in pmwal.try_get(last).stderr
    assert b"acknowledged" in pmwal.get(f"{last}.partial")
