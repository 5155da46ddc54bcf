"""`list` shows what is stored, and `verify` names what is wrong with it, and only that."""

import json
import os
import pty
import signal
import subprocess

import pytest

from harness import MIB, format_lsn, parse_lsn, system, wait_until
from harness.boundaries import UnfinishedRecord
from harness.checks import catch_up, damage, finish_segment, flip_bit, restored_notes


def listing(pmwal):
    return json.loads(pmwal.command("list", "--json").stdout)


def spans(items):
    return [(item["first_file"], item["last_file"]) for item in items]


def faults(pmwal):
    result = pmwal.command("verify", "--json", check=False)
    report = json.loads(result.stdout)
    assert (result.returncode, report["whole"]) == ((1, False) if report["findings"] else (0, True))
    return {finding["file"]: finding["fault"] for finding in report["findings"]}


@pytest.mark.smoke
def test_list_shows_archive_and_ring_as_one_range(primary, pmwal):
    names = [finish_segment(pmwal, primary) for _ in range(3)]
    primary.commit("in the ring")
    end = catch_up(pmwal, primary)

    report = listing(pmwal)
    [stored] = report["ranges"]
    files = sorted(pmwal.directory.glob("0*"))
    assert set(names) <= {file.name for file in files}
    assert spans([stored]) == [(files[0].name, primary.segment_name(end))]
    assert parse_lsn(stored["to_lsn"]) >= end and stored["in_ring"]
    assert (report["files"], report["bytes"], report["gaps"]) == (len(files), len(files) * MIB, [])

    pmwal.stop()
    assert spans(listing(pmwal)["ranges"]) == spans([stored])
    assert f"{files[0].name} to {stored['last_file']}" in pmwal.command("list").stdout


def test_an_empty_store_is_whole_and_a_missing_one_is_an_error(lab):
    archive = lab.pmwal()
    assert listing(archive)["ranges"] == [] and faults(archive) == {}
    for command in ("list", "verify"):
        result = archive.run(command, "-D", lab.root / "mistyped", check=False)
        assert result.returncode == 1 and "mistyped" in result.stderr
    assert not (lab.root / "mistyped").exists()


def test_segments_that_never_arrived_or_were_deleted_are_gaps(lab, primary):
    archive = lab.pmwal()
    names = [primary.switch_wal() for _ in range(6)]
    for name in names[:1] + names[3:]:
        archive.push(primary.wal_file(name))
    archive.archived(names[4]).unlink()

    assert spans(listing(archive)["gaps"]) == [(names[1], names[2]), (names[4], names[4])]
    assert f"GAP: {names[1]} to {names[2]}" in archive.command("list").stdout
    assert faults(archive) == {names[1]: "gap", names[4]: "missing"}

    archive.archived(names[5]).unlink()
    assert spans(listing(archive)["gaps"]) == [(names[1], names[2]), (names[4], names[5])]
    assert faults(archive) == {names[1]: "gap", names[4]: "missing", names[5]: "missing"}


def test_gaps_follow_the_timeline_history(lab, primary):
    """WAL of the old timeline beyond the switchpoint does not fill a gap in the new one."""
    archive = lab.pmwal()
    standby = primary.standby(wal_keep_size="1GB")
    shared = primary.switch_wal()
    standby.wait_for_replay(primary.write_wal(1000))
    standby.promote()
    old = [shared, *(primary.switch_wal() for _ in range(3))]
    new = [standby.switch_wal() for _ in range(2)]
    for file in [*map(primary.wal_file, old), *map(standby.wal_file, ["00000002.history", new[1]])]:
        archive.push(file)

    report = listing(archive)
    [gap] = report["gaps"]
    switchpoint = standby.wal_file("00000002.history").read_text().split()[1]
    assert report["timelines"][1] == {"timeline": 2, "parent": 1, "fork_lsn": switchpoint}
    assert (gap["first_file"], gap["from_lsn"]) == (new[0], switchpoint)

    archive.push(standby.wal_file(new[0]))
    assert listing(archive)["gaps"] == [] and faults(archive) == {}


def test_a_gap_that_the_operator_accepted_is_shown_but_is_no_fault(lab, primary):
    pmwal = lab.pmwal(primary)
    pmwal.wait_for_streaming()
    backup = primary.base_backup()
    primary.commit("before the gap")
    end = catch_up(pmwal, primary)
    pmwal.stop()
    primary.wait_for("SELECT NOT active FROM pg_replication_slots")
    primary.sql("SELECT pg_drop_replication_slot('pmwal')")
    primary.configure(wal_keep_size=0)
    for _ in range(3):
        primary.switch_wal()
        primary.sql("CHECKPOINT")
    pmwal.start().wait_for_state("gap")
    pmwal.command("skip-gap")
    finish_segment(pmwal, primary)

    [gap] = listing(pmwal)["gaps"]
    assert gap["accepted"] and gap["from_lsn"] == format_lsn(end)
    assert faults(pmwal) == {}

    # The recovery guide's way to restore up to a gap.
    fetched, last = lab.directory("fetched"), gap["first_file"]
    assert pmwal.try_get(last).returncode == 200
    pmwal.command("archive-get", f"{last}.partial", fetched / last)
    for name in (path.name for path in pmwal.directory.glob("0*") if path.name < last):
        pmwal.command("archive-get", name, fetched / name)
    assert backup.restore(f"cp {fetched}/%f %p").notes() == ["before the gap"]


def test_verify_names_every_faulty_file_at_once(lab, primary):
    pmwal = lab.synchronous_pmwal(primary, compression="zstd", mirror_ring_path=lab.root / "mirror")
    names = [finish_segment(pmwal, primary) for _ in range(5)]
    primary.commit("in the ring")
    end = catch_up(pmwal, primary)
    pmwal.stop()
    assert faults(pmwal) == {}

    damage(pmwal.archived(names[0]), 30)
    pmwal.archived(names[1]).unlink()
    pmwal.archived(names[2]).chmod(0)
    os.truncate(pmwal.archived(names[3]), 10)
    damage(lab.root / "mirror", 2 * MIB + (end - 20) % pmwal.status()["ring_bytes"])
    assert faults(pmwal) == {
        f"{names[0]}.zst": "damaged",
        f"{names[1]}.zst": "missing",
        f"{names[2]}.zst": "unreadable",
        f"{names[3]}.zst": "damaged",
        str(lab.root / "mirror"): "damaged",
    }


def test_verify_through_the_daemon_reads_the_disk_and_not_the_daemons_memory(primary, pmwal):
    name = finish_segment(pmwal, primary)
    remote = ["verify", "--server", f"host={pmwal.directory} port=5480"]
    assert "whole" in pmwal.run(*remote).stdout

    damage(pmwal.directory / "pmwal" / "control", 100)
    damage(pmwal.directory / "pmwal" / "catalog", 70)
    damage(pmwal.archived(name), 50)
    result = pmwal.run(*remote, check=False)
    assert result.returncode == 1
    assert all(part in result.stdout for part in ("pmwal/control", "pmwal/catalog", name))


def test_no_false_alarm_beside_a_daemon_that_drains_and_prunes(lab, primary):
    pmwal = lab.synchronous_pmwal(primary, retain_size="2MB", forward_command="true")
    # Some records are longer than the ring, and so leave provisional files.
    script = "SELECT pg_logical_emit_message(true, 't', repeat('x', (random() ^ 9 * 9e6)::int));"
    options = ["-n", "-T", 600, "-R", 40, "-f", lab.file("load.sql", script)]
    load = lab.spawn("load", primary.bindir / "pgbench", *options, primary.conninfo)

    def sound_until_pruned_thrice():
        assert faults(pmwal) == {} and listing(pmwal)["gaps"] == []
        return pmwal.log.count("pruned") >= 3

    wait_until(sound_until_pruned_thrice, "pruning")
    assert load.poll() is None


def test_only_a_terminal_gets_a_progress_bar(primary, pmwal):
    finish_segment(pmwal, primary)
    assert pmwal.command("verify").stderr == ""
    screen, terminal = pty.openpty()
    command = [pmwal.program, "verify", "-c", pmwal.config_path]
    subprocess.run(command, stdout=terminal, stderr=terminal, env=pmwal.env, check=True)
    assert b"#] 100%" in os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize("loss", ["one entry", "all"])
def test_the_daemon_rebuilds_a_damaged_catalog(primary, pmwal, loss):
    names = [finish_segment(pmwal, primary) for _ in range(3)]
    pmwal.stop()
    catalog = pmwal.directory / "pmwal" / "catalog"
    if loss == "all":
        catalog.unlink()
    else:
        damage(catalog, catalog.stat().st_size - 100)
    assert list(faults(pmwal)) == ["pmwal/catalog"]

    pmwal.start().wait_for_log("rebuilt")
    assert faults(pmwal) == {} and listing(pmwal)["gaps"] == []
    pmwal.archived(names[1]).unlink()
    assert faults(pmwal) == {names[1]: "missing"}


def test_a_lost_catalog_loses_no_commit_that_only_a_provisional_file_holds(primary, pmwal):
    backup = primary.base_backup()
    primary.commit("acknowledged")
    UnfinishedRecord(primary, 12 * MIB)
    wait_until(lambda: len(list(pmwal.directory.glob("*.provisional"))) > 2, "provisional files")
    primary.kill()
    pmwal.stop()
    (pmwal.directory / "pmwal" / "catalog").unlink()
    pmwal.start().wait_for_log("rebuilt")
    assert restored_notes(backup, pmwal) == ["acknowledged"]


def test_files_that_are_copied_in_are_checked_and_listed_on_reload(lab, primary):
    archive = lab.pmwal()
    first, good, bad = (primary.wal_file(primary.switch_wal()) for _ in range(3))
    archive.push(first)
    system.write_file(archive.directory / good.name, good.read_bytes())
    system.write_file(archive.directory / bad.name, flip_bit(bad.read_bytes(), 70))
    assert faults(archive) == {bad.name: "damaged"}

    archive.process.send_signal(signal.SIGHUP)
    archive.wait_for_problem(bad.name)
    assert spans(listing(archive)["ranges"]) == [(first.name, good.name)]

    archive.push(bad)
    archive.process.send_signal(signal.SIGHUP)
    archive.wait_for_status(lambda status: not status["problems"], "no problem")
    assert faults(archive) == {}
