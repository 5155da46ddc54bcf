"""Nothing is stored where the service's sandbox hides it, or where systemd deletes it.

Bind mounts with systemd's names stand in for the sandbox. test/vm has the real one.
"""

import subprocess

import pytest

from harness import system
from harness.checks import assert_explains

pytestmark = pytest.mark.skipif(not system.can_mount(), reason="needs the right to mount")

PRIVATE_TMP = "systemd-private-0123-pmwal@main.service-AbC/tmp"


def bind(lab, source):
    system.run(["mkdir", "-p", lab.root / source])
    place = lab.directory("place")
    subprocess.run(["mount", "--bind", lab.root / source, place], check=True)
    lab.on_close(subprocess.run, ["umount", "--lazy", place], check=True)
    return place


@pytest.mark.parametrize("setting", ["archive_dir", "ring_path", "mirror_ring_path"])
@pytest.mark.parametrize(
    "source, reason", [(PRIVATE_TMP, "systemd deletes"), ("systemd/inaccessible/dir", "is hidden")]
)
def test_the_daemon_does_not_start_with_its_wal_there(lab, setting, source, reason):
    place = bind(lab, source)
    (lab.root / "link").symlink_to(place)
    pmwal = lab.pmwal(start=False, **{setting: lab.root / "link" / "new" / "wal"})
    result = pmwal.command("run", check=False)
    assert result.returncode == 1 and list(place.iterdir()) == []
    assert_explains(result.stderr, reason)
    assert setting in result.stderr


@pytest.mark.parametrize("setting", ["ring_path", "backup_dir", "offsite"])
def test_a_reload_refuses_such_a_place_and_keeps_the_daemon(lab, setting):
    place = bind(lab, PRIVATE_TMP)
    pmwal = lab.pmwal()
    pmwal.begin_reload(**{setting: place / "new"})
    pmwal.wait_for_problem(f"kept the old settings: {setting} .* systemd deletes")
    assert "systemd deletes" in pmwal.command("settings", "--quiet", check=False).stderr
    assert list(place.iterdir()) == []
    pmwal.reload(**{setting: None})


def test_another_services_temporary_directory_is_its_own_affair(lab):
    place = bind(lab, PRIVATE_TMP.replace("pmwal@main", "builder"))
    assert lab.pmwal(archive_dir=place / "store").status()["state"] == "archiving"
