"""Where `pmwal restore` stops, and on which timeline."""

import json
import os
import re
import signal

import pytest

from harness import format_lsn, system
from harness.backups import create_backup, store_with_backups
from harness.restoring import (
    follow,
    lose,
    notes_of,
    now,
    refusal,
    restore,
)


@pytest.fixture
def pmwal(primary):
    return store_with_backups(primary)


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
