"""What pmwal does with WAL that a patched primary has sent, and has yet to flush."""

import re
import urllib.request
from collections import Counter
from pathlib import Path

import pytest
from servers import in_pg_wal, stop_wal_writer
from tails import remote_pair, resume_flushing, start_without_completion, tail_size, wait_for_remote

from harness import MIB, system, wait_until
from harness.checks import assert_same_wal, assert_waits, catch_up, restored_notes
from harness.pmwal import BUILD
from harness.ring import FakeNvdimm, offset_of
from harness.wal import format_lsn, parse_lsn
from harness.wire import Wire

each_medium = pytest.mark.parametrize("persist", ["emulate", "direct"])


def commit_unflushed(primary, pmwal, note):
    stop_wal_writer(primary)
    primary.commit(note)
    assert tail_size(pmwal) > 0


def start_short(primary):
    """With only the WAL that it had written itself, although pmwal would answer."""
    start_without_completion(primary.configure(wal_complete_command="false"))
    return primary


def served_end(pmwal):
    return parse_lsn(Wire(pmwal).login().row("IDENTIFY_SYSTEM")[2])


def taken_back(pmwal):
    return int(pmwal.status()["counters"]["tails_taken_back"])


def is_set_aside(pmwal, note):
    return any(note.encode() in path.read_bytes() for path in pmwal.set_aside())


def commit_message(server, size):
    server.sql("SELECT pg_logical_emit_message(true, 't', repeat('x', %s))", size)


@each_medium
def test_a_tail_that_the_primary_lost_is_taken_back(lab, persist):
    primary, pmwal = remote_pair(lab, persist=persist)
    backup = primary.base_backup()
    standby = primary.standby(primary_conninfo=pmwal.conninfo)
    start = primary.flush_lsn()
    commit_unflushed(primary, pmwal, "only in the tail")
    primary.kill()
    assert not in_pg_wal(primary, "only in the tail")
    assert restored_notes(backup, pmwal) == ["before", "only in the tail"]

    start_short(primary).commit("after the crash")
    assert taken_back(pmwal) == 1 and is_set_aside(pmwal, "only in the tail")
    assert pmwal.wait_for_streaming()["problems"] == []
    assert_same_wal(pmwal, primary, start)
    standby.wait_for_replay(primary.write_wal(1))
    expected = ["before", "after the crash"]
    assert primary.notes() == standby.notes() == restored_notes(backup, pmwal) == expected
    pmwal.command("verify")


def test_a_completed_tail_is_kept(lab):
    primary, pmwal = remote_pair(lab)
    commit_unflushed(primary, pmwal, "only in the tail")
    primary.kill()
    primary.start().commit("after the crash")
    assert primary.notes() == ["before", "only in the tail", "after the crash"]
    assert taken_back(pmwal) == 0 and pmwal.set_aside() == []


@each_medium
def test_standbys_and_the_archive_get_the_tail_once_it_is_flushed(lab, persist):
    primary, pmwal = remote_pair(lab, persist=persist)
    standby = primary.standby(primary_conninfo=pmwal.conninfo)
    primary.switch_wal()
    name = primary.segment_name(primary.write_wal(MIB - 100_000))
    stop_wal_writer(primary)
    commit_message(primary, 200_000)
    primary.commit("late")
    end = pmwal.lsn("durable")
    assert primary.segment_name(end) != name
    assert served_end(pmwal) <= primary.flush_lsn() < end
    assert not pmwal.archived(name) and standby.notes() == ["before"]
    slot = "SELECT restart_lsn - '0/0' FROM pg_replication_slots WHERE slot_name = 'pmwal'"
    assert primary.value(slot) <= pmwal.lsn("flushed")

    resume_flushing(primary)
    pmwal.wait_for_archived(name)
    standby.wait_for_replay(end)
    wait_until(lambda: primary.value(slot) >= end, "the slot")


def test_a_primary_that_crashed_twice_and_ran_far_ahead_is_followed(lab):
    primary, pmwal = remote_pair(lab)
    start = primary.flush_lsn()
    commit_unflushed(primary, pmwal, "only in the tail")
    pmwal.kill()
    primary.kill()
    start_short(primary).write_wal(1000)
    primary.kill()
    primary.start().write_wal(12 * MIB)
    assert_same_wal(pmwal.start(), primary, start)
    assert taken_back(pmwal) == 1 and "straight into the archive" in pmwal.log


def test_a_record_longer_than_the_ring_is_taken_back_where_the_primary_lost_it(lab):
    primary, pmwal = remote_pair(lab, ring_size="4MB")
    start = primary.flush_lsn()
    stop_wal_writer(primary)
    commit_message(primary, 9 * MIB)
    primary.commit("only in the tail")
    assert tail_size(pmwal) > 0
    primary.kill()
    start_short(primary).commit("after the crash")
    assert primary.notes() == ["before", "after the crash"]
    assert_same_wal(pmwal, primary, start)
    pmwal.command("verify")


def test_a_primary_that_was_rolled_back_is_refused(lab):
    primary, pmwal = remote_pair(lab)
    primary.stop()
    old = primary.copy("old", synchronous_standby_names="pmwal")
    primary.start()
    wait_for_remote(primary, [pmwal])
    flushed = primary.write_wal(10_000)
    wait_until(lambda: pmwal.lsn("flushed") >= flushed, "the flush point")
    commit_unflushed(primary, pmwal, "only in the tail")
    primary.kill()
    end = pmwal.lsn("durable")

    # With a second start beyond the flush point, only its WAL gives it away.
    old.start().write_wal(100_000, 999)
    commit = old.restart().begin_commit()
    pmwal.restart(primary_conninfo=old.conninfo).wait_for_problem("has diverged")
    assert_waits(commit)
    assert pmwal.lsn("durable") == end and pmwal.set_aside() == []


def test_a_tail_that_the_primary_has_removed_is_lost_until_it_is_pushed(lab):
    primary, pmwal = remote_pair(lab)
    backup = primary.base_backup()
    commit_unflushed(primary, pmwal, "only in the tail")
    first = primary.segment_name(pmwal.lsn("flushed") - 1)
    pmwal.stop()
    primary.kill()
    primary.configure(wal_complete_command=pmwal.shell_command("complete-wal", "%p")).start()
    kept = lab.directory("kept")
    for _ in range(3):
        name = primary.switch_wal()
        system.write_file(kept / name, primary.wal_file(name).read_bytes())
    primary.configure(wal_keep_size=0).sql("SELECT pg_drop_replication_slot('pmwal')")
    primary.sql("CHECKPOINT")
    assert not primary.wal_file(first).exists()

    status = pmwal.start().wait_for_state("gap")
    assert [loss["kind"] for loss in status["losses"]] == ["lost_range"]
    assert is_set_aside(pmwal, "only in the tail")
    for path in sorted(kept.iterdir()):
        pmwal.push(path)
    pmwal.wait_for_streaming()
    catch_up(pmwal, primary)
    assert restored_notes(backup, pmwal) == ["before", "only in the tail"]


def test_the_restarted_primarys_push_waits_for_the_take_back(lab):
    primary, pmwal = remote_pair(lab)
    commit_unflushed(primary, pmwal, "only in the tail")
    primary.kill()
    pmwal.restart(stream=False)
    segment = start_short(primary).wal_file(primary.switch_wal())
    refusal = pmwal.push(segment, check=False)
    assert refusal.returncode == 1 and "stream = on" in refusal.stderr
    assert pmwal.set_aside() == []
    pmwal.restart(stream=True).wait_for_streaming()
    pmwal.push(segment)


def test_a_tail_that_a_fence_has_released_is_never_taken_back(lab):
    primary, pmwal = remote_pair(lab)
    standby = primary.standby(primary_conninfo=pmwal.conninfo)
    commit_unflushed(primary, pmwal, "only in the tail")
    primary.kill()
    pmwal.command("fence")
    standby.wait_for_replay(pmwal.lsn("durable"))
    assert standby.notes() == ["before", "only in the tail"]

    pmwal.kill()
    pmwal.start().command("unfence")
    start_short(primary)
    pmwal.wait_for_problem("has diverged")
    assert pmwal.set_aside() == []


def test_the_ring_is_resized_at_the_first_start_without_a_tail(lab):
    primary, pmwal = remote_pair(lab)
    commit_unflushed(primary, pmwal, "only in the tail")
    pmwal.restart(ring_size="16MB").wait_for_log("keeps its size and place")
    assert int(pmwal.wait_for_streaming()["ring_bytes"]) == 8 * MIB
    assert int(pmwal.restart().status()["ring_bytes"]) == 16 * MIB


def test_listed_bad_blocks_are_cleared_only_once_the_tail_is_settled(lab):
    nvdimm = FakeNvdimm(lab.root / "ring")
    primary, pmwal = remote_pair(
        lab, persist="emulate", ring_path=nvdimm.ring, device_check_interval="20ms"
    )
    start = primary.flush_lsn()
    commit_unflushed(primary, pmwal, "only in the tail")
    primary.kill()
    pmwal.stop()
    nvdimm.list_as_bad(offset_of(nvdimm.ring, "only in the tail"))
    pmwal.program = system.runnable_copy(BUILD / "test" / "nvdimm" / "pmwal_on_fake_nvdimm")
    pmwal.start().wait_for_problem("bad block")
    assert tail_size(pmwal) > 0 and not nvdimm.is_clean

    start_short(primary).commit("after the crash")
    wait_until(lambda: nvdimm.is_clean, "the bad block to be cleared")
    assert taken_back(pmwal) == 1
    assert_same_wal(pmwal, primary, start)


def test_the_end_position_must_be_flushed(lab):
    primary, pmwal = remote_pair(lab)
    end = primary.insert_lsn() + 100_000
    pmwal.stop()
    wait_for_remote(primary, [pmwal.start("--endpos", format_lsn(end))])
    stop_wal_writer(primary)
    commit_message(primary, 150_000)
    assert pmwal.wait_for_ack(end)["state"] == "streaming"
    resume_flushing(primary)
    assert pmwal.wait_for_exit() == 0


def test_the_metrics_give_the_path_and_the_tail(lab):
    address = f"127.0.0.1:{system.free_port()}"
    primary, pmwal = remote_pair(lab, metrics_listen=address)
    commit_unflushed(primary, pmwal, "only in the tail")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{address}/metrics") as response:
        page = response.read().decode()
    assert re.search(r'^pmwal_direct_commit_info{mode="remote",sender="\w+",.*} 1$', page, re.M)
    assert int(re.search(r"^pmwal_unflushed_bytes (\d+)", page, re.M)[1]) > 0


@pytest.mark.parametrize(
    ("persist", "expected"),
    [("emulate", "ppoll recvfrom sendto"), ("direct", "ppoll recvfrom pwrite64 sendto")],
)
def test_an_unflushed_commit_takes_no_more_system_calls_than_another(lab, persist, expected):
    commits = 300
    primary, pmwal = remote_pair(lab, persist=persist, busy_poll="off")
    if re.search(rb"lib[at]san\.so", pmwal.program.read_bytes()):
        pytest.skip("a sanitizer makes calls of its own")
    trace = lab.directory("trace")
    pmwal.stop()
    pmwal.spawn(
        ["strace", "-D", "-ff", "-o", trace / "of", pmwal.program, "run", "-c", pmwal.config_path]
    )
    wait_for_remote(primary, [pmwal])
    primary.standby(primary_conninfo=pmwal.conninfo)
    tasks = Path(f"/proc/{pmwal.process.pid}/task").iterdir()
    ack = next(task for task in tasks if (task / "comm").read_text() == "pmwal ack\n")
    log = trace / f"of.{ack.name}"
    stop_wal_writer(primary)
    already = log.stat().st_size
    with primary.session() as session:
        for _ in range(commits):
            commit_message(session, 1024)

    assert tail_size(pmwal) > commits * 1024
    calls = re.findall(r"^(\w+)\(", log.read_text()[already:], re.M)
    between_replies = Counter(map(str.strip, re.findall(".*?sendto", " ".join(calls))))
    assert between_replies[expected] >= 0.9 * commits, between_replies.most_common(5)
