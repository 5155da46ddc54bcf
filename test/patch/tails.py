"""Primaries under wal_direct_commit = remote, and daemons with WAL that those have lost."""

import os
import shlex
import signal
from collections.abc import Sequence

from servers import BINDIR, in_pg_wal, stop_wal_writer

from harness import Lab, Pmwal, Postgres, Session, parse_lsn, system, wait_until
from harness.checks import catch_up
from harness.failover import servers

MARKER = "pg_wal/direct_commit"
SETTINGS = {"wal_buffers": "4MB", "wal_log_hints": True, "bgwriter_lru_maxpages": 0}


def completion(daemons: Sequence[Pmwal]) -> str:
    return shlex.join([str(daemons[0].program), "complete-wal", *servers(daemons), "%p"])


def listed(primary: Postgres) -> int:
    return system.read_log(primary.data / MARKER).count("\nreceiver ")


def wait_for_remote(primary: Postgres, daemons: Sequence[Pmwal]) -> None:
    """Until the primary's commits count on these daemons, and on no others."""
    for daemon in daemons:
        daemon.wait_for_status(
            lambda status: (status["direct_commit"] or {}).get("mode") == "remote", "mode remote"
        )
    wait_until(lambda: listed(primary) == len(daemons), "the marker")


def remote_cluster(
    lab: Lab, names: str = "a", rule: str = "a", counted: int | None = None, **settings: object
) -> tuple[Postgres, list[Pmwal]]:
    """One daemon for each letter. The primary has committed "before"."""
    primary = lab.postgres(bindir=BINDIR, **SETTINGS | {"wal_keep_size": "1GB"} | settings)
    primary.commit("before")
    primary.require_standby(rule)
    daemons = [lab.pmwal(primary, name, slot=name, application_name=name) for name in names]
    primary.configure(wal_direct_commit="remote", wal_complete_command=completion(daemons))
    wait_for_remote(primary, daemons[:counted])
    for daemon in daemons:
        daemon.wait_for_status(
            lambda status: status["synchronous_standby_names"] == rule, "the primary's rule"
        )
    return primary, daemons


def remote_pair(lab: Lab, **settings: object) -> tuple[Postgres, Pmwal]:
    """The same with one daemon, which has these settings."""
    primary = lab.postgres(bindir=BINDIR, wal_keep_size="1GB", **SETTINGS)
    primary.commit("before")
    pmwal = lab.synchronous_pmwal(primary, **settings)
    primary.configure(wal_direct_commit="remote", wal_complete_command=completion([pmwal]))
    wait_for_remote(primary, [pmwal])
    return primary, pmwal


def tail_size(daemon: Pmwal) -> int:
    status = daemon.status()
    return max(0, parse_lsn(status["durable_lsn"]) - parse_lsn(status["flushed_lsn"]))


def stop_flushing(primary: Postgres, daemons: Sequence[Pmwal]) -> int:
    """From here on the primary's commits reach only the daemons. Returns that position."""
    primary.write_wal(1)
    for daemon in daemons:
        catch_up(daemon, primary)
    stop_wal_writer(primary)
    return primary.flush_lsn()


def resume_flushing(primary: Postgres) -> None:
    query = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'"
    os.kill(primary.value(query), signal.SIGCONT)


def begin_long_commit(primary: Postgres, note: str, size: int) -> Session:
    query = "SELECT pg_logical_emit_message(true, 't', repeat('x', %s));"
    return primary.session().send(query + "INSERT INTO notes (note) VALUES (%s)", size, note)


def crash(primary: Postgres, lost: str) -> None:
    primary.kill()
    assert not in_pg_wal(primary, lost), "the primary has not lost that commit"


def crash_after_commit(primary: Postgres, daemons: Sequence[Pmwal]) -> None:
    """The commit of "only in pmwal" returns, and the primary loses it."""
    stop_flushing(primary, daemons)
    primary.commit("only in pmwal")
    crash(primary, "only in pmwal")


def send_only_to(primary: Postgres, daemon: Pmwal, others: Sequence[Pmwal], note: str) -> Session:
    """Begins a long commit while the others hang. The caller kills them, so they never get it."""
    for other in others:
        other.process.send_signal(signal.SIGSTOP)
    start = primary.insert_lsn()
    commit = begin_long_commit(primary, note, 300_000)
    wait_until(
        lambda: daemon.lsn("durable") >= primary.insert_lsn() > start + 300_000, "the long commit"
    )
    return commit


def start_without_completion(primary: Postgres) -> None:
    system.write_file(primary.data / "incomplete_wal.signal", "")
    primary.start()
