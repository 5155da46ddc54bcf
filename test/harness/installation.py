"""A PostgreSQL installation: its programs, and the data directories that its initdb makes."""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

from . import system

# What `./dev patch` builds.
PATCHED_BINDIR = Path(os.environ.get("PATCHED_BINDIR", system.REPOSITORY / "build/postgresql/bin"))


class Installation:
    def __init__(self, bindir: Path) -> None:
        self.env: dict[str, str] = {}
        if system.run(["test", "-x", bindir / "postgres"], check=False).returncode != 0:
            if not (bindir / "postgres").exists():
                raise FileNotFoundError(f"no postgres in {bindir}")
            # Built inside a checkout that the unprivileged user cannot enter.
            copy = shutil.copytree(bindir.parent, system.process_directory() / "pg", symlinks=True)
            subprocess.run(["chmod", "-R", "a+rX", copy], check=True)
            bindir = copy / bindir.name
            self.env["LD_LIBRARY_PATH"] = str(copy / "lib")
        self.bindir = bindir
        banner = system.run([bindir / "postgres", "-V"], env=system.clean_environment() | self.env)
        self.version = int(re.findall(r"\d+", banner.stdout)[0])
        self._templates: dict[int, Path] = {}

    def initdb(self, data: Path, segment_mb: int) -> None:
        options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        system.run(
            [self.bindir / "initdb", "-D", data, f"--wal-segsize={segment_mb}", *options],
            env=system.clean_environment() | self.env,
        )

    def template(self, segment_mb: int) -> Path:
        """A data directory to copy. All its copies have one system identifier."""
        if segment_mb not in self._templates:
            data = system.process_directory(system.fastest_file_system()) / "template"
            self.initdb(data, segment_mb)
            self._templates[segment_mb] = data
        return self._templates[segment_mb]


@functools.cache
def find_installation(bindir: Path | str | None = None) -> Installation:
    """The one in bindir, else in $PG_BINDIR, else Debian's newest."""
    if chosen := bindir or os.environ.get("PG_BINDIR"):
        return Installation(Path(chosen).resolve())
    servers = list(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
    if not servers:
        raise FileNotFoundError("no PostgreSQL server is installed: set PG_BINDIR")
    return Installation(max(servers, key=lambda path: float(path.parts[-3])).parent)
