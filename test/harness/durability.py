"""Whether acknowledged commits survive.

Each client raises its counter in two tables in one transaction, and remembers the last value that
was acknowledged. After any disaster and recovery, the tables must agree, and be no lower.

    with Counters(primary.conninfo) as counters:
        counters.wait_for_commits(100)
        primary.kill()
    assert counters.losses(restored.conninfo) == []
"""

import threading
from typing import Self

import psycopg2

from .session import Session
from .system import DEADLINE, wait_until

CREATE = """
    CREATE TABLE counter_a (client int PRIMARY KEY, value bigint, padding text);
    CREATE TABLE counter_b (client int PRIMARY KEY, value bigint);
    ALTER TABLE counter_a ALTER padding SET STORAGE EXTERNAL;
    INSERT INTO counter_a SELECT generate_series(0, %s - 1), 0;
    INSERT INTO counter_b SELECT client, 0 FROM counter_a
"""
RAISE = """
    UPDATE counter_a SET value = value + 1, padding = repeat(md5(value::text), %s / 32)
        WHERE client = %s;
    UPDATE counter_b SET value = value + 1 WHERE client = %s RETURNING value
"""
READ = """
    SELECT client, a.value, b.value FROM counter_a a FULL JOIN counter_b b USING (client)
"""


class Counters:
    """Creates the tables. The clients run inside a `with` block, and reconnect when cut off."""

    def __init__(self, conninfo: str, clients: int = 4, padding: int = 1024) -> None:
        self.conninfo = conninfo  # may be changed; clients follow it when they reconnect
        self.padding = padding  # bytes of WAL that each commit adds
        self.acknowledged = [0] * clients
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        with Session(conninfo) as session:
            session.sql(CREATE, clients)

    def __enter__(self) -> Self:
        self._stopping.clear()
        self._threads = [
            threading.Thread(target=self._client, args=(client,), daemon=True)
            for client in range(len(self.acknowledged))
        ]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    @property
    def commits(self) -> int:
        return sum(self.acknowledged)

    def wait_for_commits(self, more: int, timeout: float = DEADLINE) -> None:
        goal = self.commits + more
        wait_until(lambda: self.commits >= goal, f"{more} more commits", timeout)

    def losses(self, conninfo: str) -> list[str]:
        """What is wrong with the counters on this server. Call it after the `with` block."""
        with Session(conninfo) as session:
            found = {client: (a, b) for client, a, b in session.sql(READ)}
        losses = []
        for client, acknowledged in enumerate(self.acknowledged):
            a, b = found.get(client, (-1, -1))
            if a != b:
                losses.append(f"client {client}: the tables disagree, {a} and {b}")
            elif a < acknowledged:
                losses.append(f"client {client}: {acknowledged} was acknowledged, {a} is left")
        return losses

    def _client(self, client: int) -> None:
        while not self._stopping.is_set():
            try:
                with Session(self.conninfo) as session:
                    while self._raise_once(session, client):
                        pass
            except (psycopg2.Error, TimeoutError):
                self._stopping.wait(0.05)

    def _raise_once(self, session: Session, client: int) -> bool:
        session.send(RAISE, self.padding, client, client)
        while not session.returns_within(0.1):
            if self._stopping.is_set():
                return False
        ((value,),) = session.result()
        if value <= self.acknowledged[client]:
            # The server has lost commits. Counting on would catch up, and hide that.
            self._stopping.wait()
            return False
        self.acknowledged[client] = value
        return not self._stopping.is_set()
