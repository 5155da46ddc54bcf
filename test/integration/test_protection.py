"""The daemon knows whether commits are protected, and `check` says all that `status` does."""

import json
import re
import shlex
import subprocess

import pytest

from harness import system, wait_until
from harness.metrics import scrape
from harness.report import check
from harness.wire import Wire

OFTEN = {"primary_check_interval": "100ms"}


def wait_for_protection(pmwal, warning, **metrics):
    """Waits for exactly this warning, or for none, and then compares the metrics."""

    def reached(now):
        found = [bool(re.search(warning or "", text)) for text in now["warnings"]]
        return now["protection"] and found == [True] * bool(warning)

    pmwal.wait_for_status(reached, warning or "no warning")
    wait_until(
        lambda: {name: scrape(pmwal).get(f"pmwal_{name}") for name in metrics} == metrics,
        f"the metrics {metrics}",
    )


@pytest.fixture
def watched(lab, primary):
    """Its role may see no more of pg_stat_replication than the names."""
    primary.sql("CREATE ROLE streamer LOGIN REPLICATION")
    address = f"127.0.0.1:{system.free_port()}"
    return lab.pmwal(f"{primary.conninfo} user=streamer", metrics_listen=address, **OFTEN)


@pytest.mark.versions
def test_status_and_the_metrics_follow_the_rule(lab, primary, watched):
    wait_for_protection(watched, "not protected.*is ''", synchronous=0, potential=0)
    assert re.search("(?m)^Synchronous +no$", watched.command("status").stdout)
    primary.configure(synchronous_standby_names="PMWAL")
    wait_for_protection(watched, None, synchronous=1, quorum_listed=1)
    primary.configure(synchronous_commit="local")
    wait_for_protection(watched, "synchronous_commit is local", synchronous=0)

    primary.configure(synchronous_commit="on", synchronous_standby_names="other, pmwal")
    wait_for_protection(watched, "no spare", synchronous=1, quorum_streaming=1, quorum_listed=2)
    other = lab.pmwal(f"{primary.conninfo} application_name=other", slot="other", **OFTEN)
    wait_for_protection(watched, "only potential", synchronous=0, potential=1)
    other.wait_for_status(lambda now: (now["protection"] or {}).get("synchronous"), "its name")
    assert other.status()["application_name"] == "other"
    primary.wait_for_synchronous("other")
    assert 'commits wait for "other"' in other.command("check", check=False).stdout
    primary.configure(synchronous_standby_names="ANY 1 (other, pmwal)")
    wait_for_protection(watched, None, synchronous=1, quorum_needed=1, quorum_streaming=2)
    primary.configure(synchronous_standby_names="ANY 2 (*)")
    wait_for_protection(watched, "no spare", quorum_streaming=2)
    other.stop()
    wait_for_protection(watched, "commits wait", quorum_needed=2, quorum_streaming=1)
    assert check(watched)["quorum"][0]["level"] == "critical"

    primary.add_hba_rule("host all streamer 127.0.0.1/32 reject")
    wait_for_protection(watched, "could not count.*pg_hba", synchronous=1, quorum_needed=None)
    primary.kill()
    watched.wait_for_problem()
    watched.wait_for_status(lambda now: not now["protection"] and not now["warnings"], "doubt")
    assert "pmwal_synchronous" not in scrape(watched)


def test_the_watch_goes_on_when_a_reload_spells_the_host_differently(primary, watched):
    primary.configure(synchronous_standby_names="pmwal")
    wait_for_protection(watched, None, synchronous=1)
    watched.reload(primary_conninfo=f"host=127.1 port={primary.port} user=streamer")
    primary.configure(synchronous_standby_names="ANY 2 (pmwal, other)")
    wait_for_protection(watched, "commits wait", quorum_needed=2, quorum_streaming=1)


def reload_commands(lab, unit):
    """What the unit runs before its signal, with the test's directory and user."""
    text = (system.REPOSITORY / "systemd" / unit).read_text()
    for old, new in [("/etc/pmwal", lab.root / "etc"), ("/run/pmwal", lab.root / "run")]:
        text = text.replace(old, str(new))
    text = re.sub("%[iN]", "pmwal", text).replace("$$", "$")
    text = text.replace("-o pmwal", f"-o {lab.root.stat().st_uid}")
    variable, value = re.search("(?m)^Environment=(.*)=(.*)", text).groups()
    return shlex.split(re.search(r"(?m)^ExecReload=\+(.*)", text)[1]), {variable: value}


@pytest.mark.parametrize("unit", [None, "pmwal.service", "pmwal@.service"])
def test_a_reload_takes_a_new_password_which_check_does_not_need(lab, primary, unit):
    primary.sql("CREATE ROLE guarded LOGIN REPLICATION")
    pmwal = lab.pmwal(f"{primary.conninfo} user=guarded", start=False, **OFTEN)
    hand_over = ["true"]
    if unit:
        hand_over, variables = reload_commands(lab, unit)
        pmwal.env |= variables | {"CREDENTIALS_DIRECTORY": str(lab.directory("credentials"))}
        lab.file("credentials/pgpass", "none")
        lab.directory("etc")
        subprocess.run(hand_over, check=True)  # there is no file yet
    pmwal.start().wait_for_streaming()
    primary.make_synchronous()
    pmwal.env = lab.env | {"PGPASSFILE": str(lab.root / "absent")}  # for the commands
    primary.add_hba_rule("host all,replication guarded 127.0.0.1/32 md5")

    for password in ("first", "second"):
        primary.sql(f"ALTER ROLE guarded PASSWORD '{password}'")
        status = pmwal.wait_for_status(lambda now: now["cannot_reconnect"], "a warning")
        assert "password" in status["warnings"][0] and status["state"] == "streaming"
        assert "next reconnect" in check(pmwal)["connection"][0]["message"]
        lab.file("etc/pmwal.pgpass" if unit else "store.pgpass", f"*:*:*:guarded:{password}\n")
        subprocess.run(hand_over, check=True)
        pmwal.reload()
        assert check(pmwal) == {}
        pmwal.wait_for_status(lambda now: not now["warnings"], "no warning")
    primary.sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_replication WHERE application_name = 'pmwal'"
    )
    pmwal.wait_for_status(lambda now: now["counters"]["connections"] > 1, "a new connection")
    primary.commit("acknowledged")


def test_check_gives_any_account_all_that_status_has(lab, primary):
    primary.sql("CREATE ROLE guarded LOGIN REPLICATION PASSWORD 's3cret'")
    primary.add_hba_rule("host all,replication guarded 127.0.0.1/32 md5")
    conninfo = f"{primary.conninfo} user=guarded password=s3cret"
    port = system.free_port()
    pmwal = lab.synchronous_pmwal(primary, via=conninfo, listen_addresses="127.0.0.1", port=port)
    pmwal.reload(ring_size="16MB")
    for role in ("read", "push"):
        server = f"host=127.0.0.1 port={port} user={role} password=word"
        pmwal.run("user", "add", role, "--roles", role, "--server", pmwal.conninfo, stdin="word\n")
        result = pmwal.run("check", "--json", "--server", server, check=False)
        found = json.loads(result.stdout)["findings"]
        concerns = [each["message"] for each in found if each["level"] not in ("ok", "note")]
        assert concerns == ["these changed settings need a restart: ring_size"]
        assert result.returncode == 1 and 'commits wait for \\"pmwal' in result.stdout


def test_the_daemon_keeps_a_password_in_patronis_hook_to_itself(primary, pmwal):
    hook = "pmwal promote --no-promote --server 'password=s3cret'"
    config = {"postgresql": {"pre_promote": hook}, "slots": {"pmwal": None}, "other": "s3cret"}
    system.write_file(primary.data / "patroni.dynamic.json", json.dumps(config))
    with primary.session() as patroni:
        patroni.sql("SET application_name = 'Patroni'")
        assert "Patroni runs pmwal's hook" in pmwal.command("check", check=False).stdout
        assert check(pmwal) == {}
        replies = Wire(pmwal).login().examine()
    assert b"--no-promote" in replies and b"s3cret" not in replies


def test_a_check_of_a_primary_that_hangs_holds_up_neither_others_nor_a_stop(lab, primary):
    proxy = lab.proxy(primary)
    pmwal = lab.pmwal(proxy, primary_timeout="1h", primary_check_interval=0)
    pmwal.wait_for_streaming()
    proxy.stall()
    before = proxy.connections
    lab.spawn("check", pmwal.program, "check", "-c", pmwal.config_path)
    wait_until(lambda: proxy.connections > before, "the daemon to ask the primary")
    pmwal.reload(primary_timeout="100ms")
    assert pmwal.command("check", check=False).returncode != 0
    pmwal.stop()
