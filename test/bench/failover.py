"""How long a failover keeps clients from committing."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psycopg2

from harness import MIB, Lab, Postgres, system
from harness.failover import QUORUM, servers

from .measure import Comparison, Figures, Options
from .rig import DISK, new_pmwal

RETURNED, EARLIEST = "call, ms", "earliest, ms"


def earliest_commit(server: Postgres) -> Callable[[], float]:
    """A client that is connected already, and tries every 2 ms."""
    session = server.session()

    def retry() -> float:
        with session:
            while True:
                try:
                    session.sql("INSERT INTO notes (note) VALUES ('earliest')")
                    return time.perf_counter()
                except psycopg2.errors.ReadOnlySqlTransaction:
                    time.sleep(0.002)

    return retry


def fail_over(names: str, hangs: bool) -> Figures:
    """With one daemon for each letter. With none, pg_promote() alone does it."""
    with Lab() as lab, ThreadPoolExecutor(1) as pool:
        rule = QUORUM if len(names) > 1 else names
        primary = lab.postgres(segment_mb=16, wal_keep_size="64MB")
        link = lab.proxy(primary)
        daemons = [
            new_pmwal(lab, link, DISK, slot=name, application_name=name).start() for name in names
        ]
        standby = primary.standby(
            primary_conninfo=link.conninfo, synchronous_standby_names=rule, fsync=True
        )
        primary.require_standby(rule)
        primary.write_wal(8 * MIB)
        primary.commit()
        standby.wait_for_replay(primary.flush_lsn())
        for daemon in daemons:
            daemon.wait_for_ack(primary.flush_lsn())
        link.stall() if hangs else link.cut()
        primary.kill()
        command = [standby.bindir / "psql", standby.conninfo, "-c", "SELECT pg_promote()"]
        if daemons:
            command = [daemons[0].program, "promote", "--standby", standby.conninfo]
            command += servers(daemons)

        with standby.session() as session:
            earliest = pool.submit(earliest_commit(standby))
            started = time.perf_counter()
            system.run(command, env=standby.env)
            session.sql("INSERT INTO notes (note) VALUES ('after the call')")
            ended = time.perf_counter()
        return {RETURNED: (ended - started) * 1000, EARLIEST: (earliest.result() - started) * 1000}


def promotion(_: Lab, options: Options) -> None:
    """from the call of promote to the first commit, beside a bare pg_promote()"""
    for hangs in (False, True):
        contenders = {"pg_promote()": "", "one daemon": "a", "three daemons": "abc"}
        result = Comparison(
            f"Failover from a host that {'hangs' if hangs else 'is dead'}, daemons on disk",
            {name: partial(fail_over, names, hangs) for name, names in contenders.items()},
            options.rounds,
        )
        for name in list(contenders)[1:]:
            for figure in (RETURNED, EARLIEST):
                result.ratio(name, "pg_promote()", figure)
