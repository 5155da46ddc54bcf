"""A store holds one history. Another cluster, or a primary that was rolled back, is refused."""

import pytest

from harness import MIB
from harness.checks import assert_waits, catch_up, finish_segment, reported_flush, restored_notes


def take_snapshot(primary):
    """A copy of the primary's disk, to be started later on the same port."""
    primary.stop()
    snapshot = primary.copy("snapshot", synchronous_standby_names="pmwal")
    snapshot.port = primary.port
    primary.start()
    return snapshot


def assert_refuses(pmwal, impostor):
    """Starts pmwal unless it runs. Any acknowledgement would move the impostor's slot."""
    slots = impostor.sql("SELECT restart_lsn FROM pg_replication_slots")
    commit = impostor.begin_commit("never acknowledged")
    if not pmwal.running:
        pmwal.start()
    (problem,) = pmwal.wait_for_state("refused")["problems"]
    assert "retire" in problem
    assert_waits(commit)
    assert not reported_flush(impostor)
    assert impostor.sql("SELECT restart_lsn FROM pg_replication_slots") == slots
    return problem


def forget_wal_before(primary, boundary):
    primary.configure(wal_keep_size=0)
    primary.wait_for("SELECT NOT active FROM pg_replication_slots")
    primary.sql("SELECT pg_replication_slot_advance('pmwal', pg_current_wal_flush_lsn())")
    primary.sql("CHECKPOINT")
    primary.sql("CHECKPOINT")
    assert not primary.wal_file(primary.segment_name(boundary - 1)).exists()
    assert primary.wal_file(primary.segment_name(boundary)).exists()


def test_another_cluster_on_the_same_port_is_refused(lab, primary, pmwal):
    backup = primary.base_backup()
    primary.commit("ours")
    ours = str(primary.system_id())
    primary.stop()
    pmwal.stop()
    archive = {name: hash for name, hash in pmwal.fingerprint().items() if name.startswith("0")}

    other = lab.postgres("other", new_cluster=True, start=False, synchronous_standby_names="pmwal")
    other.port = primary.port
    theirs = str(other.start().system_id())
    problem = assert_refuses(pmwal, other)
    assert ours in problem and theirs in problem
    assert other.sql("SELECT * FROM pg_replication_slots") == []

    push = pmwal.push(other.wal_file(other.switch_wal()), check=False)
    assert push.returncode == 1 and ours in push.stderr and theirs in push.stderr
    assert archive.items() <= pmwal.fingerprint().items()
    assert restored_notes(backup, pmwal) == ["ours"]

    other.kill()
    primary.start().commit("the right primary is welcome again")


@pytest.mark.parametrize("written", [1000, 3 * MIB], ids=["same segment", "later segments"])
def test_a_rolled_back_primary_that_wrote_other_wal_is_refused_for_good(primary, pmwal, written):
    backup = primary.base_backup()
    snapshot = take_snapshot(primary)
    primary.commit("acknowledged")
    primary.write_wal(written)
    end = catch_up(pmwal, primary)
    pmwal.stop()
    primary.kill()

    assert snapshot.start().write_wal(written + 200_000, record_size=1000) > end
    assert "differs" in assert_refuses(pmwal, snapshot)

    # The refusal outlasts both the daemon and the evidence.
    pmwal.stop()
    snapshot.switch_wal()
    forget_wal_before(snapshot, snapshot.flush_lsn())
    assert "seen earlier" in assert_refuses(pmwal, snapshot)
    assert restored_notes(backup, pmwal) == ["acknowledged"]


def test_a_rolled_back_primary_that_is_still_behind_is_refused(primary, pmwal):
    backup = primary.base_backup()
    snapshot = take_snapshot(primary)
    primary.commit("acknowledged")
    primary.write_wal(500_000)
    end = catch_up(pmwal, primary)
    primary.kill()

    assert snapshot.start().flush_lsn() < end
    assert_refuses(pmwal, snapshot)

    assert snapshot.write_wal(MIB) > end
    pmwal.stop()
    assert_refuses(pmwal, snapshot)
    assert restored_notes(backup, pmwal) == ["acknowledged"]


def test_a_primary_without_the_overlap_is_followed_if_its_records_link_up(primary, pmwal):
    backup = primary.base_backup()
    primary.commit("before")
    finish_segment(pmwal, primary)
    boundary = catch_up(pmwal, primary) // MIB * MIB
    pmwal.stop()
    forget_wal_before(primary, boundary)

    pmwal.start()
    primary.commit("after")
    pmwal.wait_for_log("link")
    assert restored_notes(backup, pmwal) == ["before", "after"]


@pytest.mark.parametrize("promoted", [False, True])
def test_a_primary_without_the_overlap_is_refused_if_its_records_do_not(primary, pmwal, promoted):
    primary.switch_wal()
    snapshot = take_snapshot(primary)
    primary.commit("acknowledged")
    last = finish_segment(pmwal, primary)
    boundary = catch_up(pmwal, primary) // MIB * MIB
    pmwal.stop()
    primary.kill()

    assert snapshot.start().switch_wal() == last
    if promoted:
        snapshot.stop()
        snapshot.start_standby().promote()
    forget_wal_before(snapshot, boundary)
    commit = snapshot.begin_commit()
    pmwal.start().wait_for_problem("follows|diverged")
    assert_waits(commit)
    assert pmwal.lsn("durable") == boundary
    assert pmwal.try_get("00000002.history").returncode == 1


def test_a_server_recovered_from_the_store_ends_a_divergence_even_without_the_overlap(
    primary, pmwal
):
    backup = primary.base_backup()
    snapshot = take_snapshot(primary)
    primary.commit("acknowledged")
    primary.write_wal(MIB)
    last = finish_segment(pmwal, primary)
    primary.kill()
    assert_refuses(pmwal, snapshot.start())
    snapshot.kill()

    backup.restore(pmwal.restore_command()).sql("CHECKPOINT")
    assert not backup.wal_file(last).exists()
    pmwal.restart(primary_conninfo=backup.conninfo).wait_for_streaming(timeline=2)
