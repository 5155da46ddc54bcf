"""Patched servers, with ordinary files standing in for persistent memory."""

import os
import signal

from harness import Lab, system
from harness.installation import PATCHED_BINDIR
from harness.postgres import Postgres

BINDIR = PATCHED_BINDIR
MARKER = "pg_wal/pmem_buffer_in_use"


def patched(lab: Lab, feature: str, **settings: object) -> Postgres:
    """A primary that is not started yet."""
    features = {
        "pmem_drain": {"wal_sync_method": "pmem_drain"},
        "buffer": {"wal_pmem_buffer_file": lab.scratch / "wal_buffer", "wal_buffers": "2MB"},
    }
    server = lab.postgres(bindir=BINDIR, start=False, fsync=True, **features[feature] | settings)
    server.env["PMEM_IS_PMEM_FORCE"] = "1"
    return server


def stop_wal_writer(server: Postgres) -> int:
    """New commits then stay in the buffer, until the server is killed. Returns its pid."""
    idle = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'WalWriterMain'"
    while True:
        pid = server.wait_for(f"SELECT ({idle})")
        os.kill(pid, signal.SIGSTOP)
        # Otherwise it may hold a lock.
        if server.sql(idle):
            return pid
        os.kill(pid, signal.SIGCONT)


def in_pg_wal(server: Postgres, text: str) -> bool:
    return any(text.encode() in path.read_bytes() for path in server.data.glob("pg_wal/0*"))


def refusal(server: Postgres) -> str:
    """Expects a start to fail, and returns what it logged."""
    before = len(server.log)
    assert server.start(wait=False).process.wait(system.DEADLINE) == 1
    return server.log[before:]
