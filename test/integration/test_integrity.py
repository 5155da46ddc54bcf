"""Stored files open with the standard tools, and no change to one goes unnoticed."""

import random
import subprocess

import pytest

from harness import MIB
from harness.checks import damage, finish_segment, flip_bit, restored_notes

TOOLS = {"zstd": ".zst", "lz4": ".lz4", "gzip": ".gz"}


def assert_noticed(pmwal, name):
    refusal = pmwal.try_get(name)
    assert refusal.returncode == 200 and name in refusal.stderr
    verdict = pmwal.command("verify", check=False)
    assert verdict.returncode != 0 and name in verdict.stdout + verdict.stderr


def test_a_store_may_mix_compressions_that_the_standard_tools_open(primary, pmwal):
    backup = primary.base_backup()
    methods = ["zstd", "lz4", "gzip", "none", "zstd:9", "lz4:9", "gzip:1"]
    for method in methods:
        pmwal.restart(compression=method)
        primary.commit(method)
        primary.write_wal(500_000)
        name = finish_segment(pmwal, primary)

        stored, tool = pmwal.archived(name), method.partition(":")[0]
        assert stored.suffix == TOOLS.get(tool, "")
        if tool != "none":
            same = (
                subprocess.check_output([tool, "-dc", stored])
                == primary.wal_file(name).read_bytes()
            )
            assert same and stored.stat().st_size < MIB // 10
        pmwal.push(primary.wal_file(name))

    assert restored_notes(backup, pmwal) == methods
    pmwal.command("verify")


@pytest.mark.parametrize("compression", ["none", *TOOLS])
def test_any_changed_bit_of_a_segment_is_noticed(lab, primary, compression):
    """Also where no record's CRC reaches: page headers, padding, and a longer record's middle."""
    pmwal = lab.synchronous_pmwal(primary, compression=compression)
    primary.switch_wal()
    middle = primary.segment_name(primary.write_wal(3 * MIB, record_size=3 * MIB) - 2 * MIB)
    padded = finish_segment(pmwal, primary)
    choose = random.Random(1)

    for name in (middle, padded):
        stored = pmwal.wait_for_archived(name)
        sound = stored.read_bytes()
        changes = [flip_bit(sound, offset) for offset in (4, 9, choose.randrange(len(sound)), -1)]
        for content in (*changes, sound[:-1], sound + b"\0", b""):
            stored.write_bytes(content)
            assert_noticed(pmwal, name)
        stored.write_bytes(sound)
    pmwal.command("verify")


def test_a_changed_or_missing_file_of_any_kind_is_noticed(lab, primary):
    pmwal = lab.pmwal()
    segment = primary.wal_file(primary.switch_wal())
    files = [
        segment,
        lab.file("00000002.history", "1\t0/F000000\tno recovery target specified\n"),
        lab.file(f"{segment.name}.00000028.backup", "START WAL LOCATION: 0/600028\nLABEL: x\n"),
    ]
    unfinished = primary.segment_name(primary.write_wal(1000))
    files.append(lab.file(f"{unfinished}.partial", primary.wal_file(unfinished).read_bytes()))
    for path in files:
        pmwal.push(path)

    for _ in ("through the daemon", "from the files"):
        for path in files:
            stored = pmwal.archived(path.name)
            sound = stored.read_bytes()
            stored.write_bytes(flip_bit(sound, -3))
            assert_noticed(pmwal, path.name)
            stored.write_bytes(sound)

            hidden = stored.rename(lab.root / "hidden")
            assert_noticed(pmwal, path.name)
            hidden.rename(stored)
        pmwal.command("verify")
        pmwal.stop()


def test_a_push_replaces_a_damaged_copy(primary, pmwal):
    name = finish_segment(pmwal, primary)
    stored = pmwal.archived(name)
    damage(stored, 100)

    pmwal.push(primary.wal_file(name))
    same = pmwal.get(name) == primary.wal_file(name).read_bytes()
    assert same


@pytest.mark.parametrize("file", ["control", "catalog"])
def test_damage_to_the_stores_own_files_never_looks_like_the_end_of_wal(primary, pmwal, file):
    names = [finish_segment(pmwal, primary) for _ in range(3)]
    pmwal.stop()
    path = pmwal.directory / "pmwal" / file
    sound = path.read_bytes()

    for offset in [*range(0, len(sound), len(sound) // 7), len(sound) - 1]:
        path.write_bytes(flip_bit(sound, offset))
        assert pmwal.command("verify", check=False).returncode != 0, offset
        for name in names:
            if pmwal.try_get(name).returncode != 200:
                same = pmwal.get(name) == primary.wal_file(name).read_bytes()
                assert same
