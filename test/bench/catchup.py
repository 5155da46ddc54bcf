"""Moving a backlog: into pmwal, and out of it."""

import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import MIB, Lab, Pmwal, Postgres, format_lsn, system

from .features import socket_conninfo
from .measure import (
    PRIMARY_CORE,
    RECEIVER_CORE,
    Comparison,
    Figures,
    Options,
    command_seconds,
    pinned,
    show,
    warm_memory,
)
from .rig import TMPFS, new_directory, new_pmwal


class Backlog:
    """A primary whose slot "origin" keeps this much WAL. Each receiver takes a copy of the slot."""

    def __init__(self, lab: Lab, megabytes: int, record_size: int = 1024) -> None:
        self.lab = lab
        with pinned(PRIMARY_CORE):
            self.primary: Postgres = lab.postgres(segment_mb=16, max_wal_size="16GB")
        self.primary.sql("SELECT pg_create_physical_replication_slot('origin', true)")
        self.start = self.primary.flush_lsn()
        self.primary.write_wal(megabytes * MIB, record_size)
        self.primary.switch_wal()
        self.end = self.primary.flush_lsn()
        self.primary.write_wal(MIB)  # pg_receivewal stops only beyond its end position

    def renew_slot(self) -> None:
        self.primary.wait_for(
            "SELECT count(*) = 0 FROM pg_replication_slots WHERE active AND slot_name = 'pmwal'"
        )
        self.primary.sql(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots"
            " WHERE slot_name = 'pmwal'"
        )
        self.primary.sql("SELECT pg_copy_physical_replication_slot('origin', 'pmwal')")

    def run_pmwal(self, place: str, **settings: object) -> tuple[Pmwal, Figures]:
        """From start to exit, on a store that has its ring and stopped before the backlog."""
        self.renew_slot()
        pmwal = new_pmwal(self.lab, self.primary, place, **settings)
        command = [pmwal.program, "run", "-c", pmwal.config_path, "-E"]
        system.run([*command, format_lsn(self.start)])
        return pmwal, self._measure([*command, format_lsn(self.end)])

    def into_pmwal(self, place: str, **settings: object) -> Figures:
        pmwal, figures = self.run_pmwal(place, **settings)
        self._check_and_remove(pmwal.directory)
        return figures

    def into_pg_receivewal(self, place: str, *flags: str, source: str = "") -> Figures:
        self.renew_slot()
        directory = new_directory(self.lab, place)
        # It starts from the beginning of an unfinished file that it finds.
        first = self.primary.segment_name(self.start)
        with system.write_file(directory / f"{first}.partial", b"").open("r+b") as seed:
            seed.truncate(self.primary.segment_size)
        options = ["-d", source or self.primary.conninfo, "-D", directory, "-n", *flags]
        program = self.primary.bindir / "pg_receivewal"
        figures = self._measure([program, *options, "-E", format_lsn(self.end - 1)])
        self._check_and_remove(directory)
        return {"seconds": figures["seconds"]}

    def _measure(self, command: list[system.Argument]) -> Figures:
        report = new_directory(self.lab, TMPFS) / "peak"
        timed = ["/usr/bin/time", "-f", "%M", "-o", report, *command]
        subprocess.run(["sync"], check=True)
        warm_memory((self.end - self.start) // MIB + 256)
        with pinned(RECEIVER_CORE):
            seconds = command_seconds(timed)
        return {"seconds": seconds, "peak MB": int(report.read_text()) / 1024}

    def _check_and_remove(self, directory: Path) -> None:
        last = self.primary.segment_name(self.end - 1)
        assert (directory / last).read_bytes() == self.primary.wal_file(last).read_bytes()
        shutil.rmtree(directory)


def into_pmwal(place: str, megabytes: int) -> Callable[[Lab, Options], None]:
    work = f"{megabytes} MB of backlog, to {place}"

    def benchmark(lab: Lab, options: Options) -> None:
        backlog = Backlog(lab, megabytes)
        contenders = {
            **options.with_baseline(
                {"pmwal": lambda program: partial(backlog.into_pmwal, place, program=program)}
            ),
            "pg_receivewal": partial(backlog.into_pg_receivewal, place, "--synchronous"),
        }
        result = Comparison(f"Catching up on {work}", contenders, options.rounds)
        result.ratio("pg_receivewal", "pmwal", "seconds")
        result.ratios_to_baseline("seconds")

    benchmark.__doc__ = work
    return benchmark


def out_of_pmwal(lab: Lab, options: Options) -> None:
    """a client that catches up from pmwal, and from a primary"""
    backlog = Backlog(lab, 1024)
    pmwal, _ = backlog.run_pmwal(TMPFS)
    with pinned(PRIMARY_CORE):
        pmwal.configure(slot="served").start().wait_for_streaming()
    fetch = partial(backlog.into_pg_receivewal, TMPFS)
    # Both over a Unix socket.
    backlog.primary.configure(unix_socket_directories=lab.root).restart()
    local = f"host={lab.root} port={backlog.primary.port} user=postgres"
    contenders = {
        "from pmwal": partial(fetch, source=socket_conninfo(pmwal)),
        "from the primary": partial(fetch, source=local),
    }
    result = Comparison("pg_receivewal fetching 1 GB", contenders, options.rounds)
    result.ratio("from the primary", "from pmwal", "seconds")


def growth(lab: Lab, options: Options) -> None:
    """ten times the backlog, and records larger than the ring"""
    backlogs = {
        "200 MB": Backlog(lab, 200),
        "2000 MB": Backlog(lab, 2000),
        "200 MB in 10 MB records": Backlog(lab, 200, 10 * MIB),
        "200 MB in 100 MB records": Backlog(lab, 200, 100 * MIB),
    }

    def run(backlog: Backlog) -> Figures:
        figures = backlog.into_pmwal(TMPFS, ring_size="64MB")
        return {"seconds": figures["seconds"], "MB past ring": figures["peak MB"] - 64}

    contenders = {name: partial(run, backlog) for name, backlog in backlogs.items()}
    result = Comparison("Growth, with a 64 MB ring on tmpfs", contenders, options.rounds)
    small, large, short, long = backlogs
    result.ratio(large, small, "seconds")
    result.ratio(long, short, "seconds")
    show("most memory", max(result.median(n, "MB past ring") for n in backlogs), "MB")
