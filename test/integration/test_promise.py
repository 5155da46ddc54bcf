"""Only one standby is promoted, and a promote that fails leaves everything as it was."""

import signal
import time

import pytest

from harness import MIB, system, wait_until
from harness.checks import assert_explains, assert_waits, catch_up, finish_segment
from harness.durability import Counters
from harness.failover import (
    QUORUM,
    assert_refused,
    assert_unchanged,
    promote,
    promote_with,
    servers,
    start_quorum,
)


def standbys_of(primary, daemons, rule):
    return [
        primary.standby(primary_conninfo=daemon.conninfo, synchronous_standby_names=rule)
        for daemon in daemons
    ]


def promote_until(lab, pmwal, standby, query, *flags):
    """Starts a promote, and holds it up just before the standby gets this query."""
    proxy = lab.proxy(standby)
    proxy.stall_before(query)
    arguments = ["-c", pmwal.config_path, "--standby", proxy.conninfo, *flags]
    command = lab.spawn("promote", pmwal.program, "promote", *arguments)
    wait_until(lambda: proxy.stalled, repr(query))
    return command, proxy


@pytest.mark.parametrize(("names", "rule"), [("abc", QUORUM), ("ab", "ANY 1 (a, b)")])
def test_of_two_promotions_at_once_exactly_one_happens(lab, primary, names, rule):
    daemons = start_quorum(lab, primary, names, rule)
    standbys = standbys_of(primary, daemons[:2], rule)
    primary.commit("old")
    primary.kill()
    # Both have passed every check before either fences.
    proxies = [lab.proxy(standby) for standby in standbys]
    commands = []
    for number, proxy in enumerate(proxies):
        proxy.stall_before(b"pg_create_physical_replication_slot")
        arguments = ["promote", "--standby", proxy.conninfo, *servers(daemons)]
        commands.append(lab.spawn(f"promote-{number}", daemons[0].program, *arguments))
    wait_until(lambda: all(proxy.stalled for proxy in proxies), "both checks")
    for proxy in proxies:
        proxy.resume()

    codes = [command.wait() for command in commands]
    assert sorted(codes) == [0, 1]
    winner, loser = standbys[codes.index(0)], standbys[codes.index(1)]
    winner.commit("new")
    assert winner.notes() == ["old", "new"] and loser.value("SELECT pg_is_in_recovery()")
    assert_unchanged([], loser)


def test_a_promise_bars_another_standby_across_restarts_until_it_is_called_off(primary, pmwal):
    first, second = standbys_of(primary, [pmwal, pmwal], "pmwal")
    assert "may be promoted" in promote(pmwal, first, "--no-promote").stdout
    pmwal.kill()
    pmwal.start()
    first.restart()
    result = promote(pmwal, second, check=False)
    assert_refused(result, f"agreed to the promotion of 127.0.0.1:{first.port}", second)
    promote(pmwal, first, "--no-promote")

    pmwal.command("unfence")
    promote(pmwal, second)
    second.commit()


@pytest.mark.versions
def test_no_promote_leaves_only_the_promotion_to_do(lab, primary):
    old = lab.proxy(primary)
    pmwal = lab.synchronous_pmwal(primary, old)
    standby = primary.standby(primary_conninfo="", synchronous_standby_names="pmwal")
    primary.commit("only in pmwal")
    old.stall()

    promote(pmwal, standby, "--no-promote")
    assert standby.value("SELECT pg_is_in_recovery()") and standby.notes() == ["only in pmwal"]
    assert "primary_" not in (standby.data / "postgresql.auto.conf").read_text()
    standby.promote().commit("new")
    pmwal.restart()
    standby.commit("after a restart")


@pytest.mark.parametrize("fenced_by_hand", [None, "before", "meanwhile"])
def test_a_promote_that_fails_after_the_fence_lifts_only_its_own(
    lab, primary, pmwal, fenced_by_hand
):
    standby = primary.standby(primary_conninfo="")
    primary.commit()
    if fenced_by_hand == "before":
        pmwal.command("fence")
    command, proxy = promote_until(lab, pmwal, standby, b"SHOW wal_level")
    waiting = primary.begin_commit()
    assert_waits(waiting)
    if fenced_by_hand == "meanwhile":
        pmwal.command("fence")
    command.send_signal(signal.SIGTERM)
    proxy.resume()

    assert command.wait() == 1 and standby.value("SELECT pg_is_in_recovery()")
    if fenced_by_hand:
        assert_waits(waiting)
        pmwal.command("unfence")
    waiting.result()
    assert_unchanged([pmwal], standby)


def test_a_standby_that_hangs_is_given_up_within_the_timeout(lab, primary, pmwal):
    standby = primary.standby()
    command, proxy = promote_until(lab, pmwal, standby, b"SHOW wal_level", "--timeout", "2")
    wait_until(lambda: "Lifted the fence" in lab.logs()["promote.log"], "the withdrawal")
    proxy.resume()
    assert command.wait() == 1
    assert_unchanged([pmwal], standby)
    assert "the standby did not answer within --timeout" in lab.logs()["promote.log"]
    primary.commit("the fence is lifted")


def test_a_promotion_may_outlast_the_daemons_client_timeout(lab, primary):
    pmwal = lab.synchronous_pmwal(primary, client_timeout="1s")
    standby = primary.standby(synchronous_standby_names="pmwal")
    command, proxy = promote_until(lab, pmwal, standby, b"pg_promote")
    time.sleep(2)
    proxy.resume()
    assert command.wait() == 0
    standby.commit()


def test_a_standby_that_receives_but_does_not_replay_is_given_up(primary, pmwal):
    standby = primary.standby().configure(recovery_min_apply_delay="1h")
    with Counters(primary.conninfo, clients=1) as counters:
        result = promote(pmwal, standby, "--timeout", "1", check=False)
        assert_refused(result, "the standby has stopped at", standby)
        counters.wait_for_commits(1)


def test_a_standby_past_the_switchpoint_is_refused_before_the_fence(primary, pmwal):
    (first,) = standbys_of(primary, [pmwal], "pmwal")
    second = primary.standby("second")
    promote(pmwal, first)
    second.wait_for_replay(primary.write_wal(1000))

    assert_refused(promote(pmwal, second, check=False), "can never catch up", second)
    assert "fenced timeline 2" not in pmwal.log
    first.commit()


def test_a_standby_that_is_too_stale_is_refused_before_the_fence(primary, pmwal):
    standby = primary.standby(primary_conninfo="")
    primary.write_wal(3 * MIB)
    pmwal.command("archive-cleanup", finish_segment(pmwal, primary))

    result = promote(pmwal, standby, "--timeout", "2", check=False)
    assert_refused(result, "No daemon has a sound", standby)
    assert "fenced timeline" not in pmwal.log
    assert_unchanged([pmwal], standby)


@pytest.mark.versions
def test_promote_warns_that_logical_slots_will_be_lost(lab):
    primary = lab.postgres(wal_level="logical", wal_keep_size="1GB")
    pmwal = lab.synchronous_pmwal(primary)
    standby = primary.standby(wal_level="logical")
    catch_up(pmwal, primary)
    assert "logical slots will be lost" in promote(pmwal, standby).stdout


def test_promote_warns_if_those_who_agree_are_no_majority(lab, primary):
    rule = "ANY 2 (a, b)"
    a, _ = start_quorum(lab, primary, "ab", rule)
    (standby,) = standbys_of(primary, [a], rule)
    assert (
        "1 of 2 synchronous standbys have not agreed" in promote(a, standby, "--no-promote").stdout
    )


def test_a_failover_that_is_called_off_leaves_the_daemon_with_its_primary(primary, pmwal):
    """That primary is known only from an earlier failover, and the standby later becomes a copy."""
    current, candidate = standbys_of(primary, [pmwal, pmwal], "pmwal")
    promote(pmwal, current)
    promote(pmwal, candidate, "--no-promote")
    pmwal.command("unfence")
    current.commit("called off")

    candidate.promote()
    current.restart().commit("restarted")
    assert pmwal.status()["timeline"] == 2


def test_a_promotion_that_a_crash_cut_short_can_be_finished(lab, primary, pmwal):
    # PostgreSQL asks for the old timeline's history once it has removed standby.signal.
    hanging = lab.root / "hanging"
    hang = f"test -e standby.signal || {{ touch {hanging}; sleep 600; }}; exit 1"
    standby = primary.standby(restore_command=hang, synchronous_standby_names="pmwal")
    primary.commit("kept")
    command = [pmwal.program, "promote", "-c", pmwal.config_path, "--standby", standby.conninfo]
    first = lab.spawn("promote", *command)
    wait_until(hanging.exists, "the promotion to begin")
    standby.kill()
    assert first.wait() == 1

    standby.configure(restore_command=pmwal.restore_command()).start()
    standby.wait_for("SELECT NOT pg_is_in_recovery()")
    assert_explains(promote(pmwal, standby, check=False).stderr, "promotion was cut short")
    standby.stop("immediate")
    promote(pmwal, standby.start_standby())
    standby.commit("new")
    assert standby.notes() == ["kept", "new"]


@pytest.mark.parametrize("holders", [1, 2])
def test_wal_that_the_standby_cannot_reach_stops_a_failover_only_if_a_quorum_has_it(
    lab, primary, holders
):
    daemons = start_quorum(lab, primary)
    (standby,) = standbys_of(primary, daemons[2:], QUORUM)
    primary.commit("everywhere")
    behind = daemons[holders:]
    for daemon in behind:
        catch_up(daemon, primary)
        daemon.stop()
    commit = primary.begin_commit("out of reach")
    assert commit.returns_within(10 if holders == 2 else 0.5) == (holders == 2)
    catch_up(daemons[0], primary)
    primary.kill()
    for daemon in behind:
        daemon.start()
    nowhere = f"host=127.0.0.1 port={system.free_port()}"
    sources = [nowhere] * holders + [daemon.conninfo for daemon in behind]
    flags = [word for source in sources for word in ("--source", source)]

    result = promote_with(daemons, standby, *flags, "--timeout", "3", check=False)
    if holders == 2:
        assert_refused(result, "the standby has stopped at", standby)
    else:
        assert result.returncode == 0 and 'Leaving out daemon "a"' in result.stdout, result.stderr
        standby.commit("after")
        assert standby.notes() == ["everywhere", "after"]
