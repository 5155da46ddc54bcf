"""A primary with one kind of synchronous standby, and pgbench on it.

Each contender has a primary of its own, so that a round needs no set-up and all the others idle.
"""

import itertools
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from harness import MIB, Lab, Pmwal, Postgres, system
from harness.proxy import Proxy

from .measure import (
    ALL_CORES,
    PRIMARY_CORE,
    RECEIVER_CORE,
    Figures,
    percentile,
    pinned,
    warm_memory,
)

TMPFS, DISK = "tmpfs", "disk"

# The first is the cheapest row for the primary. A fifth of the second is random, so that its WAL
# compresses about as well as a real database's.
PLAIN_ROW = "INSERT INTO rows VALUES (repeat('x', 1024));\n"
NOISY_ROW = (
    "".join(f"\\set r{i} random(0, 9223372036854775806)\n" for i in range(25))
    + "INSERT INTO rows (filler, noise) VALUES (repeat('x', 800), ARRAY["
    + ", ".join(f":r{i}" for i in range(25))
    + "]::int8[]);\n"
)

_serial = itertools.count()


def new_directory(lab: Lab, place: str) -> Path:
    parent = lab.scratch if place == TMPFS else lab.root
    return system.make_directory(parent / f"directory-{next(_serial)}")


def bench_program(name: str) -> Path:
    return system.runnable_copy(Path(os.environ["PMWAL"]).resolve().parent / "test/bench" / name)


def new_pmwal(
    lab: Lab,
    source: Postgres | Proxy | str | None,
    place: str,
    program: Path | None = None,
    **settings: object,
) -> Pmwal:
    """Not yet started. It has pmwal's defaults, and on tmpfs the persistent-memory code."""
    defaults = {
        "archive_dir": new_directory(lab, place),
        "ring_size": None,
        "persist": "emulate" if place == TMPFS else None,
    }
    pmwal = lab.pmwal(source, start=False, **defaults | settings)
    if program:
        pmwal.program = system.runnable_copy(program)
    return pmwal


class Rig:
    def __init__(self, lab: Lab, pin: bool = True, segment_mb: int = 16) -> None:
        self.lab = lab
        self.primary_cores = PRIMARY_CORE if pin else ALL_CORES
        self.receiver_cores = RECEIVER_CORE if pin else ALL_CORES
        self.pmwal: Pmwal | None = None
        with pinned(self.primary_cores):
            self.primary = lab.postgres(
                segment_mb=segment_mb,
                fsync=True,
                shared_buffers="128MB",
                min_wal_size="1GB",
                max_wal_size="4GB",
                checkpoint_timeout="1h",
                wal_sender_timeout=0,
            )
        self.primary.sql("CREATE TABLE rows (filler text, noise int8[])")
        # A primary that has run for a while recycles segments, and does not create them.
        self.primary.write_wal(96 * MIB, MIB)
        self.primary.sql("CHECKPOINT")

    def _synchronous(self, name: str) -> "Rig":
        self.primary.wait_for(
            "SELECT true FROM pg_stat_replication WHERE application_name = %s", name
        )
        self.primary.write_wal(1)
        self.primary.make_synchronous(name)
        return self

    def with_floor(self) -> "Rig":
        conninfo = f"{self.primary.conninfo} application_name=floor"
        with pinned(self.receiver_cores):
            self.lab.spawn("floor", bench_program("floor"), conninfo)
        return self._synchronous("floor")

    def with_pg_receivewal(self, place: str) -> "Rig":
        program = self.primary.bindir / "pg_receivewal"
        target = ["-d", self.primary.conninfo, "-D", new_directory(self.lab, place)]
        self.primary.sql("SELECT pg_create_physical_replication_slot('peer', true)")
        with pinned(self.receiver_cores):
            self.lab.spawn("pg_receivewal", program, *target, "-S", "peer", "--synchronous")
        return self._synchronous("pg_receivewal")

    def with_synchronous_standby(self) -> "Rig":
        self.add_standby(self.primary.conninfo)
        return self._synchronous("standby")

    def with_pmwal(self, place: str, **settings: object) -> "Rig":
        with pinned(self.receiver_cores):
            self.pmwal = new_pmwal(self.lab, self.primary, place, **settings).start()
        return self._synchronous("pmwal")

    def add_standby(self, conninfo: str) -> Postgres:
        self.primary.configure(wal_keep_size="256MB")
        with pinned(self.receiver_cores):
            return self.primary.standby(
                primary_conninfo=f"{conninfo} application_name=standby",
                fsync=True,
                shared_buffers="128MB",
            )

    def pgbench(self, clients: int, row: str = PLAIN_ROW, seconds: int = 1) -> Figures:
        self.primary.sql("TRUNCATE rows")
        self.primary.sql("CHECKPOINT")
        warm_memory(256)
        work = new_directory(self.lab, TMPFS)
        script = system.write_file(work / "script", row)
        options = ["-n", "-M", "prepared", "-c", clients, "-T", seconds, "-f", script, "-l"]
        with pinned(self.primary_cores):
            result = self.primary.tool("pgbench", *options, self.primary.conninfo, cwd=work)
        return figures_of(result, next(work.glob("pgbench_log.*")))

    def load(self, clients: int, row: str = PLAIN_ROW, seconds: int = 1) -> Callable[[], Figures]:
        return lambda: self.pgbench(clients, row, seconds)


def figures_of(result: subprocess.CompletedProcess[str], log: Path) -> Figures:
    latencies = sorted(int(line.split()[2]) for line in log.read_text().splitlines())
    log.unlink()
    return {
        "commits/s": float(result.stdout.rpartition("tps = ")[2].split()[0]),
        "p50 us": percentile(latencies, 0.5),
        "p99 us": percentile(latencies, 0.99),
        "p99.9 us": percentile(latencies, 0.999),
    }
