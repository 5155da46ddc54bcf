"""Nothing is stored where the service's sandbox hides it, or where systemd deletes it.

Bind mounts with systemd's names stand in for the sandbox. test/vm has the real one.
"""

import subprocess

import pytest

from harness import system
from harness.backups import store_with_backups
from harness.checks import assert_explains
from harness.offsite import offsite_settings, wait_until_copied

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


def test_neither_a_backup_nor_the_off_site_copy_goes_there(lab, primary):
    place = bind(lab, PRIVATE_TMP)
    settings = offsite_settings(lab)
    pmwal = store_with_backups(primary, **settings | {"offsite": place, "backup_dir": place})
    assert "systemd deletes" in pmwal.command("backup create", check=False).stderr
    pmwal.wait_for_problem("offsite .* systemd deletes")
    assert list(place.iterdir()) == []
    pmwal.reload(**settings)
    wait_until_copied(pmwal)


def test_another_services_temporary_directory_is_its_own_affair(lab):
    place = bind(lab, PRIVATE_TMP.replace("pmwal@main", "builder"))
    assert lab.pmwal(archive_dir=place / "store").status()["state"] == "archiving"
