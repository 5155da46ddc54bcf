"""What a daemon refuses to take from a peer, and how it bears one that fails."""

import re

import pytest

from harness import MIB, free_port, system, wait_until
from harness.checks import catch_up, finish_segment
from harness.healing import (
    alone,
    assert_whole,
    daemon,
    lose_range,
    obstacle,
    remove_old_wal,
    segments,
    settled,
    start_veteran,
    stored,
)
from harness.logins import PASSWORD, add_user


@pytest.fixture
def primary(lab):
    """It keeps no WAL but for its slots."""
    return lab.postgres(min_wal_size="2MB")


# Peers with other WAL


@pytest.fixture
def rolled_back(lab):
    """Two servers of one timeline, with a daemon each. They part in the middle of a segment."""
    right = lab.postgres("right", min_wal_size="2MB")
    b = daemon(lab, right, "b")
    right.commit("shared")
    finish_segment(b, right)
    right.stop()
    b.stop()
    wrong = right.copy("wrong", min_wal_size="2MB").start()
    misled = lab.pmwal(wrong, "misled", slot="b", start=False)
    system.run(["cp", "-a", b.directory, misled.directory])
    misled.start().wait_for_streaming()
    return right.start(), b, wrong, misled


def write_alike(server, note):
    """The servers' records then have the same sizes and positions, so their WAL links up."""
    server.commit(note)
    for _ in range(3):
        server.write_wal(100_000)
        server.switch_wal()


def diverge(right, wrong, misled):
    """The right server removes its WAL, and the misled daemon has the wrong one's in its place."""
    write_alike(right, "right")
    remove_old_wal(right)
    write_alike(wrong, "wrong")
    wrong.write_wal(right.flush_lsn() - wrong.flush_lsn() + MIB)
    catch_up(misled, wrong)


def test_a_gap_is_not_filled_from_a_peer_that_followed_a_rolled_back_primary(rolled_back):
    right, b, wrong, misled = rolled_back
    diverge(right, wrong, misled)
    before = segments(b)

    b.configure(peers=misled.conninfo).start()
    obstacle(b, "its WAL differs from the primary's")
    assert b.status()["state"] == "gap" and segments(b) == before


def test_older_wal_is_not_taken_from_a_peer_that_followed_a_rolled_back_primary(lab, rolled_back):
    right, _, wrong, misled = rolled_back
    diverge(right, wrong, misled)

    new = daemon(lab, right, "new", misled)
    obstacle(new, "could not fetch older WAL.*differs from this store's")
    assert new.status()["healing"]["fetched_files"] == 0


def test_damage_is_not_repaired_with_a_rolled_back_primarys_wal(rolled_back):
    right, b, wrong, misled = rolled_back
    b.start()
    for server, pmwal in ((right, b), (wrong, misled)):
        server.commit(f"archived by {server.name}")
        name = finish_segment(pmwal, server)
        server.commit(f"in the ring of {server.name}")
        catch_up(pmwal, server)
    wrong.commit("longer")
    catch_up(misled, wrong)
    right.kill()
    lose_range(b, "in the ring of right")

    b.configure(peers=misled.conninfo).start()
    obstacle(b, "damaged in the ring: .*differs from")
    b.archived(name).unlink()
    b.reload()
    obstacle(b, "not the one that was stored")
    assert b.status()["healing"]["fetched_files"] == 0


def test_wal_is_not_taken_from_another_timeline_of_the_same_number(lab, primary):
    primary.commit("shared")
    standbys = [primary.standby(name, min_wal_size="2MB") for name in ("right", "wrong")]
    # Only a standby that streams gets the shutdown checkpoint, and so the same switchpoint.
    primary.wait_for("SELECT count(*) = 2 FROM pg_stat_replication WHERE state = 'streaming'")
    primary.stop()
    right, wrong = (standby.promote() for standby in standbys)
    misled = daemon(lab, wrong, "misled")
    diverge(right, wrong, misled)

    new = daemon(lab, right, "new", misled)
    obstacle(new, "could not fetch older WAL.*differs from this store's")
    assert new.status()["healing"]["fetched_files"] == 0


# Peers that fail


@pytest.fixture
def veteran(lab, primary):
    return start_veteran(lab, primary)


def over_tcp(pmwal, lab):
    """Lets peers in through a proxy. Returns that, and the entry for `peers`."""
    pmwal.restart(listen_addresses="127.0.0.1", port=free_port()).wait_for_streaming()
    add_user(pmwal, "peer")
    proxy = lab.proxy(pmwal.port)
    return proxy, f"host=127.0.0.1 port={proxy.port} user=peer password='{PASSWORD}'"


@pytest.mark.parametrize("record_size", [50_000, 3 * MIB])
def test_wal_that_is_corrupted_on_its_way_is_not_installed(lab, primary, record_size):
    a = daemon(lab, primary, "a")
    proxy, peer = over_tcp(a, lab)
    # The marker ends a record, which began in an earlier segment if it is long.
    message = "pg_logical_emit_message(true, 't', repeat('x', %s) || 'the marker')"
    primary.sql(f"SELECT {message}", record_size)
    primary.write_wal(2 * MIB)
    remove_old_wal(primary, a)
    first = segments(a)[0]
    proxy.corrupt(b"the marker")

    new = daemon(lab, primary, "new", peer)
    obstacle(new, "CRC is wrong")
    assert first not in segments(new)
    assert [name for name in segments(new) if stored(new, name) != stored(a, name)] == []

    proxy.corrupt(b"")
    new.reload()
    settled(new)
    assert_whole(new, like=a)


def test_a_peer_that_hangs_in_a_fetch_delays_no_commit_fence_or_stop(lab, primary, veteran):
    proxy, peer = over_tcp(veteran, lab)
    proxy.stall_after(3 * MIB)
    new = daemon(lab, primary, "new", peer, primary_timeout="1h")
    new.wait_for_status(lambda status: status["healing"]["fetching"], "a fetch")
    wait_until(lambda: proxy.has_delivered_all, "the stall")
    assert re.search("Healing +fetching older WAL.* to go", new.command("status").stdout)

    primary.make_synchronous("new")
    primary.commit("meanwhile")
    alone(new).command("fence")
    new.stop()


def test_a_peer_that_hangs_is_timed_out_and_the_next_one_goes_on(lab, primary, veteran):
    proxy, peer = over_tcp(veteran, lab)
    proxy.stall_after(3 * MIB)
    new = daemon(lab, primary, "new", peer, veteran, primary_timeout="2s")
    wait_until(lambda: segments(new) == segments(veteran), "the older WAL")
    assert "has not answered" in settled(new)["peer_faults"][0]
    assert_whole(new, like=veteran)
