"""Metrics, the health endpoint, and the alert rules and dashboard that rest on them."""

import json
import re
import socket
import subprocess
from pathlib import Path

import pytest
import yaml

from harness import system, wait_until
from harness.checks import finish_segment
from harness.metrics import fetch, scrape

CONF = system.REPOSITORY / "conf"
ALERT_TESTS = Path(__file__).with_name("alerts_test.yml")
RULES = yaml.safe_load((CONF / "alerts.yml").read_text())["groups"][0]["rules"]


def promtool(*arguments, stdin=""):
    result = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def watched(lab, primary):
    return lab.synchronous_pmwal(primary, metrics_listen=f"127.0.0.1:{system.free_port()}")


def test_metrics_follow_the_work(primary, watched):
    before = scrape(watched)
    for _ in range(20):
        primary.commit()
    finish_segment(watched, primary)
    primary.commit()
    end = primary.flush_lsn()
    watched.wait_for_ack(end)
    after = scrape(watched)

    assert after["pmwal_acked_lsn_bytes"] == after["pmwal_durable_lsn_bytes"] >= end
    assert after["pmwal_lag_bytes"] == after["pmwal_problems"] == 0
    assert after['pmwal_state{state="streaming"}'] == after["pmwal_power_safe"] == 1
    assert after["pmwal_archive_size_bytes"] == after["pmwal_archive_files"] * 2**20 > 0
    assert after["pmwal_acks_total"] >= before["pmwal_acks_total"] + 20
    for name in ("pmwal_ack_duration_seconds", "pmwal_persist_duration_seconds"):
        buckets = [count for series, count in after.items() if series.startswith(f"{name}_bucket")]
        assert buckets == sorted(buckets)
        assert buckets[-1] == after[f"{name}_count"] >= before[f"{name}_count"] + 20
        assert 0 < after[f"{name}_sum"] < 600


def test_health_fails_while_the_primary_is_away(primary, watched):
    assert fetch(watched, "/health") == (200, "streaming\n")
    primary.stop()
    wait_until(lambda: fetch(watched, "/health")[0] == 503, "ill health")
    assert scrape(watched)['pmwal_state{state="streaming"}'] == 0
    primary.start()
    wait_until(lambda: fetch(watched, "/health")[0] == 200, "health")
    assert scrape(watched)["pmwal_connections_total"] >= 2


def test_other_requests_are_refused_and_a_stalled_one_blocks_none(lab):
    port = system.free_port()
    pmwal = lab.pmwal(metrics_listen=f"localhost:{port}")
    with socket.create_connection(("127.0.0.1", port)) as stalled:
        stalled.sendall(b"GET /met")
        assert fetch(pmwal, "/other")[0] == 404
        assert fetch(pmwal, "/metrics", "POST")[0] == 405
        assert fetch(pmwal, "/health") == (200, "archiving\n")

    second = lab.pmwal(start=False, metrics_listen=f"localhost:{port}")
    result = second.command("run", check=False)
    assert result.returncode == 1 and "Address already in use" in result.stderr


def test_prometheus_accepts_the_page_whatever_consumers_are_called(lab, primary, watched):
    conninfo = rf"host={watched.directory} port=5480 application_name='a \\ \"b\"'"
    for name in ("one", "two"):
        lab.spawn(name, primary.bindir / "pg_receivewal", "-d", conninfo, "-D", lab.directory(name))
    wait_until(lambda: scrape(watched)["pmwal_consumers"] == 2, "two consumers")
    assert r'pmwal_consumer_lag_bytes{application_name="a \\ \"b\""}' in scrape(watched)
    promtool("check", "metrics", stdin=fetch(watched, "/metrics")[1])


def test_each_alert_fires_when_it_should():
    promtool("test", "rules", ALERT_TESTS)
    tested = re.findall(r'alertname="(\w+)"', ALERT_TESTS.read_text())
    assert tested == [rule["alert"] for rule in RULES]


def test_the_alerts_and_the_dashboard_query_real_metrics(lab):
    pmwal = lab.pmwal(metrics_listen=f"127.0.0.1:{system.free_port()}")
    types = re.findall(r"# TYPE (\w+) (\w+)", fetch(pmwal, "/metrics")[1])
    real = {name + "_bucket" * (kind == "histogram") for name, kind in types}
    dashboard = (CONF / "dashboard.json").read_text()
    used = set(re.findall(r"pmwal_\w+", dashboard + json.dumps(RULES)))
    assert used and used <= real

    panels = json.loads(dashboard)["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    rules = [{"record": "q", "expr": query.replace("$__rate_interval", "1m")} for query in queries]
    as_rules = lab.file("queries.yml", json.dumps({"groups": [{"name": "q", "rules": rules}]}))
    promtool("check", "rules", "--lint=none", as_rules)
