"""rejoin: a former primary becomes a standby of the new one."""

import hashlib
import shutil
import subprocess

import pytest

from harness import MIB, system
from harness.checks import assert_explains, assert_waits, catch_up, finish_segment
from harness.failover import (
    REWINDABLE,
    fail_over_in_a_quorum,
    servers,
    start_quorum,
)
from harness.pmwal import program


@pytest.fixture
def primary(lab):
    return lab.postgres(**REWINDABLE)


def make_standby(primary, **settings):
    primary.commit("before")
    return primary.standby(synchronous_standby_names="pmwal", **REWINDABLE | settings)


def promote(pmwal, standby):
    pmwal.command("promote", "--standby", standby.conninfo)
    standby.commit("after")
    return standby


def fail_over(primary, pmwal, **settings):
    """Leaves the old primary crashed, with a commit that was never acknowledged."""
    standby = make_standby(primary, primary_conninfo=pmwal.conninfo, **settings)
    promote(pmwal, standby)
    assert_waits(primary.begin_commit("never acknowledged"))
    primary.kill()
    return standby


def rejoin(pmwal, old, *flags, **options):
    return pmwal.command("rejoin", "--data", old.data, *flags, env=old.env, **options)


def assert_follows(old, new, *options):
    old.launch(*options).wait_until_up()
    new.commit("streamed")
    old.wait_for_replay(new.flush_lsn())
    old.wait_for("SELECT status = 'streaming' FROM pg_stat_wal_receiver")
    assert old.value("SELECT pg_is_in_recovery()")
    assert old.notes() == new.notes()
    assert old.sql("SELECT slot_name FROM pg_replication_slots") == []
    assert not list(old.data.parent.glob("*.rejoin-*"))


def fingerprint(server):
    files = [path for path in server.data.rglob("*") if path.is_file()]
    return {path: hashlib.sha1(path.read_bytes()).digest() for path in files}


def assert_refused(pmwal, old, cause, *flags):
    before = None if old.running else fingerprint(old)
    result = rejoin(pmwal, old, *flags, check=False)
    assert result.returncode == 1, result.stdout
    assert_explains(result.stderr, cause)
    assert old.running or fingerprint(old) == before


@pytest.mark.smoke
@pytest.mark.versions
def test_a_crashed_primary_rejoins_with_its_own_configuration(primary, pmwal):
    primary.sql("ALTER SYSTEM SET work_mem = '7MB'")
    new = fail_over(primary, pmwal, max_connections=45)
    new.sql("ALTER SYSTEM SET work_mem = '9MB'")
    system.write_file(new.data / "server.key", "the new primary's")
    system.write_file(system.make_directory(primary.data / "log") / "crash.log", "why")
    with (primary.data / "postgresql.auto.conf").open("a") as file:
        file.write("recovery_target = 'immediate'\nprimary_slot_name = 'gone'\n")

    assert "Warning" not in rejoin(pmwal, primary).stdout
    assert "needs no rewind" in rejoin(pmwal, primary).stdout
    assert_follows(primary, new)
    assert primary.notes() == ["before", "after", "streamed"]
    assert primary.value("SHOW work_mem") == "7MB"
    assert (primary.data / "log/crash.log").exists()
    assert not (primary.data / "server.key").exists()
    assert new.value("SELECT count(*) FROM pg_stat_replication WHERE sync_state <> 'async'") == 1

    promote(pmwal, primary)
    new.stop("immediate")
    rejoin(pmwal, new)
    assert_follows(new, primary)


@pytest.mark.versions
def test_wal_that_both_servers_have_recycled_comes_from_pmwal(primary, pmwal):
    standby = make_standby(primary, primary_conninfo=pmwal.conninfo)
    primary.sql("CHECKPOINT")
    needed = primary.segment_name(primary.flush_lsn())
    primary.write_wal(3 * MIB)
    primary.commit("late")
    new = promote(pmwal, standby)
    for server in (primary, new):
        for _ in range(3):
            server.switch_wal()
            server.sql("CHECKPOINT")
            catch_up(pmwal, new)
        assert not server.wal_file(needed).exists()
    primary.stop()
    rejoin(pmwal, primary)
    assert_follows(primary, new)


@pytest.mark.versions
def test_a_configuration_outside_the_directory_is_found_as_on_debian(lab, primary, pmwal):
    standby = make_standby(primary, primary_conninfo=pmwal.conninfo)
    primary.stop()
    etc = lab.directory("etc")
    primary.configure(
        data_directory=primary.data, hba_file=etc / "pg_hba.conf", ident_file=etc / "pg_ident.conf"
    )
    names = ["postgresql.conf", "pg_hba.conf", "pg_ident.conf"]
    for name in names:
        system.give_away(shutil.move(primary.data / name, etc / name))
    options = ["-c", f"config_file={etc}/postgresql.conf"]
    primary.launch(*options).wait_until_up()
    primary.commit("on Debian")
    primary.kill()
    new = promote(pmwal, standby)

    (primary.data / "postmaster.opts").rename(lab.scratch / "opts")
    assert_refused(pmwal, primary, "could not find the postgresql.conf", "--bindir", new.bindir)
    (lab.scratch / "opts").rename(primary.data / "postmaster.opts")
    rejoin(pmwal, primary)
    assert not any((primary.data / name).exists() for name in names)
    assert_follows(primary, new, *options)


def test_after_a_clean_switchover_only_the_settings_and_the_slot_change(primary, pmwal):
    standby = make_standby(primary)
    primary.stop()
    new = promote(pmwal, standby)
    assert (primary.data / "pg_replslot/pmwal").exists()
    source = f"{pmwal.conninfo} application_name='it\\'s'"
    assert "needs no rewind" in rejoin(pmwal, primary, "--source", source).stdout
    assert_follows(primary, new)
    assert [each["application_name"] for each in pmwal.status()["consumers"]] == ["it's"]


@pytest.mark.skipif(not system.IS_ROOT, reason="needs root")
def test_root_acts_as_the_owner_and_shows_no_password(lab, primary, pmwal):
    secret = "s3:c\\ret"
    primary.sql("CREATE ROLE boss SUPERUSER LOGIN PASSWORD %s", secret)
    new = fail_over(primary, pmwal)
    new.add_hba_rule("host all,replication boss all md5")
    odd = lab.scratch / "it's $HOME 100%p"
    primary.data = primary.data.rename(odd)
    conninfo = f"{new.conninfo} user=boss password=" + secret.replace("\\", "\\\\")
    trace = lab.root / "trace"
    command = [
        program(),
        "rejoin",
        "--server",
        pmwal.conninfo,
        "--data",
        odd,
        "--primary",
        conninfo,
    ]
    strace = ["strace", "-f", "-qq", "-e", "trace=execve", "-s", "999", "-o", trace]
    env = primary.env | {"ASAN_OPTIONS": primary.env["ASAN_OPTIONS"] + ":detect_leaks=0"}
    subprocess.run([*strace, *command], env=env, check=True)
    assert "pg_rewind" in trace.read_text() and trace.read_text().count("s3:c") == 1
    assert {path.lstat().st_uid for path in odd.rglob("*")} == {odd.stat().st_uid}
    assert_follows(primary, new)


def test_what_cannot_work_is_refused_before_anything_changes(lab, primary, pmwal):
    backup = primary.base_backup()
    standby = make_standby(primary, primary_conninfo=pmwal.conninfo)
    spare = primary.standby("spare", primary_conninfo=pmwal.conninfo)
    rival = primary.standby("rival").promote()
    primary.commit("only the real successor has this")
    primary.sql("CREATE ROLE weak REPLICATION LOGIN")
    assert_refused(pmwal, primary, "a server is running")
    new = promote(pmwal, standby)
    assert_refused(pmwal, backup, "timeline 1, and pmwal has met", "--primary", primary.conninfo)
    primary.kill()

    other = lab.postgres("other", new_cluster=True)
    assert_refused(pmwal, primary, "is of cluster", "--primary", other.conninfo)
    assert_refused(pmwal, primary, "is of cluster", "--source", other.conninfo)
    other.stop()
    assert_refused(pmwal, other, "pmwal's store is of cluster")
    assert_refused(pmwal, backup, "is a base backup")
    assert_refused(pmwal, primary, "it is a standby", "--primary", spare.conninfo)
    assert_refused(pmwal, primary, "not the current primary", "--primary", rival.conninfo)
    assert_refused(pmwal, primary, "could not connect", "--primary", primary.conninfo)
    assert_refused(pmwal, primary, "permission denied", "--primary", f"{new.conninfo} user=weak")
    assert_refused(pmwal, primary, "unable to stream", "--source", other.conninfo)
    assert_refused(pmwal, primary, 'no program "postgres"', "--bindir", lab.root)
    assert_refused(pmwal, primary, "inside the data", "--work-dir", primary.data / "base")
    assert_refused(pmwal, primary, "is not a data directory", "--data", lab.root)
    rival.stop()
    assert_refused(pmwal, rival, "timeline 2 is no later")
    assert pmwal.command("rejoin", check=False).returncode == 2

    pmwal.stop()
    assert_refused(pmwal, primary, "another history", "--primary", rival.start().conninfo)


def test_a_directory_without_hint_logging_is_refused(primary, pmwal):
    primary.stop()
    primary.tool("pg_checksums", "--disable", "--no-sync", primary.data, check=False)
    primary.configure(wal_log_hints=False).start()
    fail_over(primary, pmwal)
    assert_refused(pmwal, primary, "neither wal_log_hints nor data checksums")


def test_commits_that_a_promotion_by_hand_left_behind_are_not_undone(primary, pmwal):
    standby = make_standby(primary, primary_conninfo=None)
    for note in ("one", "two"):
        primary.commit(note)
    primary.kill()
    pmwal.restart(primary_conninfo=standby.promote().conninfo).wait_for_streaming(2)
    assert_refused(pmwal, primary, "has 2 acknowledged commits .* pmwal had received")
    rejoin(pmwal, primary, "--discard-commits")
    assert_follows(primary, standby)


def test_wal_that_was_only_pushed_does_not_count_as_acknowledged(primary, pmwal):
    new = promote(pmwal, make_standby(primary, primary_conninfo=pmwal.conninfo))
    assert_waits(primary.begin_commit("never acknowledged"))
    pmwal.push(primary.wal_file(primary.switch_wal()))
    primary.kill()
    rejoin(pmwal, primary)
    assert_follows(primary, new)


def test_commits_that_waited_for_no_standby_are_not_undone(primary, pmwal):
    promote(pmwal, make_standby(primary, primary_conninfo=pmwal.conninfo))
    primary.require_standby("")
    primary.commit("split brain")
    primary.stop()
    assert_refused(pmwal, primary, "has 1 acknowledged commit .* waited for no standby")


def test_a_tail_on_one_daemon_of_a_quorum_was_never_acknowledged(lab, primary):
    a, b, c = (lab.pmwal(primary, name, slot=name, application_name=name) for name in "abc")
    rule = "ANY 2 (a, b, c)"
    primary.require_standby(rule)
    primary.commit("before")
    new = primary.standby(primary_conninfo=a.conninfo, synchronous_standby_names=rule)
    c.stop()
    servers = [word for daemon in (a, b, c) for word in ("--server", daemon.conninfo)]
    a.run("promote", "--standby", new.conninfo, *servers)
    c.start()
    assert_waits(primary.begin_commit("on c alone"))
    catch_up(c, primary)
    primary.kill()
    c.restart(primary_conninfo=new.conninfo).wait_for_streaming(2)

    b.stop()
    a.command("unfence")  # so that it forgets where the quorum ended
    result = a.run("rejoin", "--data", primary.data, *servers, check=False)
    assert_explains(result.stderr, "has 1 acknowledged commit")
    b.start()
    a.run("rejoin", "--data", primary.data, *servers)
    assert_follows(primary, new)


def test_wal_that_the_old_primary_pushed_after_the_failover_was_never_acknowledged(lab, primary):
    (a, b, c), new = fail_over_in_a_quorum(lab, primary)
    c.start()
    assert_waits(primary.begin_commit("streamed to c, and pushed to b"))
    primary.wait_for_archiver(primary.switch_wal())
    catch_up(c, primary)
    primary.kill()
    a.run("rejoin", "--data", primary.data, *servers([a, b, c]))
    c.stop()  # it has no peers, and would make a slot on the standby at the old address
    assert_follows(primary, new)


def test_a_recycled_tail_comes_from_the_one_daemon_that_it_was_pushed_to(lab, primary):
    (a, b, c), new = fail_over_in_a_quorum(lab, primary)
    primary.configure(max_slot_wal_keep_size=0)
    tail = primary.switch_wal()
    while primary.wal_file(tail).exists():
        primary.wait_for_archiver(primary.switch_wal())
        primary.sql("CHECKPOINT")
    primary.kill()
    a.run("rejoin", "--data", primary.data, *servers([a, b, c]))
    assert_follows(primary, new)


def test_a_server_that_was_started_from_an_older_copy_is_refused(primary, pmwal):
    primary.stop()
    stale = primary.copy("stale", wal_log_hints=True, synchronous_standby_names="pmwal")
    fail_over(primary.start(), pmwal)
    stale.start().write_wal(1000)
    stale.stop()
    assert_refused(pmwal, stale, "has other WAL than the cluster")


def test_a_rewind_that_lacks_wal_leaves_the_data_as_it_was(primary, pmwal):
    standby = make_standby(primary, primary_conninfo=pmwal.conninfo)
    primary.sql("CHECKPOINT")
    needed = finish_segment(pmwal, primary)
    kept = primary.wal_file(needed).read_bytes()
    primary.write_wal(2 * MIB)
    primary.commit("late")
    new = promote(pmwal, standby)
    primary.stop()
    primary.wal_file(needed).unlink(missing_ok=True)
    pmwal.archived(needed).unlink()

    configuration = (primary.data / "postgresql.conf").read_text()
    result = rejoin(pmwal, primary, check=False)
    assert needed in result.stderr and "Nothing was rewound" in result.stderr
    assert (primary.data / "postgresql.conf").read_text() == configuration
    assert_does_not_start(primary)
    assert "pmwal rejoin has not finished" in primary.log
    pmwal.push(system.write_file(primary.lab.root / needed, kept))
    rejoin(pmwal, primary)
    assert_follows(primary, new)


def assert_does_not_start(server):
    server.launch()
    assert server.process.wait(system.DEADLINE) != 0


def interrupt(lab, pmwal, old, call, path):
    """Runs rejoin, and kills whichever of its processes makes this system call on the path."""
    injection = f"inject={call}:signal=KILL"
    strace = ["strace", "-f", "-qq", "-o", lab.root / "trace", "-e", injection, "-P", path]
    command = [program(), "rejoin", "-c", pmwal.config_path, "--data", old.data]
    env = old.env | {"ASAN_OPTIONS": old.env["ASAN_OPTIONS"] + ":detect_leaks=0"}
    result = system.run([*strace, *command], env=env, cwd=old.data, check=False)
    assert result.returncode != 0, f"no {call} on {path}:\n{result.stdout}"


@pytest.mark.versions
def test_an_interrupted_run_never_starts_and_can_be_repeated(lab, primary, pmwal):
    primary.sql("CREATE TABLE big AS SELECT generate_series(1, 20000) AS n")
    table = primary.data / primary.value("SELECT pg_relation_filepath('big')")
    new = fail_over(primary, pmwal)
    new.sql("INSERT INTO big SELECT generate_series(1, 50000)")
    new.sql("CHECKPOINT")
    segment = primary.wal_file(new.segment_name(new.flush_lsn(), 2))
    for call, path in [
        ("write,pwrite64", primary.data / "global/pg_control"),  # in crash recovery
        ("mknodat", "recovery.conf"),
        ("write", table),  # in pg_rewind
        ("write", segment),
        ("write", primary.data / "global/pg_control"),
        ("fsync", table),  # after it
        ("rename,renameat", "standby.signal.new"),
        ("unlink,unlinkat", "recovery.conf"),
    ]:
        interrupt(lab, pmwal, primary, call, path)
        assert_does_not_start(primary)
    rejoin(pmwal, primary)
    assert_follows(primary, new)
    assert primary.sql("SELECT count(*), sum(n) FROM big") == new.sql(
        "SELECT count(*), sum(n) FROM big"
    )


def test_a_half_rewound_directory_is_not_trusted_after_another_failover(lab, primary, pmwal):
    new = fail_over(primary, pmwal)
    interrupt(lab, pmwal, primary, "write", primary.data / "backup_label")
    interrupt(lab, pmwal, primary, "rename,renameat", "postgresql.conf.new")
    third = new.standby("third", primary_conninfo=pmwal.conninfo, synchronous_standby_names="pmwal")
    promote(pmwal, third)
    assert_refused(pmwal, primary, "the cluster has failed over")
    assert_refused(pmwal, primary, "does not have what it saved", "--work-dir", lab.root)
    assert_does_not_start(primary)


def test_commits_that_unnamed_daemons_may_have_acknowledged_are_not_undone(lab, primary):
    a, _, _ = start_quorum(lab, primary)
    standby = primary.standby(**REWINDABLE, wal_keep_size="1GB")
    standby.wait_for_replay(catch_up(a, primary))
    a.stop()
    standby.promote()
    primary.commit("acknowledged by b and c")
    primary.kill()
    a.configure(primary_conninfo=standby.conninfo).start().wait_for_streaming(timeline=2)

    result = a.run("rejoin", "--data", primary.data, *servers([a]), env=primary.env, check=False)
    assert result.returncode == 1 and "other than the named daemons" in result.stderr
