"""A daemon that missed a failover learns of it from its peers."""

import shutil

import pytest

from harness import MIB
from harness.checks import catch_up, restored_notes
from harness.failover import QUORUM, promote_with
from harness.healing import (
    alone,
    daemon,
    names_of,
    obstacle,
    remove_old_wal,
    settled,
)


@pytest.fixture
def primary(lab):
    """It keeps no WAL but for its slots."""
    return lab.postgres(min_wal_size="2MB")


@pytest.fixture
def trio(lab, primary):
    daemons = [daemon(lab, primary, name) for name in "abc"]
    primary.require_standby(QUORUM)
    for pmwal in daemons:
        pmwal.reload(peers=names_of(*(other for other in daemons if other is not pmwal)))
        pmwal.wait_for_rule()
    return daemons


def promote(standby, *daemons):
    promote_with(daemons, standby, "--quorum", QUORUM)


def test_a_daemon_that_missed_a_failover_finds_the_new_primary_and_fills_its_gap(primary, trio):
    a, b, c = trio
    backup = primary.base_backup()
    standby = primary.standby(min_wal_size="2MB")
    c.stop()
    primary.write_wal(3 * MIB)
    primary.commit("on timeline 1")
    primary.kill()
    promote(standby, a, b, c)
    standby.commit("on timeline 2")
    remove_old_wal(standby, a, b)

    c.start().wait_for_streaming(timeline=2)
    assert "so pmwal follows its primary" in c.log
    assert "fetching WAL that the primary has removed" in c.log
    catch_up(c.restart(), standby)
    assert restored_notes(backup, alone(c)) == ["on timeline 1", "on timeline 2"]


def test_a_peer_that_followed_a_promoted_copy_leads_no_daemon_away(primary, trio):
    a, b, c = trio
    clone = primary.standby("clone")
    primary.commit("shared")
    clone.wait_for_replay(catch_up(a, primary))
    a.stop()
    clone.promote()
    primary.commit("acknowledged by b and c")
    a.configure(primary_conninfo=clone.conninfo).start().wait_for_streaming(timeline=2)

    b.reload()
    obstacle(b, "not following peer.*still streaming")
    primary.stop()
    obstacle(b, "not following peer.*has WAL that the other timeline lacks")
    primary.start().commit("still the primary")
    assert [pmwal.status()["timeline"] for pmwal in (b, c)] == [1, 1]


@pytest.mark.parametrize("by", ["promote", "hand"])
def test_a_daemon_left_with_the_old_primary_follows_and_its_tail_is_no_loss(primary, trio, by):
    a, b, c = trio
    standby = primary.standby()
    primary.commit("acknowledged")
    for pmwal in trio:
        standby.wait_for_replay(catch_up(pmwal, primary))
    c.stop()
    if by == "promote":
        promote(standby, a, b, c)
        b.stop()
    else:
        a.stop()
        b.stop()
        standby.promote().require_standby(QUORUM)
        for pmwal in (a, b):
            pmwal.configure(primary_conninfo=standby.conninfo).start().wait_for_streaming(2)
    tail = primary.write_wal(200_000)
    # The old primary's archive_command may still run, and a push acknowledges no commit.
    a.push(primary.wal_file(primary.switch_wal()))
    c.configure(peers=None).start().wait_for_ack(tail)

    c.reload(peers=names_of(a, b))
    c.wait_for_streaming(timeline=2)
    if by != "promote":
        assert [loss["kind"] for loss in c.status()["losses"]] == ["abandoned"]
        promote(standby, a, b)
        c.reload()
    c.wait_for_log("is no loss")
    assert c.status()["losses"] == []


def test_a_promise_to_another_standby_excuses_no_tail(primary, trio):
    a, b, c = trio
    promised, lagging = primary.standby("promised"), primary.standby("lagging")
    lagging.wait_for_replay(catch_up(b, primary))
    b.stop()
    lagging.stop()
    primary.commit("acknowledged by a and c")
    primary.kill()
    b.start()
    promote_with(trio, promised, "--no-promote", "--quorum", QUORUM)
    promised.kill()
    lagging.configure(primary_conninfo="").start().promote().require_standby(QUORUM)
    for pmwal in (b, a, c):
        pmwal.restart(primary_conninfo=lagging.conninfo).wait_for_streaming(2)
    lagging.commit("on timeline 2")

    c.reload()
    assert settled(c)["usable_peers"] == 2
    assert [loss["kind"] for loss in c.status()["losses"]] == ["abandoned"]


@pytest.mark.parametrize("other", ["has it too", "was replaced"])
def test_a_tail_that_a_quorum_acknowledged_stays_a_loss(primary, trio, other):
    a, b, c = trio
    standby = primary.standby()
    standby.wait_for_replay(catch_up(a, primary))
    a.stop()
    standby.promote().require_standby(QUORUM)
    primary.commit("acknowledged by b and c")
    primary.kill()
    b.stop()
    c.stop()
    if other == "was replaced":
        shutil.rmtree(b.directory)
    for pmwal in trio:
        pmwal.configure(primary_conninfo=standby.conninfo).start().wait_for_streaming(2)
        pmwal.wait_for_rule()
    standby.commit("on timeline 2")

    c.reload()
    assert settled(c)["usable_peers"] == 2
    assert [loss["kind"] for loss in c.status()["losses"]] == ["abandoned"]
