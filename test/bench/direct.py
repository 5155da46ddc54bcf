"""Direct commit, beside no standby, pg_receivewal and the mode off, all on one patched binary.

tmpfs stands in for persistent memory. The floor is a receiver that stores nothing.
"""

import argparse
import functools
from collections.abc import Callable

from bench.measure import ALL_CORES, RECEIVER_CORE, Comparison, Figures, pinned
from bench.patched import INSERTS, PGBENCH, RATE, Server, run_parts
from bench.rig import DISK, TMPFS, bench_program, new_pmwal
from harness import Lab, system
from harness.logins import make_certificate

OFF, OVERLAP, REMOTE = MODES = ("off", "overlap", "remote")
NONE, FLOOR, P99 = "no standby", "floor", "p99 us"
DELAY_US = 1000

Load = Callable[[str, int], Figures]


def direct_server(lab: Lab, wal: str, pin: bool = True, **settings: object) -> Server:
    # It never crashes here.
    server = Server(lab, wal, pin=pin, wal_complete_command="false", **settings)
    server.postgres.sql("CREATE EXTENSION direct_commit")
    return server


def in_mode(server: Server, mode: str) -> Load:
    def run(workload: str, clients: int) -> Figures:
        server.postgres.configure(wal_direct_commit=mode)
        server.postgres.wait_for("SELECT true FROM pg_stat_direct_commit() WHERE mode = %s", mode)
        return server.run(workload, clients)

    return run


def with_pmwal(server: Server, ring: str, conninfo: str = "") -> dict[str, Load]:
    """The modes share one primary and one daemon. The archive lies beside the ring."""
    with pinned(ALL_CORES if server.cores == ALL_CORES else RECEIVER_CORE):
        new_pmwal(server.lab, conninfo or server.postgres, ring).start()
    server.require("pmwal")
    return {f"{mode}, {ring}": in_mode(server, mode) for mode in MODES}


def with_floor(server: Server) -> dict[str, Load]:
    conninfo = f"{server.postgres.conninfo} application_name=floor"
    with pinned(RECEIVER_CORE):
        server.lab.spawn("floor", bench_program("floor"), conninfo)
    server.require("floor")
    return {f"{mode}, {FLOOR}": in_mode(server, mode) for mode in (OVERLAP, REMOTE)}


def with_peer(server: Server, place: str) -> dict[str, Load]:
    return {f"pg_receivewal, {place}": server.with_pg_receivewal(place).run}


def compare(loads: dict[str, Load], workload: str, clients: int, rounds: int) -> Comparison:
    contenders = {name: functools.partial(load, workload, clients) for name, load in loads.items()}
    result = Comparison(f"{workload}, {clients} client(s)", contenders, rounds)
    for name in loads:
        mode, _, place = name.partition(", ")
        if mode not in (OVERLAP, REMOTE) or place == FLOOR:
            continue
        for other in (f"{OFF}, {place}", NONE, f"pg_receivewal, {place}", f"{mode}, {FLOOR}"):
            if other in loads:
                result.ratio(name, other, RATE)
        result.ratio(name, f"{OFF}, {place}", P99)
    return result


def on_both_rings(make: Callable[[str], dict[str, Load]]) -> dict[str, Load]:
    return make(TMPFS) | make(DISK)


def one_client(lab: Lab, options: argparse.Namespace) -> None:
    print("\n== pg_wal on disk")
    loads = {NONE: Server(lab, DISK).run} | with_floor(direct_server(lab, DISK))
    loads |= on_both_rings(
        lambda ring: with_pmwal(direct_server(lab, DISK), ring) | with_peer(Server(lab, DISK), ring)
    )
    for clients in options.clients or (1,):
        for workload in (INSERTS, PGBENCH):
            compare(loads, workload, clients, options.rounds)


def wal_on_tmpfs(lab: Lab, options: argparse.Namespace) -> None:
    print("\n== pg_wal on tmpfs")
    loads = {NONE: Server(lab, TMPFS).run} | with_floor(direct_server(lab, TMPFS))
    loads |= with_pmwal(direct_server(lab, TMPFS), TMPFS) | with_peer(Server(lab, TMPFS), TMPFS)
    for clients in options.clients or (1,):
        compare(loads, INSERTS, clients, options.rounds)


def many_clients(lab: Lab, options: argparse.Namespace) -> None:
    print("\n== Many clients")
    loads = {NONE: Server(lab, DISK).run}
    loads |= on_both_rings(lambda ring: with_pmwal(direct_server(lab, DISK), ring))
    for clients in options.clients or (16, 64):
        compare(loads, INSERTS, clients, options.rounds)


def beside_off(
    title: str, make: Callable[[Lab, str], dict[str, Load]]
) -> Callable[[Lab, argparse.Namespace], None]:
    def part(lab: Lab, options: argparse.Namespace) -> None:
        print(f"\n== {title}")
        loads = on_both_rings(functools.partial(make, lab))
        for clients in options.clients or (1, 16):
            compare(loads, INSERTS, clients, options.rounds)

    return part


def unpinned(lab: Lab, ring: str) -> dict[str, Load]:
    return with_pmwal(direct_server(lab, DISK, pin=False), ring)


def over_tls(lab: Lab, ring: str) -> dict[str, Load]:
    files = make_certificate(lab, "server")
    key, certificate = f"{files}.key", f"{files}.crt"
    # A connection can use kernel TLS only if it is made while the mode is on.
    settings = {"ssl_key_file": key, "ssl_cert_file": certificate, "wal_direct_commit": OVERLAP}
    server = direct_server(lab, DISK, ssl=True, **settings)
    server.postgres.env["PGSSLMODE"] = "disable"  # for pgbench
    conninfo = f"{server.postgres.conninfo} sslmode=require ssl_max_protocol_version=TLSv1.2"
    loads = with_pmwal(server, ring, conninfo)
    sender = server.postgres.wait_for(
        "SELECT (SELECT sender FROM pg_stat_direct_commit() WHERE mode <> 'off')"
    )
    print(f"  with the ring on {ring}, the {sender} sends")
    return loads


def over_a_long_link(lab: Lab, ring: str) -> dict[str, Load]:
    server = direct_server(lab, DISK)
    port = system.free_port()
    with pinned(RECEIVER_CORE):
        lab.spawn("delay", bench_program("delay"), port, server.postgres.port, DELAY_US)
    return with_pmwal(server, ring, f"host=127.0.0.1 port={port} user=postgres")


PARTS = {
    "one": one_client,
    "tmpfs": wal_on_tmpfs,
    "clients": many_clients,
    "unpinned": beside_off("Unpinned", unpinned),
    "tls": beside_off("Over TLS", over_tls),
    "delay": beside_off(f"Over a link with a round trip of {DELAY_US} us", over_a_long_link),
}

if __name__ == "__main__":
    run_parts("./dev bench direct", __doc__, PARTS)
