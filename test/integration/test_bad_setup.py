"""A set-up that cannot work is refused with one message, its cause and a hint. Nothing is lost."""

import shutil
import subprocess

import pytest

from harness import system
from harness.checks import assert_explains, restored_notes


def refusal(pmwal, *arguments):
    result = pmwal.command("run", *arguments, check=False)
    assert result.returncode in (1, 2), result.stderr
    return result.stderr


@pytest.mark.parametrize(
    "setting, value",
    [
        ("persist", "quickly"),
        ("ring_size", "12 elephants"),
        ("ring_size", "-1"),
        ("ring_size", "99999999999999999TB"),
        ("stall_timeout", "5MB"),
        ("busy_poll", "sometimes"),
        ("compression", "brotli"),
        ("compression", "gzip:10"),
        ("slot", 'a"; b'),
        ("port", "70000"),
        ("stream", "perhaps"),
        ("no_such_setting", "1"),
    ],
)
def test_a_wrong_setting_is_named_and_nothing_is_created(lab, setting, value):
    pmwal = lab.pmwal(start=False)
    assert f'"{setting}"' in refusal(pmwal, "--set", f"{setting}={value}")

    from_file = refusal(pmwal.configure(**{setting: value}))
    assert_explains(from_file, f'{pmwal.config_path.name}.*"{setting}"')
    assert not pmwal.directory.exists()


def test_an_unwritable_directory_is_explained(lab, primary):
    lab.directory("locked").chmod(0o500)
    for settings in (
        {"archive_dir": lab.root / "locked"},
        {"archive_dir": lab.root / "locked" / "store"},
        {"ring_path": lab.root / "locked" / "ring"},
    ):
        pmwal = lab.pmwal(primary, start=False, **settings)
        assert_explains(refusal(pmwal), "locked.*Permission denied")


def test_a_second_daemon_on_one_store_is_refused(lab, primary, pmwal):
    second = lab.pmwal(primary, start=False, archive_dir=pmwal.directory, slot="second")
    assert_explains(refusal(second), "in use")

    primary.commit("the first is undisturbed")
    assert pmwal.status()["state"] == "streaming"


def test_a_ring_of_another_store_is_refused_whether_or_not_that_is_running(lab, primary, pmwal):
    backup = primary.base_backup()
    primary.commit("only in the ring")
    second = lab.pmwal(primary, start=False, ring_path=pmwal.ring_path, slot="second")

    assert_explains(refusal(second), "in use|another store")
    pmwal.stop()
    assert_explains(refusal(second), "another store")
    assert restored_notes(backup, pmwal) == ["only in the ring"]


def test_a_ring_that_was_swapped_for_another_stores_is_refused(lab, primary, pmwal):
    other = lab.pmwal(primary, "other", slot="other", application_name="other")
    other.wait_for_streaming()
    other.stop()
    pmwal.stop()
    shutil.copyfile(other.ring_path, pmwal.ring_path)
    assert_explains(refusal(pmwal), "another store")


def test_a_file_that_is_no_ring_is_not_overwritten(lab, primary):
    thesis = lab.file("thesis", "four years' work\n" * 10_000)
    assert_explains(refusal(lab.pmwal(primary, start=False, ring_path=thesis)), "thesis")
    assert thesis.read_text() == "four years' work\n" * 10_000


def test_no_new_ring_is_made_while_the_rings_volume_is_not_mounted(lab, primary):
    volume = lab.directory("volume")
    pmwal = lab.synchronous_pmwal(primary, ring_path=volume / "ring")
    backup = primary.base_backup()
    primary.commit("only in the ring")
    segment = primary.segment_name(primary.flush_lsn())
    pmwal.stop()
    unmounted = volume.rename(lab.root / "unmounted")
    system.make_directory(volume)

    assert_explains(refusal(pmwal), "volume/ring")
    assert pmwal.command("archive-get", segment, lab.root / "out", check=False).returncode == 200
    assert list(volume.iterdir()) == []

    unmounted.replace(volume)
    assert restored_notes(backup, pmwal.start()) == ["only in the ring"]


def test_a_mistyped_directory_is_not_created_by_any_client(lab):
    pmwal = lab.pmwal(start=False)
    name = "000000010000000000000001"
    assert pmwal.command("archive-get", name, lab.root / "out", check=False).returncode == 200
    assert pmwal.push(lab.file("00000002.history", "1\t0/1\n"), check=False).returncode != 0
    for command in ("status", "list", "verify"):
        assert pmwal.command(command, check=False).returncode != 0
    assert not pmwal.directory.exists() and not (lab.root / "out").exists()


@pytest.mark.skipif(not system.IS_ROOT, reason="needs root")
def test_root_leaves_no_file_that_the_stores_owner_cannot_use(primary, pmwal):
    def as_root(command, *arguments):
        words = [pmwal.program, *command.split(), "-c", pmwal.config_path, *arguments]
        return subprocess.run(
            words, env=pmwal.env, input="secret\n", capture_output=True, text=True
        )

    primary.commit()
    pmwal.stop()
    for command in (["fence"], ["unfence"], ["user add", "standby"], ["retire"]):
        result = as_root(*command)
        assert result.returncode == 0, result.stderr
    assert_explains(as_root("run").stderr, "belongs to user")
    assert {path.owner() for path in pmwal.directory.rglob("*")} == {pmwal.directory.owner()}
    pmwal.start().wait_for_state("retired")
