"""Real PostgreSQL servers and real pmwal daemons for tests. Start reading at lab.py."""

from .lab import Lab
from .pmwal import Pmwal
from .postgres import Postgres
from .proxy import Proxy
from .session import Session
from .system import free_port, wait_until
from .wal import MIB, PAGE, format_lsn, parse_lsn, segment_name

__all__ = [
    "MIB",
    "PAGE",
    "Lab",
    "Pmwal",
    "Postgres",
    "Proxy",
    "Session",
    "format_lsn",
    "free_port",
    "parse_lsn",
    "segment_name",
    "wait_until",
]
