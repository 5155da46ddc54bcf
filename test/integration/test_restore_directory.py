"""The directory that `pmwal restore` makes: its tablespaces, settings and owner, and what a
failure leaves."""

import os
import shutil
import signal
import subprocess

import pytest

from harness import MIB, system, wait_until
from harness.backups import create_backup, store_with_backups
from harness.boundaries import end_wal_at
from harness.restoring import (
    follow,
    learn_rule,
    lose,
    notes_of,
    now,
    refusal,
    restore,
    start_as_it_is,
)

WORK = "pmwal-restore.unfinished"


@pytest.fixture
def pmwal(primary):
    return store_with_backups(primary)


def files_in(directory):
    return {path: path.stat().st_mtime_ns for path in [directory, *directory.rglob("*")]}


@pytest.mark.versions
def test_a_copy_leaves_the_originals_tablespaces_and_store_alone(lab, primary, pmwal):
    primary.configure(archive_mode=True, archive_command=pmwal.archive_command())
    if primary.version >= 17:
        primary.configure(summarize_wal=True)
    primary.restart().wait_for_synchronous()
    spaces = lab.directory("spaces")
    old, new, gone = (system.make_directory(spaces / name) for name in ("old", "n=w", "gone"))

    def add_tablespace(name, location):
        primary.sql(f"CREATE TABLESPACE {name} LOCATION '{location}'")
        primary.sql(f"CREATE TABLE {name} TABLESPACE {name} AS SELECT 1 AS n")

    add_tablespace("early", old)
    create_backup(pmwal)
    primary.sql("INSERT INTO early VALUES (2)")
    if primary.version >= 17:
        create_backup(pmwal, "--incremental")
    add_tablespace("brief", gone)
    primary.sql("DROP TABLE brief")
    primary.sql("DROP TABLESPACE brief")
    gone.rmdir()
    end_wal_at(primary, MIB, short_by=264)  # its record then spans two segments
    add_tablespace("late", new)
    primary.sql("INSERT INTO late VALUES (3)")
    lose(primary, pmwal)
    before = files_in(spaces)

    copy, _ = restore(pmwal, primary, "--copy")
    start_as_it_is(copy).wait_until_up().commit("no standby is waited for")
    total = "SELECT (SELECT sum(n) FROM early) + (SELECT sum(n) FROM late)"
    assert copy.value(total) == 7 and copy.value("SHOW archive_mode") == "off"
    copy.stop("immediate")
    assert "--tablespace-mapping" in refusal(pmwal, primary)
    assert pmwal.status()["fenced_timeline"] == 0

    moved = lab.root / "moved"
    shared = [f"-T{path}={lab.root / 'shared'}" for path in (old, gone)]
    assert "goes there already" in refusal(pmwal, primary, "--copy", *shared)
    empty = lab.directory("empty")
    empty.chmod(0o755)
    refusal(pmwal, primary, "--copy", f"-T{old}={empty}", f"-T{gone}={empty}")
    assert empty.stat().st_mode & 0o777 == 0o755
    assert not (lab.root / "shared").exists()
    mappings = {old: moved / "old", new: moved / "n=w", gone: moved / "gone"}
    escaped = [[str(path).replace("=", "\\=") for path in pair] for pair in mappings.items()]
    server, _ = restore(pmwal, primary, *(f"-T{'='.join(pair)}" for pair in escaped))
    assert server.start().value(total) == 7 and files_in(spaces) == before
    assert [path.name[:3] for path in (moved / "old").iterdir()] == ["PG_"]
    follow(pmwal, server, 2)


def test_a_copy_at_the_primarys_address_is_not_followed(lab, primary, pmwal):
    outside = lab.file("outside.conf", "")
    primary.configure(log_directory=lab.root / "logs", include=outside)
    # As a restore leaves it that is killed at its very end.
    system.write_file(system.make_directory(primary.data / WORK) / "journal", "")
    create_backup(pmwal)
    primary.commit("a")
    moment = now(primary)
    primary.commit("b")
    learn_rule(pmwal)
    lose(primary, pmwal)

    copy, result = restore(pmwal, primary, "--copy", "--time", moment)
    assert str(outside) in result.stderr and not (copy.data / WORK).exists()
    assert start_as_it_is(copy).wait_until_up().value("SHOW log_directory") == "log"
    pmwal.restart(primary_conninfo=copy.conninfo).wait_for_log("max_wal_senders")
    server, result = restore(pmwal, primary)
    assert "reached the last acknowledged commit" in result.stdout
    assert notes_of(server) == ["a", "b"]


@pytest.mark.skipif(not system.IS_ROOT, reason="needs root")
def test_root_gives_away_no_directory_that_a_link_leads_to(lab, primary, pmwal):
    create_backup(pmwal)
    roots = lab.root / "roots" / "main"
    roots.mkdir(parents=True)
    links = lab.directory("links")
    (links / "main").symlink_to(roots)
    (links / "parent").symlink_to(roots.parent)

    def restore_as_root(path, *flags):
        words = ["-c", pmwal.config_path, "--copy", "--to", path, "--bindir", primary.bindir]
        command = [pmwal.program, "restore", *words, *flags]
        return subprocess.run(command, env=pmwal.env, capture_output=True, text=True, check=False)

    for path in (links / "main", links / "parent" / "main"):
        assert "symbolic link" in restore_as_root(path).stderr and roots.stat().st_uid == 0
    (lab.root / "closed").mkdir(mode=0o700)
    assert 'User "postgres" needs access' in restore_as_root(lab.root / "closed" / "main").stderr
    before = roots.stat()
    for path in (roots.resolve(), roots.resolve() / "new" / "deeper"):
        assert "Unpacking" in restore_as_root(path, "--replay-setting", "work_mem=x").stdout
    assert list(roots.iterdir()) == []
    assert (roots.stat().st_uid, roots.stat().st_gid) == (before.st_uid, before.st_gid)
    assert restore_as_root(roots.resolve()).returncode == 0
    assert {os.lstat(path).st_uid for path in files_in(roots)} == {primary.data.stat().st_uid}


def test_an_interrupted_restore_does_not_start_and_can_be_run_again(lab, primary, pmwal):
    location = lab.directory("space")
    primary.sql(f"CREATE TABLESPACE space LOCATION '{location}'")
    create_backup(pmwal)
    primary.commit("kept")
    lose(primary, pmwal)
    shutil.rmtree(next(location.iterdir()))

    # Its last step but one never ends.
    bindir = lab.directory("bin")
    for name in ("postgres", "pg_controldata"):
        (bindir / name).symlink_to(primary.bindir / name)
    system.write_file(bindir / "initdb", f"#!/bin/sh\n: >{lab.root}/held\nexec sleep 600\n", 0o700)
    server = lab.empty_postgres("restored", primary)
    words = ["restore", "-c", pmwal.config_path, "--to", server.data, "--bindir"]
    process = lab.spawn("restore", pmwal.program, *words, bindir)
    wait_until(lambda: (lab.root / "held").exists() or process.poll(), "the last step")
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert start_as_it_is(server).process.wait(system.DEADLINE) != 0

    assert "interrupted" in pmwal.run(*words, primary.bindir).stdout
    assert server.start().notes() == ["kept"]


def test_another_tools_plain_backup_starts_without_its_configuration(lab, primary, pmwal):
    backup = lab.root / "plain"
    primary.tool("pg_basebackup", "-d", primary.conninfo, "-D", backup, "-c", "fast", "--no-sync")
    pmwal.command("backup add", backup)
    for name in ("postgresql.conf", "pg_hba.conf", "pg_ident.conf"):
        (backup / name).unlink()
    primary.commit("kept")

    # Root gives the files to the server's user.
    server = lab.empty_postgres("restored", primary)
    words = ["-c", pmwal.config_path, "--copy", "--to", server.data, "--bindir", primary.bindir]
    subprocess.run([pmwal.program, "restore", *words], check=True, env=pmwal.env)
    owner = primary.data.stat().st_uid
    assert {os.lstat(path).st_uid for path in files_in(server.data)} == {owner}
    assert server.tool("postgres", "-D", server.data, "-C", "max_connections").stdout == "40\n"
    system.write_file(server.data / "pg_hba.conf", "host all all 127.0.0.1/32 trust\n")
    assert notes_of(server) == ["kept"]

    (backup / "global" / "pg_filenode.map").write_bytes(bytes(512))
    assert "is damaged" in refusal(pmwal, primary, "--copy")


@pytest.mark.parametrize("restored_before", [False, True])
def test_a_copy_of_debians_layout_starts_in_its_own_directory(lab, restored_before):
    primary = lab.postgres(start=False)
    etc = lab.directory("etc")
    more = "work_mem = 5MB\nrecovery_target_name = 'inherited'\n"
    system.write_file(system.make_directory(etc / "conf.d") / "more.conf", more)
    primary.configure(
        data_directory=primary.data,
        hba_file=etc / "pg_hba.conf",
        external_pid_file=etc / "main.pid",
        include_dir="conf.d",
    )
    for name in ("postgresql.conf", "pg_hba.conf", "pg_ident.conf"):
        system.run(["mv", primary.data / name, etc])
    if restored_before:
        system.make_directory(primary.data / "conf.d")
        for name in ("postgresql.conf", "pg_hba.conf", "pg_ident.conf", "conf.d/stale.conf"):
            system.write_file(primary.data / name, "work_mem = 1MB\n")
    primary.launch(directory=etc).wait_until_up()
    pmwal = lab.pmwal(primary, backup_bindir=primary.bindir)
    pmwal.wait_for_streaming()
    create_backup(pmwal)

    copy, _ = restore(pmwal, primary, "--copy")
    start_as_it_is(copy).wait_until_up()
    names = ("data_directory", "work_mem", "recovery_target_name", "external_pid_file")
    assert [copy.value(f"SHOW {name}") for name in names] == [str(copy.data), "5MB", "", ""]


def test_a_file_that_includes_itself_is_cleaned_once(primary, pmwal):
    primary.configure(include_if_exists="loop.conf")
    loop = "include_if_exists = './loop.conf'\n" * 20
    system.write_file(primary.data / "loop.conf", loop + "recovery_target_name = 'x'\n")
    create_backup(pmwal)
    copy, result = restore(pmwal, primary, "--copy")
    cleaned = loop + "# Not restored: recovery_target_name = 'x'\n"
    assert (copy.data / "loop.conf").read_text() == cleaned
    assert "left as it is" not in result.stderr


def test_includes_without_end_are_given_up_with_a_warning(primary, pmwal):
    primary.configure(include_if_exists="0.conf")
    for level in range(8):
        system.write_file(primary.data / f"{level}.conf", f"include '{level + 1}.conf'\n" * 20)
    create_backup(pmwal)
    assert "left as it is" in restore(pmwal, primary, "--copy")[1].stderr


def test_a_file_that_is_included_twice_has_the_last_word(primary, pmwal):
    system.write_file(primary.data / "a.conf", "shared_preload_libraries = ''\n")
    twice = "include 'a.conf'\nshared_preload_libraries = 'absent'\ninclude 'a.conf'\n"
    system.write_file(primary.data / "twice.conf", twice)
    primary.configure(include="twice.conf")
    create_backup(pmwal)
    assert "Confirmed" in restore(pmwal, primary, "--copy")[1].stdout


@pytest.mark.skipif(not system.can_mount(), reason="needs the right to mount")
def test_too_little_space_is_refused_before_the_fence(lab, primary, pmwal):
    create_backup(pmwal)
    volume = lab.small_volume("small", 4)
    flags = ["--fence", "--to", volume, "--bindir", primary.bindir]
    result = pmwal.command("restore", *flags, check=False)
    assert result.returncode == 1 and "too little space" in result.stderr
    assert list(volume.iterdir()) == [] and pmwal.status()["fenced_timeline"] == 0


def test_a_directory_that_could_not_be_synced_is_not_left_to_start(lab, primary, pmwal):
    create_backup(pmwal)
    bindir = lab.directory("bin")
    for program in primary.bindir.iterdir():
        if program.name != "initdb":
            (bindir / program.name).symlink_to(program)
    system.write_file(bindir / "initdb", '#!/bin/sh\necho "failed: $1" >&2\nexit 1\n', 0o755)
    target = lab.root / "restored"
    result = pmwal.command("restore", "--copy", "--to", target, "--bindir", bindir, check=False)
    assert result.returncode == 1 and "failed: --sync-only" in result.stderr
    assert not target.exists()
