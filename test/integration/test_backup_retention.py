"""Retention follows backups, and no rule removes the WAL of one that is kept."""

import fcntl
import json
from pathlib import Path

from harness import parse_lsn, wait_until
from harness.backups import (
    backup_ids,
    create_backup,
    list_backups,
    store_with_backups,
    unpack_by_hand,
)
from harness.checks import finish_segment, flip_bit


def oldest_segment(pmwal):
    return min(path.name for path in pmwal.directory.glob("0*"))


def first_segment(backup, primary):
    return primary.segment_name(parse_lsn(backup["start_lsn"]))


def test_no_rule_removes_the_wal_of_a_backup_even_one_that_is_out_of_reach(lab, primary):
    home = lab.root / "mounted"
    pmwal = store_with_backups(primary, backup_dir=home)
    finish_segment(pmwal, primary)
    backup = create_backup(pmwal)
    primary.commit("kept")
    last = [finish_segment(pmwal, primary) for _ in range(2)][-1]

    pmwal.restart(retain_time="1us")
    pmwal.wait_for_status(lambda status: "only grows" in str(status["warnings"]), "a warning")

    home.rename(lab.root / "unmounted")
    pmwal.restart(retain_size="1MB", retain_time="1us", retain_backups=1)
    pmwal.wait_for_problem("a base backup needs it")
    pmwal.wait_for_status(lambda status: "Mount its" in str(status["warnings"]), "a warning")
    assert "only grows" not in str(pmwal.status()["warnings"])
    assert "could not find" in list_backups(pmwal)[0]["fault"]
    assert json.loads(pmwal.command("list", "--json").stdout)["restorable"] == []
    assert "a base backup needs it" in pmwal.command("archive-cleanup", last).stdout
    pmwal.stop()
    assert "backup needs it" in pmwal.run("archive-cleanup", "-D", pmwal.directory, last).stdout
    assert oldest_segment(pmwal) == first_segment(backup, primary)

    pmwal.configure(backup_dir=lab.root / "unmounted")
    server = unpack_by_hand(list_backups(pmwal)[0], primary)
    assert server.restore(pmwal.restore_command()).notes() == ["kept"]


def test_retain_backups_counts_only_sound_ones_and_spares_one_in_use(lab, primary):
    pmwal = store_with_backups(primary, retain_backups=2, backup_compression="lz4")
    before = finish_segment(pmwal, primary)
    first = create_backup(pmwal)
    assert "Removed 0 files" in pmwal.command("archive-cleanup").stdout
    assert oldest_segment(pmwal) <= before
    second = create_backup(pmwal)
    wait_until(lambda: oldest_segment(pmwal) == first_segment(first, primary), "pruning")

    tar = Path(second["path"], second["files"][0]["name"])
    sound, mode = tar.read_bytes(), tar.stat().st_mode
    tar.chmod(0)
    report = json.loads(pmwal.command("verify", "--json", check=False).stdout)
    assert [found["fault"] for found in report["findings"]] == ["unreadable"]
    assert pmwal.status()["backups"]["last_id"] == first["id"]
    tar.chmod(mode)
    pmwal.command("verify")
    assert pmwal.status()["backups"]["last_id"] == second["id"]

    tar.write_bytes(flip_bit(sound, len(sound) // 2))
    report = json.loads(pmwal.command("verify", "--json", check=False).stdout)
    assert [(found["file"], found["fault"]) for found in report["findings"]] == [
        (f"backups/{second['id']}/{tar.name}", "damaged")
    ]
    assert pmwal.status()["backups"]["last_id"] == first["id"]
    third = create_backup(pmwal)
    assert backup_ids(pmwal) == [first["id"], second["id"], third["id"]]

    with (pmwal.directory / "pmwal" / "backups" / first["id"]).open() as record:
        fcntl.flock(record, fcntl.LOCK_SH)
        tar.write_bytes(sound)
        pmwal.command("verify")
        assert "is in use" in pmwal.command("backup delete", first["id"], check=False).stderr
        assert "Removed 0 files" in pmwal.command("archive-cleanup").stdout
    wait_until(lambda: oldest_segment(pmwal) == first_segment(second, primary), "pruning")
    wait_until(lambda: not Path(first["path"]).exists(), "the removal of the files")
    assert backup_ids(pmwal) == [second["id"], third["id"]]


def test_recovery_window_keeps_the_backup_that_it_starts_from(lab, primary):
    pmwal = store_with_backups(primary, recovery_window="1h", backup_compression="lz4")
    ids = [create_backup(pmwal)["id"] for _ in range(2)]
    assert backup_ids(pmwal) == ids
    pmwal.restart(recovery_window="1s")
    wait_until(lambda: backup_ids(pmwal) == ids[1:], "the older one to expire")
    start = first_segment(list_backups(pmwal)[0], primary)
    wait_until(lambda: oldest_segment(pmwal) == start, "pruning")


def test_a_backup_that_a_failover_has_left_behind_displaces_none(lab, primary):
    pmwal = store_with_backups(primary, backup_compression="lz4")
    shared = create_backup(pmwal)
    standby = primary.standby()
    standby.stop()
    left = create_backup(pmwal)
    primary.kill()
    standby.configure(primary_conninfo=None).start().promote()
    pmwal.restart(primary_conninfo=standby.conninfo).wait_for_streaming(2)
    standby.commit()
    pmwal.wait_for_ack(standby.flush_lsn())

    pmwal.restart(retain_backups=1).wait_for_streaming(2)
    pmwal.command("verify")
    assert [(backup["id"], backup["on_current_history"]) for backup in list_backups(pmwal)] == [
        (shared["id"], True),
        (left["id"], False),
    ]
    spans = json.loads(pmwal.command("list", "--json").stdout)["restorable"]
    assert [(span["timeline"], span["backup"], span["open"]) for span in spans] == [
        (1, shared["id"], False),
        (2, shared["id"], True),
    ]
    latest = create_backup(pmwal)
    assert backup_ids(pmwal) == [latest["id"]]
