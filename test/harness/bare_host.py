"""A host with nothing but pmwal and the way to a remote."""

import json
import shlex
import shutil
from pathlib import Path
from typing import Any

from . import system
from .pmwal import Pmwal, Result
from .postgres import Postgres


def lose_site(primary: Postgres, pmwal: Pmwal) -> None:
    """The daemon's runs of rclone die with it, as they do with its host."""
    primary.kill()
    children = system.kill_children(pmwal.process.pid)
    pmwal.kill()
    system.wait_until(lambda: not any(map(system.is_alive, children)), "rclone to die")
    shutil.rmtree(primary.data)
    shutil.rmtree(pmwal.directory)


class BareHost:
    def __init__(self, like: Postgres, remote: str | Path, config: Path | None = None) -> None:
        self.like = like
        self.pmwal = like.lab.pmwal(name="bare", start=False)  # only to run commands
        self.temporary = like.lab.directory(f"{self.pmwal.name}-tmp")
        self.pmwal.env |= like.installation.env | {"TMPDIR": str(self.temporary)}
        self.flags = ["--offsite", remote, *(["--rclone-config", config] if config else [])]

    def run(self, name: str, *arguments: system.Argument, check: bool = True) -> Result:
        result = self.pmwal.run(*name.split(), *self.flags, *arguments, check=check)
        assert not list(self.temporary.iterdir())
        return result

    def report(self, name: str, *arguments: system.Argument, check: bool = True) -> Any:
        return json.loads(self.run(name, "--json", *arguments, check=check).stdout)

    def restore(self, *flags: str, check: bool = True) -> tuple[Postgres, Result]:
        """The server is not started."""
        server = self.like.lab.empty_postgres("restored", self.like)
        words = ["--to", server.data, "--bindir", self.like.bindir, *flags]
        return server, self.run("restore", *words, check=check)

    def restored_notes(self, *flags: str) -> list[str]:
        server, _ = self.restore(*flags)
        notes = server.start().notes()
        server.stop("immediate")
        return notes

    def refusal(self, *flags: str) -> str:
        server, result = self.restore(*flags, check=False)
        assert result.returncode == 1 and not server.data.exists(), result.stdout + result.stderr
        return result.stderr

    def get(self, name: str, *flags: str) -> Result:
        target = self.like.lab.root / "fetched"
        result = self.run("archive-get", "--retry", 0, *flags, name, target, check=False)
        assert target.exists() == (result.returncode == 0)
        target.unlink(missing_ok=True)
        return result

    def restore_command(self) -> str:
        words = [self.pmwal.program, "archive-get", *self.flags, "%f", "%p"]
        return shlex.join(map(str, words))
