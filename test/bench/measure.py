"""Comparing contenders on a noisy machine: short alternating rounds, and ratios within a round."""

import contextlib
import mmap
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from harness import MIB, system

# What one contender scored in one round, by the name of the figure.
Figures = dict[str, float]
Contender = TypeVar("Contender")
BASELINE = ", baseline"

CORES = sorted(os.sched_getaffinity(0))
PRIMARY_CORE = {CORES[0]}
RECEIVER_CORE = {CORES[-1]}  # as if it were another host
ALL_CORES = set(CORES)


@dataclass
class Options:
    rounds: int
    output: Path  # for charts
    baseline: Path | None = None  # another build of pmwal
    megabytes: int = 2048  # of a database to restore, and of its WAL

    def with_baseline(
        self, makers: Mapping[str, Callable[[Path | None], Contender]]
    ) -> dict[str, Contender]:
        """Makes each contender from the program under test, and once more from any baseline."""
        builds = {"": None} | ({BASELINE: self.baseline} if self.baseline else {})
        return {
            name + suffix: make(program)
            for name, make in makers.items()
            for suffix, program in builds.items()
        }


@contextlib.contextmanager
def pinned(cores: set[int]) -> Iterator[None]:
    """Processes that start inside inherit these cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


_pins: list[mmap.mmap] = []


def warm_memory(megabytes: int) -> None:
    """Leaves this much free memory that the hypervisor has not taken away.

    It takes whole free blocks of 2 MB within seconds, and the first to touch one again pays more
    than for the write itself. So one page of each megabyte stays in use, until the next call.
    """
    while _pins:
        _pins.pop().close()
    with tempfile.TemporaryFile(dir="/dev/shm") as file:
        os.posix_fallocate(file.fileno(), 0, megabytes * MIB)
        _pins.append(mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE))
    for start in range(0, megabytes * MIB, MIB):
        _pins[0].madvise(mmap.MADV_REMOVE, start + mmap.PAGESIZE, MIB - mmap.PAGESIZE)


def command_seconds(command: Sequence[system.Argument]) -> float:
    """Timed by a shell, so that Python's slow way of starting it does not count."""
    script = 'started=$EPOCHREALTIME; "$@" >&2 && echo $started $EPOCHREALTIME'
    started, ended = system.run(
        ["bash", "-c", script, "bash", *command], timeout=600
    ).stdout.split()
    return float(ended) - float(started)


def seconds_of(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def percentile(ordered: Sequence[float], share: float) -> float:
    return ordered[min(len(ordered) - 1, int(len(ordered) * share))]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def show(what: str, value: float, unit: str) -> None:
    print(f"  {what}: {number(value)} {unit}")


class Comparison:
    """Runs each contender once a round. Every other round goes backwards, to cancel drift."""

    def __init__(
        self, title: str, contenders: Mapping[str, Callable[[], Figures]], rounds: int
    ) -> None:
        print(f"\n{title}; median of {rounds} rounds")
        self.scores: dict[str, list[Figures]] = {name: [] for name in contenders}
        for turn in range(rounds):
            for name in list(contenders)[:: -1 if turn % 2 else 1]:
                self.scores[name].append(contenders[name]())
        self._print_table()

    def median(self, name: str, figure: str) -> float:
        return statistics.median(score[figure] for score in self.scores[name])

    def ratio(self, name: str, to: str, figure: str) -> None:
        """Prints the median of the rounds' ratios, with the lowest and the highest."""
        pairs = zip(self.scores[name], self.scores[to], strict=True)
        ratios = [ours[figure] / theirs[figure] for ours, theirs in pairs]
        middle = statistics.median(ratios)
        spread = f"{middle:.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"  {figure}, {name} / {to}: {spread}")

    def ratios_to_baseline(self, figure: str) -> None:
        for name in self.scores:
            if name + BASELINE in self.scores:
                self.ratio(name, name + BASELINE, figure)

    def _print_table(self) -> None:
        figures = list(dict.fromkeys(key for scores in self.scores.values() for key in scores[0]))
        width = max(map(len, self.scores))
        print(" " * (width + 2) + "".join(f"{figure:>14}" for figure in figures))
        for name, scores in self.scores.items():
            cells = [number(self.median(name, f)) if f in scores[0] else "" for f in figures]
            print(f"  {name:{width}}" + "".join(f"{cell:>14}" for cell in cells))


def cpu_seconds(pid: int) -> float:
    """Of the threads that the process has now, to the nanosecond."""
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def memory_mb(pid: int, field: str) -> float:
    """A field of /proc/PID/status, such as VmRSS or its peak, VmHWM."""
    fields = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    return int(fields[field].split()[0]) / 1024
