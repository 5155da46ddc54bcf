"""The parts of `./dev bench patch` for relation files and the page cache on persistent memory."""

import argparse
import functools
import os
from collections.abc import Callable, Mapping

from bench.measure import Comparison, Figures, pinned, seconds_of, show, warm_memory
from bench.patched import PGBENCH, RATE, Server, compare
from bench.rig import DISK, TMPFS, new_directory
from harness import MIB, Lab

PAGE = 8192
CHECKPOINT_MB = 250
# Each unit of pgbench's scale is 15 MB.
SCALE, SHARED_MB = 43, 64
LARGE_CACHE_MB = 4096

OFF, MAPPED, CACHE, AUTOPREWARM = "off", "pmem_relation_io", "cache", "autoprewarm"
READS, START = "selects/s", "start, s"


def cache_settings(lab: Lab, megabytes: int) -> dict[str, object]:
    file = new_directory(lab, TMPFS) / "cache"
    return {"pmem_cache_file": file, "pmem_cache_size": f"{megabytes}MB"}


def create_pages(server: Server, megabytes: int) -> None:
    """The table `pages` has one row on each page, and room for its next version."""
    with server.postgres.session() as session:
        session.send(
            "CREATE TABLE pages (value int, filler char(500)) WITH (fillfactor = 10);"
            "INSERT INTO pages SELECT 0, '' FROM generate_series(1, %s)",
            megabytes * MIB // PAGE,
        ).result(600)


def fill_cache(server: Server, *relations: str) -> None:
    """Leaves them in the cache for good: a crash drops what was written since a checkpoint."""
    with server.postgres.session() as session:
        session.sql("CREATE EXTENSION pmem_cache; CREATE EXTENSION pg_prewarm")
        for relation in relations:
            session.send("SELECT pg_prewarm(%s)", relation).result(600)
        session.send("CHECKPOINT").result(600)


def show_fill(server: Server) -> None:
    used = server.postgres.value("SELECT blocks_used FROM pmem_cache")
    show("in the cache at the end", used * PAGE / MIB, "MB")


def compare_by(
    title: str, measure: Callable[[Server], Figures], servers: Mapping[str, Server], rounds: int
) -> Comparison:
    contenders = {name: functools.partial(measure, server) for name, server in servers.items()}
    return Comparison(title, contenders, rounds)


def time_checkpoint(server: Server) -> Figures:
    written = "SELECT buffers_written FROM pg_stat_checkpointer"
    with server.postgres.session() as session:
        session.sql("UPDATE pages SET value = value + 1")
        before = session.value(written)
        seconds = seconds_of(lambda: session.sql("CHECKPOINT"))
    pages = server.postgres.wait_for(f"SELECT ({written}) - {before}")
    return {"ms": seconds * 1000, "MB": pages * PAGE / MIB}


def checkpoint(lab: Lab, options: argparse.Namespace) -> None:
    print("\n== pmem_relation_io, with all files on tmpfs")
    settings = {"scale": 1, "shared_buffers": "512MB", "bgwriter_lru_maxpages": 0}
    servers = {
        MAPPED: Server(lab, TMPFS, pmem_relation_io=True, **settings),
        OFF: Server(lab, TMPFS, **settings),
    }
    for server in servers.values():
        create_pages(server, CHECKPOINT_MB)
        # The first checkpoint fills the file, and the second takes the page faults.
        for _ in range(2):
            time_checkpoint(server)
    title = f"A checkpoint of {CHECKPOINT_MB} MB of dirty pages"
    compare_by(title, time_checkpoint, servers, options.rounds).ratio(MAPPED, OFF, "ms")


def readers(lab: Lab, *names: str) -> dict[str, Server]:
    """Their data is ten times their shared buffers, and bypasses the kernel's cache."""
    settings = {
        CACHE: cache_settings(lab, SHARED_MB * 16),
        AUTOPREWARM: {"shared_preload_libraries": "pg_prewarm"},
        OFF: {},
    }
    servers = {}
    for name in names:
        server = Server(lab, DISK, DISK, scale=SCALE, **settings[name])
        server.postgres.stop()
        server.postgres.configure(shared_buffers=f"{SHARED_MB}MB", debug_io_direct="data")
        server.start()
        servers[name] = server
    fill_cache(servers[CACHE], "pgbench_accounts", "pgbench_accounts_pkey")
    os.sync()
    return servers


def select_for_a_second(server: Server) -> Figures:
    postgres = server.postgres
    with pinned(server.cores):
        result = postgres.tool("pgbench", "-n", "-S", "-M", "prepared", "-T", 1, postgres.conninfo)
    return {READS: float(result.stdout.rpartition("tps = ")[2].split()[0])}


def reads(lab: Lab, options: argparse.Namespace) -> None:
    print("\n== pmem_cache_file on tmpfs, with the data on disk")
    servers = readers(lab, CACHE, OFF)
    for server in servers.values():
        select_for_a_second(server)
    result = compare_by("pgbench -S, 1 client", select_for_a_second, servers, options.rounds)
    result.ratio(CACHE, OFF, READS)
    show_fill(servers[CACHE])


def select_after_crash(server: Server) -> Figures:
    postgres = server.postgres
    select_for_a_second(server)
    if "shared_preload_libraries" in postgres.settings:
        postgres.sql("CREATE EXTENSION IF NOT EXISTS pg_prewarm; SELECT autoprewarm_dump_now()")
    postgres.kill()
    warm_memory(256)
    return {START: server.start()} | select_for_a_second(server)


def crash(lab: Lab, options: argparse.Namespace) -> None:
    print("\n== pmem_cache_file on tmpfs, with the data on disk, after a crash")
    servers = readers(lab, CACHE, AUTOPREWARM, OFF)
    title = "The first second of pgbench -S, 1 client"
    result = compare_by(title, select_after_crash, servers, options.rounds)
    for pair in ((CACHE, OFF), (CACHE, AUTOPREWARM), (AUTOPREWARM, OFF)):
        result.ratio(*pair, READS)
    show_fill(servers[CACHE])


def overhead(lab: Lab, options: argparse.Namespace) -> None:
    print("\n== With all data in shared buffers, and all files on tmpfs")
    servers = {
        MAPPED: Server(lab, TMPFS, pmem_relation_io=True),
        OFF: Server(lab, TMPFS),
        CACHE: Server(lab, TMPFS, **cache_settings(lab, 256)),
    }
    for clients in options.clients or (1, 16):
        result = compare(servers, PGBENCH, clients, options.rounds)
        result.ratio(MAPPED, OFF, RATE)
        result.ratio(CACHE, OFF, RATE)


def time_starts(server: Server) -> Figures:
    server.postgres.stop()
    clean = server.start()
    server.postgres.kill()
    return {"clean, s": clean, "crashed, s": server.start()}


def start(lab: Lab, options: argparse.Namespace) -> None:
    print(f"\n== A full cache of {LARGE_CACHE_MB} MB, with all files on tmpfs")
    servers = {
        CACHE: Server(lab, TMPFS, scale=1, **cache_settings(lab, LARGE_CACHE_MB)),
        # A run without the cache would drop it. No start reads the table, so this one has none.
        OFF: Server(lab, TMPFS, scale=1),
    }
    create_pages(servers[CACHE], LARGE_CACHE_MB)
    fill_cache(servers[CACHE], "pages")
    result = compare_by("Until the first connection", time_starts, servers, options.rounds)
    for figure in result.scores[CACHE][0]:
        longer = result.median(CACHE, figure) - result.median(OFF, figure)
        print(f"  {figure}, {CACHE} - {OFF}: {longer:+.2f}")
    show_fill(servers[CACHE])


PARTS = {part.__name__: part for part in (checkpoint, reads, crash, overhead, start)}
