"""A store that cannot give a whole restore says so, and a restore harms no other archive."""

import json

import pytest

from harness import MIB, system, wait_until
from harness.checks import assert_restore_stops, damage, finish_segment, restored_notes


def test_a_timeline_whose_end_was_pruned_stops_a_restore(lab, primary):
    store = lab.pmwal()
    successor = primary.standby(wal_keep_size="1GB").promote()
    backup = primary.base_backup(wal="fetch")
    primary.commit("abandoned")
    old = [primary.switch_wal() for _ in range(2)]
    new = [successor.switch_wal() for _ in range(7)]
    for path in [*map(primary.wal_file, old), successor.wal_file("00000002.history")]:
        store.push(path)
    for name in new:
        store.push(successor.wal_file(name))
    store.command("skip-gap")
    after_the_end = primary.segment_name(primary.flush_lsn())
    assert store.try_get(after_the_end).returncode == 1

    store.command("archive-cleanup", new[-1])
    assert not store.archived(old[-1])
    command = store.restore_command()
    server = backup.start_recovery(command, recovery_target_timeline="current")
    wait_until(lambda: not server.running or "selected new timeline" in server.log, "an outcome")
    assert "exit code 200" in server.log and "older than the stored WAL" in server.log

    # One file that is put back does not pass for the rest.
    store.push(primary.wal_file(old[0]))
    assert store.get(old[0]) and store.try_get(old[1]).returncode == 200
    assert store.try_get(successor.segment_name(successor.flush_lsn(), 2)).returncode == 1


def test_a_rival_timeline_is_reported_and_can_be_set_aside(lab, primary):
    store = lab.pmwal()
    backup = primary.base_backup(wal="fetch")
    primary.commit("shared")
    copy = primary.standby("rehearsal", wal_keep_size="1GB").promote()
    for name in sorted(path.name for path in primary.wal_file("").glob("0*")):
        if len(name) == 24 and name < primary.segment_name(primary.flush_lsn()):
            store.push(primary.wal_file(name))
    history, theirs = copy.wal_file("00000002.history"), copy.wal_file(copy.switch_wal())
    store.push(history)
    store.push(theirs)

    def refusal(timeline):
        return store.command("set-aside", timeline, check=False).stderr

    assert store.status()["problems"] == []
    assert "leaves out no stored WAL" in refusal(2)
    assert "no timeline 3" in refusal(3) and "cannot be set aside" in refusal(1)
    assert "not a timeline's number" in refusal("00000002")

    primary.commit("the primary's")
    store.push(primary.wal_file(primary.switch_wal()))
    assert "pmwal set-aside 2" in store.restart().wait_for_problem("timeline 1 has a rival")
    check = store.command("check", check=False)
    assert check.returncode == 2 and "rival" in check.stdout
    assert json.loads(store.command("set-aside", "-n", "--json", 2).stdout)["files"] == 2
    assert store.set_aside() == []

    assert "follow timeline 1" in store.command("set-aside", 2).stdout
    assert len(store.set_aside()) == 2 and store.status()["problems"] == []
    assert "was set aside" in store.push(copy.wal_file(copy.switch_wal()), check=False).stderr
    assert restored_notes(backup, store) == ["shared", "the primary's"]

    # The way back. This time the rival arrives after the WAL that it leaves out.
    store.push(history)
    store.push(theirs)
    store.wait_for_problem("has a rival")
    store.stop()
    store.command("set-aside", 2)
    assert store.start().status()["problems"] == []


def test_the_primarys_timeline_is_not_set_aside_with_a_rival(lab, primary):
    store = lab.pmwal()
    backup = primary.base_backup(wal="fetch")
    copy = primary.standby("rehearsal").promote()
    store.push(copy.wal_file("00000002.history"))
    primary.commit("after the rehearsal")
    store.push(primary.wal_file(primary.switch_wal()))
    store.wait_for_problem("has a rival")

    # A real failover. It skips the number that it finds in the archive.
    copy.kill()
    for name in sorted(path.name for path in primary.wal_file("").glob("0*")):
        if len(name) == 24 and name < primary.segment_name(primary.flush_lsn()):
            store.push(primary.wal_file(name))
    command = store.restore_command()
    successor = backup.start_standby(restore_command=command, recovery_target_timeline="current")
    successor.promote().commit("the successor's")
    store.push(successor.wal_file("00000003.history"))
    last = successor.wal_file(successor.switch_wal())
    store.push(last)
    refused = store.command("set-aside", 2, check=False)
    assert "timeline 3 leaves out no stored WAL" in refused.stderr and store.set_aside() == []

    # A store that began after the failover has no history file to judge by.
    late = lab.pmwal(name="late")
    successor.commit()
    late.push(successor.wal_file(successor.switch_wal()))
    assert "no history file" in late.command("set-aside", 3, check=False).stderr
    assert late.set_aside() == []


def test_a_streamed_timeline_cannot_be_set_aside(primary, pmwal):
    standby = primary.standby()
    primary.kill()
    pmwal.restart(primary_conninfo=standby.promote().conninfo).wait_for_streaming(timeline=2)
    assert "has streamed timeline 2" in pmwal.command("set-aside", 2, check=False).stderr
    assert pmwal.set_aside() == []


@pytest.mark.versions
def test_the_hint_names_recovery_prefetch_where_it_exists(primary, pmwal):
    backup = primary.base_backup()
    primary.commit()
    victim = pmwal.archived(finish_segment(pmwal, primary))
    damage(victim, 50)
    log = assert_restore_stops(backup, pmwal)
    assert ("set recovery_prefetch = off" in log) == (primary.version >= 15)
    assert "recovery_prefetch" not in pmwal.try_get(victim.name).stderr


@pytest.mark.versions
def test_a_standby_does_not_pass_the_padded_segment_on_to_another_archive(lab, primary, pmwal):
    other = lab.directory("other archive")
    backup = primary.base_backup()
    primary.write_wal(MIB)
    primary.commit("in the unfinished segment")
    name = primary.segment_name(primary.flush_lsn() - 1)
    settings = {"restore_command": pmwal.restore_command(), "archive_mode": "always"}

    standby = backup.copy().start_standby(archive_command=f"cp %p '{other}'", **settings)
    standby.wait_for_log(f'withholding the unfinished segment "{name}"')
    assert not (other / name).exists()

    ours = backup.copy().start_standby(archive_command=pmwal.archive_command(), **settings)
    ours.wait_for_replay(primary.flush_lsn())
    ours.kill()

    # What pg_promote() leaves for the server, whose last try must get those commits.
    promoted = backup.copy().start_standby(archive_command="false", **settings)
    system.write_file(promoted.wal_file("").parent / "promote", "")
    promoted.wait_for_replay(primary.flush_lsn())
    promoted.kill()

    finish_segment(pmwal, primary)
    wait_until(lambda: (other / name).exists(), "the finished segment")
    standby.wait_for_archiver(name)
    assert system.run(["cmp", other / name, pmwal.archived(name)]).returncode == 0
