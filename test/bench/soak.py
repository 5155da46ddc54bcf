"""Shows whether memory, open files and threads stay flat under reconnects, reloads and scrapes.

It times nothing, so it may share the machine. It exits 1 if something grows.
"""

import argparse
import itertools
import os
import statistics
import sys
import time
from pathlib import Path

from harness import MIB, Lab, system
from harness.metrics import scrape
from harness.pmwal import Pmwal
from harness.postgres import Postgres

# Allocators keep a little of what is freed, and the catalog takes 64 bytes for each segment.
ALLOWED_GROWTH = {"memory_kb": 512, "open_files": 0, "threads": 0, "mappings": 8}


def measure(pid: int) -> dict[str, int]:
    process = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    return {
        "memory_kb": int(status["RssAnon"].split()[0]),
        "open_files": len(os.listdir(process / "fd")),
        "threads": int(status["Threads"]),
        "mappings": len((process / "maps").read_text().splitlines()),
    }


def disturb(primary: Postgres, pmwal: Pmwal, turn: int) -> None:
    primary.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_replication")
    primary.write_wal(MIB // 4)
    primary.commit()
    pmwal.begin_reload(compression=("zstd", "lz4", "gzip", "none")[turn % 4])
    for _ in range(10):
        scrape(pmwal)
    pmwal.wait_for_streaming()


def soak(seconds: float) -> list[dict[str, int]]:
    samples = []
    with Lab() as lab:
        primary = lab.postgres(max_wal_size="32MB")
        pmwal = lab.synchronous_pmwal(primary, metrics_listen=f"127.0.0.1:{system.free_port()}")
        end = time.monotonic() + seconds
        for turn in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
            disturb(primary, pmwal, turn)
            time.sleep(1)
            samples.append(measure(pmwal.process.pid))
    return samples


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    samples = soak(parser.parse_args().minutes * 60)
    count = len(samples)
    if count < 10:
        parser.error("that is too short to show a trend")
    print(f"{count} reconnects, {count} reloads, {10 * count} scrapes; medians of each fifth:")
    flat = True
    for name, allowed in ALLOWED_GROWTH.items():
        fifths = [
            statistics.median_low(s[name] for s in samples[count * i // 5 : count * (i + 1) // 5])
            for i in range(5)
        ]
        # The first fifth is the warm-up.
        grew = fifths[-1] - fifths[1] > allowed
        flat &= not grew
        print(f"{name:12}", *(f"{value:7}" for value in fifths), " GROWS" if grew else " flat")
    return 0 if flat else 1


if __name__ == "__main__":
    sys.exit(main())
