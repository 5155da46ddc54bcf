#!/usr/bin/python3
"""Checks the models of failover and direct commit with spin. "./dev model" calls this."""

import argparse
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
MEMORY_MB = 900
TIMEOUT_S = 600
SEARCHES_AT_ONCE = 2

# Each is a directory, whose checks.py has three tables.
#
# SCENARIOS: bounds and goals. Each must be searched to its end without a fault, and reach its
#     goals on the way. The bounds are those of bounds.pml.
# RULES: a fault and a scenario. Without the rule, spin must find that fault. The scenario holds
#     with it, so the rule is the cause.
# LIMITS: a fault and bounds. The manual says that this can happen with every rule in place.
MODELS = ("failover", "direct")


@dataclass(frozen=True)
class Check:
    model: str
    name: str
    bounds: str
    goals: str = ""
    fault: str = ""


class CheckFailed(Exception):
    pass


def checks_of(model: str) -> list[Check]:
    tables = runpy.run_path(str(HERE / model / "checks.py"))
    scenarios = tables["SCENARIOS"]
    checks = [Check(model, name, bounds, goals) for name, (bounds, goals) in scenarios.items()]
    for rule, (fault, scenario) in tables["RULES"].items():
        bounds = f"{scenarios[scenario][0]} WITHOUT={rule}"
        checks.append(Check(model, f"without_{rule}", bounds, fault=fault))
    for name, (fault, bounds) in tables["LIMITS"].items():
        checks.append(Check(model, f"limit_{name}", bounds, fault=fault))
    return checks


def run(directory: Path, *command: str) -> str:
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
    with tempfile.TemporaryDirectory(prefix="pmwal-model-") as temporary:
        shutil.copy(HERE / "common.pml", temporary)
        directory = shutil.copytree(HERE / check.model, Path(temporary, check.model))
        bounds = [f"-D{bound}" for bound in check.bounds.split()]
        bounds.append(f"-DFIND={check.fault or 'any_fault'}")
        run(directory, "spin", *bounds, "-a", "steps.pml")
        # Every step touches shared state, so partial order reduction would gain nothing.
        flags = ["-DSAFETY", "-DNOREDUCE", f"-DMEMLIM={MEMORY_MB}"]
        # A fault is found in less time than the optimizer takes.
        flags += ["-O1", "-DREACH"] if shorten else ["-O0"] if check.fault else ["-O1"]
        run(directory, "gcc", "-w", *flags, "-o", "pan", "pan.c")
        # -E, because a run may stop anywhere.
        report = run(directory, "./pan", "-E", "-n", "-w22", *(["-i", "-m150"] if shorten else []))
        if not (directory / "steps.pml.trail").exists():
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
    choices = {model: checks_of(model) for model in MODELS}
    for check in [check for model in MODELS for check in choices[model]]:
        assert check.name not in choices, f"two checks are named {check.name}"
        choices[check.name] = [check]
    parser = argparse.ArgumentParser(prog="./dev model", description=__doc__.partition(".")[0])
    parser.add_argument("--trace", action="store_true", help="print the steps to each fault")
    parser.add_argument("names", nargs="*", metavar="NAME", help="a check or a model; default all")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in choices:
            parser.error(f'there is no check "{name}"; choose from {", ".join(choices)}')
    chosen = [check for name in arguments.names or MODELS for check in choices[name]]
    with ThreadPoolExecutor(min(SEARCHES_AT_ONCE, len(os.sched_getaffinity(0)))) as pool:
        passed = list(pool.map(lambda check: outcome(check, arguments.trace), chosen))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
