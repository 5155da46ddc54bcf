"""find lists every commit once, and what it prints stops a recovery just before one."""

import json
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from harness import MIB, parse_lsn, system, wait_until
from harness.backups import add_backup
from harness.checks import assert_explains, catch_up, damage, finish_segment


@pytest.fixture
def temporary(lab):
    """The TMPDIR of find."""
    return lab.directory("tmp")


@pytest.fixture
def find(primary, pmwal, temporary):
    def run(*arguments, zone="UTC", store=("-c", pmwal.config_path), bindir=None, **options):
        env = pmwal.env | primary.installation.env | {"TZ": zone, "TMPDIR": str(temporary)}
        words = ["find", *store, "--bindir", bindir or primary.bindir, *arguments]
        result = pmwal.run(*words, env=env, **options)
        assert not list(temporary.iterdir())
        return result

    return run


def commits(result):
    return json.loads(result.stdout)["commits"]


def xids(result):
    return [commit["xid"] for commit in commits(result)]


def commit(server, statement="SELECT pg_logical_emit_message(true, '', '')"):
    """A transaction that wrote no WAL before its commit would not wait for a flush."""
    return server.value(f"{statement}; SELECT txid_current()")


def recover_before(primary, pmwal, found):
    copy = primary.lab.empty_postgres("restored", primary)
    words = ["--copy", "--to", copy.data, "--bindir", primary.bindir]
    words += found["restore_options"].split()
    pmwal.command("restore", *words, env=pmwal.env | primary.installation.env)
    return copy.start()


@pytest.mark.versions
def test_a_drop_is_found_and_a_recovery_stops_just_before_it(primary, pmwal, find):
    primary.configure(wal_level="logical").restart().wait_for_synchronous()
    primary.sql("CREATE DATABASE shop")
    database = primary.value("SELECT oid FROM pg_database WHERE datname = 'shop'")
    add_backup(pmwal, primary.base_backup().data)
    primary.commit("before the table")
    path = primary.value("SELECT pg_relation_filepath('notes')")
    before = primary.value("SELECT clock_timestamp()")
    dropped = commit(primary, "DROP TABLE notes")
    after = primary.value("SELECT clock_timestamp()")
    finish_segment(pmwal, primary)
    primary.commit("before the database")
    primary.sql("DROP DATABASE shop")

    table, shop = commits(find("--drops", "--json"))
    assert table["xid"] == dropped and path in table["dropped_files"]
    assert before <= datetime.fromisoformat(table["time"]) <= after
    assert (table["dropped_database"], shop["dropped_database"]) == (None, database)
    text = find("--drops").stdout
    assert f"--before-xid {dropped}  (drops base/" in text and "2 commits" in text
    assert f"{shop['restore_options']}  (drops database {database})" in text

    assert recover_before(primary, pmwal, table).notes() == ["before the table"]
    restored = recover_before(primary, pmwal, shop)
    assert restored.notes() == ["before the database"]
    restored.tool("psql", "-Xc", "TABLE pg_class", f"{restored.conninfo} dbname=shop")


@pytest.mark.versions
def test_every_commit_is_listed_once_wherever_it_lies(lab, primary, pmwal, find):
    primary.configure(max_prepared_transactions=1).restart().wait_for_synchronous()
    first = commit(primary)
    for compression in ("zstd", "lz4", "gzip", "none"):
        pmwal.restart(compression=compression)
        commit(primary)
        name = finish_segment(pmwal, primary)
    primary.sql("BEGIN; SELECT txid_current(); ROLLBACK")
    with primary.session() as session:
        prepared = session.value("BEGIN; SELECT txid_current()")
        session.sql("PREPARE TRANSACTION 'p'")
        session.sql("COMMIT PREPARED 'p'")
    primary.write_wal(3 * MIB, 3 * MIB)
    # So many commits, of some length, that one is likely to cross into the next segment.
    primary.write_wal(MIB - primary.flush_lsn() % MIB - 20_000, 1000)
    primary.sql(
        "DO $$ BEGIN FOR i IN 1..1500 LOOP PERFORM txid_current();"
        " SET LOCAL synchronous_commit = off; COMMIT; END LOOP; END $$"
    )
    primary.switch_wal()
    last = commit(primary)  # in the first page of the unfinished segment
    catch_up(pmwal, primary)

    expected = primary.value(
        "SELECT array_agg(x) FROM generate_series(%s, %s) x WHERE txid_status(x) = 'committed'",
        first,
        last,
    )
    listed = xids(find("--json"))
    assert listed[listed.index(first) :] == expected and prepared in expected
    assert len(expected) > 1500
    assert xids(find("--json", store=("--server", pmwal.conninfo))) == listed
    pmwal.stop()
    before = pmwal.fingerprint()
    assert xids(find("--json")) == listed
    assert pmwal.fingerprint() == before

    stored = pmwal.archived(name)
    damage(stored, 100)
    result = find("--json", check=False)
    assert result.returncode == 1 and f'{name}" is damaged' in result.stderr
    assert_explains(result.stderr, "commits may be missing")
    (hole,) = json.loads(result.stdout)["skipped"]
    assert primary.segment_name(parse_lsn(hole["from_lsn"])) == name
    assert len(xids(result)) == len(listed) - 2 and xids(result)[-1] == last


def test_the_history_of_a_timeline_leaves_out_what_it_abandoned(lab, primary, find):
    standby = primary.standby(wal_keep_size="1GB")
    shared = commit(primary, "CREATE TABLE shared ()")
    standby.wait_for_replay(primary.flush_lsn())
    standby.promote()
    commit(standby)
    commit(primary, "DROP TABLE shared")
    commit(standby, "TRUNCATE shared")
    archive = lab.pmwal(name="archive")
    for server in (primary, standby):
        if server is standby:
            archive.push(standby.wal_file("00000002.history"))
        archive.push(server.wal_file(server.switch_wal()))
    store = ("-c", archive.config_path)

    for timeline, drop in ((1, shared + 1), (2, shared + 2)):
        found = commits(find("--json", "--timeline", timeline, store=store))
        assert shared in [each["xid"] for each in found]
        options = [each["restore_options"] for each in found if each["dropped_files"]]
        assert options == [f"--before-xid {drop} --timeline {timeline}"]
    assert_explains(find("--timeline", 3, store=store, check=False).stderr, "no WAL of timeline 3")
    empty = ("-c", lab.pmwal(name="empty").config_path)
    assert_explains(find(store=empty, check=False).stderr, "has no WAL")


def test_limits_take_in_their_own_instant_and_spare_the_wal_beyond(lab, primary, pmwal, find):
    for _ in range(16):
        commit(primary)
        primary.switch_wal()
    catch_up(pmwal, primary)
    # This pg_waldump puts each commit in a year of its own: transaction 734 in 2734.
    bindir, calls = lab.directory("bin"), lab.root / "calls"
    (bindir / "postgres").symlink_to(primary.bindir / "postgres")
    spread = r"s/(tx: +([0-9]{3}),.*COMMIT )[0-9]{4}-..-../\12\2-01-15/"
    script = f"echo >>{calls}; {primary.bindir}/pg_waldump \"$@\" | sed -E '{spread}'"
    system.write_file(bindir / "pg_waldump", f"#!/bin/sh\n{script}\n", 0o700)

    every = commits(find("--json", zone="Asia/Kolkata", bindir=bindir))
    assert every[0]["time"].endswith("+05:30") and len(calls.read_text()) >= 16
    for first in (0, 13, len(every) - 3):
        calls.unlink()
        wanted = every[first : first + 3]
        since, until = wanted[0]["time"], wanted[-1]["time"]
        result = find("--json", "--since", since, "--until", until, bindir=bindir)
        assert xids(result) == [each["xid"] for each in wanted]
        assert json.loads(result.stdout)["assumed_time_zone"] is None
        assert len(calls.read_text()) < 14
    assert "is after --until" in find("--since", until, "--until", since, check=False).stderr


@pytest.mark.versions
def test_postgresql_reads_typed_times_with_no_server_running(primary, pmwal, find):
    commit(primary)
    primary.kill()
    pmwal.stop()
    berlin = "Europe/Berlin"

    text = find("--since", "July 1 2020 2:05 pm", zone=berlin).stdout
    assert "since 2020-07-01 14:05:00.000000+02 (time zone Europe/Berlin assumed)" in text

    began = datetime.now(UTC)
    limits = ["--since", "3 days 10 minutes ago", "--until", "23:59 UTC"]
    report = json.loads(find("--json", *limits).stdout)
    since, until = (datetime.fromisoformat(report[key]) for key in ("since", "until"))
    assert began <= since + timedelta(days=3, minutes=10) <= datetime.now(UTC)
    assert began.date() <= until.date() and (until.hour, until.minute) == (23, 59)

    result = find("--until", "teatime'); SELECT $$\n\\", check=False)
    assert result.returncode == 1 and not result.stdout
    assert_explains(result.stderr, "is not a time: invalid input syntax")


@pytest.mark.skipif(not system.IS_ROOT, reason="needs root")
def test_root_may_type_a_time_and_a_closed_pipe_leaves_nothing(primary, pmwal, temporary):
    primary.sql(
        "DO $$ BEGIN FOR i IN 1..3000 LOOP PERFORM txid_current();"
        " SET LOCAL synchronous_commit = off; COMMIT; END LOOP; END $$"
    )
    commit(primary)
    words = [pmwal.program, "find", "-c", pmwal.config_path, "--bindir", primary.bindir]
    words += ["--since", "2020-07-01 14:05 America/New_York"]
    env = pmwal.env | primary.installation.env | {"TZ": "UTC", "TMPDIR": str(temporary)}
    with subprocess.Popen(words, env=env, stdout=subprocess.PIPE, text=True) as process:
        lines = [process.stdout.readline() for _ in range(2)]
    assert lines[1] == "  since 2020-07-01 18:05:00.000000+00\n"
    assert process.returncode != 0
    wait_until(lambda: not list(temporary.iterdir()), "the scratch directory to go")
