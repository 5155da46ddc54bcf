"""Runs benchmarks by name. docs/performance.md explains the method."""

import argparse
import platform
import sys
from collections.abc import Callable
from pathlib import Path

from harness import Lab, system
from harness.installation import find_installation

from . import (
    archive,
    catchup,
    commits,
    failover,
    features,
    footprint,
    healing,
    offsite,
    offsite_restore,
    restore,
)
from .measure import CORES, Options
from .rig import DISK, TMPFS

BENCHMARKS: dict[str, Callable[[Lab, Options], None]] = {
    "commit": commits.one_client,
    "clients": commits.many_clients,
    "sleeping": commits.sleeping,
    "unpinned": commits.unpinned,
    "tail": commits.tail,
    "drain": features.draining,
    "scrape": features.scraping,
    "watch": features.watching,
    "consumers": features.consumers,
    "everything": features.everything,
    "catchup": catchup.into_pmwal(TMPFS, 500),
    "catchup-disk": catchup.into_pmwal(DISK, 1024),
    "heal": healing.beside_catching_up,
    "serve": catchup.out_of_pmwal,
    "growth": catchup.growth,
    "archive": archive.beside_pgbackrest,
    "fetch": archive.successive,
    "restore": restore.beside_pgbackrest,
    "offsite-backlog": offsite.backlog,
    "offsite-load": offsite.steady,
    "offsite-requests": offsite.requests,
    "offsite-restore": offsite_restore.beside_pgbackrest,
    "large": archive.large_archive,
    "restart": archive.restart,
    "promote": failover.promotion,
    "idle": footprint.idle,
    "crowd": footprint.idle_consumers,
}


def parse_arguments() -> argparse.Namespace:
    listing = [f"  {name:18}{function.__doc__}" for name, function in BENCHMARKS.items()]
    listing += [
        "\nonly by name, alone, and with options of their own:",
        f"  {'patch':18}the patched PostgreSQL, on persistent memory",
        f"  {'direct':18}the patched PostgreSQL's direct commit",
        f"  {'soak':18}memory and open files over 20 minutes",
    ]
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        epilog="\n".join(["benchmarks:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--rounds", type=int, default=7, help="default: 7")
    parser.add_argument(
        "--megabytes", type=int, default=2048, help="restore's database, and its WAL; default: 2048"
    )
    parser.add_argument("--output", type=Path, default=Path(), help="where the chart goes")
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="PROGRAM",
        help="another build to run beside this one, in commit, clients, catchup and restart",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is named {', '.join(unknown)}; --help lists them")
    if arguments.rounds < 1 or arguments.megabytes < 1:
        parser.error("--rounds and --megabytes must be at least 1")
    return arguments


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    processor = models[0] if models else platform.machine()
    version = find_installation().version
    return f"{len(CORES)} cores of {processor}, Linux {platform.release()}, PostgreSQL {version}"


def main() -> None:
    arguments = parse_arguments()
    if system.fastest_file_system() == system.DISK:
        sys.exit("The benchmarks need room in /dev/shm: about 6 GB for the largest.")
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{describe_machine()}. tmpfs stands in for persistent memory.")
    arguments.output.mkdir(parents=True, exist_ok=True)
    options = Options(arguments.rounds, arguments.output, arguments.baseline, arguments.megabytes)
    for name in arguments.names or BENCHMARKS:
        with Lab() as lab:
            BENCHMARKS[name](lab, options)


if __name__ == "__main__":
    main()
