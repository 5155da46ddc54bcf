"""WAL that a promotion leaves behind is a loss until it is accepted, unless no quorum had it."""

import pytest

from harness import MIB, free_port, parse_lsn
from harness.checks import finish_segment, skip_gap
from harness.metrics import scrape
from harness.wire import Wire


def lagging_standby(primary):
    """Returns it, with the position at which it stays."""
    standby = primary.standby(primary_conninfo="", wal_keep_size="1GB")
    return standby, parse_lsn(standby.restart().value("SELECT pg_last_wal_replay_lsn()"))


def follow(pmwal, server, no_quorum=None):
    if no_quorum:
        Wire(pmwal).login().quorum_end(*no_quorum)
    Wire(pmwal).login().follow("127.0.0.1", server.port)


def losses(pmwal):
    return [(loss["kind"], loss["timeline"]) for loss in pmwal.status()["losses"]]


@pytest.mark.parametrize("daemon", ["running", "stopped"])
def test_abandoned_commits_are_critical_and_kept_until_accepted(lab, primary, daemon):
    pmwal = lab.synchronous_pmwal(primary, metrics_listen=f"127.0.0.1:{free_port()}")
    standby, _ = lagging_standby(primary)
    primary.write_wal(2 * MIB)
    primary.commit("abandoned")
    primary.kill()
    pmwal.wait_for_state("connecting")
    end = pmwal.lsn("durable")
    pmwal.restart(primary_conninfo=standby.promote().conninfo).wait_for_streaming(timeline=2)
    standby.make_synchronous()
    standby.write_wal(5 * MIB)
    newest = finish_segment(pmwal, standby)
    pmwal.kill()
    assert losses(pmwal) == [("abandoned", 1)]

    (loss,) = pmwal.start().wait_for_streaming()["losses"]
    assert parse_lsn(loss["to_lsn"]) == end
    assert scrape(pmwal)["pmwal_abandoned_bytes"] == end - parse_lsn(loss["from_lsn"])
    check = pmwal.command("check", check=False)
    assert check.returncode == 2 and "recovery_target_timeline = 1" in check.stdout
    assert "pmwal restore --copy --timeline 1 " in check.stdout
    tail = primary.segment_name(end - MIB)
    pruned = pmwal.command("archive-cleanup", newest)
    assert "skip-gap" in pruned.stdout + pruned.stderr and pmwal.archived(tail)

    if daemon == "stopped":
        pmwal.stop()
    assert "new base backup" not in skip_gap(pmwal, "abandoned")
    assert pmwal.restart().wait_for_streaming()["problems"] == []
    assert scrape(pmwal)["pmwal_abandoned_bytes"] == 0
    pmwal.command("archive-cleanup", newest)
    assert not pmwal.archived(tail)


@pytest.mark.parametrize("told", ["before", "after"])
def test_a_tail_that_no_quorum_had_needs_no_operator(primary, pmwal, told):
    standby, position = lagging_standby(primary)
    primary.commit("on this daemon alone")
    pmwal.command("fence")
    if told == "before":
        follow(pmwal, standby, no_quorum=(1, position))
        pmwal.restart()
        standby.promote()
    else:
        follow(pmwal, standby.promote())
        pmwal.wait_for_problem("may hold acknowledged commits")
        follow(pmwal, standby, no_quorum=(1, position))
    assert pmwal.wait_for_streaming(timeline=2)["problems"] == []
    assert losses(pmwal.restart()) == []


@pytest.mark.parametrize("why", ["called off", "promoted too early", "another timeline"])
def test_a_failover_excuses_no_other_promotion(primary, pmwal, why):
    standby, position = lagging_standby(primary)
    primary.commit("acknowledged")
    pmwal.command("fence")
    if why == "called off":
        follow(pmwal, standby, no_quorum=(1, position))
        pmwal.command("unfence")
    elif why == "promoted too early":
        follow(pmwal, standby, no_quorum=(1, pmwal.lsn("durable")))
    else:
        follow(pmwal, standby, no_quorum=(2, position))
    primary.kill()
    standby.promote()
    pmwal.wait_for_streaming(timeline=2)
    assert losses(pmwal) == [("abandoned", 1)]
