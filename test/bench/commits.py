"""Commit rate and latency, beside the other ways to have a synchronous standby."""

from collections.abc import Callable
from pathlib import Path

from harness import Lab, Pmwal

from .chart import draw_bars
from .measure import Comparison, Options, show
from .rig import DISK, TMPFS, Rig

RATE = "commits/s"
NONE, FLOOR, STANDBY = "no standby", "floor", "standby, tmpfs"
PEER_TMPFS, PEER_DISK = "pg_receivewal, tmpfs", "pg_receivewal, disk"
EMULATE, DIRECT, FDATASYNC = "pmwal emulate, tmpfs", "pmwal direct, disk", "pmwal fdatasync, disk"


def compare(title: str, rigs: dict[str, Rig], clients: int, options: Options) -> Comparison:
    loads = {name: rig.load(clients) for name, rig in rigs.items()}
    result = Comparison(f"{title}: 1 KiB inserts, {clients} client(s)", loads, options.rounds)
    result.ratios_to_baseline(RATE)
    return result


def all_contenders(lab: Lab, options: Options) -> dict[str, Rig]:
    def pmwal(place: str, **settings: object) -> Callable[[Path | None], Rig]:
        return lambda program: Rig(lab).with_pmwal(place, program=program, **settings)

    return {
        NONE: Rig(lab),
        FLOOR: Rig(lab).with_floor(),
        **options.with_baseline({EMULATE: pmwal(TMPFS)}),
        PEER_TMPFS: Rig(lab).with_pg_receivewal(TMPFS),
        STANDBY: Rig(lab).with_synchronous_standby(),
        PEER_DISK: Rig(lab).with_pg_receivewal(DISK),
        **options.with_baseline(
            {DIRECT: pmwal(DISK, persist="direct"), FDATASYNC: pmwal(DISK, persist="fdatasync")}
        ),
    }


def mean_us(pmwal: Pmwal, latency: str) -> float:
    histogram = pmwal.status()["counters"][latency]
    return histogram["total_ns"] / sum(histogram["buckets"]) / 1000


def break_down(result: Comparison, pmwal: Pmwal) -> None:
    alone, floor, ours = (1e6 / result.median(name, RATE) for name in (NONE, FLOOR, EMULATE))
    show("of one commit, the client and the primary: no standby", alone, "us")
    show("walsender, loopback and wake-ups: the floor, less that", floor - alone, "us")
    show("pmwal: its commit, less the floor's", ours - floor, "us")
    show("by pmwal's clock, from read to reply sent", mean_us(pmwal, "ack_latency"), "us")
    show("by pmwal's clock, barriers", mean_us(pmwal, "persist_latency"), "us")


def one_client(lab: Lab, options: Options) -> None:
    """every contender at 1 client, where a commit's time goes, and the chart"""
    rigs = all_contenders(lab, options)
    result = compare("Commits", rigs, 1, options)
    result.ratio(EMULATE, PEER_TMPFS, RATE)
    result.ratio(EMULATE, PEER_DISK, RATE)
    result.ratio(EMULATE, FLOOR, RATE)
    result.ratio(DIRECT, PEER_DISK, RATE)
    result.ratio(FLOOR, PEER_TMPFS, RATE)
    result.ratio(FLOOR, PEER_DISK, RATE)
    break_down(result, rigs[EMULATE].pmwal)
    rates = {name: result.median(name, RATE) for name in result.scores}
    title = "Commits a second, one client (tmpfs stands in for persistent memory)"
    draw_bars(options.output / "commit-rate.svg", title, rates, highlight="pmwal")


def many_clients(lab: Lab, options: Options) -> None:
    """every contender at 16 clients"""
    result = compare("Commits", all_contenders(lab, options), 16, options)
    result.ratio(EMULATE, PEER_TMPFS, RATE)
    result.ratio(FLOOR, PEER_TMPFS, RATE)
    result.ratio(DIRECT, PEER_DISK, RATE)


def sleeping(lab: Lab, options: Options) -> None:
    """busy_poll = off"""
    rigs = {
        EMULATE: Rig(lab).with_pmwal(TMPFS, busy_poll="off"),
        PEER_TMPFS: Rig(lab).with_pg_receivewal(TMPFS),
        DIRECT: Rig(lab).with_pmwal(DISK, busy_poll="off"),
        PEER_DISK: Rig(lab).with_pg_receivewal(DISK),
    }
    result = compare("busy_poll = off", rigs, 1, options)
    result.ratio(EMULATE, PEER_TMPFS, RATE)
    result.ratio(DIRECT, PEER_DISK, RATE)


def unpinned(lab: Lab, options: Options) -> None:
    """16 clients, with the receiver and the primary on the same cores"""
    rigs = {
        EMULATE: Rig(lab, pin=False).with_pmwal(TMPFS),
        PEER_TMPFS: Rig(lab, pin=False).with_pg_receivewal(TMPFS),
        DIRECT: Rig(lab, pin=False).with_pmwal(DISK),
        PEER_DISK: Rig(lab, pin=False).with_pg_receivewal(DISK),
    }
    result = compare("Unpinned", rigs, 16, options)
    result.ratio(EMULATE, PEER_TMPFS, RATE)
    result.ratio(DIRECT, PEER_DISK, RATE)


def tail(lab: Lab, options: Options) -> None:
    """p99.9 across segment switches and ring wrap-around"""

    def rig() -> Rig:
        # More than one commit in a thousand opens a segment, so that p99.9 shows it.
        return Rig(lab, segment_mb=1)

    rigs = {
        EMULATE: rig().with_pmwal(TMPFS, ring_size="8MB"),
        FLOOR: rig().with_floor(),
        PEER_TMPFS: rig().with_pg_receivewal(TMPFS),
        DIRECT: rig().with_pmwal(DISK, ring_size="8MB"),
        PEER_DISK: rig().with_pg_receivewal(DISK),
    }
    loads = {name: rig.load(1, seconds=2) for name, rig in rigs.items()}
    result = Comparison("Tail: 1 MB segments, an 8 MB ring, 1 client", loads, options.rounds)
    result.ratio(EMULATE, PEER_TMPFS, "p99.9 us")
    result.ratio(FLOOR, PEER_TMPFS, "p99.9 us")
    result.ratio(DIRECT, PEER_DISK, "p99.9 us")
