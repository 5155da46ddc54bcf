"""pmwal restore, from a store's backups to a directory that starts."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import MIB, format_lsn, free_port, system, wait_until
from harness.backups import create_backup, store_with_backups
from harness.boundaries import end_wal_at
from harness.checks import finish_segment
from harness.failover import servers, start_quorum

WORK = "pmwal-restore.unfinished"


@pytest.fixture
def pmwal(primary):
    return store_with_backups(primary)


def restore(pmwal, like, *flags, **options):
    """The server, not yet started, and what the command said."""
    server = pmwal.lab.empty_postgres("restored", like)
    words = ["--to", server.data, "--bindir", like.bindir, *flags]
    return server, pmwal.command("restore", *words, **options)


def refusal(pmwal, like, *flags):
    server, result = restore(pmwal, like, *flags, check=False)
    assert result.returncode == 1 and not server.data.exists(), result.stdout + result.stderr
    return result.stderr


def notes_of(server):
    notes = server.start().notes()
    server.stop("immediate")
    return notes


def now(server):
    return server.value("SELECT to_char(clock_timestamp(), 'YYYY-MM-DD HH24:MI:SS.USOF')")


def start_as_it_is(server):
    """With the configuration that the restore left, which Postgres.start would replace."""
    command = [server.bindir / "postgres", "-D", server.data, "-p", server.port]
    server.process = system.spawn(command, server.log_path, server.env)
    return server


def wait_until_up(server):
    wait_until(server._accepts_connections, f"{server.name} to start")
    return server


def lose(primary, pmwal):
    primary.kill()
    pmwal.wait_for_state("connecting")


def learn_rule(pmwal):
    pmwal.command("check", check=False)  # which has it look at once
    pmwal.wait_for_status(lambda status: status["synchronous_standby_names"], "the rule")


def follow(pmwal, server, timeline):
    pmwal.configure(primary_conninfo=server.conninfo).process.send_signal(signal.SIGHUP)
    pmwal.wait_for_streaming(timeline)


def files_in(directory):
    return {path: path.stat().st_mtime_ns for path in [directory, *directory.rglob("*")]}


@pytest.mark.smoke
@pytest.mark.versions
def test_a_lost_primary_comes_back_whole_and_protected(lab, primary, pmwal):
    primary.commit("before")
    assert "knows no backup" in refusal(pmwal, primary, "--copy")
    primary.sql("ALTER SYSTEM SET recovery_target_time = '2001-01-01 00:00+00'")
    primary.configure(recovery_end_command="false", data_directory=primary.data)
    create_backup(pmwal)
    primary.write_wal(3 * MIB)
    primary.commit("last")
    assert "--fence" in refusal(pmwal, primary)
    result = pmwal.command("restore", "--to", primary.data, "--fence", check=False)
    assert result.returncode == 1 and "is not empty" in result.stderr
    assert pmwal.status()["fenced_timeline"] == 0

    learn_rule(pmwal)
    primary.kill()
    pmwal.stop()
    server, result = restore(pmwal, primary)
    assert "reached the last acknowledged commit" in result.stdout
    assert pmwal.status()["fenced_timeline"] == 1
    assert re.search(r"state: +shut down\n", server.tool("pg_controldata", server.data).stdout)
    for name in ("postgresql.conf", "postgresql.auto.conf"):
        assert not re.search("^(recovery|restore|data_d)", (server.data / name).read_text(), re.M)
    assert not [*server.data.glob("*.signal"), *server.data.glob("pmwal*")]
    assert server.wal_file("archive_status/00000002.history.ready").exists()

    assert wait_until_up(start_as_it_is(server)).notes() == ["before", "last"]
    server.sql("ALTER SYSTEM SET wal_keep_size = 0")
    for _ in range(3):  # before pmwal is back, which would leave a gap if there were no slot
        server.sql("SELECT pg_reload_conf(), pg_create_restore_point('x'), pg_switch_wal()")
        server.sql("CHECKPOINT")
    pmwal.configure(primary_conninfo=server.conninfo).start().wait_for_streaming(2)
    server.commit("protected")
    assert pmwal.status()["losses"] == []


@pytest.mark.versions
def test_each_kind_of_target_stops_where_it_says(lab, primary, pmwal):
    primary.configure(max_prepared_transactions=2).restart()
    pmwal.wait_for_streaming()
    primary.commit("a")
    primary.sql("CREATE DATABASE doomed")
    primary.sql("CREATE TABLE doomed (id int PRIMARY KEY)")
    too_early = now(primary)
    first = create_backup(pmwal)["id"]
    primary.commit("b")
    primary.sql("SELECT pg_create_restore_point('it''s here')")
    with primary.session() as session:
        session.sql("BEGIN; SAVEPOINT s; INSERT INTO notes (note) VALUES ('c'); DROP TABLE doomed")
        xid = session.value("SELECT txid_current()")
        session.sql("PREPARE TRANSACTION 'p'")
    primary.commit("d")
    primary.sql("COMMIT PREPARED 'p'")
    moment = now(primary)
    primary.sql("DROP DATABASE doomed")
    primary.commit("e")
    create_backup(pmwal)
    primary.commit("f")
    lsn = format_lsn(primary.flush_lsn() - 1)
    primary.commit("g")

    for flags, notes in [
        (["--name", "it's here"], "ab"),
        (["--before-xid", xid], "abd"),
        (["--time", moment], "abcd"),
        (["--lsn", lsn], "abcdef"),
    ]:
        server, result = restore(pmwal, primary, "--copy", "--json", *flags)
        assert (json.loads(result.stdout)["backup"] == first) == (flags[0] != "--lsn")
        server.configure(max_prepared_transactions=2).start()
        doomed = server.tool("psql", "-Xc", "", f"{server.conninfo} dbname=doomed", check=False)
        assert server.notes() == list(notes) and (doomed.returncode == 0) == ("e" not in notes)
        server.stop("immediate")

    wrong = lab.directory("bin")
    system.write_file(wrong / "postgres", "#!/bin/sh\necho 'postgres (PostgreSQL) 12.1'\n", 0o700)
    for flags, reason in [
        (["--time", too_early], "before the first backup"),
        (["--time", now(primary)], "after the last commit"),
        (["--lsn", "0/10"], "before the end of backup"),
        (["--lsn", "FF/0"], "after the last commit"),
        (["--name", "nowhere"], "no restore point"),
        (["--before-xid", 99999], "does not end"),
        (["--backup", "nothing"], "no backup"),
        (["--timeline", 7], "no WAL of timeline 7"),
        (["--bindir", wrong], "but the cluster is of version"),
        (["--bindir", lab.root], 'there is no program "postgres" in'),
    ]:
        assert reason in refusal(pmwal, primary, "--fence", *flags)
    for flags in (["--lsn", "1/1", "--name", "n"], ["--copy", "--fence"], ["--before-xid", "x"]):
        assert restore(pmwal, primary, *flags, check=False)[1].returncode == 2
    primary.commit("nothing was fenced")


@pytest.mark.versions
def test_a_dropped_database_comes_back_valid_or_the_target_is_refused(primary, pmwal):
    primary.sql("CREATE DATABASE quiet")
    primary.sql("CREATE DATABASE busy")
    create_backup(pmwal)
    primary.commit("a")
    moment = now(primary)
    xid = "SELECT txid_snapshot_xmax(txid_current_snapshot())"
    checkpointer = primary.value("SELECT pid FROM pg_stat_activity WHERE backend_type ~ '^checkp'")
    with primary.session() as session:
        os.kill(checkpointer, signal.SIGSTOP)
        try:
            session.send("DROP DATABASE busy")
            busy = primary.wait_for(
                "SELECT backend_xid FROM pg_stat_activity WHERE wait_event = 'CheckpointStart'"
            )
            primary.commit("b")
        finally:
            os.kill(checkpointer, signal.SIGCONT)
        session.result()
    quiet = primary.value(xid)
    primary.sql("DROP DATABASE quiet")

    assert "find --drops" in refusal(pmwal, primary, "--copy", "--before-xid", busy)
    lsn = re.search(
        r"--lsn (\S+)", pmwal.command("find", "--drops", "--bindir", primary.bindir).stdout
    )[1]
    for flags, notes, valid in [
        (["--lsn", lsn], ["a"], 2),
        (["--time", moment], ["a"], 2),
        (["--before-xid", quiet], ["a", "b"], 1),
    ]:
        server = restore(pmwal, primary, "--copy", *flags)[0].start()
        count = (
            "SELECT count(*) FROM pg_database WHERE datname ~ 'quiet|busy' AND datconnlimit = -1"
        )
        assert (server.notes(), server.value(count)) == (notes, valid)
        server.stop("immediate")


def test_a_second_recovery_can_go_further_than_the_first(lab, primary, pmwal):
    create_backup(pmwal)
    primary.commit("a")
    earlier = now(primary)
    primary.commit("b")
    later = now(primary)
    first, _ = restore(pmwal, primary, "--fence", "--time", earlier)
    primary.kill()
    follow(pmwal, first.start(), 2)
    first.make_synchronous()
    first.commit("x")
    result = pmwal.command("check", check=False)
    assert result.returncode == 2 and "CRITICAL: the stored WAL needs attention" in result.stdout
    on_second = now(first)
    first.commit("y")
    lose(first, pmwal)
    assert "CRITICAL: commits are not protected" in pmwal.command("check", check=False).stdout

    copy, result = restore(pmwal, primary, "--copy", "--time", on_second)
    assert "Picked timeline 2" in result.stdout and notes_of(copy) == ["a", "x"]
    second, result = restore(pmwal, primary, "--time", later)
    assert "Picked timeline 1" in result.stdout and second.start().notes() == ["a", "b"]
    follow(pmwal, second, 3)

    new = lab.pmwal(second, name="new", slot="new", application_name="new")
    new.wait_for_streaming(3)
    listed = new.command("list").stdout
    assert "Timeline 2\n" in listed and "Timeline 3, from timeline 1 at" in listed


def test_a_reader_on_another_host_restores_once_the_fence_is_set(lab, primary):
    pmwal = store_with_backups(primary, listen_addresses="127.0.0.1", port=free_port())
    pmwal.command("user add", "reader", "--roles", "read", stdin="secret\n")
    create_backup(pmwal)
    primary.commit("last")
    lose(primary, pmwal)
    server = lab.empty_postgres("restored", primary)
    address = f"host=127.0.0.1 port={pmwal.port} user=reader password=secret"
    words = ["restore", "--server", address, "--to", server.data, "--bindir", primary.bindir]

    result = pmwal.run(*words, check=False)
    assert result.returncode == 1 and "admin" in result.stderr and not server.data.exists()
    pmwal.command("fence")
    assert "fenced already" in pmwal.run(*words).stdout
    assert notes_of(server) == ["last"]


def test_an_archive_with_rival_timelines_needs_a_choice(lab, primary):
    pmwal = lab.pmwal()
    primary.configure(archive_mode=True, archive_command=pmwal.archive_command()).restart()
    primary.commit("a")
    backup = primary.base_backup()
    pmwal.command("backup add", backup.data)
    rival = backup.copy("rival", archive_mode=True, archive_command=pmwal.archive_command())
    rival.restore(pmwal.restore_command()).wait_for_archiver(rival.switch_wal())
    primary.commit("b")
    primary.wait_for_archiver(primary.switch_wal())
    assert "Choose with --timeline" in refusal(pmwal, primary, "--copy")
    server, result = restore(pmwal, primary, "--copy", "--timeline", 1)
    assert notes_of(server) == ["a", "b"]
    server, result = restore(pmwal, primary, "--timeline", 2)
    assert "acknowledged" not in result.stdout and "may be missing" in result.stderr


def test_missing_or_damaged_files_never_give_a_short_restore(lab, primary, pmwal):
    older = create_backup(pmwal)
    newer = create_backup(pmwal)
    primary.commit("early")
    primary.switch_wal()
    primary.commit("late")
    name = finish_segment(pmwal, primary)
    primary.commit("last")
    segment = pmwal.archived(name)

    tar = next(Path(newer["path"]).glob("base.tar*"))
    with tar.open("r+b") as file:
        file.seek(tar.stat().st_size // 2)
        file.write(b"damage")
    assert "is damaged" in refusal(pmwal, primary, "--copy")
    flags = ["--copy", "--backup", older["id"]]

    with segment.open("r+b") as file:
        file.seek(50)
        file.write(b"damage")
    assert name in refusal(pmwal, primary, *flags)
    result = pmwal.command("restore", "--rehearse", "--bindir", primary.bindir, *flags, check=False)
    assert result.returncode == 2 and result.stdout.startswith("CRITICAL")
    assert not pmwal.status()["backups"]["last_rehearsal"]["succeeded"]

    segment.unlink(missing_ok=True)
    server, result = restore(pmwal, primary, *flags, check=False)
    assert "gap in the store" in result.stderr and "Unpacking" not in result.stdout
    way_on = re.search(r"--lsn (\w+/\w+)", result.stderr)[1]
    server, _ = restore(pmwal, primary, *flags, "--lsn", way_on)
    assert notes_of(server) == ["early"]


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
    wait_until_up(start_as_it_is(copy)).commit("no standby is waited for")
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
    assert wait_until_up(start_as_it_is(copy)).value("SHOW log_directory") == "log"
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


@pytest.mark.versions
def test_a_rehearsal_checks_records_and_leaves_nothing(lab, primary, pmwal):
    primary.commit("a")
    primary.sql("CREATE INDEX ON notes (id)")
    create_backup(pmwal)
    scratch = lab.directory("tmp")
    env = pmwal.env | {"TMPDIR": str(scratch), "PGPORT": "1"}
    flags = ["--rehearse", "--bindir", primary.bindir]
    result = pmwal.command("restore", *flags, env=env)
    assert result.stdout.startswith("OK: ") and list(scratch.iterdir()) == []
    assert ("found nothing wrong" in result.stdout) == (primary.version >= 14)
    rehearsal = pmwal.status()["backups"]["last_rehearsal"]
    assert rehearsal["succeeded"] and rehearsal["duration_ms"] > 0
    nowhere = f"host=127.0.0.1 port={free_port()}"
    assert pmwal.run("restore", *flags, "--server", nowhere, check=False).returncode == 3
    for mistake in ("--bindir=/nowhere", "--backup=nothing", "--timeline=7", "--time=teatime"):
        given = flags[:1] if mistake.startswith("--bindir") else flags
        result = pmwal.command("restore", *given, mistake, env=env, check=False)
        assert result.returncode == 3 and result.stdout.startswith("UNKNOWN: "), result.stdout
    assert pmwal.status()["backups"]["last_rehearsal"] == rehearsal
    if primary.version < 14:
        return

    index = primary.data / primary.value("SELECT pg_relation_filepath('notes_id_idx')")
    primary.sql("CHECKPOINT")
    with index.open("r+b") as file:
        file.write(bytes(8192))
    create_backup(pmwal)
    result = pmwal.command("restore", *flags, "--json", env=env, check=False)
    assert result.returncode == 2 and "notes_id_idx" in json.loads(result.stdout)["message"]


def test_a_quorum_restores_from_the_daemon_that_has_every_commit(lab, primary):
    a, b, c = start_quorum(lab, primary)
    create_backup(a, "--bindir", primary.bindir)
    for daemon in (a, b):
        daemon.restart().wait_for_status(lambda s: s["synchronous_standby_names"], "the rule")
    a.stop()
    primary.commit("not on a")
    lose(primary, b)
    a.start()
    c.stop()
    assert "alone may lack" in refusal(a, primary)
    for flags in ([], ["--quorum", "a"]):
        result = restore(a, primary, "--copy", "--json", *flags)[1]
        assert "last acknowledged commit" not in result.stderr
        assert not json.loads(result.stdout)["reached_last_acknowledged_commit"]
    server = lab.empty_postgres("restored", primary)
    words = ["--to", server.data, "--bindir", primary.bindir, *servers([a, b, c])]
    said = a.run("restore", *words).stdout
    assert 'on daemon "b"' in said and "reached the last acknowledged commit" in said
    assert server.start().notes() == ["not on a"]
    assert [daemon.status()["fenced_timeline"] for daemon in (a, b)] == [1, 1]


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


def test_a_copy_of_debians_layout_starts_in_its_own_directory(lab):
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
    command = [primary.bindir / "postgres", "-D", etc]
    primary.process = system.spawn(command, primary.log_path, primary.env)
    pmwal = lab.pmwal(wait_until_up(primary), backup_bindir=primary.bindir)
    pmwal.wait_for_streaming()
    create_backup(pmwal)

    copy, _ = restore(pmwal, primary, "--copy")
    wait_until_up(start_as_it_is(copy))
    names = ("data_directory", "work_mem", "recovery_target_name", "external_pid_file")
    assert [copy.value(f"SHOW {name}") for name in names] == [str(copy.data), "5MB", "", ""]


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
