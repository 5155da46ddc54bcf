"""A server's disk that stalls. A kill alone loses no WAL that was written, flushed or not."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from . import system
from .pmwal import Pmwal
from .postgres import Postgres
from .session import Session
from .wal import parse_lsn


class Disk:
    """Takes effect at the server's next start."""

    def __init__(self, server: Postgres) -> None:
        self.server = server
        self._flag = server.lab.root / f"{server.name}.stalled"
        library = system.preloadable(Path(__file__).with_name("stalling_disk.c"))
        server.env |= {"LD_PRELOAD": str(library), "STALLING_DISK": str(self._flag)}

    def stall(self) -> None:
        """Whoever writes WAL from now on waits. Queries that need no write still work."""
        if not self._flag.exists():
            system.write_file(self._flag, "")

    def resume(self) -> None:
        self._flag.unlink(missing_ok=True)

    def cut_power(self) -> None:
        """Kills the server, which loses the WAL that it was waiting to write."""
        self.server.kill()
        self.resume()

    def cut_power_behind(self, daemons: Sequence[Pmwal]) -> None:
        """Stalls a busy server, and kills it once these daemons all have WAL that it will lose."""
        with self.server.session() as session:
            system.wait_until(lambda: self._stall_behind(session, daemons), "WAL to lose")
        self.cut_power()

    def _stall_behind(self, session: Session, daemons: Sequence[Pmwal]) -> bool:
        """If the WAL writer is the first to wait, it may keep commits from sending."""

        def flushed() -> int:
            return parse_lsn(session.value("SELECT pg_current_wal_flush_lsn()"))

        def is_behind() -> bool:
            # A write that began before the stall may still land, until another one waits.
            return bool(self._flag.read_text()) and all(map(self._lacks_wal_of, daemons))

        self.stall()
        with contextlib.suppress(TimeoutError):
            return system.wait_until(is_behind, "the daemons", 2)
        stalled_at = flushed()
        self.resume()
        system.wait_until(lambda: flushed() > stalled_at, "a flush")
        return False

    def _lacks_wal_of(self, daemon: Pmwal) -> bool:
        """By the bytes: a write takes whole pages, so it holds more than its position says."""
        status = daemon.status()
        last = parse_lsn(status["acked_lsn"]) - 1
        name = self.server.segment_name(last, status["timeline"])
        size = last % self.server.segment_size + 1
        path = self.server.wal_file(name)
        return not path.exists() or path.read_bytes()[:size] != daemon.get(name)[:size]
