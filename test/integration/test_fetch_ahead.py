"""archive-get fetches ahead of a recovering server, and gives what it would have given without."""

from pathlib import Path

import pytest

from harness import system, wait_until
from harness.checks import damage, finish_segment, restored_notes


@pytest.fixture
def target(lab):
    return lab.directory("pg_wal") / "RECOVERYXLOG"


def unnamed_files(directory: Path) -> set[int]:
    """The inodes of those that some process holds."""
    script = 'find /proc/[0-9]*/fd -lname "$1/#*" -printf "%l\\n"'
    links = system.run(["sh", "-c", script, "sh", directory], check=False).stdout.splitlines()
    return {int(link.rpartition("#")[2].split()[0]) for link in links}


def segments(primary, pmwal, notes):
    names = []
    for note in notes:
        primary.commit(note)
        names.append(finish_segment(pmwal, primary))
    return names


@pytest.mark.parametrize("way", ["daemon", "--server", "daemon down"])
def test_the_next_segment_is_ready_and_has_no_name_until_then(primary, pmwal, target, way):
    first, second = segments(primary, pmwal, "12")
    store = ["--server", pmwal.conninfo] if way == "--server" else ["-c", pmwal.config_path]
    if way == "daemon down":
        pmwal.stop()

    def came_from_ahead():
        """A file waits only so long, so on a slow machine this may take another try."""
        pmwal.run("archive-get", *store, first, target)
        waiting = unnamed_files(target.parent)
        assert list(target.parent.iterdir()) == [target]
        pmwal.run("archive-get", *store, "--fetch-ahead", "0", second, target)
        assert target.read_bytes() == primary.wal_file(second).read_bytes()
        return target.stat().st_ino in waiting

    wait_until(came_from_ahead, "a segment that was fetched ahead")
    wait_until(lambda: not unnamed_files(target.parent), "the processes to end")
    assert list(target.parent.iterdir()) == [target]
    assert target.stat().st_nlink == 1


def test_the_answer_is_that_of_the_store_as_it_is_now(lab, primary, pmwal, target):
    first, second, third = segments(primary, pmwal, "123")
    primary.commit("4")
    unfinished = primary.segment_name(primary.flush_lsn())

    def get(store, name, *flags):
        return store.command("archive-get", *flags, name, target, check=False).returncode

    # Another store has other WAL under the same name, and lacks the next.
    twin = lab.postgres("twin", wal_keep_size="1GB")
    while twin.switch_wal() < second:
        pass
    other = lab.pmwal(name="other")
    other.push(twin.wal_file(second))
    assert get(pmwal, first) == 0
    assert get(other, second) == 0
    assert target.read_bytes() == twin.wal_file(second).read_bytes()
    assert get(other, third) == 1

    assert get(pmwal, third) == 0
    assert get(pmwal, unfinished, "--no-partial") == 1
    assert get(pmwal, third) == 0
    primary.commit("the newest commit")
    assert get(pmwal, unfinished) == 0
    assert b"the newest commit" in target.read_bytes()

    stored = pmwal.archived(second)
    damage(stored, 100)
    assert get(pmwal, first) == 0
    assert get(pmwal, second) == 200
    assert get(pmwal, third, "--fetch-ahead", "17") == 200
    assert list(target.parent.iterdir()) == [target]


def test_a_recovery_has_every_commit_and_a_stopped_one_leaves_nothing(lab, primary, pmwal):
    backup = primary.base_backup()
    names = segments(primary, pmwal, "12345")
    primary.commit("6")
    assert restored_notes(backup, pmwal) == list("123456")

    # Any process can stand in for the postmaster.
    server = lab.spawn("server", "sleep", "600")
    wal = lab.directory("pg_wal")
    lab.file("postmaster.pid", f"{server.pid}\n")
    pmwal.command("archive-get", names[0], "pg_wal/RECOVERYXLOG", cwd=lab.root)
    server.kill()
    wait_until(lambda: not unnamed_files(wal), "the processes to end")
    assert [path.name for path in wal.iterdir()] == ["RECOVERYXLOG"]
