"""pmwal asks for the file modes, the file system and the server that it has, and assumes none."""

import stat
import struct
import subprocess

import pytest

from harness import system
from harness.checks import assert_explains, finish_segment

# The magic, flags, timeline, address and remaining length; padding; the cluster's identity.
LONG_PAGE_HEADER = "HHIQI4xQII"
PLATFORMS = {
    "opposite byte order": ">HHIQI4xQII",
    "aligned to 4 bytes": "<HHIQIQII4x",
}


def test_a_tight_umask_leaves_the_store_open_to_its_group(lab, primary):
    pmwal = lab.pmwal(primary, start=False, archive_dir=lab.root / "parent" / "store")
    tightly = ["sh", "-c", 'umask 077; exec "$@"', "sh", pmwal.program]
    pmwal.spawn([*tightly, "run", "-c", pmwal.config_path]).wait_for_streaming()
    name = finish_segment(pmwal, primary)
    pmwal.stop()
    (pmwal.directory / "pmwal" / "control.spare").unlink()
    system.run([*tightly, "fence", "-c", pmwal.config_path])

    for path in (lab.root / "parent", *(lab.root / "parent").rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) == (0o750 if path.is_dir() else 0o640), path
    system.run([*tightly, "archive-get", "-c", pmwal.config_path, name, lab.root / "fetched"])
    assert stat.S_IMODE((lab.root / "fetched").stat().st_mode) == 0o600


def test_a_file_system_that_cannot_sync_a_directory_is_named_at_the_start(lab):
    pmwal = lab.pmwal(start=False)
    share = ["strace", "-f", "-o", "/dev/null", "--inject=fsync:error=EINVAL"]
    # LeakSanitizer does not work under strace.
    env = pmwal.env | {"LSAN_OPTIONS": "detect_leaks=0"}
    command = [*share, pmwal.program, "run", "-c", pmwal.config_path]
    result = system.run(command, check=False, env=env)
    kind = system.run(["findmnt", "-no", "FSTYPE", "-T", lab.root]).stdout.split()[-1]
    assert result.returncode == 1
    assert_explains(result.stderr, f"of type {kind}, cannot sync a directory")


@pytest.mark.skipif(not system.can_mount_images(), reason="needs the right to mount")
@pytest.mark.parametrize(
    "upper, options, warning",
    [("disk", "", None), ("disk", ",volatile", "ignores syncs"), ("memory", "", "no disk")],
)
def test_an_overlay_is_power_safe_only_if_it_syncs_to_a_disk(lab, upper, options, warning):
    volume = (lab.disk_volume if upper == "disk" else lab.small_volume)("volume", 32)
    layers = {name: system.make_directory(volume / name) for name in ("lower", "upper", "work")}
    overlay = lab.directory("over lay")
    options = ",".join(f"{name}dir={path}" for name, path in layers.items()) + options
    if subprocess.run(["mount", "-t", "overlay", "-o", options, "overlay", overlay]).returncode:
        pytest.skip("the kernel has no such overlayfs")
    lab.on_close(subprocess.run, ["umount", "--lazy", overlay], check=True)

    nowhere = f"host=127.0.0.1 port={system.free_port()}"
    for place in ({"ring_path": overlay / "ring"}, {"archive_dir": overlay / "store"}):
        status = lab.pmwal(nowhere, **{"ring_path": lab.root / "ring"} | place).status()
        assert status["power_safe"] == (warning is None)
        assert warning is None or warning in str(status["warnings"])


def test_a_later_server_is_named_as_untested(lab, primary):
    proxy = lab.proxy(primary)
    proxy.replace(b"server_version\0%d" % primary.version, b"server_version\x0099")
    pmwal = lab.synchronous_pmwal(primary, via=proxy)
    primary.commit()
    pmwal.wait_for_log("PostgreSQL 99 is untested")
    assert "PostgreSQL 99 is untested" in str(pmwal.status()["warnings"])


@pytest.mark.parametrize("cause", PLATFORMS)
def test_wal_of_another_platform_is_refused_with_the_cause(lab, primary, cause):
    finished = primary.wal_file(primary.switch_wal())
    primary.sql("CHECKPOINT")

    def header_of(path):
        ours = path.read_bytes()[:40]
        return ours, struct.pack(PLATFORMS[cause], *struct.unpack("=" + LONG_PAGE_HEADER, ours))

    proxy = lab.proxy(primary)
    proxy.replace(*header_of(primary.wal_file(primary.segment_name(primary.flush_lsn()))))
    pmwal = lab.pmwal(proxy)
    assert "diverged" not in pmwal.wait_for_problem(cause)

    pushed = lab.file(finished.name, header_of(finished)[1] + finished.read_bytes()[40:])
    assert_explains(pmwal.push(pushed, check=False).stderr, cause)
