"""One throw-away PostgreSQL server on loopback. Lab.postgres() makes them."""

from __future__ import annotations

import signal
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import psycopg2

from . import system
from .installation import Installation
from .session import Rows, Session
from .system import DEADLINE, Argument, wait_until
from .wal import MIB, parse_lsn, segment_name

if TYPE_CHECKING:
    from .lab import Lab

# Small and quiet: nothing writes WAL unless the test does.
DEFAULTS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": False,
    "autovacuum": False,
    "shared_buffers": "16MB",
    "max_connections": 40,
    "dynamic_shared_memory_type": "mmap",
    "max_wal_size": "1GB",
    "wal_retrieve_retry_interval": "100ms",
    "log_line_prefix": "%m [%p] ",
    "log_replication_commands": True,
}
STOP_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}


class Postgres(system.Service):
    def __init__(self, lab: Lab, name: str, installation: Installation, segment_mb: int) -> None:
        self.lab = lab
        self.name = name
        self.installation = installation
        self.bindir = installation.bindir
        self.version = installation.version
        self.segment_size = segment_mb * MIB
        self.data = lab.scratch / name
        self.log_path = lab.root / f"{name}.log"
        self.port = system.free_port()
        self.settings: dict[str, object] = dict(DEFAULTS)
        self.env = lab.env | installation.env

    @property
    def conninfo(self) -> str:
        return f"host=127.0.0.1 port={self.port} user=postgres"

    def tool(self, name: str, *arguments: Argument, **options: Any) -> subprocess.CompletedProcess:
        """Runs one of this installation's programs, such as pg_waldump."""
        return system.run([self.bindir / name, *arguments], env=self.env, **options)

    # Starting and stopping

    def configure(self, **settings: object) -> Self:
        """A running server has reloaded them by the time this returns."""
        self.settings |= settings
        text = system.format_settings({"port": self.port} | self.settings)
        system.write_file(self.data / "postgresql.conf", text)
        if self.running:
            loaded = self.value("SELECT pg_conf_load_time()")
            self.process.send_signal(signal.SIGHUP)
            wait_until(lambda: self.value("SELECT pg_conf_load_time()") != loaded, "a reload")
        return self

    def add_hba_rule(self, line: str) -> None:
        """Puts it before all others."""
        rules = self.data / "pg_hba.conf"
        system.write_file(rules, f"{line}\n{rules.read_text()}")
        self.configure()

    def start(self, wait: bool = True) -> Self:
        assert not self.running
        self.configure().launch()
        return self.wait_until_up() if wait else self

    def launch(self, *options: Argument, directory: Path | None = None) -> Self:
        """Starts it with the configuration that it has, which start() would write anew."""
        command = [self.bindir / "postgres", "-D", directory or self.data, *options]
        self.process = system.spawn(command, self.log_path, self.env)
        return self

    def wait_until_up(self) -> Self:
        wait_until(self._accepts_connections, f"{self.name} to start")
        return self

    def _accepts_connections(self) -> bool:
        assert self.running, f"{self.name} exited:\n{self.log[-3000:]}"
        try:
            self.session().close()
        except psycopg2.OperationalError:
            return False
        return True

    def stop(self, mode: str = "fast", timeout: float = DEADLINE) -> None:
        if self.running:
            self.process.send_signal(STOP_SIGNALS[mode])
            self.process.wait(timeout)

    def restart(self) -> Self:
        self.stop()
        return self.start()

    def kill(self) -> None:
        """SIGKILL for the postmaster and all its children, as if the host had died."""
        if not self.running:
            return
        children = system.kill_children(self.process.pid)
        self.process.kill()
        self.process.wait()
        wait_until(lambda: not any(map(system.is_alive, children)), f"{self.name} to die")
        self._release_shared_memory()

    def _release_shared_memory(self) -> None:
        lines = system.read_log(self.data / "postmaster.pid").splitlines()
        if len(lines) > 6 and lines[6].strip():
            system.run(["ipcrm", "-m", lines[6].split()[1]], check=False)

    # SQL

    def session(self) -> Session:
        return Session(self.conninfo)

    def sql(self, query: str, *parameters: object) -> Rows:
        with self.session() as session:
            return session.sql(query, *parameters)

    def value(self, query: str, *parameters: object) -> Any:
        with self.session() as session:
            return session.value(query, *parameters)

    def wait_for(self, query: str, *parameters: object) -> Any:
        return wait_until(lambda: self.value(query, *parameters), f"{self.name}: {query}")

    def wait_for_log(self, text: str) -> None:
        wait_until(lambda: text in self.log, f'"{text}" in the log of {self.name}')

    # Writing WAL

    def commit(self, note: str = "") -> None:
        """Commits one row, which notes() finds again."""
        with self.begin_commit(note) as session:
            session.result()

    def begin_commit(self, note: str = "") -> Session:
        """Starts such a commit without waiting for it to return."""
        query = "CREATE TABLE IF NOT EXISTS notes (id serial, note text);"
        return self.session().send(query + "INSERT INTO notes (note) VALUES (%s)", note)

    def notes(self) -> list[str]:
        return [note for (note,) in self.sql("SELECT note FROM notes ORDER BY id")]

    def write_wal(self, size: int, record_size: int = 50_000) -> int:
        """Writes and flushes about this much, waiting for no standby. Returns the end."""
        record_size = min(size, record_size)
        self.sql(
            "SET synchronous_commit = local;"
            "SELECT count(pg_logical_emit_message(true, 't', left(repeat(md5(i::text), %s), %s)))"
            " FROM generate_series(1, %s) i",
            record_size // 32 + 1,
            record_size,
            size // record_size,
        )
        return self.flush_lsn()

    def switch_wal(self) -> str:
        """Finishes the current segment, even an empty one, and returns its name."""
        self.write_wal(1)
        end = parse_lsn(self.value("SELECT pg_switch_wal()"))
        return self.segment_name(end - 1, self.timeline())

    def flush_lsn(self) -> int:
        return parse_lsn(self.value("SELECT pg_current_wal_flush_lsn()"))

    def insert_lsn(self) -> int:
        return parse_lsn(self.value("SELECT pg_current_wal_insert_lsn()"))

    def timeline(self) -> int:
        return int(self.value("SELECT pg_walfile_name(pg_current_wal_lsn())")[:8], 16)

    def system_id(self) -> int:
        return self.value("SELECT system_identifier FROM pg_control_system()") % 2**64

    def segment_name(self, lsn: int, timeline: int = 1) -> str:
        return segment_name(lsn, timeline, self.segment_size)

    def wal_file(self, name: str) -> Path:
        return self.data / "pg_wal" / name

    # Replication and recovery

    def make_synchronous(self, name: str = "pmwal") -> None:
        """Names the one synchronous standby, and waits until commits depend on it."""
        self.require_standby(name)
        self.wait_for_synchronous(name)

    def require_standby(self, names: str = "pmwal") -> None:
        """Sets synchronous_standby_names. Commits obey it once the checkpointer has seen it."""
        self.configure(synchronous_standby_names=names)
        self.sql("CHECKPOINT")

    def wait_for_synchronous(self, name: str = "pmwal") -> None:
        self.wait_for(
            "SELECT true FROM pg_stat_replication WHERE application_name = %s"
            " AND state = 'streaming' AND sync_state IN ('sync', 'quorum')",
            name,
        )

    def base_backup(self, name: str = "backup", wal: str = "none", **settings: object) -> Postgres:
        """A server that is not started yet. With wal="fetch" it has the backup's own WAL."""
        copy = self.lab.empty_postgres(name, self)
        options = ["-c", "fast", "-X", wal, "--no-sync", "--no-manifest"]
        self.tool("pg_basebackup", "-d", self.conninfo, "-D", copy.data, *options)
        return copy.configure(**settings)

    def copy(self, name: str = "copy", **settings: object) -> Postgres:
        """A file-level copy of a server that is not running, with none of its settings."""
        assert not self.running
        copy = self.lab.empty_postgres(name, self)
        system.run(["cp", "-a", self.data, copy.data])
        return copy.configure(**settings)

    def standby(self, name: str = "standby", **settings: object) -> Postgres:
        """A running standby that streams from this server, unless primary_conninfo is given."""
        conninfo = f"{self.conninfo} application_name={name}"
        backup = self.base_backup(name, wal="fetch")
        return backup.start_standby(**{"primary_conninfo": conninfo} | settings)

    def start_standby(self, **settings: object) -> Self:
        system.write_file(self.data / "standby.signal", "")
        return self.configure(**settings).start()

    def start_recovery(self, restore_command: str, **settings: object) -> Self:
        """Starts archive recovery and returns at once."""
        system.write_file(self.data / "recovery.signal", "")
        self.configure(restore_command=restore_command, recovery_target_action="promote")
        return self.configure(**settings).start(wait=False)

    def restore(self, restore_command: str, **settings: object) -> Self:
        """Recovers this base backup, and waits until it is a primary."""
        self.start_recovery(restore_command, **{"hot_standby": False} | settings)
        self.wait_until_up().wait_for("SELECT NOT pg_is_in_recovery()")
        return self

    def wait_for_archiver(self, name: str) -> None:
        """Waits until archive_command has succeeded for this file."""
        ready = self.wal_file(f"archive_status/{name}.ready")
        done = ready.with_suffix(".done")
        wait_until(
            lambda: done.exists() or not (ready.exists() or self.wal_file(name).exists()),
            f"{self.name} to archive {name}",
        )

    def wait_for_replay(self, lsn: int) -> None:
        self.wait_for("SELECT pg_last_wal_replay_lsn() - '0/0' >= %s", lsn)

    def promote(self) -> Self:
        self.sql("SELECT pg_promote(false)")
        self.wait_for("SELECT NOT pg_is_in_recovery()")
        return self
