#!/usr/bin/python3
"""Checks that each folder of C includes only those below it. Tests may include anything."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the top down. Folders in one row do not include each other. A folder's subfolders are part
# of it.
LAYERS = [
    ["tools/manual"],
    ["daemon/cli"],
    ["daemon/main"],
    ["daemon/peers"],
    ["daemon/quorum"],
    ["daemon/client"],
    ["daemon/admin"],
    ["daemon/walsender"],
    ["daemon/server", "daemon/jobs"],
    ["daemon/offsite"],
    ["daemon/backup"],
    ["daemon/walreceiver"],
    ["daemon/config"],
    ["daemon/base"],
    ["lib/receiver", "lib/quorum"],
    ["lib/store"],
    ["lib/archive"],
    ["lib/ring"],
    ["lib/medium", "lib/pgproto"],
    ["lib/wal"],
    ["lib/util"],
]
# Headers that only their own folder may include.
PRIVATE = ["internal.h", "lib/archive/catalog.h", "lib/medium/backends.h", "lib/store/snapshot.h"]

DEPTH = {folder: depth for depth, row in enumerate(LAYERS) for folder in row}
INCLUDE_PATH = ["daemon", "lib"]
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def folder_of(path: Path) -> str:
    return "/".join(path.parent.parts[:2])


def find_header(root: Path, source: Path, name: str) -> Path | None:
    """None for a header that is not the project's, or is generated."""
    for directory in (source.parent, *INCLUDE_PATH):
        header = (root / directory / name).resolve()
        if header.is_file() and header.is_relative_to(root):
            return header.relative_to(root)
    return None


def include_fault(source: Path, header: Path) -> str | None:
    ours, theirs = folder_of(source), folder_of(header)
    if ours == theirs:
        return None
    if DEPTH.get(theirs, -1) <= DEPTH[ours]:
        return f"{ours} includes {header}, which is not below it"
    if any(header.match(pattern) for pattern in PRIVATE):
        return f"{header} is private to {theirs}"
    return None


def source_faults(root: Path, source: Path) -> Iterator[str]:
    if len(source.parts) == 2:
        yield f"{source}: a source file belongs in one of the folders of {source.parent}/"
    elif folder_of(source) not in DEPTH:
        yield f"{source}: {folder_of(source)} is missing from LAYERS in tools/check_layers.py"
    else:
        for number, line in enumerate((root / source).read_text().splitlines(), 1):
            include = INCLUDE.match(line)
            header = include and find_header(root, source, include[1])
            if header and (fault := include_fault(source, header)):
                yield f"{source}:{number}: {fault}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the top of the source tree")
    root = parser.parse_args().root.resolve()
    tops = {Path(folder).parent for folder in DEPTH}
    sources = sorted(path for top in tops for path in (root / top).rglob("*.[ch]"))
    if not sources:
        parser.error(f"{root} has no sources")
    faults = [fault for path in sources for fault in source_faults(root, path.relative_to(root))]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
