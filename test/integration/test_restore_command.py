"""pmwal restore, from a store's backups to a directory that starts."""

import json
import re
from pathlib import Path

import pytest

from harness import MIB, free_port
from harness.backups import create_backup, store_with_backups
from harness.checks import finish_segment
from harness.failover import servers, start_quorum
from harness.restoring import (
    learn_rule,
    lose,
    notes_of,
    refusal,
    restore,
    start_as_it_is,
)


@pytest.fixture
def pmwal(primary):
    return store_with_backups(primary)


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

    assert start_as_it_is(server).wait_until_up().notes() == ["before", "last"]
    server.sql("ALTER SYSTEM SET wal_keep_size = 0")
    for _ in range(3):  # before pmwal is back, which would leave a gap if there were no slot
        server.sql("SELECT pg_reload_conf(), pg_create_restore_point('x'), pg_switch_wal()")
        server.sql("CHECKPOINT")
    pmwal.configure(primary_conninfo=server.conninfo).start().wait_for_streaming(2)
    server.commit("protected")
    assert pmwal.status()["losses"] == []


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
        daemon.restart().wait_for_rule()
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
