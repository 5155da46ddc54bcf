#!/usr/bin/python3
"""Proves that the power-cut simulator bites: leaves out each flush, fence and sync in turn.

The product is not edited. A site is a place in the source that asks for durability, and the
simulator skips every barrier whose call stack passes through it. It must then find a violation,
unless the site is listed below with the reason why it cannot.
"""

import argparse
import os
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# The media's ways of doing what their caller asks. One site covers all three.
MEDIA = {
    "buffered_barrier",
    "direct_barrier",
    "direct_write",
    "file_sync",
    "file_write",
    "flush",
    "guarded_copy",
    "mapped_barrier",
    "mapped_write",
    "seek",
}
# Each caller of these is a site of its own.
HELPERS = {
    "directory_create",
    "directory_sync",
    "file_rename",
    "file_replace",
    "put",
    "ring_barrier",
    "ring_erase",
    "ring_put_state",
    "ring_store_state",
    "ring_write",
    "sync_path",
    "write_part",
}

TEMPORARY_DIRECTORY = "barrier: archive_open > directory_create > directory_sync"
NOTE_OF_REPAIR = "only a kill needs the note: after a cut, a scan sees what is durable"
MIRRORED_STATE = "the other copy keeps a sound state until this copy's next one is durable"
# Sites that no cut can miss.
HARMLESS = {
    TEMPORARY_DIRECTORY: "nothing in pmwal/tmp has to last",
    "barrier: swap_reserve": "a spare's content means nothing, and each start reserves it",
    "barrier: catalog_create > file_replace > file_rename > directory_sync": (
        "the control file comes next, and its write begins by syncing that directory"
    ),
    "barrier: table_write > file_replace > file_rename > directory_sync": (
        "pmwal/home holds no WAL, and each start writes it again"
    ),
    "barrier: create_on_device": "the next fence also comes before the magic number",
    "barrier: ring_restart > ring_erase > ring_barrier": "write_prefix's barrier follows",
    "barrier: cut_off > ring_barrier #1": "it only empties the direct medium's buffer",
    "barrier: note_repair > ring_store_state > ring_put_state": NOTE_OF_REPAIR,
    "flush: note_repair > ring_store_state > ring_put_state > write_part": NOTE_OF_REPAIR,
    "barrier: ring_put_header > ring_put_state": MIRRORED_STATE,
    "flush: ring_put_header > ring_put_state > write_part": MIRRORED_STATE,
    "barrier: scan_and_repair > ring_barrier": "it only empties the direct medium's buffer",
}
# Sites whose work another happens to do as well, so the two are left out together.
TWINS = {
    "barrier: lock_and_load > directory_create > directory_sync #2": TEMPORARY_DIRECTORY,
    "barrier: lock_and_load > directory_sync": TEMPORARY_DIRECTORY,
}


def build() -> Path:
    """Builds the simulator so that every call has a frame of its own."""
    directory = Path(os.environ.get("PMWAL_BUILD_DIR", ROOT / "build")) / "barriers"
    flags = "-O1 -fno-inline -fno-optimize-sibling-calls"
    for command in (
        ["cmake", "-S", ROOT, "-B", directory, "-G", "Ninja"]
        + ["-DCMAKE_BUILD_TYPE=Debug", f"-DCMAKE_C_FLAGS={flags}"],
        ["cmake", "--build", directory, "--target", "power_cuts"],
    ):
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return directory / "test/crash/power_cuts"


def simulate(
    program: Path, stories: int, *arguments: str, first_seed: str = "1"
) -> subprocess.CompletedProcess[str]:
    environment = {name: value for name, value in os.environ.items() if name != "PMWAL_SEED"}
    environment |= {"PMWAL_STORIES": str(stories), "PMWAL_CUTS": str(2**62)}
    environment["PMWAL_FIRST_SEED"] = first_seed
    return subprocess.run([program, *arguments], env=environment, capture_output=True, text=True)


def locate(program: Path, addresses: list[str]) -> dict[str, tuple[str, Path, int]]:
    """The function, file and line of the call that each return address follows."""
    lines = subprocess.run(
        ["addr2line", "-f", "-e", program],
        input="\n".join(hex(int(address, 16) - 1) for address in addresses),
        capture_output=True,
        text=True,
        check=True,
    ).stdout.splitlines()
    places = {}
    for address, function, place in zip(addresses, lines[::2], lines[1::2], strict=True):
        file, _, line = place.split(" ")[0].rpartition(":")
        places[address] = (function, Path(file), int(line) if line.isdigit() else 0)
    return places


def find_sites(program: Path, stories: int) -> dict[str, set[str]]:
    """Maps the name of each site to the stacks that lead from it to a barrier."""
    listing = simulate(program, stories, "--list-barriers")
    if listing.returncode != 0:
        sys.exit(f"the simulator fails with nothing left out:\n{listing.stdout[-1000:]}")
    stacks = [line.split()[1:] for line in listing.stdout.splitlines() if line.startswith("stack")]
    places = locate(program, sorted({address for stack in stacks for address in stack}))

    found = defaultdict(lambda: defaultdict(set))
    for stack in stacks:
        frames = [address for address in stack if places[address][1].is_relative_to(ROOT / "lib")]
        functions = [places[address][0] for address in frames]
        first = next(i for i, function in enumerate(functions) if function not in MEDIA)
        last = next(i for i in range(first, len(frames)) if functions[i] not in HELPERS)
        kind = "flush" if functions[0] == "guarded_copy" else "barrier"
        if "direct_write" in functions:
            first = last = functions.index("direct_write")
        name = f"{kind}: " + " > ".join(dict.fromkeys(reversed(functions[first : last + 1])))
        # Line numbers tell apart the calls in one function, but would not make lasting names.
        line = 0 if "direct_write" in name else places[frames[last]][2]
        found[name][line].add(",".join(frames[: last + 1]))
    return {
        name + (f" #{number}" if len(calls) > 1 else ""): calls[line]
        for name, calls in found.items()
        for number, line in enumerate(sorted(calls), 1)
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    # The rarest fault, of ring_rewind, shows only after some 1,700.
    parser.add_argument("--stories", type=int, default=2000, help="give up on a site after these")
    parser.add_argument("--list", action="store_true", help="only name the sites")
    parser.add_argument("--all", action="store_true", help="try the harmless sites too")
    parser.add_argument("words", nargs="*", help="try only the sites that contain one of these")
    options = parser.parse_args()
    program = build()
    sites = find_sites(program, 40)
    status = 0
    for name in sorted((HARMLESS | TWINS).keys() - sites.keys()):
        print(f"STALE     {name}: listed as an exception, but no story reaches it")
        status = 1

    def attempt(name: str) -> str:
        if options.list:
            return name
        excuse = "harmless" if name in HARMLESS else None
        if excuse and not options.all:
            return f"{excuse}  {name}: {HARMLESS[name]}"
        stacks = sites[name] | sites.get(TWINS.get(name), set())
        result = simulate(program, options.stories, "--omit", *stacks)
        lines = (result.stdout + result.stderr).splitlines()
        if result.returncode == 0:
            return f"{excuse or 'SURVIVED'}  {name}: {lines[0]}"
        if result.returncode != 1:
            return f"BROKEN    {name}: exit {result.returncode}: {lines[-1:]}"
        seed = lines[1].split()[-1]
        if simulate(program, 1, first_seed=seed).returncode != 0:
            return f"BROKEN    {name}: seed {seed} fails with nothing left out"
        return f"caught    {name}: seed {seed}: {lines[0][7:160]}"

    chosen = [name for name in sorted(sites) if any(w in name for w in options.words or [""])]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for outcome in pool.map(attempt, chosen):
            print(outcome, flush=True)
            status |= outcome.startswith(("SURVIVED", "BROKEN"))
    return status


if __name__ == "__main__":
    sys.exit(main())
