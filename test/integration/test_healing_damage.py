"""A daemon replaces damaged files and lost ranges with its peers' copies."""

import pytest

from harness import MIB
from harness.checks import catch_up, damage, finish_segment, restored_notes
from harness.failover import promote_with
from harness.healing import (
    alone,
    daemon,
    lose_range,
    remove_old_wal,
    segments,
    settled,
    stored,
)


@pytest.fixture
def primary(lab):
    """It keeps no WAL but for its slots."""
    return lab.postgres(min_wal_size="2MB")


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
        damage(path, 60)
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
    promote_with([a, b], standby)
    b.stop()
    standby.kill()
    files = [b.directory / "00000002.history", *b.directory.glob("*.partial")]
    contents = [path.read_bytes() for path in files]
    for path in files:
        path.unlink()

    b.configure(peers=a.conninfo).start()
    b.wait_for_status(lambda status: status["healing"]["fetched_files"] == 2, "two repairs")
    assert [path.read_bytes() for path in files] == contents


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
