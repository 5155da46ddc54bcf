"""Runs a busy primary with pmwal as its synchronous standby, destroys it, and restores it."""

import re
import shutil
import sys

from harness import Lab, Pmwal, Postgres
from harness.durability import Counters

CLIENTS = 4


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def show_commit_rate(primary: Postgres, seconds: int) -> None:
    load = ["-n", "-b", "simple-update", "-c", CLIENTS, "-T", seconds]
    report = primary.tool("pgbench", *load, primary.conninfo).stdout
    rate = float(re.findall(r"tps = ([\d.]+)", report)[0])
    print(f"{rate:,.0f} commits a second, each one checked and durable in pmwal before it returned")


def destroy_under_load(primary: Postgres) -> Counters:
    with Counters(primary.conninfo, CLIENTS) as counters:
        counters.wait_for_commits(2000)
        primary.kill()
    shutil.rmtree(primary.data)
    print(f"Killed with SIGKILL and deleted, after {counters.commits:,} acknowledged commits.")
    return counters


def restore(backup: Postgres, pmwal: Pmwal, counters: Counters) -> list[str]:
    print("restore_command = 'pmwal archive-get -c pmwal.conf %f %p'", flush=True)
    backup.restore(pmwal.restore_command())
    print("\nclient  acknowledged  restored")
    for client, value in backup.sql("SELECT client, value FROM counter_a ORDER BY client"):
        print(f"{client:6}  {counters.acknowledged[client]:12}  {value:8}")
    return counters.losses(backup.conninfo)


def main() -> int:
    with Lab() as lab:
        heading("Starting a throw-away primary, with pmwal on ordinary disk as its standby")
        primary = lab.postgres(segment_mb=16, shared_buffers="64MB")
        pmwal = lab.synchronous_pmwal(primary, ring_size=None)
        primary.tool("pgbench", "-i", "-q", primary.conninfo)
        backup = primary.base_backup()
        print(f"PostgreSQL {primary.version} is up, and a base backup is taken.")
        print("It runs with fsync = off, so pmwal holds the only durable copy of its WAL.")

        heading(f"Running pgbench with {CLIENTS} clients for 5 seconds")
        show_commit_rate(primary, seconds=5)

        heading("pmwal status")
        print(pmwal.command("status").stdout, end="")

        heading("Destroying the primary while clients count upwards")
        counters = destroy_under_load(primary)

        heading("Restoring the base backup from pmwal")
        if losses := restore(backup, pmwal, counters):
            print("\nFAILED:", *losses, sep="\n  ")
            return 1
        print("\nEvery acknowledged commit is there.")
        print("A count that is one higher is a commit that was stored, but had not yet returned.")
        return 0


if __name__ == "__main__":
    sys.exit(main())
