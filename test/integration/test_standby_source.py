"""A daemon that streams from a standby: no commit waits for it."""

import pytest

from harness import wait_until
from harness.checks import catch_up
from harness.failover import (
    QUORUM,
    REWINDABLE,
    fail_over_in_a_quorum,
    promote_with,
    servers,
    start_quorum,
)
from harness.healing import daemon, names_of, settled
from harness.report import concerns

SLOTS = "SELECT slot_name FROM pg_replication_slots"


@pytest.fixture
def primary(lab):
    return lab.postgres(wal_keep_size="64MB", **REWINDABLE)


def wait_for_source(pmwal, server, timeline):
    def reached(now):
        return now["primary"].endswith(f":{server.port}") and now["timeline"] == timeline

    return pmwal.wait_for_status(reached, f"timeline {timeline} from {server.name}")


def wait_for_rule(pmwal, rule=QUORUM):
    pmwal.reload()  # to look at the primary now
    pmwal.wait_for_rule(rule)


@pytest.fixture
def returned(lab, primary):
    """c missed a failover, and finds a standby at the only address that it knows."""
    (a, b, c), new = fail_over_in_a_quorum(lab, primary)
    primary.kill()
    a.run("rejoin", "--data", primary.data, *servers([a, b]))
    primary.launch().wait_until_up()
    primary.wait_for_replay(new.flush_lsn())
    wait_for_source(c.start(), primary, timeline=2)
    wait_for_rule(a)
    return (a, b, c), new


@pytest.mark.parametrize("conninfo", ["as it was", "corrected"])
def test_a_member_leaves_the_standby_for_its_peers_primary(primary, returned, conninfo):
    (a, b, c), new = returned
    assert primary.value(SLOTS) == "c"
    source = new if conninfo == "corrected" else primary
    c.reload(peers=names_of(a, b), primary_conninfo=source.conninfo)
    assert not wait_for_source(c, new, timeline=2)["from_standby"]
    assert c.quorum_status()["quorum"]["may_fail"] == 1
    wait_until(lambda: primary.sql(SLOTS) == [], "the slot on the standby to go")

    a.stop()
    new.commit("acknowledged by b and c")
    wait_for_source(c.restart(), new, timeline=2)


def test_it_is_not_counted_until_promote_is_run_again(primary, returned):
    (a, b, c), new = returned
    assert c.status()["from_standby"] and not a.status()["from_standby"]
    c.configure(peers=names_of(a, b))  # for the commands: the daemon is not reloaded
    a.configure(peers=names_of(b, c))
    for asked in (a, c):
        text = asked.command("status").stdout
        assert "2 known to stream, so no more may fail" in text
        assert "streaming from a standby, timeline 2" in text
        report = asked.check()
        found = concerns(report)
        assert report["quorum"]["may_fail"] == 0 and report["level"] == "warning", found
        assert f"{primary.port}, which is a standby" in found["c", "source", "warning"]["message"]
        assert (None, "quorum", "warning") in found
    assert (None, "source", "critical") in concerns(c.check("--no-peers"))

    promote_with([a, b, c], new)
    wait_for_source(c, new, timeline=2)
    assert a.quorum_status()["quorum"]["may_fail"] == 1


def test_rejoin_takes_the_primary_from_another_daemon(primary, returned):
    (a, b, c), new = returned
    spare = new.standby("spare")
    c.wait_for_ack(new.write_wal(1000))
    primary.stop()
    wait_for_source(c.restart(primary_conninfo=spare.conninfo), spare, timeline=2)
    a.run("rejoin", "--data", primary.data, *servers([c, a, b]))
    settings = (primary.data / "postgresql.auto.conf").read_text()
    assert str(new.port) in settings and str(spare.port) not in settings


@pytest.mark.parametrize(("name", "rule"), [("far", QUORUM), ("far", "ANY 2 (*)"), ("b", QUORUM)])
def test_a_daemon_that_is_no_member_stays_with_its_standby(lab, primary, name, rule):
    a, b, _ = start_quorum(lab, primary, rule=rule)
    standby = primary.standby()
    wait_for_rule(a, rule)
    far = lab.pmwal(standby, "far", slot="far", application_name=name)
    far.wait_for_ack(primary.write_wal(1000))
    far.reload(peers=names_of(a, b))
    assert settled(far)["usable_peers"] == 2
    assert wait_for_source(far, standby, timeline=1)["from_standby"]
    assert "follows its primary" not in far.log


def test_nor_does_a_failover_lead_it_away(lab, primary):
    a, b, _ = trio = start_quorum(lab, primary)
    standby, new = primary.standby(), primary.standby("new", synchronous_standby_names=QUORUM)
    far = daemon(lab, standby, "far")
    primary.commit("before")
    far.wait_for_ack(catch_up(a, primary))
    primary.stop()
    promote_with(trio, new)
    wait_for_rule(a)
    standby.stop()
    far.wait_for_state("connecting")
    far.reload(peers=names_of(a, b))
    assert settled(far)["usable_peers"] == 2
    assert "follows its primary" not in far.log

    standby.configure(primary_conninfo=new.conninfo).start()
    new.commit("after")
    wait_for_source(far, standby, timeline=2)


@pytest.mark.versions
def test_a_standby_can_stop_while_its_wal_ends_inside_a_record(lab, primary):
    primary.configure(wal_writer_delay="10s", bgwriter_delay="10s")
    standby = primary.standby()
    pmwal = daemon(lab, standby, "pmwal")
    with primary.session() as session:

        def ends_inside_a_record():
            # Until the commit, only whole pages and segments are flushed.
            session.sql("SELECT pg_logical_emit_message(true, 't', repeat('x', 2000000))")
            return standby.value("SELECT (pg_last_wal_receive_lsn() - '0/0') % 8192 = 0")

        session.sql("BEGIN")
        wait_until(ends_inside_a_record, "a part of a record")
        standby.configure(primary_conninfo="")
        standby.wait_for("SELECT count(*) = 0 FROM pg_stat_wal_receiver")
        end = int(standby.value("SELECT pg_last_wal_receive_lsn() - '0/0'"))
        pmwal.wait_for_received(end)
        standby.stop()
    assert pmwal.lsn("acked") <= pmwal.lsn("durable") <= end


def test_a_daemon_counts_once_its_standby_is_promoted(lab, primary):
    standby = primary.standby()
    pmwal = daemon(lab, standby, "pmwal")
    assert pmwal.status()["from_standby"]
    standby.promote().require_standby("pmwal")
    standby.commit("acknowledged")
    pmwal.wait_for_status(lambda now: not now["from_standby"], "the new role")
