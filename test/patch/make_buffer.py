"""Crashes a patched server with commits in its buffer, and packs that for test_old_buffers.py.

    PYTHONPATH=test /usr/bin/python3 test/patch/make_buffer.py test/patch/buffer-v1.tar.xz

Add a new file for each new format version, and never make an old one again: it stands for the
files that users have.
"""

import json
import sys
from pathlib import Path

from servers import MARKER, in_pg_wal, patched, stop_wal_writer

from fixtures.make_store import pack
from harness import MIB, Lab

# Changes no table, so that the WAL can be replayed on any new data directory.
COMMIT = "SELECT pg_current_xact_id()::text, pg_logical_emit_message(true, 'fixture', %s)"


def main(target: Path) -> None:
    with Lab() as lab:
        server = patched(lab, "buffer", wal_buffers="88kB")
        # Beyond the positions and identifiers that any initdb reaches.
        beyond = ["-l", "000000010000000100000000", "-x", 2000, "-o", 30000]
        server.tool("pg_resetwal", *beyond, server.data)
        server.start().sql(
            "SELECT pg_logical_emit_message(false, 'fixture', repeat('x', %s), true)", MIB - 40_000
        )
        stop_wal_writer(server)

        # These cross the end of a segment, and wrap around in the buffer.
        commits = {}
        for number in range(64):
            text = f"commit {number} of the fixture"
            commits[server.sql(COMMIT, text.ljust(1000))[0][0]] = text
        server.kill()
        assert not any(in_pg_wal(server, text) for text in commits.values())

        paths = [server.data / "global/pg_control", server.data / MARKER]
        paths += server.data.glob("pg_wal/0*")
        files = {f"data/{path.relative_to(server.data)}": path.read_bytes() for path in paths}
        files["buffer"] = server.settings["wal_pmem_buffer_file"].read_bytes()
        pack(target, files | {"commits.json": json.dumps(commits).encode()})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
