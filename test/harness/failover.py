"""Steps that the stories of a failover share."""

from collections.abc import Sequence
from typing import Any

from .checks import catch_up
from .lab import Lab
from .pmwal import Pmwal, Result
from .postgres import Postgres
from .proxy import Proxy
from .wal import MIB

QUORUM = "ANY 2 (a, b, c)"
# Settings of a primary that is to rejoin.
REWINDABLE = {"wal_log_hints": True, "min_wal_size": "2MB", "max_wal_size": "32MB"}


def start_quorum(
    lab: Lab, primary: Postgres, names: str = "abc", rule: str = QUORUM
) -> list[Pmwal]:
    """One daemon for each letter, for which the primary's commits wait."""
    daemons = [lab.pmwal(primary, name, slot=name, application_name=name) for name in names]
    primary.require_standby(rule)
    for name in names:
        primary.wait_for_synchronous(name)
    return daemons


def roll_back_while_c_is_down(
    primary: Postgres, trio: Sequence[Pmwal], **settings: object
) -> Postgres:
    """a and b acknowledge "lost" and refuse the rolled-back primary. c follows it further."""
    a, b, c = trio
    primary.commit("shared")
    catch_up(c, primary)
    c.stop()
    primary.stop()
    earlier = primary.copy("earlier", wal_keep_size="1GB", **settings)
    primary.start().commit("lost")
    primary.kill()
    earlier.start()
    for daemon in trio:
        daemon.restart(primary_conninfo=earlier.conninfo)
    for daemon in (a, b):
        daemon.wait_for_state("refused")
    c.wait_for_ack(earlier.write_wal(2 * MIB))
    return earlier


def listing(*hosts: Postgres | Proxy) -> str:
    """A primary_conninfo with several hosts."""
    ports = ",".join(str(host.port) for host in hosts)
    return f"host={','.join(['127.0.0.1'] * len(hosts))} port={ports} user=postgres"


def servers(daemons: Sequence[Pmwal]) -> list[str]:
    return [word for daemon in daemons for word in ("--server", daemon.conninfo)]


def promote(pmwal: Pmwal, standby: Postgres, *flags: str, **options: Any) -> Result:
    return pmwal.command("promote", "--standby", standby.conninfo, *flags, **options)


def promote_with(
    daemons: Sequence[Pmwal], standby: Postgres, *flags: str, **options: Any
) -> Result:
    return daemons[0].run(
        "promote", "--standby", standby.conninfo, *servers(daemons), *flags, **options
    )


def fail_over_in_a_quorum(lab: Lab, primary: Postgres) -> tuple[list[Pmwal], Postgres]:
    """Only the last daemon is not fenced, and only the second gets the old primary's pushes."""
    daemons = start_quorum(lab, primary)
    primary.configure(archive_mode=True, archive_command=daemons[1].archive_command()).restart()
    new = primary.standby(synchronous_standby_names=QUORUM, primary_conninfo=daemons[0].conninfo)
    primary.commit("before")
    daemons[2].stop()
    promote_with(daemons, new)
    new.commit("after")
    return daemons, new


def assert_refused(result: Result, reason: str, standby: Postgres) -> None:
    assert result.returncode == 1 and reason in result.stderr, result.stdout + result.stderr
    assert standby.value("SELECT pg_is_in_recovery()")


def assert_unchanged(daemons: Sequence[Pmwal], standby: Postgres) -> None:
    """No fence, no promise, no slot and no borrowed setting is left."""
    for status in (daemon.status() for daemon in daemons):
        assert status["fenced_timeline"] == 0 and not status.get("promise")
    assert standby.sql("SELECT slot_name FROM pg_replication_slots") == []
    assert "primary_" not in (standby.data / "postgresql.auto.conf").read_text()
