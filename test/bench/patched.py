"""A patched primary, and pgbench on it. tmpfs stands in for persistent memory."""

import argparse
import functools
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path

from bench.measure import (
    ALL_CORES,
    PRIMARY_CORE,
    RECEIVER_CORE,
    Comparison,
    Figures,
    pinned,
    seconds_of,
    warm_memory,
)
from bench.rig import DISK, PLAIN_ROW, TMPFS, figures_of, new_directory
from harness import MIB, Lab, system

BINDIR = Path(os.environ.get("PATCHED_BINDIR", Path(__file__).parents[2] / "build/postgresql/bin"))

SETTINGS = {
    "fsync": True,
    "shared_buffers": "256MB",
    "max_connections": 80,
    "min_wal_size": "512MB",
    "max_wal_size": "4GB",
    "checkpoint_timeout": "1h",
    "wal_sender_timeout": 0,
}
LOOP_COMMITS = 1000
SCHEMA = f"""
    CREATE TABLE rows (filler text);
    CREATE PROCEDURE commit_loop() LANGUAGE plpgsql AS $$ BEGIN
        FOR i IN 1..{LOOP_COMMITS} LOOP
            INSERT INTO rows VALUES ('x');
            COMMIT;
        END LOOP;
    END $$
"""
INSERTS, LOOP, PGBENCH = "1 KiB inserts", "insert-and-commit loop", "pgbench's default"
SCRIPTS = {INSERTS: PLAIN_ROW, LOOP: "CALL commit_loop();\n"}
RATE, DISK_SHARE = "commits/s", "disk / WAL"


class Server:
    """A patched primary, with its data and its pg_wal each on tmpfs or on disk."""

    def __init__(
        self,
        lab: Lab,
        wal: str,
        data: str = TMPFS,
        pin: bool = True,
        scale: int = 4,
        **settings: object,
    ) -> None:
        self.lab = lab
        self.wal = wal
        self.cores = PRIMARY_CORE if pin else ALL_CORES
        self.postgres = postgres = lab.postgres(
            bindir=BINDIR, segment_mb=16, start=False, **SETTINGS | settings
        )
        postgres.env["PMEM_IS_PMEM_FORCE"] = "1"
        if data == DISK:
            move_to_disk(lab, postgres.data)
        elif wal == DISK:
            move_to_disk(lab, postgres.data / "pg_wal")
        self.start()
        postgres.sql(SCHEMA)
        postgres.tool("pgbench", "-i", "-I", "dtGvp", "-s", scale, postgres.conninfo, timeout=600)
        # A server that has run for a while recycles segments, and does not create them.
        postgres.write_wal(128 * MIB, MIB)
        postgres.sql("CHECKPOINT")

    def start(self) -> float:
        """Returns the seconds until it accepts connections."""
        with pinned(self.cores):
            return seconds_of(self.postgres.start)

    def require(self, standby: str) -> None:
        self.postgres.wait_for(
            "SELECT true FROM pg_stat_replication WHERE application_name = %s", standby
        )
        self.postgres.write_wal(1)
        self.postgres.make_synchronous(standby)

    def with_pg_receivewal(self, place: str) -> "Server":
        postgres = self.postgres
        postgres.sql("SELECT pg_create_physical_replication_slot('peer', true)")
        receiver = [postgres.bindir / "pg_receivewal", "--synchronous", "-S", "peer"]
        target = ["-d", postgres.conninfo, "-D", new_directory(self.lab, place)]
        with pinned(RECEIVER_CORE):
            self.lab.spawn("pg_receivewal", *receiver, *target)
        self.require("pg_receivewal")
        return self

    def run(self, workload: str, clients: int) -> Figures:
        postgres = self.postgres
        postgres.sql("TRUNCATE rows, pgbench_history")
        postgres.sql("CHECKPOINT")
        work = new_directory(self.lab, TMPFS)
        options: list[system.Argument] = ["-n", "-M", "prepared", "-c", clients, "-T", 1, "-l"]
        if workload in SCRIPTS:
            options += ["-f", self.lab.file("script", SCRIPTS[workload])]

        os.sync()
        warm_memory(256)
        written, position = disk_bytes(self.lab.root), postgres.flush_lsn()
        with pinned(self.cores):
            result = postgres.tool("pgbench", *options, postgres.conninfo, cwd=work)
        postgres.sql("SELECT pg_logical_emit_message(false, 'flush', '', true)")

        figures = figures_of(result, next(work.glob("pgbench_log.*")))
        figures[RATE] *= LOOP_COMMITS if workload == LOOP else 1
        if self.wal == DISK and written:
            generated = postgres.flush_lsn() - position
            figures[DISK_SHARE] = (disk_bytes(self.lab.root) - written) / generated
        return figures

    def system_calls_per_commit(self) -> float:
        """Of the backend that runs the loop."""
        calls = 100
        report = self.lab.root / "strace"
        with self.postgres.session() as session:
            session.sql("CALL commit_loop()")
            pid = str(session.value("SELECT pg_backend_pid()"))
            command = ["strace", "-c", "-U", "calls", "-o", report, "-p", pid]
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as strace:
                greeting = strace.stderr.readline()
                if "attached" not in greeting:
                    raise PermissionError(greeting.strip())
                for _ in range(calls):
                    session.sql("CALL commit_loop()")
                strace.send_signal(signal.SIGINT)
        return int(report.read_text().splitlines()[-1].split()[0]) / (calls * LOOP_COMMITS)


def move_to_disk(lab: Lab, directory: Path) -> None:
    target = new_directory(lab, DISK) / directory.name
    system.run(["cp", "-a", directory, target])
    shutil.rmtree(directory)
    directory.symlink_to(target)


def disk_bytes(path: Path) -> int:
    """All that was ever written to the device under this path; 0 if it has none."""
    device = path.stat().st_dev
    statistics = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    return int(statistics.read_text().split()[6]) * 512 if statistics.exists() else 0


def compare(servers: dict[str, Server], workload: str, clients: int, rounds: int) -> Comparison:
    contenders = {
        name: functools.partial(server.run, workload, clients) for name, server in servers.items()
    }
    return Comparison(f"{workload}, {clients} client{'s' * (clients > 1)}", contenders, rounds)


Part = Callable[[Lab, argparse.Namespace], None]


def run_parts(program: str, description: str, parts: Mapping[str, Part]) -> None:
    parser = argparse.ArgumentParser(prog=program, description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    parser.add_argument("--rounds", type=int, default=7, help="of one second (default: 7)")
    parser.add_argument("--clients", type=int, action="append", help="only this many")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if options.rounds < 1 or not all(1 <= clients <= 64 for clients in options.clients or ()):
        parser.error("--rounds must be positive, and --clients from 1 to 64")
    for name in options.parts or parts:
        with Lab() as lab:
            parts[name](lab, options)
