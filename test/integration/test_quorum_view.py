"""A quorum is one thing to the user: status, check, and the commands that run on each daemon."""

import json
import re
import signal
import subprocess

import pytest

from harness import system
from harness.checks import damage
from harness.failover import (
    QUORUM,
    listing,
    promote,
    promote_with,
    roll_back_while_c_is_down,
    servers,
    start_quorum,
)
from harness.report import concerns


@pytest.fixture
def trio(lab, primary):
    """The first has the others for its peers."""
    daemons = start_quorum(lab, primary)
    set_peers(*daemons)
    for daemon in daemons:
        daemon.begin_reload()  # to look at the primary now
        daemon.wait_for_rule(QUORUM)
    return daemons


def set_peers(daemon, *peers):
    daemon.configure(peers="; ".join(peer.conninfo for peer in peers))


def test_status_shows_the_quorum_and_keeps_the_local_daemons_fields(primary, trio):
    a, b, c = trio
    shown = a.quorum_status()
    quorum = shown.pop("quorum")
    assert shown.keys() == b.quorum_status().keys() and shown["application_name"] == "a"
    assert (quorum["rule"], quorum["needed"], quorum["may_fail"]) == (QUORUM, 2, 1)
    assert [each["status"]["application_name"] for each in quorum["daemons"]] == ["a", "b", "c"]
    text = a.command("status").stdout
    assert "3 known to stream, so 1 more may fail" in text
    assert re.search(f'"c" at {c.directory}:5480: streaming, timeline 1, durable to 0/', text)

    a.stop()
    assert a.quorum_status()["state"] == "stopped" and a.quorum_status()["quorum"]["may_fail"] == 0
    b.stop()
    named = json.loads(a.run("status", "--json", *servers(trio)).stdout)
    assert list(named) == ["quorum"] and named["quorum"]["may_fail"] == -1
    assert [bool(each["error"]) for each in named["quorum"]["daemons"]] == [True, True, False]
    c.stop()
    assert "none of the daemons answers" in a.run("status", *servers(trio), check=False).stderr


def test_a_watch_sees_a_peer_go(trio):
    a, _, c = trio
    command = [a.program, "status", "-c", a.config_path, "--watch", "--json"]
    user = system.as_test_user()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=a.env, cwd="/", **user) as watch:
        try:
            spares = (json.loads(line)["quorum"]["may_fail"] for line in watch.stdout)
            assert next(spares) == 1
            c.stop()
            assert 0 in spares
        finally:
            watch.kill()


def test_a_daemon_that_hangs_is_given_up_and_not_counted(trio):
    a, _, c = trio
    c.process.send_signal(signal.SIGSTOP)
    assert "has not answered for 3" in a.quorum_status()["quorum"]["daemons"][2]["error"]
    report = a.check()
    assert report["quorum"]["may_fail"] == 0
    assert set(concerns(report)) == {
        (f"{c.directory}:5480", "daemon", "warning"),
        (None, "quorum", "warning"),
    }


def test_check_is_critical_only_once_commits_wait(primary, trio):
    a, b, _ = trio
    report = a.check()
    assert concerns(report) == {} and report["quorum"]["may_fail"] == 1
    assert {f["daemon"] for f in report["findings"] if f["check"] == "slot"} == {"a", "b", "c"}
    assert concerns(json.loads(a.run("check", "--json", *servers(trio), check=False).stdout)) == {}
    assert "quorum" not in a.check("--no-peers")

    a.stop()
    assert set(concerns(a.check())) == {("a", "daemon", "warning"), (None, "quorum", "warning")}
    primary.commit("still returns")
    b.stop()
    primary.wait_for("SELECT count(*) = 1 FROM pg_stat_replication")
    result = a.command("check", check=False)
    assert result.returncode == 2 and "but a commit needs 2" in result.stdout
    assert "but a commit needs 2" in trio[2].command("check", check=False).stdout


def test_check_compares_the_names_with_the_rule(primary, trio):
    a, b, c = trio
    primary.require_standby("ANY 1 (a, b, d)")
    found = concerns(a.check())
    assert set(found) == {("c", "names", "warning"), (None, "names", "warning")}
    assert 'lists "d"' in found[None, "names", "warning"]["message"]

    primary.require_standby("FIRST 1 (a, b, c)")
    assert concerns(a.check()) == {}
    primary.require_standby("")
    assert set(concerns(a.check())) == {(None, "quorum", "critical")}

    primary.require_standby("ANY 1 (a, b)")
    c.restart(application_name="B").wait_for_streaming()
    report = a.check()
    assert "both named" in concerns(report)["B", "names", "critical"]["message"]
    assert report["quorum"]["streaming"] == 2
    set_peers(a, b)
    assert "2 standbys named" in concerns(a.check())[None, "names", "critical"]["message"]


def test_check_finds_the_daemon_that_followed_a_rolled_back_primary(primary, trio):
    roll_back_while_c_is_down(primary, trio).kill()
    found = concerns(trio[0].check())
    assert [key for key in found if key[1] == "history"] == [("c", "history", "critical")]
    assert "the daemons disagree" in found["c", "history", "critical"]["message"]


def test_check_finds_a_peer_of_another_cluster_and_one_without_wal(lab, trio):
    a, b, _ = trio
    stranger = lab.pmwal(lab.postgres("other", new_cluster=True), application_name="c")
    stranger.wait_for_streaming()
    set_peers(a, b, stranger)
    assert "of cluster" in concerns(a.check())[None, "history", "critical"]["message"]
    assert a.quorum_status()["quorum"]["streaming"] == 2
    set_peers(a, b, lab.pmwal(f"host={lab.root}", application_name="c"))
    assert "has no WAL" in concerns(a.check())["c", "history", "warning"]["message"]


def test_check_finds_what_a_failover_that_was_called_off_has_left(primary, trio):
    a, b, _ = trio
    standby = primary.standby()
    a.restart(primary_conninfo=listing(primary, standby)).wait_for_streaming()
    promote_with(trio, standby, "--no-promote")
    assert f":{standby.port}" in re.search("Promised.*", b.command("status").stdout)[0]
    found = concerns(a.check())
    assert all(f":{standby.port}" in found[name, "fence", "warning"]["message"] for name in "abc")

    a.command("unfence")
    for daemon in trio:
        daemon.wait_for_status(lambda now: now["primary"].endswith(f":{primary.port}"), "return")
    left = [f for f in a.check()["findings"] if f["check"] == "left_slot"]
    assert len(left) == 3 and all(f"standby 127.0.0.1:{standby.port}" in f["message"] for f in left)
    for finding in left:
        standby.sql(re.search("SELECT .*;", finding["fix"])[0])
    assert concerns(a.check()) == {}


@pytest.mark.versions
def test_check_finds_the_slot_on_a_former_primary(primary, pmwal):
    standby = primary.standby(synchronous_standby_names="pmwal")
    promote(pmwal, standby)
    assert [key[1] for key in concerns(pmwal.check())] == ["left_slot"]
    finding = concerns(pmwal.check())[None, "left_slot", "warning"]
    assert f"former primary 127.0.0.1:{primary.port}" in finding["message"]
    primary.sql(re.search("SELECT .*;", finding["fix"])[0])
    assert concerns(pmwal.check()) == {}
    primary.kill()
    assert concerns(pmwal.check()) == {}


def test_check_looks_for_a_later_primary_by_itself(lab, primary):
    standby = primary.standby()
    pmwal = lab.synchronous_pmwal(primary, via=listing(primary, standby), primary_check_interval=0)
    assert concerns(pmwal.check()) == {}
    standby.promote()
    assert set(concerns(pmwal.check())) == {(None, "superseded", "critical")}


def test_a_command_runs_on_every_daemon_even_if_one_fails(lab, primary):
    a, b, c = stores = [lab.pmwal(None, name) for name in "abc"]
    first, second = (primary.switch_wal() for _ in range(2))
    a.run("archive-push", *servers(stores), primary.wal_file(first))
    a.run("user", "add", "operator", *servers(stores), stdin="secret\n")
    assert a.run("user", "list", *servers(stores)).stdout.count("operator") == 3
    assert a.run("slot", "list", *servers(stores)).stdout.count("KEEPS FROM") == 3

    a.stop()
    for command in (["archive-push", primary.wal_file(second)], ["user", "remove", "operator"]):
        result = a.run(*command, *servers(stores), check=False)
        assert result.returncode == 1 and f"error: {a.directory}:5480: " in result.stderr
    assert all("operator" not in store.command("user list").stdout for store in (b, c))
    listed = a.run("list", "--json", *servers(stores), check=False)
    down, *up = json.loads(listed.stdout)["daemons"]
    assert listed.returncode == 1 and down["error"] and down["report"] is None
    assert [each["report"]["files"] for each in up] == [2, 2]

    a.run("archive-cleanup", second, *servers([b, c]))
    assert not b.archived(first) and not c.archived(first)
    a.run("verify", *servers([b, c]))
    damage(c.archived(second), 100)
    verified = a.run("verify", "--json", *servers([c, b]), check=False)
    wholes = [each["report"]["whole"] for each in json.loads(verified.stdout)["daemons"]]
    assert verified.returncode == 1 and wholes == [False, True]
