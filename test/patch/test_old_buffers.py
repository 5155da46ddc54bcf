"""What a crashed server of an earlier release left behind. make_buffer.py wrote the archives."""

import json
import tarfile
from pathlib import Path

import pytest
from servers import in_pg_wal, patched

from harness import system


@pytest.mark.parametrize("version", [1])
def test_every_commit_in_a_released_buffer_is_recovered(lab, version):
    server = patched(lab, "buffer", wal_keep_size="64MB")
    for segment in server.data.glob("pg_wal/0*"):
        segment.unlink()
    with tarfile.open(Path(__file__).with_name(f"buffer-v{version}.tar.xz")) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    commits = json.loads(files.pop("commits.json"))
    system.write_file(server.settings["wal_pmem_buffer_file"], files.pop("buffer"))
    for name, content in files.items():
        system.write_file(server.data / name.removeprefix("data/"), content)
    assert len(commits) == 64
    assert not any(in_pg_wal(server, text) for text in commits.values())

    server.start()

    for xid, text in commits.items():
        assert server.value("SELECT pg_xact_status(%s::xid8)", xid) == "committed"
        assert in_pg_wal(server, text)
    assert "not using WAL buffer file" not in server.log
