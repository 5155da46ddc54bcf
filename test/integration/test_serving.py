"""pmwal as the server of standbys, of pg_receivewal and of another pmwal."""

import json
import re
import signal
import struct
from pathlib import Path

import pytest

from harness import MIB, PAGE, format_lsn, parse_lsn, system, wait_until
from harness.checks import assert_same_wal, catch_up, finish_segment, flip_bit
from harness.durability import Counters
from harness.wire import ServerError, Wire


def standby_of(pmwal, primary, **settings):
    conninfo = f"{pmwal.conninfo} application_name=far"
    return primary.standby(primary_conninfo=conninfo, **settings)


def segment_of(lsn):
    return format_lsn(lsn - lsn % MIB)


def slots(pmwal):
    listed = json.loads(pmwal.command("slot list", "--json").stdout)["slots"]
    return {slot["name"]: slot for slot in listed}


def xmin_on(primary):
    return int(primary.value("SELECT xmin FROM pg_replication_slots WHERE slot_name='pmwal'") or 0)


def leave_the_ring(pmwal, primary):
    """Waits until only the archive has the segments before the current one."""
    start = primary.flush_lsn() // MIB * MIB
    primary.commit()
    pmwal.wait_for_status(lambda status: parse_lsn(status["drained_lsn"]) >= start, "the drain")


def stop_once_streaming(primary, standby):
    """Only a standby that streams gets the shutdown checkpoint."""
    standby.wait_for("SELECT status = 'streaming' FROM pg_stat_wal_receiver")
    primary.stop()


def fail_over(pmwal, primary, name):
    """The next primary, on the next timeline, with pmwal following it."""
    successor = primary.standby(name, wal_keep_size="1GB")
    stop_once_streaming(primary, successor)
    successor.promote()
    pmwal.restart(primary_conninfo=successor.conninfo)
    successor.make_synchronous()
    successor.commit(name)
    return successor


@pytest.mark.smoke
@pytest.mark.versions
@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_a_standby_catches_up_from_the_archive_and_follows_the_ring(lab, primary, compression):
    pmwal = lab.synchronous_pmwal(primary, compression=compression)
    standby = primary.base_backup("standby")
    primary.commit("archived")
    primary.write_wal(10 * MIB, record_size=3 * MIB)
    finish_segment(pmwal, primary)

    conninfo = f"{pmwal.conninfo} application_name=far"
    standby.start_standby(primary_conninfo=conninfo, wal_receiver_create_temp_slot=True)
    primary.commit("live")
    end = catch_up(pmwal, primary)
    standby.wait_for_replay(end)
    assert standby.notes() == ["archived", "live"]

    status = pmwal.wait_for_status(
        lambda status: parse_lsn(status["consumers"][0]["flush_lsn"]) >= end, "the standby's reply"
    )
    (consumer,) = status["consumers"]
    assert (consumer["application_name"], consumer["state"]) == ("far", "streaming")
    assert [slot["temporary"] for slot in status["slots"]] == [True]
    standby.stop()
    pmwal.wait_for_status(lambda status: not status["slots"] + status["consumers"], "the leaving")


@pytest.mark.versions
def test_a_standby_two_timelines_behind_streams_through_both_switches(primary, pmwal):
    primary.commit("first")
    standby = primary.base_backup("far", wal="fetch")
    third = fail_over(pmwal, fail_over(pmwal, primary, "second"), "third")

    standby.start_standby(primary_conninfo=pmwal.conninfo)
    standby.wait_for_replay(third.flush_lsn())
    assert standby.notes() == ["first", "second", "third"]
    assert "FATAL:  could not" not in standby.log


@pytest.mark.versions
def test_pg_receivewal_gets_the_same_files_through_a_slot_and_a_switch(lab, primary, pmwal):
    received = lab.directory("received")
    server = ["-d", pmwal.conninfo, "-S", "receiver"]
    primary.tool("pg_receivewal", *server, "--create-slot")
    primary.tool("pg_receivewal", *server, "--create-slot", "--if-not-exists")
    lab.spawn("receivewal", primary.bindir / "pg_receivewal", *server, "-D", received)
    pmwal.wait_for_status(lambda status: status["consumers"], "a consumer")
    old = finish_segment(pmwal, primary)
    wait_until((received / old).exists, old)
    assert (received / old).read_bytes() == primary.wal_file(old).read_bytes()

    successor = primary.standby(wal_keep_size="1GB")
    stop_once_streaming(primary, successor)
    pmwal.command("promote", "--standby", successor.conninfo)
    new = successor.switch_wal()
    wait_until((received / new).exists, new)
    for name in (new, "00000002.history"):
        assert (received / name).read_bytes() == successor.wal_file(name).read_bytes()


def test_another_pmwal_streams_from_it_across_restarts_and_a_switch(lab, primary, pmwal):
    second = lab.pmwal(pmwal.conninfo, "second")
    second.wait_for_streaming()
    start = primary.flush_lsn()
    primary.write_wal(3 * MIB)
    assert_same_wal(second, primary, start)

    successor = fail_over(pmwal, primary, "successor")
    second.wait_for_streaming(timeline=2)
    assert_same_wal(second, successor, successor.flush_lsn())
    assert second.status()["problems"] == []


def test_a_standby_ahead_of_the_stream_waits_in_one_connection(lab, primary):
    proxy = lab.proxy(primary)
    pmwal = lab.pmwal(proxy, primary_timeout="10min")
    standby = primary.base_backup("standby", wal="fetch")
    catch_up(pmwal, primary)
    proxy.stall()
    primary.commit("pushed")
    for name in [primary.switch_wal() for _ in range(3)]:
        pmwal.push(primary.wal_file(name))

    standby.start_standby(primary_conninfo=pmwal.conninfo, restore_command=pmwal.restore_command())
    pmwal.wait_for_status(lambda status: status["consumers"], "a consumer")
    primary.commit("streamed")
    proxy.resume()
    standby.wait_for_replay(primary.flush_lsn())
    assert standby.notes() == ["pushed", "streamed"]
    assert pmwal.log.count("streams from") == 1


def test_an_archive_without_a_stream_streams_each_push_to_a_standby(lab, primary):
    archive = lab.pmwal()
    with pytest.raises(ServerError, match="57P03"):
        Wire(archive).login().row("IDENTIFY_SYSTEM")
    primary.configure(archive_mode=True, archive_command=archive.archive_command()).restart()
    standby = standby_of(archive, primary)
    archive.wait_for_status(lambda status: status["consumers"], "a consumer")
    primary.commit("pushed")
    end = primary.flush_lsn()
    primary.switch_wal()
    standby.wait_for_replay(end)
    assert standby.notes() == ["pushed"]


@pytest.mark.parametrize("foreign", [True, False])
def test_a_pushed_timeline_is_served_only_if_it_has_all_that_was_streamed(primary, pmwal, foreign):
    clone = primary.standby("clone", wal_keep_size="1GB")
    primary.wait_for("SELECT count(*) = 2 FROM pg_stat_replication WHERE state = 'streaming'")
    if foreign:
        clone.promote()
    primary.commit()
    primary.stop()
    pmwal.wait_for_state("connecting")
    if not foreign:
        clone.promote()
    for name in ("00000002.history", clone.switch_wal()):
        pmwal.push(clone.wal_file(name))
    assert Wire(pmwal).login().row("IDENTIFY_SYSTEM")[1] == ("1" if foreign else "2")


def test_a_consumer_gets_no_part_of_a_record_that_is_not_yet_checked(lab, primary):
    proxy = lab.proxy(primary)
    pmwal = lab.pmwal(proxy, primary_timeout="10min")
    pmwal.wait_for_streaming()
    start = catch_up(pmwal, primary)
    proxy.stall_after(2 * MIB)
    end = primary.write_wal(3 * MIB, record_size=3 * MIB)
    pmwal.wait_for_status(lambda status: parse_lsn(status["received_lsn"]) > start + MIB, "a part")

    client = Wire(pmwal).login().start(format_lsn(start))
    pmwal.wait_for_status(lambda s: [c for c in s["consumers"] if c["state"] == "streaming"], "it")
    assert parse_lsn(pmwal.status()["consumers"][0]["sent_lsn"]) == pmwal.lsn("durable") < end - MIB

    proxy.resume()
    position = start
    while position < end:
        at, data = client.wal()
        stored = primary.wal_file(primary.segment_name(at)).read_bytes()[at % MIB :]
        assert at == position
        assert data[: len(stored)] == stored[: len(data)]
        position += len(data)
        assert position % PAGE == 0 or position <= start + PAGE or position >= end - PAGE


@pytest.mark.parametrize("place", ["archive", "ring"])
def test_damaged_wal_is_never_streamed(primary, pmwal, place):
    primary.commit("a marker in WAL")
    start = segment_of(primary.flush_lsn())
    path = pmwal.ring_path
    if place == "archive":
        path = pmwal.archived(finish_segment(pmwal, primary))
        leave_the_ring(pmwal, primary)
    content = path.read_bytes()
    offset = content.rindex(b"a marker in WAL")
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(flip_bit(content[offset : offset + 1], 0))

    client = Wire(pmwal).login().start(start)
    with pytest.raises(ServerError, match="XX001"):
        while True:
            assert b" marker in WAL" not in client.wal()[1]


def test_a_slot_survives_a_crash_and_holds_back_cleanup(primary, pmwal):
    client = Wire(pmwal).login()
    primary.commit()
    client.row('CREATE_REPLICATION_SLOT "kept" PHYSICAL (RESERVE_WAL)')
    reserved = client.row("READ_REPLICATION_SLOT kept")
    names = [finish_segment(pmwal, primary) for _ in range(4)]
    pmwal.kill()
    assert slots(pmwal)["kept"]["restart_lsn"] == reserved[1]
    pmwal.command("archive-cleanup", names[-1])
    leave_the_ring(pmwal.start(), primary)
    pmwal.command("archive-cleanup", names[-1])
    assert all(map(pmwal.archived, names))

    client = Wire(pmwal).login()
    assert client.row("READ_REPLICATION_SLOT kept") == reserved == ["physical", reserved[1], "1"]
    flushed = parse_lsn(reserved[1]) + 2 * MIB
    client.start(f"SLOT kept {format_lsn(flushed)}").report(flushed)
    wait_until(lambda: parse_lsn(slots(pmwal)["kept"]["restart_lsn"]) == flushed, "the report")
    pmwal.command("archive-cleanup", names[-1])
    assert [bool(pmwal.archived(name)) for name in names] == [False, False, True, True]

    assert "active" in pmwal.command("slot drop", "kept", check=False).stderr
    with pytest.raises(ServerError, match="55006"):
        Wire(pmwal).login().start(f"SLOT kept {format_lsn(flushed)}")
    waiting = Wire(pmwal).login().send(b"Q", b"DROP_REPLICATION_SLOT kept WAIT\0")
    client.close()
    waiting.until(b"Z")
    pmwal.kill()
    assert slots(pmwal) == {}

    leave_the_ring(pmwal.start(), primary)
    pmwal.command("archive-cleanup", names[-1])
    with pytest.raises(ServerError, match=f"58P01.*{names[0]} has already been removed"):
        Wire(pmwal).login().start(reserved[1]).wal()


def test_the_oldest_xmin_of_all_consumers_reaches_the_primary(primary, pmwal):
    for _ in range(5):
        primary.commit()
    newest = primary.value("SELECT txid_current()")
    start = segment_of(catch_up(pmwal, primary))

    def wait_for_xmin(xmin):
        wait_until(lambda: xmin_on(primary) == xmin, f"xmin {xmin} on the primary")

    first = Wire(pmwal).login().start(start).feedback(newest)
    wait_for_xmin(newest)
    second = Wire(pmwal).login().start(start).feedback(newest - 3)
    wait_for_xmin(newest - 3)
    second.close()
    wait_for_xmin(newest)
    first.feedback(0)
    wait_for_xmin(0)

    third = Wire(pmwal).login()
    third.row("CREATE_REPLICATION_SLOT held PHYSICAL")
    third.start(f"SLOT held {start}").feedback(newest - 1)
    wait_for_xmin(newest - 1)
    first.feedback(newest - 2)
    wait_for_xmin(newest - 2)
    pmwal.restart()
    wait_for_xmin(newest - 1)
    pmwal.stop()
    pmwal.command("slot drop", "held")
    pmwal.start()
    wait_for_xmin(0)


@pytest.mark.versions
def test_a_query_on_a_standby_holds_back_vacuum_on_the_primary(primary, pmwal):
    primary.commit("read")
    standby = standby_of(pmwal, primary, hot_standby_feedback=True, wal_receiver_status_interval=1)
    with standby.session() as reader:
        reader.sql("BEGIN ISOLATION LEVEL REPEATABLE READ")
        xmin = reader.value("SELECT txid_snapshot_xmin(txid_current_snapshot())")
        wait_until(lambda: xmin_on(primary) == xmin, "the standby's xmin")
        primary.sql("DELETE FROM notes")
        primary.sql("VACUUM notes")
        standby.wait_for_replay(primary.flush_lsn())
        assert reader.sql("SELECT note FROM notes") == [("read",)]


def test_a_consumer_that_stops_reading_holds_nothing_up(primary, pmwal):
    def heap_kb():
        status = Path(f"/proc/{pmwal.process.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s*(\d+)", status)[1])

    start = catch_up(pmwal, primary)
    stalled = Wire(pmwal).login().start(format_lsn(start))
    primary.write_wal(4 * MIB)
    primary.commit()
    before = heap_kb()
    primary.write_wal(40 * MIB)
    with Counters(primary.conninfo) as counters:
        counters.wait_for_commits(100)

    (consumer,) = pmwal.status()["consumers"]
    assert consumer["lag_bytes"] > 40 * MIB
    if not re.search(rb"__[at]san_init", pmwal.program.read_bytes()):  # these keep freed memory
        assert heap_kb() - before < 10_000

    position, end = start, primary.flush_lsn()
    while position < end:
        at, data = stalled.wal()
        assert at == position
        position += len(data)


@pytest.mark.parametrize("frozen", [False, True])
def test_an_idle_consumer_is_answered_pinged_and_at_last_dropped(lab, primary, frozen):
    pmwal = lab.synchronous_pmwal(primary, client_timeout="2s")
    end = catch_up(pmwal, primary)
    client = Wire(pmwal).login().start(format_lsn(end)).report(end, wants_reply=True)
    wants_reply = []
    with pytest.raises(ServerError, match="client_timeout"):
        while True:
            body = client.receive()[1]
            if body[:1] == b"k":
                wants_reply.append(struct.unpack("!cQq?", body)[3])
            if frozen and wants_reply == [False]:
                pmwal.process.send_signal(signal.SIGSTOP)
                primary.sql("SELECT pg_sleep(2.5)")
                pmwal.process.send_signal(signal.SIGCONT)
    assert wants_reply == [False, True]


def test_a_client_may_end_the_stream_and_go_on(primary, pmwal):
    end = catch_up(pmwal, primary)
    client = Wire(pmwal).login().start(segment_of(end))
    kinds = [kind for kind, _ in client.send(b"c").until(b"Z") if kind != b"d"]
    assert kinds == [b"c", b"C", b"C", b"Z"]
    assert client.row("IDENTIFY_SYSTEM")[:2] == [str(primary.system_id()), "1"]


def test_what_cannot_be_done_gets_postgresqls_error_and_the_session_goes_on(primary, pmwal):
    client = Wire(pmwal).login()
    client.row("CREATE_REPLICATION_SLOT s PHYSICAL")
    for command, error in {
        "SELECT 1": "0A000.*does not support SELECT",
        "BASE_BACKUP (LABEL 'x')": "0A000.*does not support BASE_BACKUP",
        "CREATE_REPLICATION_SLOT l LOGICAL pgoutput": "0A000.*logical",
        "START_REPLICATION SLOT s LOGICAL 0/0": "0A000.*logical",
        "START_REPLICATION nowhere": "42601",
        "START_REPLICATION FF/0": "ahead of the WAL flush position",
        "START_REPLICATION 0/1000000 TIMELINE 7": "timeline 7 is not in this server's history",
        "START_REPLICATION SLOT missing 0/0": "42704",
        "CREATE_REPLICATION_SLOT s PHYSICAL": "42710",
        'CREATE_REPLICATION_SLOT "../x" PHYSICAL': "42602",
        "DROP_REPLICATION_SLOT missing": "42704",
        "TIMELINE_HISTORY 2": "58P01",
        "SHOW work_mem": "42704",
    }.items():
        with pytest.raises(ServerError, match=error):
            client.row(command)
    assert client.row("READ_REPLICATION_SLOT missing") == [None] * 3
    assert client.row("show WAL_SEGMENT_SIZE;") == ["1MB"]


def test_two_standbys_each_get_a_temporary_slot(primary, pmwal):
    standbys = [standby_of(pmwal, primary, wal_receiver_create_temp_slot=True) for _ in range(2)]
    primary.commit()
    end = primary.flush_lsn()
    for standby in standbys:
        standby.wait_for_replay(end)
    assert [slot["temporary"] for slot in slots(pmwal).values()] == [True, True]


def test_the_manuals_slot_keeps_wal_until_its_standby_first_connects(primary, pmwal):
    manual = (system.REPOSITORY / "docs" / "topologies.md").read_text()
    command, name = re.search(r"-c '(CREATE_REPLICATION_SLOT (\w+) .*)'", manual).groups()
    primary.tool("psql", f"{pmwal.conninfo} replication=true", "-c", command)
    standby = primary.base_backup("standby", wal="fetch")
    primary.commit("after the backup")
    last = [finish_segment(pmwal, primary) for _ in range(3)][-1]
    pmwal.command("archive-cleanup", last)
    standby.start_standby(primary_conninfo=pmwal.conninfo, primary_slot_name=name)
    standby.wait_for_replay(primary.flush_lsn())
    assert standby.notes() == ["after the backup"]
