"""The daemon looks at the servers of primary_conninfo, beside the stream."""

import json
import socket

import pytest

from harness import wait_until
from harness.failover import listing

OFTEN = {"primary_check_interval": "100ms"}
RULE = "ANY 1 (pmwal, other)"


def rule_of(pmwal):
    return pmwal.status()["synchronous_standby_names"]


@pytest.mark.versions
@pytest.mark.parametrize("end", ["stop", "kill"])
def test_the_rule_outlives_the_primary_and_the_daemon(lab, primary, end):
    primary.sql("CREATE ROLE streamer LOGIN REPLICATION")
    primary.require_standby(RULE)
    pmwal = lab.pmwal(f"{primary.conninfo} user=streamer", primary_check_interval="60s")
    pmwal.wait_for_rule(RULE)
    primary.commit("under that rule")
    primary.kill()
    getattr(pmwal, end)()
    assert rule_of(pmwal) == RULE
    pmwal.configure(**OFTEN, log_level="debug").start()
    pmwal.wait_for_log("could not look at a server")
    assert rule_of(pmwal) == RULE


def test_a_new_rule_replaces_the_old_and_one_too_long_to_store_is_unknown(lab, primary):
    pmwal = lab.pmwal(primary, **OFTEN)
    too_long = ", ".join(["pmwal", *(f"standby_{number}" for number in range(50))])
    for rule, known in [(RULE, RULE), (too_long, ""), ("pmwal", "pmwal"), ("", "")]:
        primary.require_standby(rule)
        pmwal.wait_for_rule(known)


def test_looking_writes_nothing_and_logs_nothing_while_nothing_changes(lab, primary):
    primary.require_standby(RULE)
    pmwal = lab.pmwal(primary, **OFTEN)
    pmwal.wait_for_rule(RULE)
    pmwal.wait_for_log("has no spare")
    control = pmwal.directory / "pmwal" / "control"
    before = control.stat().st_mtime_ns, pmwal.log
    primary.commit()
    looks = primary.log.count("IDENTIFY_SYSTEM")
    wait_until(lambda: primary.log.count("IDENTIFY_SYSTEM") > looks + 3, "more looks")
    assert (control.stat().st_mtime_ns, pmwal.log) == before


def test_wal_from_a_primary_that_cannot_be_asked_makes_the_rule_unknown(lab, primary):
    primary.sql("CREATE ROLE streamer LOGIN REPLICATION")
    primary.require_standby(RULE)
    pmwal = lab.pmwal(f"{primary.conninfo} user=streamer", **OFTEN)
    pmwal.wait_for_rule(RULE)
    primary.sql("ALTER ROLE streamer NOLOGIN")
    wait_until(lambda: primary.commit() or not rule_of(pmwal), "the rule to be unknown")
    primary.sql("ALTER ROLE streamer LOGIN")
    pmwal.wait_for_rule(RULE)


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_wal_that_a_daemon_took_without_looking_makes_the_rule_unknown(lab, primary, end):
    primary.require_standby(RULE)
    pmwal = lab.pmwal(primary)
    pmwal.wait_for_rule(RULE)
    getattr(pmwal, end)()
    primary.require_standby("pmwal")
    pmwal.configure(primary_check_interval=0).start()
    wait_until(lambda: primary.commit() or not rule_of(pmwal), "the rule to be unknown")
    pmwal.kill()
    assert rule_of(pmwal) == ""


def test_a_change_while_the_daemon_is_not_streaming_makes_the_rule_unknown(lab, primary):
    primary.require_standby(RULE)
    pmwal = lab.pmwal(primary, **OFTEN)
    pmwal.wait_for_rule(RULE)
    pmwal.command("fence")
    assert rule_of(pmwal) == RULE
    primary.require_standby("other")
    pmwal.wait_for_rule("")


def test_a_listed_primary_on_a_later_timeline_is_reported_until_pmwal_follows_it(lab, primary):
    standby = primary.standby(synchronous_standby_names=RULE)
    pmwal = lab.synchronous_pmwal(primary, via=listing(primary, standby), **OFTEN)
    pmwal.wait_for_rule("pmwal")
    assert pmwal.status()["problems"] == []

    standby.promote()
    problem = pmwal.wait_for_problem(f":{standby.port} is a primary on timeline 2")
    assert f"still follows 127.0.0.1:{primary.port} on timeline 1" in problem
    assert rule_of(pmwal) == "pmwal"
    check = pmwal.command("check", "--json", check=False)
    found = [f for f in json.loads(check.stdout)["findings"] if f["check"] == "superseded"]
    assert check.returncode == 2 and [finding["level"] for finding in found] == ["critical"]

    pmwal.command("fence")
    pmwal.wait_for_streaming(timeline=2)
    pmwal.wait_for_status(lambda now: "is a primary on" not in str(now["problems"]), "the end")
    pmwal.wait_for_rule(RULE)


def test_a_host_that_hangs_holds_up_neither_commits_nor_a_stop(lab, primary):
    silent = lab.proxy(primary)
    silent.stall()
    conninfo = f"{listing(primary, silent)} connect_timeout=3600"
    pmwal = lab.synchronous_pmwal(primary, via=conninfo)
    wait_until(lambda: silent.connections, "a look at the host that hangs")
    primary.commit()
    pmwal.stop()


def test_a_look_at_a_host_that_hangs_does_not_delay_a_new_connections_rule(lab, primary):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ports = f"{primary.port},{silent.getsockname()[1]}"
        hosts = f"host=127.0.0.1,127.0.0.1 port={ports} connect_timeout=3600"
        pmwal = lab.pmwal(f"{primary.conninfo} {hosts}")
        look, _ = silent.accept()
    with look:
        primary.require_standby(RULE)
        primary.sql("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots")
        pmwal.wait_for_rule(RULE)
