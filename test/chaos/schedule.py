"""What happens, and in which order. It depends on the seed alone, never on an outcome.

A round starts faults, fails over or restores while they last, and lifts them. It then settles, or
leaves one daemon out for the next round too, so that it misses several failovers. Under direct
commit the primary also loses its power and starts again, before a round's faults and among them.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass

DAEMONS = ("a", "b", "c")
# Which server has a role changes with each failover, so a step names the role.
STANDBYS = ("standby 1", "standby 2")
ROLES = ("primary", *STANDBYS)
STYLES = ("plain", "interrupted", "killed", "concurrent", "daemon crashes", "standby crashes")
LONGEST_ABSENCE = 3  # rounds


@dataclass(frozen=True)
class Fault:
    kind: str  # kill, pause, full disk or partition
    side: tuple[str, ...]
    other_side: tuple[str, ...] = ()  # of a partition
    reset: bool = False  # whether a partition ends its connections, or only holds their bytes

    def __str__(self) -> str:
        sides = " | ".join(", ".join(side) for side in (self.side, self.other_side) if side)
        return f"{self.kind} {sides}" + " (with a reset)" * self.reset


@dataclass(frozen=True)
class Promotion:
    candidate: str
    style: str = "plain"
    lines: int = 0  # how much promote has printed when it is disturbed
    delay: float = 0  # and how many seconds later
    daemon: str = "a"  # the one that crashes, or on whose host promote runs
    by_peers: bool = False  # whether it finds the daemons through `peers`

    def __str__(self) -> str:
        when = f", {self.delay:.3f} s after line {self.lines}" * (self.style != "plain")
        return f"{self.candidate}, {self.style}{when}, daemon {self.daemon}" + (
            ", by peers" * self.by_peers
        )


# The name of a method of Run, and its arguments.
Step = tuple[str, *tuple[object, ...]]


def daemon_fault(dice: random.Random, daemon: str) -> Fault:
    kind = dice.choice(("kill", "pause", "full disk", "partition"))
    if kind != "partition":
        return Fault(kind, (daemon,))
    peers = tuple(name for name in DAEMONS if name != daemon)
    side, other_side = dice.choice(
        (
            ((daemon,), (*peers, *ROLES, "operator")),
            ((daemon, "primary"), (*peers, *STANDBYS, "operator")),
            ((daemon,), ("primary",)),
            ((daemon,), (*peers, "operator")),
            ((daemon,), STANDBYS),
        )
    )
    return Fault(kind, side, other_side, reset=dice.random() < 0.5)


def server_fault(dice: random.Random, role: str) -> Fault:
    kind = dice.choice(("kill", "kill", "pause", "partition"))
    if kind != "partition":
        return Fault(kind, (role,))
    others = tuple(other for other in ROLES if other != role)
    return Fault(kind, (role,), (*DAEMONS, *others), reset=dice.random() < 0.5)


def promotion(dice: random.Random, style: str) -> Promotion:
    return Promotion(
        candidate=dice.choice(STANDBYS),
        style=style,
        lines=dice.randrange(7),
        delay=dice.choice((0, 0, dice.uniform(0, 0.05))),
        daemon=dice.choice(DAEMONS),
        by_peers=dice.random() < 0.3,
    )


def shuffled(dice: random.Random, choices: tuple) -> Iterator:
    """Each choice once before any comes again, so that a short run sees most."""
    while True:
        yield from dice.sample(choices, len(choices))


def pause(dice: random.Random) -> Step:
    """Mostly short, but at times longer than every timeout."""
    return ("wait", round(dice.uniform(4, 7) if dice.random() < 0.08 else dice.uniform(0, 1), 2))


def steps(seed: int, power_cuts: bool = False) -> Iterator[Step]:
    dice = random.Random(seed)
    styles = shuffled(dice, STYLES)
    fails_over = shuffled(dice, (True, True, True, False))
    restores = shuffled(dice, (True, False))
    absent: list[Fault] = []
    absence = 0
    while True:
        if power_cuts:
            yield from (("cut_power",), ("await_commits",))
        failover = next(fails_over)
        daemons = dice.sample(DAEMONS, dice.choice((0, 1, 1, 1, 2)))
        faults = [daemon_fault(dice, daemon) for daemon in daemons]
        if dice.random() < 0.4:
            faults.append(server_fault(dice, dice.choice(STANDBYS)))
        for fault in dice.sample(faults, len(faults)):
            yield from (("inject", fault), pause(dice))
        if dice.random() < 0.3:
            yield ("burst", dice.choice((50_000, 3_000_000)))
        if power_cuts and dice.random() < 0.5:
            yield from (("cut_power",), pause(dice))
        if dice.random() < 0.7:
            faults.append(server_fault(dice, "primary"))
            yield from (("inject", faults[-1]), pause(dice))

        work: list[Step] = [("fail_over", promotion(dice, next(styles)))] * failover
        work += [("restore", dice.randrange(2))] * next(restores)
        work += [("prune",)] * (dice.random() < 0.5)
        for step in dice.sample(work, len(work)):
            yield from (step, pause(dice))

        faults = absent + faults
        absence += 1
        staying = [fault for fault in faults if fault.side in [(name,) for name in DAEMONS]]
        absent = staying[:1] if absence < LONGEST_ABSENCE and dice.random() < 0.35 else []
        for fault in dice.sample(faults, len(faults)):
            if fault not in absent:
                yield from (("lift", fault), pause(dice))
        if absent:
            yield ("rejoin",)
        else:
            absence = 0
            yield ("settle",)
