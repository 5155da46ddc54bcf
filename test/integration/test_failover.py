"""fence, unfence and promote, with one daemon and with a quorum of three."""

import json

import pytest

from harness import MIB, parse_lsn, wait_until
from harness.checks import assert_waits, catch_up, restored_notes
from harness.durability import Counters
from harness.failover import (
    QUORUM,
    assert_refused,
    assert_unchanged,
    promote,
    promote_with,
    start_quorum,
)


@pytest.fixture
def trio(lab, primary):
    return start_quorum(lab, primary)


def test_no_acknowledgement_passes_a_fence_until_it_is_lifted(primary, pmwal):
    with Counters(primary.conninfo) as counters:
        counters.wait_for_commits(50)
        fence = json.loads(pmwal.command("fence", "--json").stdout)
        commit = primary.begin_commit("after the fence")
        assert_waits(commit)
        commits = counters.commits

        pmwal.kill()
        assert pmwal.status()["fenced_timeline"] == fence["fenced_timeline"] == 1
        status = pmwal.start().wait_for_state("fenced")
        assert_waits(commit)
        assert counters.commits == commits
        assert status["durable_lsn"] == fence["final_lsn"]
        reported = primary.value("SELECT restart_lsn FROM pg_replication_slots")
        assert parse_lsn(reported) <= parse_lsn(fence["final_lsn"])

        pmwal.command("unfence")
        commit.result()


def test_the_replacement_of_a_fenced_primary_is_acknowledged(primary, pmwal):
    backup = primary.base_backup()
    primary.commit("acknowledged")
    pmwal.stop()
    assert "final position is" in pmwal.command("fence").stdout
    hosts = f"host=127.0.0.1,127.0.0.1 port={primary.port},{backup.port} user=postgres"
    pmwal.configure(primary_conninfo=hosts).start()
    orphan = primary.begin_commit("never acknowledged")

    backup.restore(pmwal.restore_command())
    backup.make_synchronous()
    backup.commit("new")
    assert backup.notes() == ["acknowledged", "new"]
    assert_waits(orphan)

    status = pmwal.restart(primary_conninfo=primary.conninfo).wait_for_state("fenced")
    assert "pmwal rejoin" in str(status["problems"]) and "unfence" not in str(status["problems"])


@pytest.mark.smoke
@pytest.mark.versions
def test_promote_loses_nothing_while_the_old_primary_lives_on(primary, pmwal):
    counters = Counters(primary.conninfo)
    backup = primary.base_backup()
    standby = primary.standby(primary_conninfo=pmwal.conninfo, synchronous_standby_names="pmwal")
    with counters:
        counters.wait_for_commits(200)
        output = promote(pmwal, standby).stdout
    assert counters.losses(standby.conninfo) == []
    assert "Timeline 2 is acknowledged" in output and "Warning" not in output

    orphan = primary.begin_commit("never acknowledged")
    standby.wait_for_synchronous()
    standby.commit("promoted")
    pmwal.restart()
    standby.commit("restarted")
    assert_waits(orphan)
    assert restored_notes(backup, pmwal) == ["promoted", "restarted"]

    assert "already a primary" in promote(pmwal, standby).stdout
    standby.commit("promoted twice")
    assert any("primary_conninfo" in warning for warning in pmwal.status()["warnings"])
    status = pmwal.restart(primary_conninfo=standby.conninfo).wait_for_streaming(timeline=2)
    assert not any("primary_conninfo" in warning for warning in status["warnings"])


@pytest.mark.versions
def test_promote_catches_up_a_standby_that_its_dead_primary_left_behind(lab, primary, pmwal):
    proxy = lab.proxy(primary)
    primary.sql("SELECT pg_create_physical_replication_slot('far')")
    standby = primary.standby(primary_conninfo=proxy.conninfo, primary_slot_name="far")
    proxy.stall()
    primary.write_wal(3 * MIB)
    primary.commit("only in pmwal")
    primary.switch_wal()
    primary.kill()

    output = promote(pmwal, standby).stdout
    assert standby.notes() == ["only in pmwal"]
    assert "synchronous_standby_names is empty" in output
    assert "primary_" not in (standby.data / "postgresql.auto.conf").read_text()


def test_promote_can_have_the_daemon_reach_the_standby_by_another_way(lab, primary, pmwal):
    standby = primary.standby(primary_conninfo=pmwal.conninfo, synchronous_standby_names="pmwal")
    proxy = lab.proxy(standby)
    promote(pmwal, standby, "--follow", f"host=127.0.0.1 port={proxy.port}")
    standby.commit()
    proxy.stall()
    assert_waits(standby.begin_commit("through the proxy"))


def test_promote_gives_up_on_a_standby_that_cannot_catch_up_and_can_run_again(lab, primary, pmwal):
    standby = primary.standby(primary_conninfo="")
    primary.commit("only in pmwal")
    nowhere = f"host={lab.directory('empty')}"
    result = promote(pmwal, standby, "--source", nowhere, "--timeout", "2", check=False)
    assert_refused(result, "would lose commits", standby)
    assert_unchanged([pmwal], standby)

    promote(pmwal, standby)
    assert standby.notes() == ["only in pmwal"]


@pytest.mark.parametrize("point", ["Fenced", "Pointing it at", "Promoting it"])
def test_an_interrupted_promote_is_finished_by_the_next(lab, primary, pmwal, point):
    standby = primary.standby(primary_conninfo="", synchronous_standby_names="pmwal")
    primary.commit("only in pmwal")
    arguments = ["promote", "-c", pmwal.config_path, "--standby", standby.conninfo]
    first = lab.spawn("promote", pmwal.program, *arguments)
    wait_until(lambda: point in lab.logs()["promote.log"], point)
    first.kill()

    promote(pmwal, standby)
    standby.commit("acknowledged")
    assert standby.notes() == ["only in pmwal", "acknowledged"]


@pytest.mark.versions
@pytest.mark.parametrize("query", ["IDENTIFY_SYSTEM", "replay_paused", "synchronous_standby_names"])
def test_an_earlier_promotion_may_end_between_any_two_queries(lab, primary, pmwal, query):
    standby = primary.standby(primary_conninfo=pmwal.conninfo, synchronous_standby_names="pmwal")
    primary.commit("old")
    primary.kill()
    pmwal.wait_for_state("connecting")
    standby.wait_for_replay(pmwal.lsn("durable"))
    proxy = lab.proxy(standby)
    proxy.stall_before(query.encode())
    arguments = ["promote", "-c", pmwal.config_path, "--standby", proxy.conninfo, "--timeout", "20"]
    command = lab.spawn("promote", pmwal.program, *arguments)
    wait_until(lambda: proxy.stalled, query)

    standby.promote()
    proxy.resume()
    assert command.wait() == 0
    assert pmwal.status()["fenced_timeline"] == 1
    standby.commit("new")


def test_promote_says_how_to_give_the_standbys_password(lab, primary, pmwal):
    primary.sql("CREATE ROLE boss LOGIN SUPERUSER PASSWORD 'secret'")
    standby = primary.standby()
    standby.add_hba_rule("host all boss 127.0.0.1/32 md5")
    conninfo = f"host=127.0.0.1 port={standby.port} user=boss"

    result = pmwal.command("promote", "--standby", conninfo, check=False)
    assert result.returncode == 1 and "no password supplied" in result.stderr
    assert "passfile=" in result.stderr.partition("hint: ")[2]

    passfile = lab.file("boss.pgpass", "*:*:*:boss:secret\n")
    pmwal.command("promote", "--standby", f"{conninfo} passfile={passfile}")
    assert standby.timeline() == 2


def test_promote_refuses_the_wrong_server_before_it_fences(lab, primary, pmwal):
    foreign = lab.postgres("foreign", new_cluster=True)
    paused = primary.standby("paused")
    paused.sql("SELECT pg_wal_replay_pause()")
    early = primary.standby("early").promote()
    primary.commit("after the early promotion")

    for server, reason in [
        (foreign, "of cluster"),
        (primary, "not a standby"),
        (paused, "replay is paused"),
        (early, "would lose the commits"),
    ]:
        result = promote(pmwal, server, check=False)
        assert result.returncode == 1 and reason in result.stderr, result.stderr
    assert pmwal.status()["fenced_timeline"] == 0
    primary.commit("undisturbed")


def test_a_quorum_outlives_one_daemon_and_promote_uses_the_most_advanced(lab, primary, trio):
    a, b, c = trio
    counters = Counters(primary.conninfo)
    standby = primary.standby(primary_conninfo=a.conninfo, synchronous_standby_names=QUORUM)
    proxy = lab.proxy(primary)
    a.restart(primary_conninfo=proxy.conninfo)
    catch_up(a, primary)
    with counters:
        proxy.stall()
        counters.wait_for_commits(200)
        c.kill()
        output = promote_with(trio, standby).stdout
    assert counters.losses(standby.conninfo) == []
    assert 'Pointing it at daemon "b"' in output and "server 3 is not fenced" in output
    standby.commit("by a and b")


def test_a_daemon_that_missed_the_failover_follows_when_promote_runs_again(primary, trio):
    a, _, c = trio
    standby = primary.standby(synchronous_standby_names=QUORUM, wal_keep_size="1GB")
    c.kill()
    primary.commit("without c")
    promote_with(trio, standby)

    orphan = primary.begin_commit("by c alone")
    c.start().wait_for_streaming(timeline=1)
    assert_waits(orphan)
    catch_up(c, primary)
    assert 'daemon "c" has WAL up to' in promote_with(trio, standby).stdout
    a.kill()
    standby.commit("by b and c")
    assert c.status()["problems"] == []


def test_a_daemon_with_a_new_store_does_not_count_towards_the_quorum(lab, primary, trio):
    a, b, c = trio
    standby = primary.standby(primary_conninfo=a.conninfo, synchronous_standby_names=QUORUM)
    a.stop()
    primary.commit("by b and c")
    primary.kill()
    c.kill()
    a.start()
    b.restart(archive_dir=lab.root / "replaced")
    assert_refused(promote_with(trio, standby, check=False), "have no WAL", standby)

    c.start()
    promote_with(trio, standby)
    assert standby.notes() == ["by b and c"]


def test_promote_refuses_unless_it_can_deny_the_old_primary_its_quorum(primary, trio):
    a, b, c = trio
    standby = primary.standby()
    c.kill()
    unknown = promote_with(trio, standby, check=False)
    assert_refused(unknown, "1 of the old primary's synchronous standbys cannot be fenced", standby)
    assert_refused(promote_with([a], standby, "--quorum", QUORUM, check=False), "2 of", standby)
    b.kill()
    assert_refused(promote_with(trio, standby, "--quorum", QUORUM, check=False), "2 of", standby)
    assert a.status()["fenced_timeline"] == 0

    b.start()
    promote_with(trio, standby, "--quorum", QUORUM)
    assert not standby.value("SELECT pg_is_in_recovery()")


def test_promote_refuses_a_server_that_a_quorum_has_left_behind(primary, trio):
    a = trio[0]
    standby = primary.standby(synchronous_standby_names=QUORUM, wal_keep_size="1GB")
    a.stop()
    standby.wait_for_replay(primary.flush_lsn())
    standby.promote()
    primary.commit("by b and c")
    a.configure(primary_conninfo=standby.conninfo).start().wait_for_streaming(timeline=2)

    result = promote_with(trio, standby, check=False)
    assert result.returncode == 1 and "would lose the commits" in result.stderr


def test_promote_tells_two_promotions_onto_one_timeline_apart(primary, pmwal):
    first, second = primary.standby("first"), primary.standby("second", wal_keep_size="1GB")
    behind = primary.standby("behind", primary_conninfo=second.conninfo, wal_keep_size="1GB")
    for server in (first, second):
        server.wait_for_replay(primary.flush_lsn())
    promote(pmwal, first)
    first.commit("acknowledged")
    catch_up(pmwal, first)
    second.promote()

    result = promote(pmwal, second, check=False)
    assert result.returncode == 1 and "another server" in result.stderr

    first.kill()
    pmwal.wait_for_state("fenced")
    behind.wait_for_replay(second.write_wal(MIB))
    result = promote(pmwal, second, check=False)
    assert result.returncode == 1 and "does not have the WAL" in result.stderr
    assert_refused(promote(pmwal, behind, check=False), "does not have the WAL", behind)


def test_promote_refuses_while_pmwal_has_yet_to_reach_its_primarys_timeline(primary, pmwal):
    standby = primary.standby(primary_conninfo=pmwal.conninfo)
    pmwal.stop()
    primary.wait_for("SELECT NOT active FROM pg_replication_slots")
    primary.sql("SELECT pg_drop_replication_slot('pmwal')")
    primary.write_wal(5 * MIB)
    primary.stop()
    primary.start_standby(wal_keep_size=0).promote().sql("CHECKPOINT")
    assert pmwal.start().wait_for_state("gap")["timeline"] == 1

    assert_refused(promote(pmwal, standby, check=False), "later timeline", standby)


def test_promote_waits_out_a_segment_that_the_standby_is_replacing(lab, primary, pmwal):
    standby = primary.standby(primary_conninfo=pmwal.conninfo, synchronous_standby_names="pmwal")
    primary.commit()
    segment = standby.wal_file(primary.segment_name(primary.flush_lsn()))
    primary.kill()
    pmwal.wait_for_state("connecting")
    standby.wait_for_replay(pmwal.lsn("durable"))
    proxy = lab.proxy(standby)
    proxy.stall_before(b"pg_ls_waldir", skip=2)
    away = segment.rename(segment.with_name("away"))
    arguments = ["promote", "-c", pmwal.config_path, "--standby", proxy.conninfo]
    command = lab.spawn("promote", pmwal.program, *arguments)
    wait_until(lambda: proxy.stalled or command.poll() is not None, "a second look")

    away.rename(segment)
    proxy.resume()
    assert command.wait() == 0 and "compared" not in lab.logs()["promote.log"]


def test_promote_finds_the_last_record_in_the_file_of_the_standbys_target(primary, pmwal):
    """A first promotion came to nothing, but for its history file."""
    lagging, failed = primary.standby("lagging"), primary.standby("failed")
    primary.commit("acknowledged")
    lagging.wait_for_replay(primary.flush_lsn())
    lagging.stop()
    primary.commit("the last")
    failed.wait_for_replay(catch_up(pmwal, primary))
    primary.kill()
    pmwal.wait_for_state("connecting")
    pmwal.push(failed.promote().wal_file("00000002.history"))
    failed.kill()

    lagging.start_standby(primary_conninfo="", restore_command=pmwal.restore_command())
    assert "compared" not in promote(pmwal, lagging).stdout
    assert lagging.notes() == ["acknowledged", "the last"]
