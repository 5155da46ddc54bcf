"""What a daemon fetches from its peers with no operator, and what it refuses to."""

import copy
import re
import shlex
import shutil
import signal
import urllib.request

import pytest
from test_network import PASSWORD, add_user, make_certificate

from harness import MIB, free_port, system, wait_until
from harness.checks import catch_up, finish_segment, flip_bit, restored_notes, skip_gap
from harness.failover import QUORUM, promote_with
from harness.ring import offset_of, scribble


@pytest.fixture
def primary(lab):
    """It keeps no WAL but for its slots."""
    return lab.postgres(min_wal_size="2MB")


def daemon(lab, source, name, *peers, **settings):
    settings |= {"slot": name, "application_name": name, "peers": names_of(*peers)}
    pmwal = lab.pmwal(source, name, **settings)
    pmwal.wait_for_streaming()
    return pmwal


def names_of(*peers):
    return "; ".join(getattr(peer, "conninfo", peer) for peer in peers) or None


def reload(pmwal, **settings):
    reloads = pmwal.log.count("reloaded the settings")
    pmwal.configure(**settings).process.send_signal(signal.SIGHUP)
    wait_until(lambda: pmwal.log.count("reloaded the settings") > reloads, "a reload")


def settled(pmwal):
    """Waits until it has fetched all that it can, and returns its account of that."""
    status = pmwal.wait_for_status(lambda status: not status["healing"]["looking"], "healing")
    return status["healing"]


def obstacle(pmwal, pattern):
    def matching(status):
        return [text for text in status["warnings"] if re.search(pattern, text)]

    return matching(pmwal.wait_for_status(matching, f'a warning like "{pattern}"'))[0]


def alone(pmwal):
    """The same store with settings that name no peers, which its commands would ask too."""
    view = copy.copy(pmwal)
    view.config_path = pmwal.config_path.with_suffix(".alone")
    view.settings = dict(pmwal.settings)
    return view.configure(peers=None)


def stored(pmwal, name):
    return alone(pmwal).get(name)


def segments(pmwal):
    return sorted(path.name[:24] for path in pmwal.directory.glob("0" + "?" * 23))


def remove_old_wal(server, *daemons):
    """The server is left with the WAL from its current segment on. Other slots are dropped."""
    server.sql(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active"
    )
    last = server.switch_wal()

    def removed():
        server.write_wal(1)
        for pmwal in daemons:
            catch_up(pmwal, server)
        server.sql("CHECKPOINT")
        return not server.wal_file(last).exists()

    wait_until(removed, "the removal of old WAL")
    for pmwal in daemons:
        pmwal.wait_for_archived(last)


def assert_whole(pmwal, like):
    """It verifies, and its segments are the other's, back to the oldest."""
    pmwal.command("verify")
    assert segments(pmwal)[0] == segments(like)[0]
    different = [name for name in segments(like) if stored(pmwal, name) != stored(like, name)]
    assert different == []


def over_tcp(pmwal, lab):
    """Lets peers in through a proxy. Returns that, and the entry for `peers`."""
    pmwal.restart(listen_addresses="127.0.0.1", port=free_port()).wait_for_streaming()
    add_user(pmwal, "peer")
    proxy = lab.proxy(pmwal.port)
    return proxy, f"host=127.0.0.1 port={proxy.port} user=peer password='{PASSWORD}'"


# A daemon that was away


@pytest.mark.parametrize("record_size", [50_000, 3 * MIB])
def test_a_daemon_that_was_away_fetches_what_the_primary_has_removed(lab, primary, record_size):
    a = daemon(lab, primary, "a")
    b = daemon(lab, primary, "b", a, metrics_listen=f"127.0.0.1:{free_port()}")
    backup = primary.base_backup()
    catch_up(b, primary)
    b.stop()
    primary.write_wal(12 * MIB, record_size)
    primary.commit("while away")
    remove_old_wal(primary, a)

    b.start()
    primary.make_synchronous("b")
    primary.commit("back")
    assert "fetching WAL that the primary has removed" in b.log
    assert_whole(b, like=a)
    assert restored_notes(backup, alone(b)) == ["while away", "back"]
    healing = settled(b)
    assert healing["fetched_files"] >= 12
    b.wait_for_status(lambda status: not status["warnings"], "no warning")
    with urllib.request.urlopen(f"http://{b.settings['metrics_listen']}/metrics") as reply:
        assert f"\npmwal_heal_files_total {healing['fetched_files']}\n" in reply.read().decode()


def test_a_gap_that_cannot_be_filled_gives_each_peers_reason_until_it_can(lab, primary):
    a = daemon(lab, primary, "a")
    foreign = daemon(lab, lab.postgres("other", new_cluster=True), "foreign")
    b = daemon(lab, primary, "b")
    b.stop()
    primary.write_wal(3 * MIB)
    remove_old_wal(primary, a)
    young = daemon(lab, primary, "young")
    a.stop()

    b.configure(peers=names_of(a, foreign, young)).start()
    reason = obstacle(b, "could not fetch the WAL that the primary has removed")
    assert re.search("could not connect.*another cluster.*lacks the WAL at", reason)
    status = b.status()
    assert status["state"] == "gap" and "its peers" in status["problems"][0]
    assert status["healing"]["blocked"] and status["healing"]["usable_peers"] == 1
    assert len(re.findall("^Peer ", b.command("status").stdout, re.MULTILINE)) == 2

    a.start()
    b.wait_for_streaming()
    primary.make_synchronous("b")
    b.wait_for_status(lambda status: not status["warnings"], "no warning")


def test_a_gap_that_was_skipped_is_filled_once_a_peer_has_it(lab, primary):
    a = daemon(lab, primary, "a")
    b = daemon(lab, primary, "b")
    b.stop()
    primary.write_wal(7 * MIB, 2 * MIB + 1000)
    remove_old_wal(primary, a)
    b.start().wait_for_state("gap")
    skip_gap(b, "primary_gap")
    catch_up(b, primary)
    assert b.status()["losses"]

    reload(b, peers=a.conninfo)
    settled(b)
    assert b.status()["losses"] == []
    assert_whole(b, like=a)


# A new daemon


def runbook():
    page = (system.REPOSITORY / "docs" / "healing.md").read_text()
    section = page.partition("## Replacing a host")[2].partition("\n## ")[0]
    return [shlex.split(line) for line in re.findall("^ *sudo (.*)", section, re.MULTILINE)]


def test_the_runbook_gives_a_replaced_host_all_of_the_history(lab, primary):
    certificate = make_certificate(lab, "a")
    tls = {"ssl_cert_file": f"{certificate}.crt", "ssl_key_file": f"{certificate}.key"}
    port = free_port()
    a = daemon(lab, primary, "a", listen_addresses="127.0.0.1", port=port, **tls)
    reload(a, ssl_required="always")
    add_user(a, "peer")
    backup = primary.base_backup()
    primary.write_wal(4 * MIB)
    primary.commit("on timeline 1")
    standby = primary.standby(min_wal_size="2MB")
    catch_up(a, primary)
    primary.kill()
    a.command("promote", "--standby", standby.conninfo)
    lab.file("b.pgpass", f"127.0.0.1:{port}:*:peer:{PASSWORD}\n")
    peer = f"host=127.0.0.1 port={port} user=peer sslmode=verify-full sslrootcert={certificate}.crt"
    b = daemon(lab, standby, "b", peer)
    standby.write_wal(3 * MIB)
    standby.commit("on timeline 2")
    remove_old_wal(standby, a, b)
    b.kill()
    shutil.rmtree(b.directory)

    for program, *words in runbook():
        if program == "systemctl":
            b.start()
        elif words == ["status"]:
            done = re.compile("State +streaming.*Healing +nothing to fetch", re.DOTALL)
            wait_until(lambda done=done: done.search(b.command("status").stdout), "healing")
        else:
            b.run(*words, "-c", b.config_path, stdin=f"{PASSWORD}\n")
    assert_whole(b, like=a)
    assert restored_notes(backup, alone(b)) == ["on timeline 1", "on timeline 2"]
    assert PASSWORD not in b.log + b.command("status", "--json").stdout


def test_an_archive_of_pushed_files_gets_the_history_files_too(lab, primary):
    a = daemon(lab, primary, "a")
    primary.write_wal(2 * MIB)
    standby = primary.standby()
    catch_up(a, primary)
    primary.kill()
    a.command("promote", "--standby", standby.conninfo)
    finish_segment(a, standby)
    last = finish_segment(a, standby)

    archive = lab.pmwal(None, "archive")
    archive.push(a.archived(last))
    reload(archive, peers=a.conninfo)
    settled(archive)
    assert stored(archive, "00000002.history") == stored(a, "00000002.history")
    assert_whole(archive, like=a)


def test_a_dead_branch_does_not_make_a_gap_of_what_precedes_the_oldest_file(lab, primary):
    standby = primary.standby(wal_keep_size="1GB").promote()
    files = [standby.wal_file("00000002.history")]
    for server in (primary, standby):
        server.write_wal(2 * MIB)
        files.append(server.wal_file(server.switch_wal()))
    a, b = lab.pmwal(None, "a"), lab.pmwal(None, "b")
    for file in files:
        a.push(file)
        b.push(file)
    assert not settled(b.restart(peers=a.conninfo))["blocked"]


@pytest.fixture
def veteran(lab, primary):
    """A daemon with a dozen segments that the primary has removed."""
    pmwal = daemon(lab, primary, "veteran")
    primary.write_wal(12 * MIB)
    remove_old_wal(primary, pmwal)
    return pmwal


def test_older_wal_stops_at_retain_size(lab, primary, veteran):
    new = daemon(lab, primary, "new", veteran, retain_size="5MB")
    assert settled(new)["fetched_files"] == 5
    assert "retain_size would remove them" in new.log and "pruned" not in new.log

    reload(new, retain_size="8MB")
    assert settled(new)["fetched_files"] == 8
    assert segments(new) == segments(veteran)[-8:]


def test_older_wal_keeps_its_age_and_stops_at_retain_time(lab, primary, veteran):
    # Files that the catalog lacks are as old as the file system says.
    veteran.stop()
    names = segments(veteran)
    for age, name in enumerate(reversed(names)):
        system.run(["touch", "-d", f"{age} days ago", veteran.archived(name)])
    (veteran.directory / "pmwal" / "catalog").unlink()
    veteran.start().wait_for_log("rebuilt")

    new = daemon(lab, primary, "new", veteran, retain_time="84h")
    settled(new)
    assert segments(new) == names[-4:] and "pruned" not in new.log
    reload(new, retain_time="36h")
    wait_until(lambda: segments(new) == names[-2:], "pruning by the peer's times")


def test_what_was_pruned_is_not_fetched_again(lab, primary, veteran):
    new = daemon(lab, primary, "new", veteran)
    settled(new)
    assert_whole(new, like=veteran)
    kept = segments(new)[-3:]
    new.command("archive-cleanup", kept[0])

    assert settled(new.restart())["fetched_files"] == 0
    assert segments(new) == kept


@pytest.mark.skipif(not system.can_mount(), reason="needs the right to mount")
def test_older_wal_does_not_fill_the_disk(lab, primary, veteran):
    volume = lab.small_volume("volume", 20)
    places = {"archive_dir": volume / "new", "ring_path": lab.root / "ring"}
    new = daemon(lab, primary, "new", veteran, **places)
    obstacle(new, "could not fetch older WAL.*would leave less than")
    assert 0 < len(segments(new)) < 12 and shutil.disk_usage(volume).free > 6 * MIB
    primary.make_synchronous("new")
    primary.commit("there is room")


# Damage


@pytest.mark.parametrize("found_by", ["a read", "verify", "a restart", "the rescan"])
def test_a_damaged_or_missing_file_is_replaced(lab, primary, found_by):
    a = daemon(lab, primary, "a")
    b = daemon(lab, primary, "b", a, compression="zstd")
    name = [finish_segment(b, primary) for _ in range(3)][1]
    good = stored(b, name)
    path = b.archived(name)
    settled(b)

    if found_by == "a restart":
        path.unlink()
        b.restart()
    else:
        path.write_bytes(flip_bit(path.read_bytes(), 60))
    if found_by == "a read":
        assert "its peers" in alone(b).try_get(name).stderr
    elif found_by == "verify":
        assert b.command("verify", check=False).returncode != 0
    elif found_by == "the rescan":
        b.stop()
        (b.directory / "pmwal" / "catalog").unlink()
        b.start()

    b.wait_for_status(
        lambda status: status["healing"]["fetched_files"] == 1 and not status["problems"], "repair"
    )
    assert stored(b, name) == good
    b.command("verify")
    assert len(b.set_aside()) == (found_by != "a restart")


def test_a_history_file_and_the_end_of_a_timeline_are_replaced(lab, primary):
    a = daemon(lab, primary, "a")
    b = daemon(lab, primary, "b")
    standby = primary.standby()
    primary.commit("last")
    for pmwal in (a, b):
        catch_up(pmwal, primary)
    primary.kill()
    servers = ["--server", a.conninfo, "--server", b.conninfo]
    a.run("promote", "--standby", standby.conninfo, *servers)
    b.stop()
    standby.kill()
    files = [b.directory / "00000002.history", *b.directory.glob("*.partial")]
    contents = [path.read_bytes() for path in files]
    for path in files:
        path.unlink()

    b.configure(peers=a.conninfo).start()
    b.wait_for_status(lambda status: status["healing"]["fetched_files"] == 2, "two repairs")
    assert [path.read_bytes() for path in files] == contents


def lose_range(pmwal, note):
    pmwal.stop()
    scribble(pmwal.ring_path, offset_of(pmwal.ring_path, note))


@pytest.mark.parametrize("following", [1, 2 * MIB])
def test_a_lost_range_is_fetched_though_the_primary_is_dead(lab, primary, following):
    a = daemon(lab, primary, "a")
    b = daemon(lab, primary, "b", a)
    backup = primary.base_backup()
    primary.commit("first")
    drained = finish_segment(b, primary)
    # This keeps the ring from being drained.
    temporary = b.directory / "pmwal" / "tmp"
    temporary.chmod(0o500)
    primary.commit("damaged here")
    primary.write_wal(following)
    primary.commit("last")
    for pmwal in (a, b):
        catch_up(pmwal, primary)
    primary.kill()
    assert segments(b)[-1] == drained
    lose_range(b, "damaged here")
    temporary.chmod(0o750)

    b.start().wait_for_log("fetching WAL that was damaged in the ring")
    b.wait_for_status(lambda status: not status["losses"], "no loss")
    assert restored_notes(backup, alone(b)) == ["first", "damaged here", "last"]


@pytest.mark.parametrize("harm", ["a lost range", "a lost ring"])
def test_a_damaged_ring_streams_again_though_the_primary_has_removed_its_wal(lab, primary, harm):
    a = daemon(lab, primary, "a")
    b = daemon(lab, primary, "b", a)
    backup = primary.base_backup()
    finish_segment(b, primary)
    primary.commit("damaged here")
    catch_up(b, primary)
    lose_range(b, "damaged here")
    if harm == "a lost ring":
        b.ring_path.unlink()
        alone(b).command("skip-gap")
    primary.write_wal(2 * MIB)
    remove_old_wal(primary, a)

    b.start()
    primary.make_synchronous("b")
    primary.commit("back")
    assert b.status()["losses"] == []
    assert restored_notes(backup, alone(b)) == ["damaged here", "back"]


# Peers with other WAL


@pytest.fixture
def rolled_back(lab):
    """Two servers of one timeline, with a daemon each. They part in the middle of a segment."""
    right = lab.postgres("right", min_wal_size="2MB")
    b = daemon(lab, right, "b")
    right.commit("shared")
    finish_segment(b, right)
    right.stop()
    b.stop()
    wrong = right.copy("wrong", min_wal_size="2MB").start()
    misled = lab.pmwal(wrong, "misled", slot="b", start=False)
    system.run(["cp", "-a", b.directory, misled.directory])
    misled.start().wait_for_streaming()
    return right.start(), b, wrong, misled


def write_alike(server, note):
    """The servers' records then have the same sizes and positions, so their WAL links up."""
    server.commit(note)
    for _ in range(3):
        server.write_wal(100_000)
        server.switch_wal()


def test_a_gap_is_not_filled_from_a_peer_that_followed_a_rolled_back_primary(rolled_back):
    right, b, wrong, misled = rolled_back
    write_alike(right, "right")
    remove_old_wal(right)
    write_alike(wrong, "wrong")
    wrong.write_wal(right.flush_lsn() - wrong.flush_lsn() + MIB)
    catch_up(misled, wrong)
    before = segments(b)

    b.configure(peers=misled.conninfo).start()
    obstacle(b, "its WAL differs from the primary's")
    assert b.status()["state"] == "gap" and segments(b) == before


def test_older_wal_is_not_taken_from_a_peer_that_followed_a_rolled_back_primary(lab, rolled_back):
    right, _, wrong, misled = rolled_back
    write_alike(right, "right")
    remove_old_wal(right)
    write_alike(wrong, "wrong")
    wrong.write_wal(right.flush_lsn() - wrong.flush_lsn() + MIB)
    catch_up(misled, wrong)

    new = daemon(lab, right, "new", misled)
    obstacle(new, "could not fetch older WAL.*differs from this store's")
    assert new.status()["healing"]["fetched_files"] == 0


def test_damage_is_not_repaired_with_a_rolled_back_primarys_wal(rolled_back):
    right, b, wrong, misled = rolled_back
    b.start()
    for server, pmwal in ((right, b), (wrong, misled)):
        server.commit(f"archived by {server.name}")
        name = finish_segment(pmwal, server)
        server.commit(f"in the ring of {server.name}")
        catch_up(pmwal, server)
    wrong.commit("longer")
    catch_up(misled, wrong)
    right.kill()
    lose_range(b, "in the ring of right")

    b.configure(peers=misled.conninfo).start()
    obstacle(b, "damaged in the ring: .*differs from")
    b.archived(name).unlink()
    reload(b)
    obstacle(b, "not the one that was stored")
    assert b.status()["healing"]["fetched_files"] == 0


def test_wal_is_not_taken_from_another_timeline_of_the_same_number(lab, primary):
    primary.commit("shared")
    standbys = [primary.standby(name, min_wal_size="2MB") for name in ("right", "wrong")]
    # Only a standby that streams gets the shutdown checkpoint, and so the same switchpoint.
    primary.wait_for("SELECT count(*) = 2 FROM pg_stat_replication WHERE state = 'streaming'")
    primary.stop()
    right, wrong = (standby.promote() for standby in standbys)
    misled = daemon(lab, wrong, "misled")
    write_alike(right, "right")
    remove_old_wal(right)
    write_alike(wrong, "wrong")
    wrong.write_wal(right.flush_lsn() - wrong.flush_lsn() + MIB)
    catch_up(misled, wrong)

    new = daemon(lab, right, "new", misled)
    obstacle(new, "could not fetch older WAL.*differs from this store's")
    assert new.status()["healing"]["fetched_files"] == 0


# Peers that fail


@pytest.mark.parametrize("record_size", [50_000, 3 * MIB])
def test_wal_that_is_corrupted_on_its_way_is_not_installed(lab, primary, record_size):
    a = daemon(lab, primary, "a")
    proxy, peer = over_tcp(a, lab)
    # The marker ends a record, which began in an earlier segment if it is long.
    message = "pg_logical_emit_message(true, 't', repeat('x', %s) || 'the marker')"
    primary.sql(f"SELECT {message}", record_size)
    primary.write_wal(2 * MIB)
    remove_old_wal(primary, a)
    first = segments(a)[0]
    proxy.corrupt(b"the marker")

    new = daemon(lab, primary, "new", peer)
    obstacle(new, "CRC is wrong")
    assert first not in segments(new)
    assert [name for name in segments(new) if stored(new, name) != stored(a, name)] == []

    proxy.corrupt(b"")
    reload(new)
    settled(new)
    assert_whole(new, like=a)


def test_a_peer_that_hangs_in_a_fetch_delays_no_commit_fence_or_stop(lab, primary, veteran):
    proxy, peer = over_tcp(veteran, lab)
    proxy.stall_after(3 * MIB)
    new = daemon(lab, primary, "new", peer, primary_timeout="1h")
    new.wait_for_status(lambda status: status["healing"]["fetching"], "a fetch")
    wait_until(lambda: proxy.has_delivered_all, "the stall")
    assert re.search("Healing +fetching older WAL.* to go", new.command("status").stdout)

    primary.make_synchronous("new")
    primary.commit("meanwhile")
    alone(new).command("fence")
    new.stop()


def test_a_peer_that_hangs_is_timed_out_and_the_next_one_goes_on(lab, primary, veteran):
    proxy, peer = over_tcp(veteran, lab)
    proxy.stall_after(3 * MIB)
    new = daemon(lab, primary, "new", peer, veteran, primary_timeout="2s")
    wait_until(lambda: segments(new) == segments(veteran), "the older WAL")
    assert "has not answered" in settled(new)["peer_faults"][0]
    assert_whole(new, like=veteran)


# A missed failover


@pytest.fixture
def trio(lab, primary):
    daemons = [daemon(lab, primary, name) for name in "abc"]
    primary.require_standby(QUORUM)
    for pmwal in daemons:
        reload(pmwal, peers=names_of(*(other for other in daemons if other is not pmwal)))
        pmwal.wait_for_status(lambda status: status["synchronous_standby_names"], "the rule")
    return daemons


def promote(standby, *daemons):
    servers = [word for pmwal in daemons for word in ("--server", pmwal.conninfo)]
    daemons[0].run("promote", "--standby", standby.conninfo, "--quorum", QUORUM, *servers)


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

    reload(b)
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

    reload(c, peers=names_of(a, b))
    c.wait_for_streaming(timeline=2)
    if by != "promote":
        assert [loss["kind"] for loss in c.status()["losses"]] == ["abandoned"]
        promote(standby, a, b)
        reload(c)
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

    reload(c)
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
        pmwal.wait_for_status(lambda status: status["synchronous_standby_names"], "the rule")
    standby.commit("on timeline 2")

    reload(c)
    assert settled(c)["usable_peers"] == 2
    assert [loss["kind"] for loss in c.status()["losses"]] == ["abandoned"]
