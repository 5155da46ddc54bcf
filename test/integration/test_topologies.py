"""The set-ups of docs/topologies.md do what that page says."""

import re

import pytest

from harness import wait_until
from harness.checks import assert_waits, catch_up
from harness.failover import assert_refused, promote, promote_with, start_quorum

WITH_STANDBY = "ANY 1 (pmwal, standby)"


def test_either_of_two_daemons_releases_commits_and_a_failover_needs_both(lab, primary):
    a, b = pair = start_quorum(lab, primary, "ab", "ANY 1 (a, b)")
    standby = primary.standby(primary_conninfo="", synchronous_standby_names="ANY 1 (a, b)")
    a.stop()
    primary.commit("by b")
    catch_up(a.start(), primary)
    b.stop()
    primary.commit("by a")
    primary.kill()

    a.stop()
    b.start()
    assert_refused(promote_with(pair, standby, check=False), "does not answer", standby)
    a.start()
    promote_with(pair, standby)
    assert standby.notes() == ["by b", "by a"]
    standby.commit("after")


def test_the_survivor_of_two_daemons_is_used_only_when_the_loss_is_accepted(lab, primary):
    a, b = start_quorum(lab, primary, "ab", "ANY 1 (a, b)")
    standby = primary.standby(primary_conninfo="", synchronous_standby_names="ANY 1 (a, b)")
    primary.commit("both")
    catch_up(b, primary)
    primary.kill()
    a.kill()
    assert_refused(promote_with([b], standby, check=False), "cannot be fenced", standby)
    promote_with([b], standby, "--quorum", "b")
    assert standby.notes() == ["both"]


@pytest.fixture
def pair(lab, primary):
    standby = primary.standby(synchronous_standby_names=WITH_STANDBY)
    primary.require_standby(WITH_STANDBY)
    pmwal = lab.pmwal(primary)
    pmwal.wait_for_rule()
    for name in ("pmwal", "standby"):
        primary.wait_for_synchronous(name)
    return pmwal, standby


def test_a_real_standby_gets_the_commits_that_only_pmwal_acknowledged(primary, pair):
    pmwal, standby = pair
    assert "so 1 more may fail" in pmwal.findings("quorum")[0]["message"]
    other = primary.standby("other", synchronous_standby_names=WITH_STANDBY)
    standby.stop()
    primary.commit("only pmwal")
    primary.kill()

    assert_refused(promote(pmwal, other, check=False), "cannot be fenced", other)
    promote(pmwal, standby.start())
    assert standby.notes() == ["only pmwal"]
    standby.commit("after")


def test_a_real_standby_keeps_the_commits_that_a_restore_from_pmwal_lacks(primary, pair):
    pmwal, standby = pair
    backup = primary.base_backup()
    primary.commit("both")
    catch_up(pmwal, primary)
    pmwal.stop()
    primary.commit("only the standby")
    primary.kill()

    restored = backup.restore(pmwal.restore_command())
    assert restored.notes() == ["both"] and "may lack acknowledged commits" in restored.log
    assert_refused(promote(pmwal, standby, check=False), "not running", standby)
    promote(pmwal.start(), standby)
    assert standby.notes() == ["both", "only the standby"]
    standby.commit("after")


@pytest.mark.versions
def test_check_asks_that_logical_slots_wait_for_pmwal(lab):
    primary = lab.postgres(wal_level="logical")
    pmwal = lab.synchronous_pmwal(primary)
    assert pmwal.findings("logical") == []
    primary.sql("SELECT pg_create_logical_replication_slot('plain', 'pgoutput')")
    found = pmwal.findings("logical")
    assert "plain" in found[0]["message"]
    if primary.version < 17:
        assert [finding["level"] for finding in found] == ["note"]
        return
    assert [finding["level"] for finding in found] == ["warning", "warning"]
    primary.sql("SELECT pg_drop_replication_slot('plain')")
    primary.sql("SELECT pg_create_logical_replication_slot('kept', 'pgoutput', failover => true)")
    for statement in re.findall("(?:ALTER|SELECT) .*?;", found[1]["fix"]):
        primary.sql(statement)
    wait_until(lambda: [f["level"] for f in pmwal.findings("logical")] == ["ok"], "a clean check")


@pytest.mark.versions
def test_a_subscriber_gets_only_acknowledged_commits_and_outlives_a_failover(lab):
    primary = lab.postgres(wal_level="logical")
    if primary.version < 17:
        pytest.skip("failover slots came with PostgreSQL 17")
    pmwal = lab.synchronous_pmwal(primary)
    primary.sql("SELECT pg_create_physical_replication_slot('standby1', true)")
    primary.configure(synchronized_standby_slots="pmwal, standby1")
    standby = primary.standby(
        primary_conninfo=f"{primary.conninfo} dbname=postgres",
        primary_slot_name="standby1",
        hot_standby_feedback=True,
        sync_replication_slots=True,
        wal_level="logical",
        synchronized_standby_slots="pmwal",
        synchronous_standby_names="pmwal",
    )
    subscriber = lab.postgres("subscriber", new_cluster=True)
    for server in (primary, subscriber):
        server.sql("CREATE TABLE notes (id serial, note text)")
    primary.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    subscriber.sql(
        "CREATE SUBSCRIPTION copy CONNECTION %s PUBLICATION everything"
        " WITH (failover = true, copy_data = false)",
        primary.conninfo,
    )

    def is_ready():
        primary.sql("SELECT pg_log_standby_snapshot()")
        return standby.sql("SELECT 1 FROM pg_replication_slots WHERE synced AND NOT temporary")

    wait_until(is_ready, "the slot on the standby")
    primary.commit("acknowledged")
    wait_until(lambda: subscriber.notes() == ["acknowledged"], "the first row")

    pmwal.command("fence")
    commit = primary.begin_commit("not acknowledged")
    assert_waits(commit)
    assert subscriber.notes() == ["acknowledged"]
    primary.kill()
    promote(pmwal, standby)
    subscriber.sql("ALTER SUBSCRIPTION copy CONNECTION %s", standby.conninfo)
    standby.commit("after")
    wait_until(lambda: subscriber.notes() == standby.notes(), "the subscriber to follow")
