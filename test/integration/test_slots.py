"""pmwal's slot on the primary, and what happens when the WAL that it needs is gone."""

import pytest

from harness import MIB
from harness.checks import (
    assert_restore_stops,
    assert_same_wal,
    assert_waits,
    catch_up,
    finish_segment,
    restored_notes,
    skip_gap,
)

pytestmark = pytest.mark.versions


def lose_wal(primary, how):
    """The primary moves on and removes what pmwal, which is not connected, still needs."""
    primary.wait_for("SELECT NOT active FROM pg_replication_slots")
    if how == "dropped":
        primary.sql("SELECT pg_drop_replication_slot('pmwal')")
    primary.configure(wal_keep_size=0, max_slot_wal_keep_size="1MB")
    needed = primary.segment_name(primary.flush_lsn(), primary.timeline())
    primary.write_wal(4 * MIB)
    last = primary.switch_wal()
    if primary.settings.get("archive_mode"):
        primary.wait_for_archiver(last)
    primary.sql("CHECKPOINT")
    assert not primary.wal_file(needed).exists()
    primary.configure(max_slot_wal_keep_size=None)


def test_a_slot_that_is_held_is_waited_for_and_its_holder_named(lab, primary):
    primary.sql("SELECT pg_create_physical_replication_slot('pmwal', true)")
    arguments = ["-d", primary.conninfo, "-S", "pmwal", "-D", lab.directory("holder")]
    receiver = lab.spawn("holder", primary.bindir / "pg_receivewal", *arguments)
    holder = primary.wait_for("SELECT active_pid FROM pg_replication_slots")

    pmwal = lab.pmwal(primary)
    pmwal.wait_for_problem(rf"\b{holder}\b")
    assert primary.value("SELECT active_pid FROM pg_replication_slots") == holder
    assert not primary.value(
        "SELECT true FROM pg_stat_replication WHERE pid <> %s AND flush_lsn IS NOT NULL", holder
    )
    assert pmwal.status()["counters"]["received_bytes"] == 0

    receiver.kill()
    pmwal.wait_for_streaming()
    assert primary.value("SELECT active FROM pg_replication_slots")


def test_an_empty_store_gets_all_that_its_slot_has_kept(lab):
    primary = lab.postgres()
    primary.sql("SELECT pg_create_physical_replication_slot('pmwal', true)")
    kept_from = int(primary.value("SELECT restart_lsn - '0/0' FROM pg_replication_slots"))
    primary.write_wal(5 * MIB)
    primary.sql("CHECKPOINT")
    primary.configure(wal_keep_size="1GB")

    assert_same_wal(lab.pmwal(primary), primary, kept_from)


def test_the_slot_advances_so_that_the_primary_can_recycle_wal(primary, pmwal):
    end = primary.write_wal(2 * MIB)
    primary.wait_for("SELECT restart_lsn - '0/0' >= %s FROM pg_replication_slots", end)


@pytest.mark.parametrize("how", ["dropped", "invalidated"])
def test_removed_wal_is_no_gap_if_archive_push_supplied_it(lab, primary, how):
    proxy = lab.proxy(primary)
    pmwal = lab.synchronous_pmwal(primary, via=proxy)
    primary.configure(archive_mode=True, archive_command=pmwal.archive_command()).restart()
    backup = primary.base_backup()
    primary.commit("before")

    proxy.cut()
    primary.begin_commit("only pushed")
    primary.wait_for("SELECT true FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
    lose_wal(primary, how)
    proxy.target_port = primary.port

    primary.commit("after")
    assert primary.value("SELECT active FROM pg_replication_slots WHERE slot_name = 'pmwal'")
    assert restored_notes(backup, pmwal) == ["before", "only pushed", "after"]


@pytest.mark.parametrize("how", ["dropped", "invalidated"])
def test_a_gap_is_reported_and_skipped_only_when_asked(lab, primary, pmwal, how):
    old_backup = primary.base_backup()
    primary.commit("before")
    pmwal.stop()
    lose_wal(primary, how)

    commit = primary.begin_commit("after")
    assert "skip-gap" in pmwal.start().wait_for_state("gap")["problems"][0]
    pmwal.restart().wait_for_state("gap")
    assert_waits(commit)
    assert restored_notes(old_backup, pmwal) == ["before"]

    skip_gap(pmwal, "primary_gap")
    commit.result()
    new_backup = primary.base_backup()
    finish_segment(pmwal, primary)
    pmwal.restart().wait_for_streaming()
    assert "Accepted gap" in pmwal.command("list").stdout
    assert restored_notes(new_backup, pmwal) == ["before", "after"]
    assert_restore_stops(old_backup, pmwal)


def test_skip_gap_refuses_when_there_is_no_gap(primary, pmwal):
    start = primary.flush_lsn()
    assert pmwal.command("skip-gap", check=False).returncode != 0
    primary.commit()
    assert_same_wal(pmwal, primary, start)


def test_retire_drops_the_slot_and_keeps_all_wal(primary, pmwal):
    backup = primary.base_backup()
    primary.commit("kept")
    catch_up(pmwal, primary)

    pmwal.command("retire")
    assert primary.sql("SELECT * FROM pg_replication_slots") == []
    assert_waits(primary.begin_commit("too late"))
    assert pmwal.push(primary.wal_file(primary.switch_wal()), check=False).returncode != 0

    pmwal.restart().wait_for_state("retired")
    assert primary.sql("SELECT * FROM pg_replication_slots") == []
    assert restored_notes(backup, pmwal) == ["kept"]


def test_retire_works_with_the_daemon_down(primary, pmwal):
    backup = primary.base_backup()
    primary.commit("kept")
    pmwal.kill()

    pmwal.command("retire")
    assert primary.sql("SELECT * FROM pg_replication_slots") == []
    pmwal.ring_path.write_bytes(pmwal.ring_path.read_bytes()[: 2 * MIB].ljust(10 * MIB, b"\0"))
    assert restored_notes(backup, pmwal) == ["kept"]


def test_skip_gap_gives_up_a_lost_ring_and_the_primary_refills_it(primary, pmwal):
    backup = primary.base_backup()
    catch_up(pmwal, primary)
    primary.commit("only in the ring")
    pmwal.stop()
    assert "neither lost nor damaged" in pmwal.command("skip-gap", check=False).stderr
    pmwal.ring_path.unlink()
    assert "skip-gap" in pmwal.command("run", check=False).stderr

    skip_gap(pmwal, "lost_ring")
    pmwal.start().wait_for_streaming()
    primary.commit("after")
    assert restored_notes(backup, pmwal) == ["only in the ring", "after"]


def test_skip_gap_passes_a_hole_in_the_middle_of_the_servers_wal(primary, pmwal):
    pmwal.stop()
    hole = primary.flush_lsn() + 3 * MIB
    primary.write_wal(8 * MIB)
    primary.wal_file(primary.segment_name(hole)).unlink()
    pmwal.start().wait_for_state("gap")

    pmwal.command("skip-gap")
    primary.commit()
    assert_same_wal(pmwal, primary, hole + MIB)


def test_admin_commands_pass_over_a_deposed_primary_that_still_answers(primary, pmwal):
    successor = primary.standby()
    successor.wait_for_replay(primary.flush_lsn())
    hosts = f"host=127.0.0.1,127.0.0.1 port={primary.port},{successor.port} user=postgres"
    pmwal.command("promote", "--standby", successor.conninfo)
    pmwal.stop()
    lose_wal(successor, "dropped")
    pmwal.configure(primary_conninfo=hosts).start().wait_for_log("gap in the WAL")
    pmwal.wait_for_state("fenced")

    pmwal.command("skip-gap")
    pmwal.wait_for_streaming(timeline=2)
    pmwal.command("retire")
    assert successor.sql("SELECT * FROM pg_replication_slots") == []
