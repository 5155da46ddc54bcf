"""A backup counts only once it is verified, durable, and has its WAL in the store."""

import io
import json
import os
import re
import shutil
import tarfile
from pathlib import Path

import pytest

from harness import parse_lsn, system, wait_until
from harness.backups import (
    add_backup,
    backup_ids,
    create_backup,
    list_backups,
    store_with_backups,
    unpack_by_hand,
    wrap_basebackup,
)
from harness.checks import assert_explains, catch_up, damage, finish_segment, flip_bit
from harness.pgbackrest import PgBackRest


def refused(pmwal, command, *arguments, cause):
    result = pmwal.command(command, *arguments, check=False)
    assert result.returncode == 1, result.stdout + result.stderr
    assert_explains(result.stderr, cause)


def leftovers(pmwal):
    return [*pmwal.directory.glob("backups/*"), *pmwal.directory.glob("pmwal/backups/*")]


def findings(pmwal, check):
    return [found["level"] for found in pmwal.findings(check)]


@pytest.mark.versions
def test_a_backup_with_a_tablespace_restores_with_tar_alone(lab, primary):
    pmwal = store_with_backups(primary)
    assert findings(pmwal, "backups") == ["note"]
    place = lab.directory("odd näme")
    primary.sql("CREATE TABLESPACE extra LOCATION %s", str(place))
    primary.sql("CREATE TABLE notes (id serial, note text) TABLESPACE extra")
    system.write_file(primary.data / os.fsdecode(b"not utf-8: \xff"), "x")
    primary.commit("before")
    backup = create_backup(pmwal)
    primary.commit("after")

    assert list_backups(pmwal) == [backup]
    assert (backup["kind"], backup["major_version"]) == ("full", primary.version)
    assert backup["stored_bytes"] * 2 < backup["restored_bytes"]
    assert [file["tablespace_location"] for file in backup["files"]] == ["", str(place), ""]
    assert {path.stat().st_mode & 0o777 for path in Path(backup["path"]).iterdir()} == {0o640}
    assert backup["id"] in pmwal.command("backup list").stdout
    (span,) = json.loads(pmwal.command("list", "--json").stdout)["restorable"]
    assert (span["backup"], span["from_lsn"], span["open"]) == (backup["id"], backup["end_lsn"], 1)
    assert "to the last commit" in pmwal.command("list").stdout
    assert pmwal.status()["backups"]["last_id"] == backup["id"]
    assert (findings(pmwal, "backups"), findings(pmwal, "rehearsal")) == (["ok"], ["note"])
    pmwal.command("verify")

    primary.kill()
    pmwal.stop()
    refused(pmwal, "backup create", cause="not running")
    server = unpack_by_hand(list_backups(pmwal)[0], primary)
    server.tool("pg_verifybackup", "--no-parse-wal", server.data)
    (server.data / "tablespace_map").unlink()
    assert server.restore(pmwal.restore_command()).notes() == ["before", "after"]


def test_a_backup_is_recorded_only_once_its_files_are_synced(lab, primary):
    primary.sql("CREATE TABLESPACE extra LOCATION %s", str(lab.directory("extra")))
    pmwal = lab.pmwal(primary, start=False, backup_bindir=primary.bindir)
    pmwal.env["ASAN_OPTIONS"] += ":detect_leaks=0"  # LeakSanitizer cannot run under strace
    trace = lab.root / "trace"
    # With -z, a call is printed only once it has succeeded.
    strace = ["strace", "-D", "-fyz", "--seccomp-bpf", "-o", trace, "-e", "/^(f.*sync|rename.*)$"]
    pmwal.spawn([*strace, pmwal.program, "run", "-c", pmwal.config_path]).wait_for_streaming()
    backup = create_backup(pmwal)

    def synced(calls):
        return [Path(path) for path in re.findall(r"sync\(\d+<(.*)>", calls)]

    directory = Path(backup["path"]).resolve()
    record = (pmwal.directory / "pmwal" / "backups" / backup["id"]).resolve()
    before, after = re.split(rf'rename.*pmwal/backups/{record.name}".*', trace.read_text())
    before = synced(before)
    files = [directory / file["name"] for file in backup["files"]]
    assert len(files) == 3 and set(files) <= set(before)
    assert directory in before[max(map(before.index, files)) :] and directory.parent in before
    assert record.with_suffix(".new") in before and record.parent in synced(after)


@pytest.mark.versions
def test_a_backup_from_a_standby_logs_in_with_the_daemons_password(lab, primary):
    primary.sql("CREATE ROLE copier LOGIN REPLICATION PASSWORD 'se cret'")
    rules = "host all postgres all trust\nhost replication postgres all trust\n"
    system.write_file(primary.data / "pg_hba.conf", rules + "host replication copier all md5\n")
    primary.configure()
    conninfo = f"{primary.conninfo} user=copier password='se cret'"
    pmwal = store_with_backups(primary, primary_conninfo=conninfo)
    standby = primary.standby()
    primary.commit("before")
    standby.wait_for_replay(primary.flush_lsn())

    backup = create_backup(pmwal, "--from", f"127.0.0.1:{standby.port}")
    primary.commit("after")
    assert backup["from_standby"] and "BASE_BACKUP" in standby.log
    assert "cret" not in pmwal.log
    server = unpack_by_hand(backup, primary)
    (server.data / "standby.signal").unlink()
    assert server.restore(pmwal.restore_command()).notes() == ["before", "after"]

    copy = lab.empty_postgres("restored", primary)
    pmwal.command("restore", "--copy", "--to", copy.data, "--bindir", primary.bindir)
    assert copy.start().notes() == ["before", "after"]
    assert not copy.value("SELECT pg_is_in_recovery()")


@pytest.mark.versions
def test_an_incremental_backup_builds_on_its_parent_and_keeps_it(lab, primary):
    pmwal = store_with_backups(primary, retain_backups=1)
    if primary.version < 17:
        refused(pmwal, "backup create", "--incremental", cause="needs PostgreSQL 17")
        return
    refused(pmwal, "backup create", "--incremental", cause="summarize_wal")
    primary.configure(summarize_wal=True)
    primary.wait_for("SELECT summarizer_pid FROM pg_get_wal_summarizer_state()")
    full = create_backup(pmwal, "--incremental")
    primary.commit("before")
    child = create_backup(pmwal, "--incremental")
    primary.commit("after")
    assert (full["kind"], child["kind"], child["parent"]) == ("full", "incremental", full["id"])
    assert child["restored_bytes"] * 2 < full["restored_bytes"]
    assert backup_ids(pmwal) == [full["id"], child["id"]]
    refused(pmwal, "backup delete", full["id"], cause="builds on")

    parts = [unpack_by_hand(backup, primary).data for backup in (full, child)]
    server = lab.empty_postgres("combined", primary)
    server.tool("pg_combinebackup", "--no-sync", "-o", server.data, *parts)
    assert server.restore(pmwal.restore_command()).notes() == ["before", "after"]
    latest = create_backup(pmwal)
    assert backup_ids(pmwal) == [latest["id"]]

    theirs = copy_server(primary, "theirs", "-Xnone", "-Ft")
    changes = copy_server(primary, "changes", "-Xnone", "-Ft", "-i", theirs / "backup_manifest")
    catch_up(pmwal, primary)
    refused(pmwal, "backup add", changes, cause="is incremental")
    parent = add_backup(pmwal, theirs)["id"]
    assert add_backup(pmwal, changes)["parent"] == parent
    refused(pmwal, "backup delete", parent, cause="builds on")


def test_configuration_outside_the_data_directory_is_saved(lab):
    primary = lab.postgres(start=False)
    outside = lab.directory("etc")
    system.write_file(system.make_directory(outside / "conf.d") / "more.conf", "work_mem = 5MB\n")
    primary.configure(data_directory=primary.data)
    for name in ("postgresql.conf", "pg_hba.conf", "pg_ident.conf"):
        system.run(["mv", primary.data / name, outside])
    primary.launch(directory=outside).wait_until_up()
    pmwal = lab.pmwal(primary, backup_bindir=primary.bindir, backup_compression="lz4")
    pmwal.wait_for_streaming()

    def saved():
        with tarfile.open(Path(create_backup(pmwal)["path"], "config.tar")) as tar:
            return {file.name: tar.extractfile(file).read() for file in tar if file.isfile()}

    files = {str(path.relative_to(outside)): path.read_bytes() for path in outside.rglob("*.conf")}
    assert saved() == files

    primary.sql("CREATE ROLE copier LOGIN REPLICATION")
    pmwal.restart(primary_conninfo=f"{primary.conninfo} user=copier").wait_for_streaming()
    assert "lacks what pmwal may not read" in pmwal.command("backup create").stderr

    # The daemon now reads them itself, and follows no link to a private file.
    primary.sql("GRANT pg_monitor TO copier")
    (outside / "pg_ident.conf").unlink()
    (outside / "pg_ident.conf").symlink_to(system.write_file(lab.root / "private", "mine", 0o600))
    del files["pg_ident.conf"]
    assert saved() == files


def test_a_backup_that_cannot_count_is_refused_and_leaves_nothing(lab, primary):
    pmwal = store_with_backups(primary, backup_compression="none", primary_timeout="2s")
    other = lab.postgres("other", new_cluster=True)
    refused(pmwal, "backup create", "--from", f"127.0.0.1:{other.port}", cause="is of cluster")
    other.kill()
    refused(pmwal, "backup create", "--from", f"127.0.0.1:{other.port}", cause="could not connect")
    assert pmwal.command("backup create", "--from", "host=a", check=False).returncode == 2
    absent = "could not find pg_basebackup.*\n.*the directory that has it"
    refused(pmwal, "backup create", "--bindir", lab.root, cause=absent)
    for name in ("../control", "20200101T000000Z"):
        refused(pmwal, "backup delete", name, cause="there is no backup")

    wrapper = wrap_basebackup(primary, after='sed -i "s/PG_VERSION/PG_VERSIOM/" "$out"/*manifest')
    refused_create = ["backup create", "--bindir", wrapper]
    refused(pmwal, *refused_create, cause="manifest .* fails its checksum")
    (wrapper / "pg_basebackup").write_text("#!/bin/sh\necho 'pg_basebackup (PostgreSQL) 12.1'\n")
    refused(pmwal, *refused_create, cause="is of PostgreSQL 12")
    wrapper.chmod(0o777)
    refused(pmwal, *refused_create, cause="other users can change")
    assert leftovers(pmwal) == []


def test_a_backup_counts_only_with_its_wal_and_an_interrupted_one_is_removed(lab, primary):
    proxy = lab.proxy(primary)
    pmwal = lab.pmwal(proxy, backup_bindir=primary.bindir, backup_compression="none")
    pmwal.configure(backup_source=f"127.0.0.1:{primary.port}").restart().wait_for_streaming()
    catch_up(pmwal, primary)
    proxy.close()
    pmwal.wait_for_state("connecting")

    def begin():
        client = lab.spawn("client", pmwal.program, "backup", "create", "-c", pmwal.config_path)
        wait_until(lambda: list(pmwal.directory.glob("backups/*/backup_manifest")), "the copy")
        assert list_backups(pmwal) == [] and pmwal.status()["backups"]["running"]
        return client

    client = begin()
    refused(pmwal, "backup create", cause="another backup")
    client.kill()
    wait_until(lambda: not leftovers(pmwal), "the end of the backup")
    pmwal.wait_for_status(lambda status: not status["backups"]["running"], "no backup")

    client = begin()
    pmwal.kill()
    assert client.wait() == 1 and leftovers(pmwal)
    pmwal.configure(primary_conninfo=primary.conninfo).start()
    wait_until(lambda: not leftovers(pmwal), "the clean-up")


@pytest.mark.skipif(not system.can_mount(), reason="needs a file system of its own")
def test_a_backup_leaves_room_for_the_wal(lab, primary):
    volume = lab.small_volume("volume", 44)
    settings = {"persist": "emulate", "ring_size": "16MB", "backup_compression": "none"}
    pmwal = store_with_backups(primary, archive_dir=volume / "store", **settings)
    refused(pmwal, "backup create", cause="too little space")
    assert leftovers(pmwal) == []
    primary.commit()
    finish_segment(pmwal, primary)
    pmwal.restart(backup_dir=volume / "store" / "pmwal" / "backups")
    refused(pmwal, "backup create", cause="among the store's own files")
    # It looks like another file system, as does a dataset of the same pool.
    pmwal.restart(backup_dir=lab.small_volume("dataset", 36))
    refused(pmwal, "backup create", cause="too little space")


def test_the_daemon_takes_backups_by_itself_and_warns_while_it_cannot(lab, primary):
    pmwal = lab.pmwal(primary, backup_interval="1d", backup_bindir=lab.root / "nowhere")
    status = pmwal.wait_for_status(
        lambda status: "nowhere/pg_basebackup" in str(status["warnings"]), "a warning"
    )
    assert status["problems"] == [] and findings(pmwal, "backup") == ["warning"]
    pmwal.wait_for_status(lambda status: "there is no backup" in str(status["warnings"]), "another")
    pmwal.restart(backup_bindir=primary.bindir, backup_interval="1s", retain_backups=1)
    first = wait_until(lambda: backup_ids(pmwal), "a backup")[0]
    wait_until(lambda: first not in backup_ids(pmwal), "its successor")
    pmwal.restart(backup_interval="1d").wait_for_streaming()
    status = pmwal.status()
    assert status["backups"]["last_id"] and not status["backups"]["running"]


def copy_server(server, name, *options):
    path = server.lab.scratch / name
    server.tool("pg_basebackup", "-d", server.conninfo, "-D", path, "-Nc", "fast", *options)
    return path


def test_add_checks_another_tools_backup_and_never_touches_it(lab, primary, pmwal):
    plain = copy_server(primary, "plain", "-Xnone", "--manifest-checksums=sha256")
    tars = copy_server(primary, "tars", "-Xnone", "-Ft")
    catch_up(pmwal, primary)
    added = [add_backup(pmwal, path) for path in (plain, tars)]
    assert [(backup["kind"], backup["path"]) for backup in added] == [
        ("external", str(plain)),
        ("external", str(tars)),
    ]
    label = (plain / "backup_label").read_text()
    assert f"START WAL LOCATION: {added[0]['start_lsn']} " in label
    refused(pmwal, "backup add", tars, cause="knows it already")
    for backup in added:
        pmwal.command("backup delete", backup["id"])
    assert list_backups(pmwal) == [] and (tars / "base.tar").exists()

    version = plain / "global" / "pg_filenode.map"
    damage(version, 9)
    refused(pmwal, "backup add", plain, cause="pg_filenode.map.* does not match")
    with tarfile.open(tars / "base.tar") as tar:
        offset = tar.getmember("global/pg_filenode.map").offset_data
    (tars / "base.tar").write_bytes(flip_bit((tars / "base.tar").read_bytes(), offset))
    refused(pmwal, "backup add", tars, cause="global/pg_filenode.map.* does not match")
    with tarfile.open(tars / "base.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo("base/../../escape"), io.BytesIO())
    refused(pmwal, "backup add", tars, cause="leads outside")
    refused(pmwal, "backup add", primary.data, cause="neither a backup_label")

    last = finish_segment(pmwal, primary)
    pmwal.command("archive-cleanup", last)
    refused(pmwal, "backup add", plain / "backup_label", cause="lacks the backup's WAL")


def test_add_refuses_a_backup_of_a_copy_with_the_same_positions(lab, primary):
    primary.stop()
    twin = primary.copy("twin").start()
    pmwal = lab.synchronous_pmwal(primary.start())
    twin.commit("only here")
    path = copy_server(twin, "of-twin", "-Xnone")
    copy_server(primary, "of-primary", "-Xnone")
    primary.write_wal(2 * primary.segment_size)
    catch_up(pmwal, primary)
    refused(pmwal, "backup add", path, cause="does not have the backup's checkpoint")


def test_add_takes_a_backup_of_pgbackrest(lab):
    primary = lab.postgres(unix_socket_directories=lab.root, archive_mode=True)
    repository = PgBackRest(primary, start_fast="y", compress_type="lz4", repo1_bundle="y")
    primary.configure(archive_command=repository.shell_command("archive-push", "%p"))
    pmwal = lab.synchronous_pmwal(primary)
    repository.run("backup")
    catch_up(pmwal, primary)
    backup = add_backup(pmwal, repository.config.parent / "repository/backup/main/latest")
    assert 0 < parse_lsn(backup["start_lsn"]) < primary.flush_lsn()
    assert backup["path"].endswith("F")


def test_a_store_that_lost_its_record_takes_its_backup_back(lab, primary):
    home = lab.root / "elsewhere"
    pmwal = store_with_backups(primary, backup_dir=home)
    backup = create_backup(pmwal)
    record = pmwal.directory / "pmwal" / "backups" / backup["id"]
    damage(record, 30)
    assert "fails its checksum" in list_backups(pmwal)[0]["fault"]
    assert pmwal.command("verify", check=False).returncode == 1
    last = finish_segment(pmwal, primary)
    assert "Removed 0 files" in pmwal.command("archive-cleanup", last).stdout

    pmwal.command("backup delete", backup["id"])
    assert add_backup(pmwal, home / backup["id"]) == backup

    pmwal.stop()
    copy = lab.root / "copied"
    system.run(["cp", "-a", pmwal.directory, copy])
    pmwal.run("backup", "delete", "-D", copy, backup["id"])
    pmwal.command("backup add", "-D", copy, backup["path"])
    assert '"full"' in pmwal.run("backup", "list", "--json", "-D", copy).stdout
    pmwal.run("backup", "delete", "-D", copy, backup["id"])
    shutil.rmtree(copy)
    pmwal.command("verify")
    pmwal.command("backup delete", backup["id"])
    assert list(home.iterdir()) == []


def test_a_copy_of_a_store_leaves_the_backups_behind_a_link(lab, primary):
    pmwal = store_with_backups(primary, backup_compression="lz4")
    (pmwal.directory / "backups").symlink_to(lab.directory("other-disk"))
    backup = create_backup(pmwal)
    pmwal.stop()
    system.run(["cp", "-a", pmwal.directory, lab.root / "copied"])
    pmwal.run("backup", "delete", "-D", lab.root / "copied", backup["id"])
    pmwal.command("verify")
    pmwal.command("backup delete", backup["id"])
    assert leftovers(pmwal) == []
