"""Clients that commit on every server that lets them, and a record of what was acknowledged."""

import contextlib
import itertools
import threading
from array import array
from collections import Counter
from collections.abc import Callable, Sequence

import psycopg2

from harness import Postgres, Session

from . import require

WRITERS = 2  # on each server
PACE = 0.05  # seconds between a writer's commits
BURST = 4  # commits in a row under direct commit, whose backends send only while they keep coming
FILLER_BYTES = 30_000
FILLER_PACE = 0.2

COMMIT = """
    INSERT INTO ledger VALUES (%s)
    RETURNING ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int
"""
# It waits for no standby, so an old primary keeps writing WAL that the new one lacks.
FILL = """
    SET LOCAL synchronous_commit = local;
    SELECT pg_logical_emit_message(true, 'filler', repeat(md5(random()::text), %s / 32))
"""


class Ledger:
    def __init__(self, primary: Postgres, servers: Sequence[Postgres], burst: int = 1) -> None:
        self.acknowledged = array("q")
        self.newest_timeline = 0  # that has had a commit acknowledged
        self.commits_on: Counter[int] = Counter()  # by timeline
        self._burst = burst
        self._committers: dict[int, str] = {}  # by timeline
        self._conflicts: list[str] = []
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        primary.sql("CREATE TABLE ledger (number bigint)")
        self._threads = [
            threading.Thread(target=self._client, args=(server, *job), daemon=True)
            for server in servers
            for job in [(self._commit_some, PACE)] * WRITERS + [(self._fill, FILLER_PACE)]
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stopping.set()

    def __len__(self) -> int:
        return len(self.acknowledged)

    def check_one_primary(self) -> None:
        require(not self._conflicts, f"two primaries commit: {'; '.join(self._conflicts[:3])}")
        require(all(thread.is_alive() for thread in self._threads), "a writer has died")

    def check_kept(self, server: Postgres, count: int | None = None) -> None:
        """The server has the first so many acknowledged commits, or all so far."""
        expected = set(self.acknowledged[:count])
        found = server.value("SELECT coalesce(array_agg(number), '{}') FROM ledger")
        missing = sorted(expected.difference(found))
        require(
            not missing,
            f"{server.name} lacks {len(missing)} of {len(expected)} acknowledged commits:"
            f" {missing[:10]}",
        )

    def _client(self, server: Postgres, work: Callable[..., None], pace: float) -> None:
        while not self._stopping.wait(0.2):
            with contextlib.suppress(psycopg2.Error, TimeoutError), server.session() as session:
                while session.value("SELECT pg_is_in_recovery()") and not self._stopping.wait(0.2):
                    pass
                while not self._stopping.wait(pace):
                    work(server, session)

    def _fill(self, _: Postgres, session: Session) -> None:
        session.sql(FILL, FILLER_BYTES)

    def _commit_some(self, server: Postgres, session: Session) -> None:
        for _ in range(self._burst):
            if not self._stopping.is_set():
                self._commit(server, session)

    def _commit(self, server: Postgres, session: Session) -> None:
        with self._lock:
            number, newest = next(self._numbers), self.newest_timeline
        session.send(COMMIT, number)
        # However late an acknowledgement comes, it counts.
        while not session.returns_within(1):
            if self._stopping.is_set():
                return
        ((timeline,),) = session.result()
        with self._lock:
            self.acknowledged.append(number)
            self.commits_on[timeline] += 1
            self.newest_timeline = max(self.newest_timeline, timeline)
            if (first := self._committers.setdefault(timeline, server.name)) != server.name:
                self._conflicts.append(f"{first} and {server.name}, both on timeline {timeline}")
            if timeline < newest:
                self._conflicts.append(
                    f"{server.name} on timeline {timeline}, after a commit on timeline {newest}"
                )
