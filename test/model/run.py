#!/usr/bin/python3
"""Checks the failover protocol's model with spin. "./dev model" installs that and calls this."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

MEMORY_MB = 900
TIMEOUT_S = 600
SEARCHES_AT_ONCE = 2

# Each must be searched to its end without a fault, and reach its goals on the way. The bounds
# are those of bounds.pml, and the goals those of properties.pml.
SCENARIOS = {
    "any_2_of_3": ("", "failover two_failovers"),
    "two_old_commits": ("OLD_COMMITS=2", "failover two_failovers"),
    "two_new_commits": ("NEW_COMMITS=2", "failover two_failovers"),
    "one_candidate_twice": ("CANDIDATES=11", "failover"),
    "three_runs": ("CANDIDATES=122 OLD_COMMITS=0", "two_failovers"),
    "rollback": ("ROLLBACK=1", "failover_after_rollback"),
    "unfence": ("UNFENCE=1", "failover_after_unfence"),
    "replace": ("REPLACE=1", "failover_after_replacement"),
    "one_by_hand": ("BY_HAND=1 SEES_RIVAL=0 NEW_COMMITS=2", "failover two_failovers"),
    "two_by_hand": ("BY_HAND=2 SEES_RIVAL=0 NEW_COMMITS=2", "two_timelines_of_one_number"),
    "faultless": ("FAULTLESS=1 NEEDED=1", "failover"),
    "one_daemon": ("DAEMONS=1 NEEDED=1 UNFENCE=1 NEW_COMMITS=2", "failover two_failovers"),
    "any_1_of_3": ("NEEDED=1 UNFENCE=1 NEW_COMMITS=2", "failover two_failovers"),
    "any_3_of_3": ("NEEDED=3 NO_WARNING=1", "failover two_failovers"),
    "any_3_of_3_in_turn": ("NEEDED=3 ONE_AT_A_TIME=1 UNFENCE=1", "failover two_failovers"),
    "any_1_with_a_standby": ("DAEMONS=1 LISTED=1 NEEDED=1 NEW_COMMITS=2", "failover"),
    "any_2_with_a_standby": ("DAEMONS=2 LISTED=1 ROLLBACK=1 NEW_COMMITS=2", "two_failovers"),
    "any_2_with_both_standbys": ("DAEMONS=1 LISTED=2 ROLLBACK=1 NEW_COMMITS=2", "failover"),
}

# Without the rule, spin must find this fault. The scenario holds with it, so the rule is the cause.
RULES = {
    "same_wal": ("two_primaries", "rollback"),
    "no_lower_timeline": ("lost_commit", "two_new_commits"),
    "fence_stops_acks": ("lost_commit", "any_2_of_3"),
    "durable_fence": ("lost_commit", "any_2_of_3"),
    "durable_promise": ("two_promotions", "any_2_of_3"),
    "one_candidate": ("lost_commit", "any_2_of_3"),
    "no_higher_fence": ("lost_commit", "one_by_hand"),
    "replaced_promise_stays": ("lost_commit", "three_runs"),
    "own_attempt": ("lost_commit", "any_2_of_3"),
    "second_run_keeps_promise": ("lost_commit", "one_candidate_twice"),
    "plain_fence_stays": ("lost_commit", "one_by_hand"),
    "no_withdrawal_after_promotion": ("lost_commit", "any_2_of_3"),
    "new_store_in_doubt": ("lost_commit", "replace"),
    "containment": ("lost_commit", "rollback"),
    "enough": ("lost_commit", "any_2_of_3"),
    "candidates_timeline": ("lost_commit", "one_by_hand"),
    "same_timeline": ("born_fenced", "any_2_of_3"),
    "first_daemon_first": ("split_promises", "faultless"),
    "final_positions": ("lost_commit", "any_2_of_3"),
    "replay": ("lost_commit", "any_2_of_3"),
    "compare": ("lost_commit", "rollback"),
    "fence_standbys_timeline": ("lost_commit", "one_by_hand"),
    "unfence_no_run": ("lost_commit", "unfence"),
    "unfence_no_timeline": ("lost_commit", "unfence"),
    "replace_before_failover": ("lost_commit", "replace"),
}

# What the manual says that the protocol does not prevent, with every rule in place.
LIMITS = {
    "no_majority": ("lost_commit", "NEEDED=3"),
    "promotion_by_hand": ("lost_commit", "BY_HAND=1"),
    "rollback_under_any_1": ("two_primaries", "NEEDED=1 ROLLBACK=1"),
}


@dataclass(frozen=True)
class Check:
    name: str
    bounds: str
    goals: str = ""
    fault: str = ""


class CheckFailed(Exception):
    pass


def all_checks() -> list[Check]:
    checks = [Check(name, bounds, goals) for name, (bounds, goals) in SCENARIOS.items()]
    for rule, (fault, scenario) in RULES.items():
        bounds = f"{SCENARIOS[scenario][0]} WITHOUT={rule}"
        checks.append(Check(f"without_{rule}", bounds, fault=fault))
    for name, (fault, bounds) in LIMITS.items():
        checks.append(Check(f"limit_{name}", bounds, fault=fault))
    return checks


def run(directory: str, *command: str) -> str:
    done = subprocess.run(
        ["timeout", "--foreground", str(TIMEOUT_S), *command],
        cwd=directory,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        cause = "timed out" if done.returncode == 124 else f"exited with {done.returncode}"
        raise CheckFailed(f"{command[0]} {cause}\n{done.stdout}")
    return done.stdout


def search(check: Check, shorten: bool) -> tuple[str, str]:
    """Returns the verifier's report, and the steps to the fault if it found one."""
    with tempfile.TemporaryDirectory(prefix="pmwal-model-") as directory:
        for source in Path(__file__).parent.glob("*.pml"):
            shutil.copy(source, directory)
        bounds = [f"-D{bound}" for bound in check.bounds.split()]
        bounds.append(f"-DFIND={check.fault or 'any_fault'}")
        run(directory, "spin", *bounds, "-a", "failover.pml")
        # Every step touches shared state, so partial order reduction would gain nothing.
        flags = ["-DSAFETY", "-DNOREDUCE", f"-DMEMLIM={MEMORY_MB}"]
        # A fault is found in less time than the optimizer takes.
        flags += ["-O1", "-DREACH"] if shorten else ["-O0"] if check.fault else ["-O1"]
        run(directory, "gcc", "-w", *flags, "-o", "pan", "pan.c")
        # -E, because a run may stop anywhere.
        report = run(directory, "./pan", "-E", "-n", "-w22", *(["-i", "-m150"] if shorten else []))
        if not Path(directory, "failover.pml.trail").exists():
            return report, ""
        replay = re.sub(r"(?m)^reached .*\n", "", run(directory, "./pan", "-S"))
        steps, found, rest = replay.partition("FOUND")
        return report, steps + found + rest.partition("\n")[0]


def verify(check: Check, trace: bool) -> str:
    report, steps = search(check, shorten=trace and bool(check.fault))
    if steps:
        if not check.fault or f"FOUND {check.fault}" not in steps:
            raise CheckFailed(f"the protocol is at fault:\n{steps}")
        return f"finds {check.fault}" + (f"\n{steps}" if trace else "")
    states = re.search(r"(\S+) states, stored", report)
    if not states or "errors: 0" not in report or re.search("not completed|too small", report):
        raise CheckFailed(f"the search is incomplete\n{report}")
    if check.fault:
        raise CheckFailed(f"{check.fault} is not found in {states[1]} states")
    for goal in check.goals.split():
        if f"reached {goal}\n" not in report:
            raise CheckFailed(f"the search never reaches {goal}")
    return f"holds in {states[1]} states"


def outcome(check: Check, trace: bool) -> bool:
    try:
        passed, text = True, verify(check, trace)
    except CheckFailed as failure:
        passed, text = False, str(failure)
    print(f"{'ok' if passed else 'FAILED':6} {check.name:38} {text}\n", end="", flush=True)
    return passed


def main() -> int:
    checks = {check.name: check for check in all_checks()}
    parser = argparse.ArgumentParser(prog="./dev model", description=__doc__.partition(".")[0])
    parser.add_argument("--trace", action="store_true", help="print the steps to each fault")
    parser.add_argument("names", nargs="*", metavar="CHECK", help="the default is all of them")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in checks:
            parser.error(f'there is no check "{name}"; choose from {", ".join(checks)}')
    chosen = [checks[name] for name in arguments.names or checks]
    with ThreadPoolExecutor(min(SEARCHES_AT_ONCE, len(os.sched_getaffinity(0)))) as pool:
        passed = list(pool.map(lambda check: outcome(check, arguments.trace), chosen))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
