"""Patched servers, with ordinary files standing in for persistent memory."""

import functools
import operator
import os
import signal
from pathlib import Path
from typing import Any

from harness import Lab, churn, system
from harness.installation import PATCHED_BINDIR
from harness.postgres import Postgres

BINDIR = PATCHED_BINDIR
MARKER = "pg_wal/pmem_buffer_in_use"


def settings_of(lab: Lab, feature: str) -> dict[str, object]:
    """The feature "all" stands for all the others."""
    features = {
        "pmem_drain": {"wal_sync_method": "pmem_drain"},
        "buffer": {"wal_pmem_buffer_file": lab.scratch / "wal_buffer", "wal_buffers": "2MB"},
        "relation_io": {"pmem_relation_io": True, "shared_buffers": churn.SHARED_BUFFERS},
        "cache": {
            "pmem_cache_file": lab.scratch / "cache",
            "pmem_cache_size": "16MB",
            "debug_pmem_cache_check": True,
            "shared_buffers": churn.SHARED_BUFFERS,
        },
    }
    return (
        functools.reduce(operator.or_, features.values()) if feature == "all" else features[feature]
    )


def patched(lab: Lab, feature: str, **settings: object) -> Postgres:
    """A primary that is not started yet."""
    settings = settings_of(lab, feature) | settings
    server = lab.postgres(bindir=BINDIR, start=False, fsync=True, **settings)
    server.env["PMEM_IS_PMEM_FORCE"] = "1"
    return server


def maps_relation_files(server: Postgres) -> bool:
    """Whether the checkpointer does, once it has overwritten a page."""
    for _ in range(2):
        server.commit()
        server.sql("CHECKPOINT")
    pid = server.value("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'")
    return f"{server.data}/base/" in Path(f"/proc/{pid}/maps").read_text()


def cache_status(server: Postgres, column: str) -> Any:
    server.sql("CREATE EXTENSION IF NOT EXISTS pmem_cache")
    return server.value(f"SELECT {column} FROM pmem_cache")


def stop_wal_writer(server: Postgres) -> int:
    """New commits then stay in the buffer, until the server is killed. Returns its pid."""
    idle = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'WalWriterMain'"
    while True:
        pid = server.wait_for(f"SELECT ({idle})")
        # If it has been woken but has not run yet, it may owe a new plan for direct commit.
        if not system.is_asleep(pid):
            continue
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
