"""Automatic failovers under real Patroni and etcd. `./dev patroni` runs these."""

import json
import signal

import pytest
from cluster import Cluster, send

from harness import Session, wait_until

HOOK_FAILED = "pre-promote script failed"
HOOK_OF_ITS_OWN = "\npostgresql:\n  pre_promote: >-\n    pmwal promote\n    --no-promote\n"


@pytest.fixture
def cluster(lab):
    return Cluster(lab)


def add_to_hook(cluster, options):
    settings = cluster.dynamic["postgresql"]
    settings["pre_promote"] = settings["pre_promote"].replace("--server", f"{options} --server")


def assert_takes_over(cluster, node):
    node.wait_until_leader()
    cluster.wait_for_commits(node)
    assert cluster.lost(node) == set()
    cluster.wait_until_published(node)


def assert_returns(cluster, node, leader):
    cluster.wait_until_replica(node, leader)
    assert cluster.lost(leader) == set()
    assert cluster.pmwal.status()["problems"] == []


def test_a_crashed_host_loses_nothing_and_comes_back_as_a_replica(cluster):
    db1, db2 = cluster.start().nodes
    cluster.lag(db2, db1)
    db1.crash()
    assert_takes_over(cluster, db2)
    assert_returns(cluster, db1.start(), db2)

    # Patroni restarts a server that has crashed alone.
    started = db2.sql("SELECT pg_postmaster_start_time()")[0][0]
    db2.kill_server()
    db2.wait_for("SELECT pg_postmaster_start_time() > %s", started)
    assert_takes_over(cluster, db2)
    assert_returns(cluster, db1, db2)


def test_a_hung_host_acknowledges_nothing_when_it_wakes(cluster):
    db1, db2 = cluster.start().nodes
    cluster.lag(db2, db1)
    with db1.hung():
        assert_takes_over(cluster, db2)
    assert_returns(cluster, db1, db2)


def test_a_server_that_outlives_its_patroni_is_fenced(cluster):
    # So that the hook alone must bring the replica up to date.
    del cluster.dynamic["postgresql"]["recovery_conf"]
    db1, db2 = cluster.start().nodes
    walsender = cluster.lag(db2, db1)
    db1.kill_patroni()
    assert_takes_over(cluster, db2)
    db1.wait_for("SELECT true FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
    send([walsender], signal.SIGCONT)
    assert_returns(cluster, db1.start(), db2)


@pytest.mark.parametrize("fault", ["crash", "kill_patroni"])
def test_without_the_hook_commits_are_lost(cluster, fault):
    del cluster.dynamic["postgresql"]["pre_promote"]
    if fault == "crash":
        del cluster.dynamic["postgresql"]["recovery_conf"]
    db1, db2 = cluster.start().nodes
    cluster.lag(db2, db1)
    getattr(db1, fault)()
    db2.wait_until_leader()
    assert db2.sql("SELECT 1 FROM ledger LIMIT 1")
    wait_until(lambda: cluster.lost(db2), "a lost commit")


def test_no_node_is_promoted_until_pmwal_is_back(cluster):
    db1, db2 = cluster.start().nodes
    cluster.lag(db2, db1)
    cluster.pmwal.kill()
    db1.crash()
    db2.wait_for_log(HOOK_FAILED)
    assert db2.sql("SELECT pg_is_in_recovery()") == [(True,)] and cluster.lost(db2)
    cluster.pmwal.start()
    assert_takes_over(cluster, db2)


def test_a_hook_that_fails_after_fencing_lets_the_old_leader_go_on(cluster):
    add_to_hook(cluster, "--timeout 5")
    delays = {"max_standby_streaming_delay": -1, "max_standby_archive_delay": -1}
    cluster.db2.config["postgresql"]["parameters"] |= delays
    db1, db2 = cluster.start().nodes
    db1.sql("CREATE TABLE obstacle ()")
    db2.wait_for("SELECT to_regclass('obstacle') IS NOT NULL")
    ((replay,),) = db2.sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'startup'")

    # A query blocks replay between the position that the hook first waits for, and the final one.
    with Session(db2.conninfo) as reader, db1.hung(server=False):
        reader.sql("BEGIN; LOCK obstacle IN ACCESS SHARE MODE")
        send([replay], signal.SIGSTOP)
        db2.wait_for_log("Waiting for the standby to replay")
        db1.sql("DROP TABLE obstacle")
        send([replay], signal.SIGCONT)
        db2.wait_for_log(HOOK_FAILED)
        assert "Fenced timeline 1" in db2.log
        db2.kill_patroni()
        silent = len(db1.log)
        cluster.wait_for_commits(db1)
    db1.wait_for_log("the leader with the lock", after=silent)
    assert_takes_over(cluster, db1)
    assert_returns(cluster, db2.start(), db1)


def test_a_switchover_and_the_way_back_lose_nothing(cluster):
    db1, db2 = cluster.start().nodes
    for old, new in [(db1, db2), (db2, db1)]:
        cluster.switch_over(old, new)
        assert_takes_over(cluster, new)
        assert_returns(cluster, old, new)
    assert cluster.pmwal.status()["timeline"] == 3
    assert cluster.pmwal.command("verify").returncode == 0
    # Left on a replica and not advanced, pmwal's slot would keep all WAL.
    ((position,),) = db1.sql("SELECT pg_current_wal_lsn()")
    db2.wait_for("SELECT count(*) = 0 FROM pg_replication_slots WHERE restart_lsn < %s", position)


def test_with_the_other_node_in_the_quorum_commits_go_on_without_pmwal(cluster):
    db1, db2 = cluster.nodes
    for node, other in [(db1, db2), (db2, db1)]:
        names = f"ANY 1 (pmwal, {other.name})"
        node.config["postgresql"]["parameters"]["synchronous_standby_names"] = names
    add_to_hook(cluster, "--quorum pmwal")
    cluster.start()

    # The last commits are on the replica alone.
    cluster.pmwal.stop()
    cluster.wait_for_commits(db1)
    db1.crash()
    cluster.pmwal.start()
    assert_takes_over(cluster, db2)
    assert_returns(cluster, db1.start(), db2)

    # The last commits are on pmwal alone.
    cluster.lag(db1, db2)
    db2.crash()
    assert_takes_over(cluster, db1)
    assert_returns(cluster, db2.start(), db1)

    # The old primary goes on committing through the replica, until that is promoted.
    db1.kill_patroni()
    assert_takes_over(cluster, db2)
    db1.wait_for("SELECT true FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
    assert cluster.lost(db2) == set()


def findings(pmwal, *flags):
    report = json.loads(pmwal.command("check", "--json", *flags, check=False).stdout)
    found = [each for each in report["findings"] if each["check"] == "patroni"]
    return [f"{each['level']}: {each['message']}" for each in found]


def assert_finds(pmwal, level, text, *flags):
    found = findings(pmwal, *flags)
    assert any(each.startswith(level) and text in each for each in found), found


def test_check_finds_a_missing_hook_an_undeclared_slot_and_the_wrong_mode(cluster):
    pmwal, db1 = cluster.start_leader().pmwal, cluster.db1
    hook = cluster.dynamic["postgresql"]["pre_promote"]
    wait_until((db1.data / "patroni.dynamic.json").exists, "Patroni's copy of its configuration")
    assert findings(pmwal) == ["ok: Patroni runs pmwal's hook before it promotes"]

    cluster.edit_config(postgresql={"pre_promote": hook.replace("--no-promote", "")})
    assert_finds(pmwal, "critical", "lacks --no-promote")
    cluster.edit_config(postgresql={"pre_promote": None}, slots=None, synchronous_mode=True)
    assert_finds(pmwal, "critical", 'node "db1" has no pre_promote hook')
    assert_finds(pmwal, "warning", 'slot "pmwal" is not declared')
    assert_finds(pmwal, "critical", "synchronous_mode is on")
    cluster.edit_config(ignore_slots=[{"name": "pmwal"}], synchronous_mode=False)
    assert len(findings(pmwal)) == 1

    path = cluster.lab.root / "db1.yml"
    path.write_text(path.read_text().replace("\npostgresql:\n", HOOK_OF_ITS_OWN))
    assert_finds(pmwal, "note", "has its own pre_promote hook")

    # From another host, only the primary can show the configuration.
    path.unlink()
    assert_finds(pmwal, "unknown", "could not be read")
    db1.sql(
        "SET synchronous_commit = local; GRANT EXECUTE ON FUNCTION pg_read_file(text) TO replicator"
    )
    assert_finds(pmwal, "warning", "dynamic configuration has no pre_promote hook")
