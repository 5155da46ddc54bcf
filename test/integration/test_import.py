"""Pointed at pg_receivewal's directory, pmwal checks it, imports it and resumes."""

import gzip
import signal

import pytest

from harness import MIB, system, wait_until
from harness.checks import assert_same_wal, finish_segment, flip_bit, restored_notes


class Predecessor:
    """A pg_receivewal that has been the synchronous standby, with a backup and commits."""

    def __init__(self, lab, primary, *flags):
        self.directory = lab.directory("wal")
        primary.sql("SELECT pg_create_physical_replication_slot('old', true)")
        arguments = ["-d", primary.conninfo, "-S", "old", "-D", self.directory, "--synchronous"]
        self.process = lab.spawn("old", primary.bindir / "pg_receivewal", *arguments, *flags)
        primary.make_synchronous("pg_receivewal")
        self.backup = primary.base_backup()
        self.start = primary.flush_lsn()
        primary.commit("finished segment")
        primary.write_wal(2 * MIB)
        primary.commit("partial segment")

    def stop(self, how=signal.SIGINT):
        self.process.send_signal(how)
        self.process.wait(system.DEADLINE)
        return self


def successor(lab, primary, old, **options):
    return lab.pmwal(primary, archive_dir=old.directory, slot="old", **options)


@pytest.mark.versions
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["stopped", "killed"])
@pytest.mark.parametrize("compression", ["0", "5", "lz4"])
def test_pmwal_resumes_where_pg_receivewal_ended(lab, primary, compression, how):
    if compression == "lz4" and "lz4" not in primary.tool("pg_config", "--configure").stdout:
        pytest.skip("this PostgreSQL has no lz4")
    if compression == "lz4" and primary.version < 15:
        pytest.skip("pg_receivewal has lz4 from version 15")
    old = Predecessor(lab, primary, "-Z", compression).stop(how)
    primary.write_wal(2 * MIB)

    pmwal = successor(lab, primary, old)
    primary.make_synchronous("pmwal")
    primary.commit("pmwal")
    assert_same_wal(pmwal, primary, old.start)
    assert restored_notes(old.backup, pmwal) == ["finished segment", "partial segment", "pmwal"]
    pmwal.command("verify")


@pytest.mark.parametrize("compression", ["0", "5"])
def test_the_partial_segment_restores_although_the_primary_is_gone(lab, primary, compression):
    old = Predecessor(lab, primary, "-Z", compression).stop(signal.SIGKILL)
    primary.kill()
    pmwal = successor(lab, primary, old)
    assert restored_notes(old.backup, pmwal) == ["finished segment", "partial segment"]


@pytest.mark.parametrize("fault", ["damaged", "truncated", "expands too far", "foreign"])
def test_a_bad_file_is_named_and_never_served(lab, primary, fault):
    old = Predecessor(lab, primary).stop()
    victim = old.directory / primary.segment_name(old.start + MIB)
    name, sound = victim.name, victim.read_bytes()
    if fault == "expands too far":
        victim.unlink()
        victim = old.directory / f"{name}.gz"
    content = {
        "damaged": lambda: flip_bit(sound, MIB // 2 + 100),
        "truncated": lambda: sound[: MIB // 2],
        "expands too far": lambda: gzip.compress(sound + bytes(20 * MIB)),
        "foreign": lambda: flip_bit(sound, 24),  # the system identifier
    }[fault]()
    system.write_file(victim, content)

    pmwal = successor(lab, primary, old, start=False).start(wait=False)
    pmwal.wait_for_log(name)
    assert pmwal.try_get(name).returncode == 200
    pmwal.kill()
    kept = content in [path.read_bytes() for path in [victim, *pmwal.set_aside()] if path.exists()]
    assert kept


def test_another_clusters_directory_is_not_continued(lab, primary):
    old = Predecessor(lab, primary).stop()
    other = lab.postgres("other", new_cluster=True)
    pmwal = successor(lab, other, old)
    assert str(primary.system_id()) in pmwal.wait_for_state("refused")["problems"][0]


def test_unrelated_files_are_left_alone(lab, primary):
    directory = lab.directory("wal")
    system.make_directory(directory / "lost+found").chmod(0)
    unrelated = ["README", ".notes.swp", "000000010000000000000001~", "00000002.history.bak"]
    for name in unrelated:
        system.write_file(directory / name, name)

    pmwal = lab.synchronous_pmwal(primary, archive_dir=directory)
    pmwal.command("archive-cleanup", finish_segment(pmwal, primary))
    pmwal.restart().command("verify")
    assert pmwal.wait_for_streaming()["problems"] == []
    assert [(directory / name).read_text() for name in unrelated] == unrelated
    (directory / "lost+found").chmod(0o700)


def test_a_short_partial_file_is_completed(lab, primary):
    old = Predecessor(lab, primary).stop()
    primary.kill()
    [partial] = old.directory.glob("*.partial")
    partial.write_bytes(partial.read_bytes().rstrip(b"\0"))
    pmwal = successor(lab, primary, old)
    assert partial.stat().st_size == MIB
    assert restored_notes(old.backup, pmwal) == ["finished segment", "partial segment"]


@pytest.mark.parametrize("call", ["rename", "fdatasync"])
def test_an_import_may_be_killed_at_any_step(lab, primary, call):
    old = Predecessor(lab, primary, "-Z", "5").stop(signal.SIGKILL)
    primary.kill()
    last = next(old.directory.glob("*.partial")).name[:24]
    whole = primary.wal_file(last).read_bytes()

    def killed_at(step):
        directory = lab.root / f"killed-{step}"
        system.run(["cp", "-a", old.directory, directory])
        pmwal = lab.pmwal(archive_dir=directory, start=False)
        kill = ["strace", "-D", "-o", "/dev/null", f"--inject=/^{call}:signal=KILL:when={step}"]
        pmwal.spawn([*kill, pmwal.program, "run", "-c", pmwal.config_path], wait=False)
        wait_until(lambda: not pmwal.running or "took in" in pmwal.log, "an outcome")
        killed = not pmwal.running
        pmwal.kill()

        pmwal.start().command("verify")
        assert b"partial segment" in pmwal.get(last)
        assert whole.startswith(pmwal.get(last).rstrip(b"\0"))
        pmwal.stop()
        return killed

    assert next(step for step in range(1, 100) if not killed_at(step)) > 4
