"""pmwal follows failovers unattended, and a restore takes the same way through them."""

import pytest

from harness import MIB, PAGE, parse_lsn
from harness.boundaries import UnfinishedRecord, end_wal_at
from harness.checks import assert_same_wal, catch_up, finish_segment, restored_notes
from harness.failover import listing

pytestmark = pytest.mark.versions


def standby_of(server):
    return server.standby(wal_keep_size="1GB", synchronous_standby_names="pmwal")


def fail_over(primary, standby):
    standby.wait_for_replay(primary.flush_lsn())
    primary.kill()
    return standby.promote()


def detach(standby, primary):
    """The standby replays all that there is, and then hears no more."""
    standby.wait_for_replay(primary.flush_lsn())
    standby.stop()
    standby.configure(primary_conninfo=None).start()


def switchpoint_of(server):
    history = server.wal_file(f"{server.timeline():08X}.history").read_text()
    return parse_lsn(history.strip().splitlines()[-1].split()[1])


@pytest.mark.smoke
def test_after_a_failover_pmwal_is_the_synchronous_standby_again(lab, primary):
    standby = standby_of(primary)
    pmwal = lab.synchronous_pmwal(primary, via=listing(primary, standby))
    backup = primary.base_backup()
    primary.commit("old primary")

    fail_over(primary, standby).commit("new primary")
    assert pmwal.wait_for_streaming(timeline=2)["problems"] == []
    assert standby.value("SELECT active FROM pg_replication_slots WHERE slot_name = 'pmwal'")
    assert restored_notes(backup, pmwal) == ["old primary", "new primary"]

    # This segment begins with the old timeline's pages.
    first = finish_segment(pmwal, standby)
    assert pmwal.get(first)[4] == 1 and first.startswith("00000002")
    assert_same_wal(pmwal, standby, switchpoint_of(standby))
    pmwal.command("verify")


@pytest.mark.parametrize("where", ["page end", "segment end", "after a switch", "inside a record"])
def test_a_timeline_can_switch_anywhere(lab, primary, where):
    standby = standby_of(primary)
    pmwal = lab.synchronous_pmwal(primary, via=listing(primary, standby))
    backup = primary.base_backup()
    primary.commit("before")

    if where == "inside a record":
        standby.configure(wal_receiver_status_interval="1s")  # only a reply wakes its walsender
        record = UnfinishedRecord(primary)
        standby.wait_for("SELECT pg_last_wal_receive_lsn() - '0/0' >= %s", record.flushed)
        pmwal.wait_for_received(record.flushed)
        standby.wait_for_replay(record.start)
        primary.kill()
        standby.promote()
    else:
        if where == "after a switch":
            primary.switch_wal()
        else:
            end_wal_at(primary, PAGE if where == "page end" else MIB)
        catch_up(pmwal, primary)
        fail_over(primary, standby)

    standby.commit("after")
    assert restored_notes(backup, pmwal) == ["before", "after"]
    standby.write_wal(3 * MIB)
    assert_same_wal(pmwal.restart(), standby, switchpoint_of(standby))
    pmwal.command("verify")


def test_the_server_that_pmwal_streams_from_can_be_promoted_under_it(lab, primary):
    standby = standby_of(primary)
    pmwal = lab.pmwal(standby)
    pmwal.wait_for_streaming()
    backup = primary.base_backup()
    primary.commit("before")

    fail_over(primary, standby).commit("after")
    assert restored_notes(backup, pmwal) == ["before", "after"]


@pytest.mark.parametrize("abandoned", [1000, 10 * MIB], ids=["in the ring", "in the archive"])
def test_abandoned_wal_is_kept_and_warned_of(lab, primary, abandoned):
    standby = standby_of(primary)
    pmwal = lab.synchronous_pmwal(primary, via=listing(primary, standby))
    backup = primary.base_backup()
    primary.commit("shared")
    detach(standby, primary)
    primary.write_wal(abandoned)
    primary.commit("abandoned")
    primary.kill()

    standby.promote().commit("new")
    assert "may hold acknowledged commits" in pmwal.status()["problems"][0]
    assert restored_notes(backup, pmwal) == ["shared", "new"]
    assert restored_notes(backup, pmwal, recovery_target_timeline=1) == ["shared", "abandoned"]
    pmwal.command("verify")


def test_several_promotions_while_pmwal_is_down(lab, primary, pmwal):
    backup = primary.base_backup()
    second = standby_of(primary)
    primary.commit("1")
    pmwal.stop()

    server = fail_over(primary, second)
    for timeline, written in ((2, 100), (3, 2 * MIB)):
        server.require_standby("")
        server.commit(str(timeline))
        server.write_wal(written)
        server.stop()
        server.start_standby(primary_conninfo=None).promote()
    server.require_standby("pmwal")

    pmwal.configure(primary_conninfo=server.conninfo).start()
    server.commit("4")
    assert pmwal.status()["timeline"] == 4
    for name in ("00000002.history", "00000003.history", "00000004.history"):
        assert pmwal.get(name) == server.wal_file(name).read_bytes()
    assert restored_notes(backup, pmwal) == ["1", "2", "3", "4"]
    pmwal.command("verify")


def test_pmwal_can_first_attach_on_timeline_3(lab, primary):
    for _ in range(2):
        primary.stop()
        primary.start_standby().promote()
    primary.sql("CHECKPOINT")

    pmwal = lab.synchronous_pmwal(primary)
    backup = primary.base_backup()
    primary.commit("third")
    for name in ("00000002.history", "00000003.history"):
        assert pmwal.get(name) == primary.wal_file(name).read_bytes()
    assert restored_notes(backup, pmwal) == ["third"]


def test_a_restore_stops_at_the_switchpoint_when_only_the_history_file_has_arrived(primary, pmwal):
    standby = standby_of(primary)
    backup = primary.base_backup()
    primary.commit("shared")
    detach(standby, primary)
    primary.commit("abandoned")
    primary.kill()
    pmwal.wait_for_state("connecting")

    pmwal.push(standby.promote().wal_file("00000002.history"))
    switchpoint = switchpoint_of(standby)
    name = standby.segment_name(switchpoint, timeline=2)
    served, real = pmwal.get(name), standby.wal_file(name).read_bytes()
    same = served == real[: switchpoint % MIB].ljust(MIB, b"\0")
    assert same
    assert restored_notes(backup, pmwal) == ["shared"]


def test_a_clones_foreign_timeline_cannot_redirect_restores(primary, pmwal):
    backup = primary.base_backup()
    clone = primary.standby("clone", wal_keep_size="1GB")
    primary.commit("shared")
    clone.wait_for_replay(primary.flush_lsn())
    clone.promote().commit("the clone's")

    for name in ("00000002.history", clone.switch_wal()):
        assert pmwal.push(clone.wal_file(name), check=False).returncode == 1
        assert pmwal.try_get(name).returncode == 1
    assert "is of timeline 2" in pmwal.status()["warnings"][0]
    primary.commit("the primary's")
    assert restored_notes(backup, pmwal) == ["shared", "the primary's"]


def test_what_a_clone_pushed_during_an_outage_is_set_aside_afterwards(lab, primary):
    proxy = lab.proxy(primary)
    pmwal = lab.synchronous_pmwal(primary, via=proxy)
    backup = primary.base_backup()
    clone = primary.standby("clone", wal_keep_size="1GB")
    primary.commit("shared")
    clone.wait_for_replay(primary.flush_lsn())
    clone.promote().commit("the clone's")

    proxy.cut()
    pmwal.wait_for_state("connecting")
    for name in ("00000002.history", clone.switch_wal()):
        pmwal.push(clone.wal_file(name))
    proxy.target_port = primary.port

    primary.commit("the primary's")
    assert len(pmwal.set_aside()) == 2 and "set aside" in pmwal.status()["warnings"][0]
    assert restored_notes(backup, pmwal) == ["shared", "the primary's"]


def test_the_old_primary_is_refused_once_pmwal_has_followed_the_new_one(lab, primary):
    standby = standby_of(primary)
    pmwal = lab.synchronous_pmwal(primary, via=listing(primary, standby))
    backup = primary.base_backup()
    primary.commit("shared")
    fail_over(primary, standby).commit("new")
    standby.stop()

    commit = primary.start().begin_commit("split brain")
    pmwal.wait_for_problem("timeline")
    assert not commit.returns_within(0.5)

    standby.start().commit("still new")
    assert restored_notes(backup, pmwal) == ["shared", "new", "still new"]


def test_a_primary_restored_from_pmwal_gets_pmwal_as_its_standby(primary, pmwal):
    backup = primary.base_backup()
    primary.commit("old")
    primary.kill()

    successor = backup.copy("successor", wal_keep_size="1GB", synchronous_standby_names="pmwal")
    successor.port = primary.port
    successor.restore(pmwal.restore_command()).commit("new")
    assert pmwal.wait_for_streaming(timeline=2)["problems"] == []
    assert restored_notes(backup, pmwal) == ["old", "new"]


@pytest.mark.parametrize("size", [3 * MIB, 12 * MIB], ids=["segments", "longer than the ring"])
def test_a_record_that_the_primary_overwrites_after_a_crash_is_passed_over(primary, pmwal, size):
    backup = primary.base_backup()
    primary.commit("before")
    record = UnfinishedRecord(primary, size)
    pmwal.wait_for_received(record.flushed)
    primary.kill()

    primary.start().commit("after")
    assert_same_wal(pmwal, primary, record.start)
    restored = backup.restore(pmwal.restore_command())
    assert restored.notes() == ["before", "after"]
    assert "skipped missing contrecord" in restored.log
