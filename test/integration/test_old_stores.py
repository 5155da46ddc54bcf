"""A store that any released format wrote opens whole. test/fixtures/make_store.py made these."""

import hashlib
import json
import tarfile

import pytest

from harness import system


def unpack(lab, version):
    with tarfile.open(system.REPOSITORY / f"test/fixtures/store-v{version}.tar.xz") as archive:
        lab.directory("store")
        lab.directory("store/pmwal")
        for member in archive:
            lab.file(member.name, archive.extractfile(member).read())
    return json.loads((lab.root / "expected.json").read_text())


def assert_whole(pmwal, expected):
    status = pmwal.status()
    assert int(status["system_id"]) == expected["system_id"]
    assert status["timeline"] == expected["timeline"]
    assert pmwal.lsn("durable") == expected["end"]
    for name, digest in expected["sha256"].items():
        assert hashlib.sha256(pmwal.get(name)).hexdigest() == digest, name
    pmwal.command("verify")
    assert "consumer" in pmwal.command("slot list").stdout
    assert "reader" in pmwal.command("user list").stdout


@pytest.mark.parametrize("version", [1])
def test_a_store_of_a_released_format_opens_whole(lab, version):
    expected = unpack(lab, version)
    pmwal = lab.pmwal(start=False, ring_size="4MB")
    assert_whole(pmwal, expected)
    assert_whole(pmwal.start(), expected)
    assert pmwal.status()["problems"] == []
