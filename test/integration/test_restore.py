"""archive-get gives every acknowledged byte back, and never passes trouble off as the end."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import MIB, format_lsn, system
from harness.checks import (
    assert_restore_stops,
    catch_up,
    damage,
    finish_segment,
    flip_bit,
    reported_flush,
    restored_notes,
)


@pytest.fixture
def backup(primary, pmwal):
    return primary.base_backup()


def three_segments(primary, pmwal):
    """Commits "1", "2" and "3" in a finished segment each, and returns their names."""
    names = []
    for note in "123":
        primary.commit(note)
        names.append(finish_segment(pmwal, primary))
    return names


@pytest.mark.smoke
def test_the_newest_commits_come_from_the_unfinished_segment(primary, pmwal, backup):
    primary.commit("newest")
    name = primary.segment_name(primary.flush_lsn())
    primary.kill()

    served = pmwal.get(name)
    assert len(served) == MIB and not any(served[MIB // 2 :])
    assert pmwal.try_get(name, "--no-partial").returncode == 1
    assert restored_notes(backup, pmwal) == ["newest"]


def test_a_restore_works_with_the_daemon_dead_and_changes_nothing(primary, pmwal, backup):
    three_segments(primary, pmwal)
    primary.commit("4")
    pmwal.kill()
    primary.kill()
    before = pmwal.fingerprint()

    command = f"{pmwal.program} archive-get -D {pmwal.directory} %f %p"
    assert backup.restore(command).notes() == ["1", "2", "3", "4"]
    assert pmwal.fingerprint() == before


def test_a_copy_of_the_store_restores_from_another_place(lab, primary, pmwal, backup):
    primary.commit("in the ring")
    pmwal.stop()
    moved = lab.pmwal(start=False, archive_dir=lab.root / "it's 100% moved")
    pmwal.directory.rename(moved.directory)
    assert restored_notes(backup, moved) == ["in the ring"]


def test_a_server_that_has_more_of_the_segment_keeps_its_own(primary, pmwal):
    primary.commit("both have this")
    pmwal.stop()
    primary.require_standby("")
    primary.commit("only the primary has this")
    primary.kill()

    primary.restore(pmwal.restore_command())
    assert primary.notes() == ["both have this", "only the primary has this"]


@pytest.mark.versions
@pytest.mark.parametrize("target", ["time", "lsn", "name"])
def test_recovery_stops_at_its_target(primary, pmwal, backup, target):
    primary.commit("wanted")
    primary.write_wal(2 * MIB)
    value = {
        "time": lambda: primary.value("SELECT clock_timestamp()::text"),
        "lsn": lambda: format_lsn(primary.flush_lsn()),
        "name": lambda: primary.value("SELECT 'here' FROM pg_create_restore_point('here')"),
    }[target]()
    primary.commit("regretted")

    assert restored_notes(backup, pmwal, **{f"recovery_target_{target}": value}) == ["wanted"]


@pytest.mark.versions
def test_a_standby_can_live_on_restore_command_alone(primary, pmwal, backup):
    standby = backup.start_standby(restore_command=pmwal.restore_command())
    for note, written in (("same segment", 100), ("again", 100), ("later segment", 2 * MIB)):
        primary.write_wal(written)
        primary.commit(note)
        standby.wait_for_replay(catch_up(pmwal, primary))
    assert standby.notes() == ["same segment", "again", "later segment"]


def test_an_unreachable_daemon_stops_a_restore(lab, primary, pmwal, backup):
    pmwal.stop()
    command = f"{pmwal.program} archive-get --server 'host={pmwal.directory} port=5480'"
    backup.start_recovery(f"{command} --retry 1 %f %p")
    system.wait_until(lambda: not backup.running, "recovery to stop")
    assert "exit code 200" in backup.log and "selected new timeline" not in backup.log


@pytest.mark.versions
def test_a_promotion_without_pmwal_stops_and_names_the_way_on(primary, pmwal):
    command = f"{pmwal.program} archive-get --server '{pmwal.conninfo}' --retry 0 %f %p"
    standby = primary.standby(primary_conninfo="", restore_command=command)
    standby.stop()
    primary.commit("only in pmwal")
    primary.kill()
    pmwal.stop()

    standby.start().tool("pg_ctl", "promote", "--no-wait", "-D", standby.data)
    system.wait_until(lambda: not standby.running, "the promotion to stop")
    assert "may lack acknowledged commits" in standby.log
    assert "Create standby.signal again" in standby.log and "pmwal is gone" in standby.log

    standby.kill()
    standby.start_standby()
    pmwal.start().command("promote", "--standby", standby.conninfo)
    assert standby.notes() == ["only in pmwal"]


def test_a_restore_waits_for_a_daemon_that_is_restarting(lab, primary, pmwal):
    name = finish_segment(pmwal, primary)
    pmwal.stop()
    server = f"host={pmwal.directory} port=5480"
    get = lab.spawn("get", pmwal.program, "archive-get", "--server", server, name, lab.root / "out")
    with pytest.raises(subprocess.TimeoutExpired):
        get.wait(0.5)

    pmwal.start()
    assert get.wait(system.DEADLINE) == 0


def test_a_damaged_file_stops_a_restore_but_not_a_standby(primary, pmwal, backup):
    names = three_segments(primary, pmwal)
    victim = pmwal.archived(names[1])
    sound = victim.read_bytes()
    victim.write_bytes(flip_bit(sound, 50))

    assert names[1] in assert_restore_stops(backup, pmwal)
    assert pmwal.try_get(names[1], "--on-error", "miss").returncode == 1

    standby = backup.start_standby(restore_command=pmwal.restore_command())
    system.wait_until(lambda: standby.log.count(str(victim)) >= 2, "the standby to try again")
    victim.write_bytes(sound)
    standby.wait_for_replay(primary.flush_lsn())
    assert standby.notes() == ["1", "2", "3"]


@pytest.mark.parametrize("how", ["deleted", "pruned", "never pushed"])
def test_a_missing_segment_with_later_ones_stops_a_restore(lab, primary, pmwal, backup, how):
    names = three_segments(primary, pmwal)
    if how == "deleted":
        pmwal.archived(names[1]).unlink()
    elif how == "pruned":
        pmwal.command("archive-cleanup", names[2])
    else:
        streamed, pmwal = pmwal, lab.pmwal()
        for path in sorted(streamed.directory.glob("0*")):
            if path.name != names[1]:
                pmwal.push(path)

    refusal = pmwal.try_get(names[1])
    assert refusal.returncode == 200 and names[1] in refusal.stderr
    assert_restore_stops(backup, pmwal)


def test_what_is_known_not_to_exist_exits_1_quietly(primary, pmwal):
    name = finish_segment(pmwal, primary)
    absent = ["00000002.history", "00000002" + name[8:], name[:-3] + "F00", name + ".partial"]
    for _ in ("through the daemon", "from the files"):
        for probe in absent:
            assert pmwal.try_get(probe).returncode == 1, probe
        pmwal.stop()


def test_a_missing_segment_is_no_gap_if_the_backup_has_it(lab, primary):
    backup = primary.base_backup(wal="fetch")
    own = min(backup.wal_file("").glob("0*"))
    primary.sql("CHECKPOINT")
    pmwal = lab.synchronous_pmwal(primary)
    primary.commit("after the backup")
    finish_segment(pmwal, primary)
    assert pmwal.archived(own.name) is None

    assert restored_notes(backup, pmwal) == ["after the backup"]

    # A recycled file has the name and the size, but another segment's records.
    shutil.copyfile(min(primary.wal_file("").glob("0*")), own)
    assert_restore_stops(backup, pmwal)


def test_mistakes_in_the_command_line_never_look_like_the_end_of_wal(lab, primary, pmwal):
    name, out = finish_segment(pmwal, primary), lab.root / "out"
    broken = lab.file("broken.conf", "no_such_setting = 1\n")
    ours = ["-c", pmwal.config_path]
    for arguments in (
        [*ours],
        [*ours, name],
        [*ours, name, out, "extra"],
        [*ours, "--no-such-flag", name, out],
        [*ours, "--on-error", "shrug", name, out],
        [*ours, f"../store/{name}", out],
        [*ours, "pmwal/control", out],
        [*ours, "..", out],
        [*ours, name, lab.root / "absent" / "out"],
        ["-c", broken, name, out],
        ["-c", lab.root / "absent.conf", name, out],
    ):
        result = pmwal.run("archive-get", *arguments, check=False)
        assert result.returncode == 200 and result.stderr, arguments
    assert not out.exists()


def test_another_clusters_store_stops_a_restore(lab, pmwal):
    other = lab.postgres("other", new_cluster=True)
    other.write_wal(8 * MIB)
    backup = other.base_backup(wal="fetch")
    assert "belongs to cluster" in assert_restore_stops(backup, pmwal)


def test_a_store_that_never_held_wal_stops_a_restore(lab, primary):
    """As when the daemon has started on a bare mount point."""
    assert "never held WAL" in assert_restore_stops(primary.base_backup(wal="fetch"), lab.pmwal())


def test_a_failed_get_leaves_an_existing_output_alone(lab, primary, pmwal):
    name, out = finish_segment(pmwal, primary), lab.file("out", "earlier")
    stored = pmwal.archived(name)
    damage(stored, MIB - 1)
    assert pmwal.command("archive-get", name, out, check=False).returncode == 200
    assert out.read_text() == "earlier"


@pytest.mark.versions
def test_pg_rewind_fetches_what_the_old_primary_has_recycled(lab):
    primary = lab.postgres(wal_log_hints=True)
    pmwal = lab.synchronous_pmwal(primary)
    standby = primary.standby(wal_log_hints=True, wal_keep_size="1GB")
    primary.commit("shared")
    standby.wait_for_replay(primary.flush_lsn())
    switch_segment = primary.segment_name(primary.flush_lsn())
    standby.promote().commit("new")
    standby.sql("CHECKPOINT")

    primary.commit("rewound")
    primary.write_wal(3 * MIB)
    primary.commit("rewound")
    primary.sql("CHECKPOINT")
    primary.configure(restore_command=pmwal.restore_command()).stop()
    assert not primary.wal_file(switch_segment).exists()

    source = f"--source-server={standby.conninfo}"
    primary.tool("pg_rewind", "--restore-target-wal", "--no-sync", "-D", primary.data, source)
    primary.start_standby(primary_conninfo=standby.conninfo, restore_command=None)
    primary.wait_for_replay(standby.flush_lsn())
    assert primary.notes() == ["shared", "new"]


@pytest.mark.parametrize("reader", ["through the daemon", "from the files"])
def test_readers_get_the_right_bytes_while_segments_leave_the_ring(lab, primary, reader):
    pmwal = lab.synchronous_pmwal(primary, ring_size="4MB", socket_dir=lab.root)
    acknowledged = [catch_up(pmwal, primary)]
    if reader == "from the files":
        (pmwal.directory / "pmwal" / "socket").unlink()  # or the reader would find the daemon
        pmwal = lab.pmwal(start=False, archive_dir=pmwal.directory)
    reads = []

    def write():
        for _ in range(30):
            primary.write_wal(400_000)
            primary.commit()
            acknowledged.append(reported_flush(primary))

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        while not writing.done():
            end = acknowledged[-1]
            reads.append((end, pmwal.get(primary.segment_name(end - 1))))
        writing.result()

    assert len(reads) > 3
    for end, served in reads:
        real = primary.wal_file(primary.segment_name(end - 1)).read_bytes()
        length = max(len(served.rstrip(b"\0")), (end - 1) % MIB + 1)
        same = served[:length] == real[:length]
        assert same
