"""A SQL connection whose every wait has a deadline, since a synchronous commit has none."""

import select
import time
from typing import Any, Self

import psycopg2
from psycopg2.extensions import POLL_OK, POLL_READ

from .system import DEADLINE

Rows = list[tuple[Any, ...]]


class Session:
    """In autocommit mode: the statements of one call are one transaction."""

    def __init__(self, conninfo: str) -> None:
        self.connection = psycopg2.connect(conninfo, async_=True)
        self._query = "a connection"
        self._finish(DEADLINE)
        self._cursor = self.connection.cursor()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.connection.close()

    def send(self, query: str, *parameters: object) -> Self:
        """Starts a statement. Follow with returns_within() or result()."""
        self._query = query
        self.connection.notices.clear()
        self._cursor.execute(query, parameters or None)
        self.returns_within(0)
        return self

    def returns_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while (state := self.connection.poll()) != POLL_OK:
            poller = select.poll()
            poller.register(
                self.connection, select.POLLIN if state == POLL_READ else select.POLLOUT
            )
            if not poller.poll(max(0, deadline - time.monotonic()) * 1000):
                return False
        return True

    def result(self, timeout: float = DEADLINE) -> Rows:
        """A cancelled wait for the standby returns with a warning, and is no acknowledgement."""
        self._finish(timeout)
        for notice in self.connection.notices:
            if "wait for synchronous replication" in notice:
                raise psycopg2.OperationalError(notice)
        return self._cursor.fetchall() if self._cursor.description else []

    def sql(self, query: str, *parameters: object) -> Rows:
        return self.send(query, *parameters).result()

    def value(self, query: str, *parameters: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.sql(query, *parameters)
        return rows[0][0] if rows else None

    def _finish(self, timeout: float) -> None:
        if not self.returns_within(timeout):
            raise TimeoutError(f"waited {timeout:g} s for {self._query}")
