"""The WAL that a new daemon, or one that was away, fetches from its peers with no operator."""

import re
import shlex
import shutil

import pytest

from harness import MIB, free_port, system, wait_until
from harness.checks import catch_up, finish_segment, restored_notes, skip_gap
from harness.healing import (
    alone,
    assert_whole,
    daemon,
    names_of,
    obstacle,
    remove_old_wal,
    segments,
    settled,
    start_veteran,
    stored,
)
from harness.logins import PASSWORD, add_user, make_certificate
from harness.metrics import scrape


@pytest.fixture
def primary(lab):
    """It keeps no WAL but for its slots."""
    return lab.postgres(min_wal_size="2MB")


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
    assert scrape(b)["pmwal_heal_files_total"] == healing["fetched_files"]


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

    b.reload(peers=a.conninfo)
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
    a.reload(ssl_required="always")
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
    archive.reload(peers=a.conninfo)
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
    return start_veteran(lab, primary)


def test_older_wal_stops_at_retain_size(lab, primary, veteran):
    new = daemon(lab, primary, "new", veteran, retain_size="5MB")
    assert settled(new)["fetched_files"] == 5
    assert "retain_size would remove them" in new.log and "pruned" not in new.log

    new.reload(retain_size="8MB")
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
    new.reload(retain_time="36h")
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
