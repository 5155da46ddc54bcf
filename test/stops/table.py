import dataclasses
import re
from collections.abc import Callable, Generator

import pytest

from harness import Lab, Pmwal, Postgres, system
from harness.checks import catch_up


@dataclasses.dataclass
class Site:
    """A story may replace the server or the daemon."""

    lab: Lab
    primary: Postgres
    pmwal: Pmwal

    def stop_pmwal(self) -> int:
        """Returns the end of the WAL that it has."""
        end = catch_up(self.pmwal, self.primary)
        self.pmwal.stop()
        self.primary.wait_for("SELECT NOT active FROM pg_replication_slots")
        return end

    def replace_primary(self, server: Postgres) -> None:
        self.primary.kill()
        server.port = self.primary.port
        self.primary = server.configure(synchronous_standby_names="pmwal").start()

    def start_new_store(self) -> None:
        self.pmwal.restart(archive_dir=self.lab.root / "new store")

    def run_archive_get(self, advice: str) -> None:
        """As the advice spells it, in the data directory."""
        words = re.search(r'"pmwal archive-get (\S+) (\S+)"', advice).groups()
        self.pmwal.command("archive-get", *words, cwd=self.primary.data)


@dataclasses.dataclass
class Stop:
    story: Callable[[Site], Generator[None, str, None]]
    state: str
    cause: str  # a regular expression for the message, with its object
    hint: str  # and one for the way on
    server: dict[str, object]  # the primary's settings


STOPS = []
VERSIONS = pytest.mark.versions
MOUNTS = pytest.mark.skipif(not system.can_mount(), reason="needs to mount a file system")


def stop(state, cause, hint, *marks, **server):
    def add(story):
        row = Stop(story, state, cause, hint, server)
        STOPS.append(pytest.param(row, id=story.__name__, marks=marks))
        return story

    return add
