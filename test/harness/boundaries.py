"""Makes a real server's WAL end where a test needs it to: on a boundary, or inside a record."""

import os
import signal

from .postgres import Postgres
from .system import wait_until
from .wal import MIB, PAGE

MESSAGE_OVERHEAD = 55  # a logical message's record, beside its text
COMMIT_SIZE = 40
CHECKPOINT_SIZE = 120


def end_wal_at(server: Postgres, unit: int, short_by: int = 0) -> int:
    """Commits so that WAL ends this far before a multiple of the unit, and returns that end."""
    for _ in range(10):  # the server's own records may get in between
        start = server.insert_lsn()
        end = (start + 1000 + short_by + unit) // unit * unit - short_by
        pages = range((start // PAGE + 1) * PAGE, end, PAGE)
        headers = sum(40 if page % server.segment_size == 0 else 24 for page in pages)
        size = end - start - headers - MESSAGE_OVERHEAD - COMMIT_SIZE
        if server.write_wal(size, record_size=size) == end:
            return end
    raise AssertionError("could not end WAL at the boundary")


class UnfinishedRecord:
    """A long record whose end is only in the server's memory, so that a crash tears it."""

    def __init__(self, server: Postgres, size: int = 3 * MIB) -> None:
        self._server = server
        self._writer = server.wait_for(
            "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'"
        )
        wait_until(self._stop_idle_writer, "the WAL writer to be idle")
        self.start = server.insert_lsn()
        server.sql("SELECT pg_logical_emit_message(false, 't', repeat('x', %s))", size)
        self.flushed = server.flush_lsn()  # the server sends this much
        assert self.start < self.flushed < self.start + size

    def _stop_idle_writer(self) -> bool:
        os.kill(self._writer, signal.SIGSTOP)
        event = "SELECT wait_event FROM pg_stat_activity WHERE pid = %s"
        if self._server.value(event, self._writer) == "WalWriterMain":
            return True
        os.kill(self._writer, signal.SIGCONT)
        return False

    def finish(self) -> int:
        os.kill(self._writer, signal.SIGCONT)
        return self._server.write_wal(1)
