"""archive-push and archive-get, and what a large archive costs."""

import itertools
import os
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from harness import MIB, Lab, Pmwal, Postgres, system, wait_until
from harness.pgbackrest import PgBackRest
from harness.system import Argument

from .measure import Comparison, Figures, Options, command_seconds, seconds_of, show, warm_memory
from .rig import DISK, TMPFS, new_directory, new_pmwal

FILES_A_ROUND = 3
LEVEL = 3
REPLAY_S = 0.05  # stands in for the replay of a segment, but takes no CPU
WAYS = ("push", "get")


def real_segments(primary: Postgres, count: int) -> list[Path]:
    """Full segments of table and index records, which compress about fourfold."""
    primary.sql("CREATE TABLE accounts (id serial PRIMARY KEY, owner text, note text)")
    primary.switch_wal()
    start, size = primary.flush_lsn(), primary.segment_size
    while primary.flush_lsn() < start + count * size:
        primary.sql(
            "INSERT INTO accounts (owner, note)"
            " SELECT md5(random()::text), repeat('note ', 20) FROM generate_series(1, 50000)"
        )
    return [primary.wal_file(primary.segment_name(start + i * size)) for i in range(count)]


def push_and_get(
    lab: Lab, segments: list[Path], push: list[Argument], get: list[Argument]
) -> Callable[[], Figures]:
    remaining: Iterator[Path] = iter(segments)
    target = new_directory(lab, DISK) / "RECOVERYXLOG"

    def one_round() -> Figures:
        pushes, gets = [], []
        warm_memory(256)
        for segment in itertools.islice(remaining, FILES_A_ROUND):
            pushes.append(command_seconds([*push, segment]))
            gets.append(command_seconds([*get, segment.name, target]))
            assert target.read_bytes() == segment.read_bytes()
            target.unlink()
        return {"push ms": statistics.median(pushes) * 1e3, "get ms": statistics.median(gets) * 1e3}

    return one_round


def through_pmwal(pmwal: Pmwal, segments: list[Path]) -> Callable[[], Figures]:
    push, get = ([pmwal.program, f"archive-{way}", "-c", pmwal.config_path] for way in WAYS)
    return push_and_get(pmwal.lab, segments, push, get)


def beside_pgbackrest(lab: Lab, options: Options) -> None:
    """archive-push and archive-get beside pgBackRest"""
    primary = lab.postgres(segment_mb=16, wal_keep_size="8GB", unix_socket_directories=lab.root)
    segments = real_segments(primary, options.rounds * FILES_A_ROUND)
    pmwal = new_pmwal(lab, None, DISK, compression=f"zstd:{LEVEL}").start()
    peer = PgBackRest(primary, compress_type="zst", compress_level=LEVEL)
    contenders = {
        "pmwal": through_pmwal(pmwal, segments),
        "pgBackRest": push_and_get(
            lab, segments, *([*peer.command, f"archive-{way}"] for way in WAYS)
        ),
    }
    result = Comparison(f"A 16 MB segment, zstd level {LEVEL}, on disk", contenders, options.rounds)
    result.ratio("pgBackRest", "pmwal", "push ms")
    result.ratio("pgBackRest", "pmwal", "get ms")
    show("stored size", pmwal.archived(segments[0].name).stat().st_size / MIB, "MB")


def get_in_order(
    lab: Lab, segments: list[Path], get: list[Argument], pause: float
) -> Callable[[], Figures]:
    """The mean time that a server waits for a segment, the first one included."""
    script = """
        target=$1 pause=$2 names=$3; shift 3
        for name in $names; do
            rm -f "$target"
            started=$EPOCHREALTIME; "$@" $name "$target" >&2 || exit; echo $started $EPOCHREALTIME
            [ $pause = 0 ] || sleep $pause
        done"""
    names = " ".join(segment.name for segment in segments)

    def one_round() -> Figures:
        # A new directory, for which no earlier round has fetched anything.
        target = new_directory(lab, DISK) / "RECOVERYXLOG"
        warm_memory(256)
        command: list[Argument] = ["bash", "-c", script, "bash", target, f"{pause:g}", names, *get]
        spans = [line.split() for line in system.run(command, timeout=600).stdout.splitlines()]
        assert target.read_bytes() == segments[-1].read_bytes()
        target.unlink()
        return {"get ms": statistics.mean(float(end) - float(start) for start, end in spans) * 1e3}

    return one_round


def successive(lab: Lab, options: Options) -> None:
    """archive-get of successive segments beside pgBackRest's plain archive-get"""
    primary = lab.postgres(segment_mb=16, wal_keep_size="8GB", unix_socket_directories=lab.root)
    segments = real_segments(primary, options.rounds * FILES_A_ROUND)
    pmwal = new_pmwal(lab, None, DISK, compression=f"zstd:{LEVEL}").start()
    peer = PgBackRest(primary, compress_type="zst", compress_level=LEVEL)
    for segment in segments:
        pmwal.push(segment)
        peer.run("archive-push", segment)
    primary.sql("CHECKPOINT")
    os.sync()
    ours: list[Argument] = [pmwal.program, "archive-get", "-c", pmwal.config_path]
    commands: dict[str, list[Argument]] = {
        "pmwal": ours,
        "pmwal, not ahead": [*ours, "--fetch-ahead", "0"],
        "pgBackRest": [*peer.command, "archive-get"],
    }
    for pause, pace in ((0, "back to back"), (REPLAY_S, f"{REPLAY_S * 1e3:g} ms apart")):
        result = Comparison(
            f"{len(segments)} segments of 16 MB, {pace}, zstd level {LEVEL}, on disk",
            {name: get_in_order(lab, segments, get, pause) for name, get in commands.items()},
            options.rounds,
        )
        result.ratio("pgBackRest", "pmwal", "get ms")


def fill_with_labels(pmwal: Pmwal, primary: Postgres, count: int) -> None:
    """Backup labels stand in for segments: each costs the directory and the catalog the same."""
    name = primary.segment_name(primary.flush_lsn())
    for offset in range(0, 8 * count, 8):
        label = f"START WAL LOCATION: 0/0 (file {name})\n"
        system.write_file(pmwal.directory / f"{name}.{offset:08X}.backup", label)
    os.sync()  # at once, or the rescan would do it a file at a time
    pmwal.restart()
    wait_until(lambda: pmwal.status()["archive_files"] >= count, "the files to be listed", 300)


def large_archive(lab: Lab, options: Options) -> None:
    """push and get with 100 and with 100,000 files"""
    primary = lab.postgres(segment_mb=16, wal_keep_size="8GB")
    stores = {f"{count:,} files": count for count in (100, 100_000)}
    daemons = {name: new_pmwal(lab, None, DISK).start() for name in stores}
    first = primary.wal_file(primary.switch_wal())
    for name, pmwal in daemons.items():
        pmwal.push(first)
        fill_with_labels(pmwal, primary, stores[name])
    segments = real_segments(primary, options.rounds * FILES_A_ROUND)
    contenders = {name: through_pmwal(pmwal, segments) for name, pmwal in daemons.items()}
    result = Comparison("A 16 MB segment, uncompressed, on disk", contenders, options.rounds)
    result.ratio("100,000 files", "100 files", "push ms")
    result.ratio("100,000 files", "100 files", "get ms")


def restart(lab: Lab, options: Options) -> None:
    """from a restart after SIGKILL to the first commit, with a full ring"""

    def contender(place: str, files: int, program: Path | None) -> Callable[[], Figures]:
        primary = lab.postgres(segment_mb=16)
        pmwal = new_pmwal(lab, primary, place, program).start()
        pmwal.wait_for_streaming()
        fill_with_labels(pmwal, primary, files)
        pmwal.wait_for_ack(primary.write_wal(256 * MIB, MIB))
        primary.make_synchronous()

        def one_round() -> Figures:
            # The drain cannot write, so the ring stays as full as it can be and still acknowledge.
            pmwal.directory.chmod(0o500)
            pmwal.wait_for_ack(primary.write_wal(220 * MIB, MIB))
            pmwal.kill()
            pmwal.directory.chmod(0o700)
            with primary.begin_commit() as commit:
                seconds = seconds_of(lambda: (pmwal.start(wait=False), commit.result()))
            pmwal.wait_for_archived(primary.switch_wal())
            return {"seconds": seconds}

        return one_round

    contenders = options.with_baseline(
        {
            "tmpfs, 100 files": partial(contender, TMPFS, 100),
            "tmpfs, 100,000 files": partial(contender, TMPFS, 100_000),
            "disk, 100 files": partial(contender, DISK, 100),
        }
    )
    result = Comparison("Restart to first commit", contenders, options.rounds)
    result.ratios_to_baseline("seconds")
    for name in contenders:
        show(name, result.median(name, "seconds"), "s")
