"""Runs a busy primary with pmwal as its synchronous standby, crashes it, and finds every commit."""

import argparse
import re
import shutil
import sys

from harness import Lab, Pmwal, Postgres, system
from harness.disk import Disk
from harness.durability import Counters
from harness.installation import PATCHED_BINDIR

CLIENTS = 4
MODES = ("off", "overlap", "remote")


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def commit_rate(primary: Postgres, *load: system.Argument) -> float:
    report = primary.tool("pgbench", "-n", *load, primary.conninfo).stdout
    return float(re.findall(r"tps = ([\d.]+)", report)[0])


def show_counters(server: Postgres, counters: Counters) -> int:
    """Returns the exit code."""
    print("\nclient  acknowledged     found")
    for client, value in server.sql("SELECT client, value FROM counter_a ORDER BY client"):
        print(f"{client:6}  {counters.acknowledged[client]:12}  {value:8}")
    if losses := counters.losses(server.conninfo):
        print("\nFAILED:", *losses, sep="\n  ")
        return 1
    print("\nEvery acknowledged commit is there.")
    print("A count that is one higher is a commit that was stored, but had not yet returned.")
    return 0


def show_restore(lab: Lab) -> int:
    heading("Starting a throw-away primary, with pmwal on ordinary disk as its standby")
    primary = lab.postgres(segment_mb=16, shared_buffers="64MB")
    pmwal = lab.synchronous_pmwal(
        primary, ring_size=None, backup_bindir=primary.bindir, primary_check_interval="1s"
    )
    primary.tool("pgbench", "-i", "-q", primary.conninfo)
    print(f"PostgreSQL {primary.version} is up.")
    print("It runs with fsync = off, so pmwal holds the only durable copy of its WAL.")

    heading("pmwal backup create")
    print(pmwal.command("backup create").stdout, end="")

    heading(f"Running pgbench with {CLIENTS} clients for 5 seconds")
    rate = commit_rate(primary, "-b", "simple-update", "-c", CLIENTS, "-T", 5)
    print(f"{rate:,.0f} commits a second, each one checked and durable in pmwal before it returned")

    heading("pmwal status")
    print(pmwal.command("status").stdout, end="")

    heading("Destroying the primary while clients count upwards")
    with Counters(primary.conninfo, CLIENTS) as counters:
        counters.wait_for_commits(2000)
        primary.kill()
    shutil.rmtree(primary.data)
    pmwal.wait_for_state("connecting")
    print(f"Killed with SIGKILL and deleted, after {counters.commits:,} acknowledged commits.")

    heading("pmwal restore --to DIR")
    restored = lab.empty_postgres("restored", primary)
    print(
        pmwal.command("restore", "--to", restored.data, "--bindir", primary.bindir).stdout, end=""
    )

    heading("Starting the restored server")
    return show_counters(restored.start(), counters)


def start_patched_primary(lab: Lab) -> Postgres:
    """Its pg_wal is on disk, in segments that it has used before, as on a server that has run."""
    settings = {"fsync": True, "shared_buffers": "128MB", "min_wal_size": "256MB"}
    primary = lab.postgres(bindir=PATCHED_BINDIR, segment_mb=16, start=False, **settings)
    system.run(["mv", primary.data / "pg_wal", lab.root])
    (primary.data / "pg_wal").symlink_to(lab.root / "pg_wal")
    primary.start().sql("CREATE TABLE rows (filler text)")
    primary.write_wal(128 << 20)
    return primary


def insert_rate(primary: Postgres) -> float:
    script = primary.lab.file("insert.sql", "INSERT INTO rows VALUES (repeat('x', 1024))")
    primary.sql("TRUNCATE rows")
    primary.sql("CHECKPOINT")
    return commit_rate(primary, "-f", script, "-M", "prepared", "-T", 3)


def wait_for_mode(pmwal: Pmwal, mode: str) -> None:
    pmwal.wait_for_status(lambda status: (status["direct_commit"] or {}).get("mode") == mode, mode)


def show_rates(primary: Postgres, label: str, alone: float, **settings: object) -> Pmwal:
    """One row of the table, with a new daemon. Leaves the primary in the last mode."""
    pmwal = primary.lab.synchronous_pmwal(primary, ring_size=None, **settings)
    primary.configure(wal_complete_command=pmwal.shell_command("complete-wal", "%p"))
    print(f"{label:20}", end="", flush=True)
    for mode in MODES:
        primary.configure(wal_direct_commit=mode)
        wait_for_mode(pmwal, mode)
        rate = insert_rate(primary)
        print(f"{rate:12,.0f} {rate / alone:4.1f}x", end="", flush=True)
    print()
    return pmwal


def show_direct_commit(lab: Lab) -> int:
    heading("Starting a throw-away patched primary, with fsync = on and pg_wal on disk")
    primary = start_patched_primary(lab)

    heading("Commits a second: one client inserts 1 KiB rows, for 3 seconds in each mode")
    alone = insert_rate(primary)
    print(f"With no standby: {alone:,.0f}. With pmwal as the synchronous standby:\n")
    print(f"{'wal_direct_commit':20}", *(f"{mode:>12}{'':6}" for mode in MODES), sep="")
    in_memory = {"archive_dir": lab.scratch / "store", "persist": "emulate"}
    show_rates(primary, "ring in memory (*)", alone, **in_memory).stop()
    pmwal = show_rates(primary, "ring on disk", alone)
    print("\n(*) It stands in for persistent memory, and is not durable.")

    heading("Cutting the primary's power in mode remote, while clients count upwards")
    disk = Disk(primary)
    wait_for_mode(pmwal, primary.restart().settings["wal_direct_commit"])
    with Counters(primary.conninfo, CLIENTS) as counters:
        counters.wait_for_commits(2000)
        primary.sql("CHECKPOINT")
        disk.stall()
        before = counters.commits
        counters.wait_for_commits(200)
        print(pmwal.command("status").stdout, end="")
        disk.cut_power()
    print(f"\nIts disk stopped taking WAL. {counters.commits - before:,} more commits returned.")
    print("Then it was killed with SIGKILL. Those commits are in pmwal alone.")

    heading("Starting the primary again")
    print("wal_complete_command = 'pmwal complete-wal -c pmwal.conf %p'", flush=True)
    completed = re.search("LOG: +completed WAL from .*", primary.start().log)
    print(completed[0] if completed else "FAILED: it had lost no WAL")
    return show_counters(primary, counters) if completed else 1


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__, allow_abbrev=False)
    parser.add_argument("--direct", action="store_true", help="direct commit, on a patched server")
    show = show_direct_commit if parser.parse_args().direct else show_restore
    with Lab() as lab:
        return show(lab)


if __name__ == "__main__":
    sys.exit(main())
