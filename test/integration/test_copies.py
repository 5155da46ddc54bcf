"""A copy of a store neither passes for whole when it is not, nor harms the original."""

import shutil

from harness import MIB, system
from harness.checks import (
    assert_explains,
    assert_restore_stops,
    catch_up,
    finish_segment,
    restored_notes,
)
from harness.ring import WAL_START


def copy_of(lab, pmwal, **settings):
    copy = lab.pmwal(name="copy", start=False, stream=None)
    system.run(["cp", "-a", pmwal.directory, copy.directory])
    return copy.configure(**pmwal.settings | {"archive_dir": copy.directory} | settings)


def refusal(pmwal):
    result = pmwal.command("run", check=False)
    assert result.returncode == 1
    return result.stderr


def test_a_slow_copy_whose_ring_has_lapped_stops_a_restore(lab, primary):
    pmwal = lab.synchronous_pmwal(primary, ring_size="4MB")
    backup = primary.base_backup()
    finish_segment(pmwal, primary)
    pmwal.stop()
    # A disk records its end late, so this header may still be in force after the next commit.
    copy = copy_of(lab, pmwal)
    pmwal.start()
    primary.commit("acknowledged before the copy began")
    for _ in range(5):
        finish_segment(pmwal, primary)
    pmwal.stop()
    header = copy.ring_path.read_bytes()[:WAL_START]
    copy.ring_path.write_bytes(header + pmwal.ring_path.read_bytes()[WAL_START:])

    verified = copy.command("verify", check=False)
    assert verified.returncode == 1 and "slow copy" in verified.stdout + verified.stderr
    assert_restore_stops(backup, copy)

    # Its daemon fetches the rest, and no page of the later lap is left to alarm the next start.
    primary.write_wal(MIB)
    catch_up(copy.start(), primary)
    copy.stop()
    copy.command("verify")
    assert restored_notes(backup, copy) == ["acknowledged before the copy began"]


def test_a_copy_leaves_the_originals_ring_alone_and_a_moved_store_keeps_it(lab, primary):
    ring = lab.root / "ring"
    pmwal = lab.synchronous_pmwal(primary, ring_path=ring)
    backup = primary.base_backup()
    primary.commit("in the ring")
    primary.kill()
    pmwal.stop()
    content = ring.read_bytes()

    copy = copy_of(lab, pmwal)
    for path in (ring, None):
        assert_explains(refusal(copy.configure(ring_path=path)), "is a copy of")
    assert "is a copy of" in copy.command("fence", check=False).stderr

    system.run(["cp", "-a", ring, lab.root / "own ring"])
    copy.configure(ring_path=lab.root / "own ring").start().stop()
    assert restored_notes(backup, copy) == ["in the ring"]

    ringless = copy_of(lab, pmwal)
    assert "ring is missing" in ringless.command("skip-gap").stdout
    assert_explains(refusal(ringless), "is a copy of")
    ringless.configure(ring_path=None).start().stop()
    assert ring.read_bytes() == content

    (lab.root / "link").symlink_to(pmwal.directory)
    lab.pmwal(primary, archive_dir=lab.root / "link", ring_path=ring).stop()

    moved = copy_of(lab, pmwal)
    shutil.rmtree(pmwal.directory)
    moved.start().stop()
    assert restored_notes(backup, moved) == ["in the ring"]
    assert f'is a copy of "{moved.directory}"' in refusal(copy_of(lab, moved))

    home = moved.directory / "pmwal" / "home"
    home.write_bytes(home.read_bytes()[:-1])
    assert "remove that file" in refusal(moved)
    home.unlink()
    moved.start()


def test_a_store_that_cannot_see_where_it_came_from_says_how_to_go_on(lab, primary):
    closed = lab.directory("closed")
    pmwal = lab.synchronous_pmwal(primary, archive_dir=closed / "old", ring_path=lab.root / "ring")
    pmwal.stop()
    moved = pmwal.directory.rename(lab.root / "moved")
    closed.chmod(0)
    refused = refusal(pmwal.configure(archive_dir=moved))
    closed.chmod(0o700)
    assert f'remove "{moved}/pmwal/home"' in refused
    (moved / "pmwal" / "home").unlink()
    pmwal.start().wait_for_streaming()


def test_the_first_format_of_the_note_is_read(lab, primary):
    """The fixture names a path with no store, so this one counts as moved from there."""
    pmwal = lab.synchronous_pmwal(primary, ring_path=lab.root / "ring")
    pmwal.stop()
    home = pmwal.directory / "pmwal" / "home"
    fixture = (system.REPOSITORY / "test/fixtures/home-v1").read_bytes()
    home.write_bytes(fixture)

    pmwal.start()
    path = bytes(pmwal.directory.resolve())
    assert home.read_bytes()[:-8] == fixture[:16] + path.ljust(1024, b"\0")
