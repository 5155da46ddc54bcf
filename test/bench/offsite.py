"""Sending to an encrypted S3 bucket: a backlog, a steady load, and the requests for a segment."""

import itertools
import os
import signal
import threading
import time
from collections.abc import Callable

from harness import MIB, Lab, Pmwal, Postgres, parse_lsn, system, wait_until
from harness.offsite import wait_until_copied
from harness.pgbackrest import PgBackRest
from harness.s3 import S3Server

from .archive import LEVEL, real_segments
from .measure import Comparison, Figures, Options, seconds_of, show, warm_memory
from .rig import DISK, NOISY_ROW, Rig, new_directory, new_pmwal

BACKLOG_MEGABYTES = 1024
PROCESSES = 2
ROUNDS = 3
PATIENCE = 600
INTERVAL = 10  # offsite_interval's default
ZSTD = f"zstd:{LEVEL}"

_serial = itertools.count()


def new_remote(s3: S3Server) -> dict[str, object]:
    return {"offsite": s3.remote(path=f"copy-{next(_serial)}"), "rclone_config": s3.config}


def await_quietly(condition: Callable[[], object], what: str) -> None:
    """Looks at an even pace, so that neither contender is noticed later than the other."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)


def await_copy(pmwal: Pmwal, end: int) -> None:
    """Asks only after a round has recorded its progress, since asking takes CPU from it."""
    record, seen = pmwal.directory / "pmwal" / "offsite", 0

    def has_copied() -> bool:
        nonlocal seen
        before, seen = seen, record.stat().st_mtime_ns
        return seen != before and parse_lsn(pmwal.status()["offsite"]["lsn"]) >= end

    await_quietly(has_copied, "the off-site copy")


def timed(action: Callable[[], object]) -> Figures:
    os.sync()
    warm_memory(1024)
    return {"seconds": seconds_of(action)}


def backlog(lab: Lab, options: Options) -> None:
    """sending a backlog to encrypted S3 beside pgBackRest"""
    s3 = S3Server(lab)
    primary = lab.postgres(segment_mb=16, archive_mode=True, unix_socket_directories=lab.root)
    primary.sql("SELECT pg_create_physical_replication_slot('start', true)")
    real_segments(primary, max(min(options.megabytes, BACKLOG_MEGABYTES) // 16, 1))
    primary.switch_wal()
    end = primary.flush_lsn()
    ready = sorted(path.stem for path in primary.wal_file("archive_status").glob("*.ready"))

    def new_daemon(**settings: object) -> Pmwal:
        slot = f"slot_{next(_serial)}"
        primary.sql("SELECT pg_copy_physical_replication_slot('start', %s)", slot)
        return new_pmwal(lab, primary, DISK, slot=slot, compression=ZSTD, **settings)

    def send(pmwal: Pmwal) -> Figures:
        def action() -> None:
            await_copy(pmwal.start(), end)

        figures = timed(action)
        pmwal.wait_for_archived(ready[1])  # it did begin at the start
        pmwal.stop()
        return figures

    def pgbackrest() -> Figures:
        spool = new_directory(lab, DISK)
        peer = PgBackRest(
            primary,
            compress_type="zst",
            compress_level=LEVEL,
            process_max=PROCESSES,
            archive_async="y",
            spool_path=spool,
            **s3.pgbackrest_options | {"repo1_path": f"/pgbackrest-{next(_serial)}"},
        )

        def action() -> None:
            peer.run("archive-push", primary.wal_file(ready[0]))
            await_quietly(lambda: len(list(spool.rglob("*.ok"))) >= len(ready), "pgBackRest")

        return timed(action)

    stored = new_daemon().start()
    stored.wait_for_archived(ready[-1])
    stored.stop()
    # pgBackRest compresses as it sends, and pmwal as it stores. The second does both, and it also
    # receives, checks and syncs the WAL. Its short interval keeps waiting out of the figure.
    contenders = {
        "pmwal, from its store": lambda: send(stored.configure(**new_remote(s3))),
        "pmwal, from pg_wal": lambda: send(new_daemon(offsite_interval="1s", **new_remote(s3))),
        "pgBackRest": pgbackrest,
    }
    version = system.run(["pgbackrest", "version"]).stdout.strip()
    title = f"{16 * len(ready):,} MB of WAL to encrypted S3, beside {version}"
    result = Comparison(title, contenders, min(options.rounds, ROUNDS))
    for name in list(contenders)[:2]:
        result.ratio("pgBackRest", name, "seconds")


class LagWatch(threading.Thread):
    """Times how long WAL that is durable takes to show in the copy."""

    def __init__(self, pmwal: Pmwal) -> None:
        super().__init__()
        self.pmwal, self.longest, self.done = pmwal, 0.0, threading.Event()

    def run(self) -> None:
        waiting: list[tuple[float, int]] = []
        while not self.done.wait(0.25):
            status, now = self.pmwal.status(), time.monotonic()
            durable = parse_lsn(status["durable_lsn"])
            copied = parse_lsn(status["offsite"]["lsn"]) if status["offsite"] else durable
            self.longest = max(self.longest, now - waiting[0][0] if waiting else 0)
            waiting = [sample for sample in [*waiting, (now, durable)] if sample[1] > copied]


def steady(lab: Lab, options: Options) -> None:
    """commits, the lag and the bytes sent, with an off-site copy"""
    s3 = S3Server(lab)
    rigs = {
        name: Rig(lab, pin=False).with_pmwal(DISK, compression=ZSTD, **settings)
        for name, settings in {"without": {}, "with offsite": new_remote(s3)}.items()
    }
    pmwal, primary = rigs["with offsite"].pmwal, rigs["with offsite"].primary

    def totals() -> tuple[int, int]:
        pmwal.wait_for_archived(primary.switch_wal())
        status = wait_until_copied(pmwal)
        return status["offsite"]["sent_bytes"], status["archive_bytes"]

    def contender(rig: Rig) -> Callable[[], Figures]:
        def one_round() -> Figures:
            watch = LagWatch(rig.pmwal)  # on both sides, as it costs something
            watch.start()
            figures = rig.pgbench(4, NOISY_ROW, 2 * INTERVAL)
            wait_until_copied(pmwal)  # or the other side would pay for the rest
            watch.done.set()
            watch.join()
            return figures | {"most lag s": watch.longest}

        return one_round

    before = totals()
    title = f"4 clients, on disk, with offsite_interval = {INTERVAL}s and S3 on the same cores"
    contenders = {name: contender(rig) for name, rig in rigs.items()}
    result = Comparison(title, contenders, min(options.rounds, ROUNDS))
    result.ratio("with offsite", "without", "commits/s")
    sent, stored = (after - first for after, first in zip(totals(), before, strict=True))
    show("sent, for each byte of compressed WAL", sent / stored, "bytes")


def with_files(s3: S3Server, primary: Postgres, count: int) -> Callable[[], Figures]:
    """Backup labels stand in for most of the remote's segments."""
    lab = primary.lab
    pmwal = new_pmwal(lab, None, DISK, compression=ZSTD).start()
    pmwal.push(primary.wal_file(primary.switch_wal()))
    for number in range(count):
        name = primary.segment_name((4096 + number) * primary.segment_size)
        label = f"START WAL LOCATION: 0/0 (file {name})\n"
        system.write_file(pmwal.directory / f"{name}.00000028.backup", label)
    system.run(["sync"])
    pmwal.process.send_signal(signal.SIGHUP)
    wait_until(lambda: pmwal.status()["archive_files"] > count, "the files to be listed", PATIENCE)
    pmwal.restart(offsite_interval="1s", log_level="debug", **new_remote(s3))
    remote = pmwal.settings["offsite"]
    wait_until(lambda: "off-site copy has caught up" in pmwal.log, "the backlog", PATIENCE)
    pmwal.stop()

    log = lab.root / f"requests-{count}.txt"
    pmwal.env |= {"RCLONE_DUMP": "headers", "RCLONE_LOG_FILE": str(log)}
    audits = pmwal.log.count("audited")
    pmwal.start()
    wait_until(lambda: pmwal.log.count("audited") > audits, f"the audit of {remote}", PATIENCE)

    def one_round() -> Figures:
        system.write_file(log, "")
        sent, rounds = pmwal.status()["offsite"]["sent_bytes"], pmwal.log.count("has caught up")
        primary.write_wal(MIB)
        pmwal.push(primary.wal_file(primary.switch_wal()))
        wait_until(lambda: pmwal.log.count("has caught up") > rounds, "the segment")
        return {
            "requests": log.read_text().count("HTTP REQUEST"),
            "kB sent": (pmwal.status()["offsite"]["sent_bytes"] - sent) / 1024,
        }

    return one_round


def requests(lab: Lab, options: Options) -> None:
    """S3 requests for a segment, with 100 and with 10,000 files in the remote"""
    s3 = S3Server(lab)
    counts = (100, 10_000 if options.megabytes >= BACKLOG_MEGABYTES else 300)
    contenders = {
        f"{count:,} files": with_files(s3, lab.postgres(wal_keep_size="1GB"), count)
        for count in counts
    }
    result = Comparison("One segment to encrypted S3", contenders, min(options.rounds, ROUNDS))
    result.ratio(*reversed(contenders), "requests")
