"""The core patch's features for persistent memory, each beside the same binary without it.

tmpfs stands in for persistent memory, through PMEM_IS_PMEM_FORCE.
"""

import argparse
from pathlib import Path

from bench import patched_pages
from bench.measure import RECEIVER_CORE, pinned
from bench.patched import DISK_SHARE, INSERTS, LOOP, PGBENCH, RATE, Server, compare, run_parts
from bench.rig import DISK, TMPFS, new_directory, new_pmwal
from harness import Lab


def buffer_file(lab: Lab) -> Path:
    return new_directory(lab, TMPFS) / "wal_buffer"


def drain(lab: Lab, options: argparse.Namespace) -> None:
    print("\n== wal_sync_method = pmem_drain, with pg_wal on tmpfs")
    servers = {
        method: Server(lab, TMPFS, wal_sync_method=method) for method in ("pmem_drain", "fdatasync")
    }
    for clients in options.clients or (1, 32):
        for workload in (INSERTS, LOOP, PGBENCH):
            result = compare(servers, workload, clients, options.rounds)
            result.ratio("pmem_drain", "fdatasync", RATE)

    print(f"\nSystem calls per commit in the {LOOP}")
    for name, server in servers.items():
        try:
            print(f"  {name}: {server.system_calls_per_commit():.3f}")
        except PermissionError as error:
            print(f"  {name}: not measured: {error}")


def buffer(lab: Lab, options: argparse.Namespace) -> None:
    print("\n== wal_pmem_buffer_file on tmpfs, with pg_wal on disk")
    servers = {
        "buffer": Server(lab, DISK, wal_pmem_buffer_file=buffer_file(lab), wal_init_zero=False),
        "asynchronous": Server(lab, DISK, synchronous_commit=False),
        "synchronous": Server(lab, DISK),
    }
    for clients in options.clients or (1, 16):
        for workload in (INSERTS, PGBENCH):
            result = compare(servers, workload, clients, options.rounds)
            result.ratio("buffer", "asynchronous", RATE)
            result.ratio("buffer", "synchronous", RATE)
            if DISK_SHARE in result.scores["buffer"][0]:
                share = result.median("buffer", DISK_SHARE)
                print(f"  {DISK_SHARE}, buffer: {share:.2f}x")


def pair(lab: Lab, options: argparse.Namespace) -> None:
    print("\n== With a synchronous standby; all on disk but the buffer and the ring")
    ours = Server(lab, DISK, DISK, wal_pmem_buffer_file=buffer_file(lab), wal_init_zero=False)
    stock = Server(lab, DISK, DISK)
    ring = new_directory(lab, TMPFS) / "ring"
    with pinned(RECEIVER_CORE):
        new_pmwal(lab, ours.postgres, DISK, ring_path=ring, persist="emulate").start()
    ours.require("pmwal")
    stock.with_pg_receivewal(DISK)

    servers = {"buffer + pmwal": ours, "stock + pg_receivewal": stock}
    for clients in options.clients or (1, 16):
        for workload in (INSERTS, PGBENCH):
            compare(servers, workload, clients, options.rounds).ratio(*servers, RATE)


if __name__ == "__main__":
    wal_parts = {"drain": drain, "buffer": buffer, "pair": pair}
    run_parts("./dev bench patch", __doc__, wal_parts | patched_pages.PARTS)
