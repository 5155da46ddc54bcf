"""Three servers and three daemons, each a host of the network."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness import Lab, Pmwal, Postgres, system, wait_until
from harness.disk import Disk
from harness.failover import QUORUM
from harness.pmwal import program

from . import require
from .network import Network
from .schedule import DAEMONS

SERVERS = ("db1", "db2", "db3")
VOLUME_MB = 512

SERVER_SETTINGS = {
    "synchronous_standby_names": QUORUM,
    "archive_mode": True,
    "wal_log_hints": True,
    # So little that a daemon that is away finds its WAL removed.
    "min_wal_size": "2MB",
    "max_wal_size": "6MB",
    "max_slot_wal_keep_size": "6MB",
    "checkpoint_warning": 0,
    "max_wal_senders": 30,
    "wal_sender_timeout": "5s",
    "wal_receiver_timeout": "5s",
    "wal_retrieve_retry_interval": "500ms",
    "log_replication_commands": False,
    "log_checkpoints": False,
}
# A standby may follow an old primary past the switchpoint. pg_rewind then needs that WAL, which no
# archive has.
STANDBY_KEEPS = "32MB"
DAEMON_SETTINGS = {
    "ring_size": "4MB",
    "busy_poll": "off",
    "primary_timeout": "3s",
    "stall_timeout": "2s",
    "primary_check_interval": "2s",
}
OWN_SETTINGS = {
    "a": {"compression": "zstd"},
    "b": {"compression": "lz4"},
    "c": {"retain_size": "64MB"},
}
CRASH = re.compile(r"terminated by signal (4|6|7|8|11)\b|exit code 13[24569]\b|PANIC:|TRAP:")
# How long a server outlives its disk in a power cut. Every writer begins a commit in that time.
LAST_GASP = 0.15
# What the logs say when a primary has lost WAL that it had sent.
COMPLETIONS, TAKE_BACKS = "starts that completed their WAL", "tails taken back"
EVENTS = {COMPLETIONS: "completed WAL from", TAKE_BACKS: "took back unflushed WAL"}


@dataclass(frozen=True)
class Options:
    bindir: Path | None = None
    direct: str | None = None  # wal_direct_commit
    server_settings: Mapping[str, str] = field(default_factory=dict)
    daemon_settings: Mapping[str, str] = field(default_factory=dict)
    volumes: bool = False  # whether each store has a file system of its own, to be filled


def for_host(settings: Mapping[str, str], host: str) -> dict[str, str]:
    return {name: value.replace("{host}", host) for name, value in settings.items()}


class Cluster:
    def __init__(self, lab: Lab, options: Options, seed: int) -> None:
        self.lab = lab
        self.options = options
        self.servers: dict[str, Postgres] = {}
        self.daemons: dict[str, Pmwal] = {}
        self.up: set[str] = set()  # the hosts whose program should be running
        self.kept_down: set[str] = set()  # servers that the operator starts only as standbys
        self.events: Counter[str] = Counter()  # as of check_logs()
        self._events_left_in_logs: Counter[tuple[str, str]] = Counter()
        # This daemon learns of a new primary only from promote, or from its peers.
        self.knows_one_server = DAEMONS[seed % len(DAEMONS)]
        self.network = Network(lab.directory("net"), self._host_of)
        lab.on_close(self.network.close)
        first = lab.postgres(SERVERS[0], bindir=options.bindir, start=False)
        self.servers[first.name] = first
        self.servers |= {name: lab.empty_postgres(name, first) for name in SERVERS[1:]}
        self._disks = {name: Disk(each) for name, each in self.servers.items() if options.direct}
        self._start_first_primary(first)

    def _start_first_primary(self, primary: Postgres) -> None:
        for name, server in self.servers.items():
            server.settings |= self._settings_of(name)
        self.start(primary.name)
        for name in DAEMONS:
            self.daemons[name] = self._make_daemon(name)
            self.start(name)
        for name in DAEMONS:
            primary.wait_for_synchronous(name)

    def add_standbys(self) -> None:
        for name in SERVERS[1:]:
            self.copy_standby(name, self.servers[SERVERS[0]])
            self.start_as_standby(name)

    def copy_standby(self, name: str, primary: Postgres) -> None:
        data = self.servers[name].data
        shutil.rmtree(data, ignore_errors=True)
        self.take_backup(primary, data)
        system.write_file(data / "postgresql.auto.conf", "")
        system.write_file(data / "standby.signal", "")

    def start_as_standby(self, name: str) -> None:
        self.kept_down.discard(name)
        self.servers[name].configure(wal_keep_size=STANDBY_KEEPS)
        self.start(name)

    def _settings_of(self, name: str) -> dict[str, object]:
        archive = self.network.conninfo(DAEMONS[SERVERS.index(name)])
        own = {
            "primary_conninfo": self.source_of(name),
            "archive_command": shlex.join([str(program()), "archive-push", "--server", archive])
            + " %p",
            "restore_command": self.restore_command(),
        }
        if self.options.direct:
            complete = [str(program()), "complete-wal", *self.server_flags(), "--timeout=3", "%p"]
            own["wal_direct_commit"] = self.options.direct
            own["wal_complete_command"] = shlex.join(complete)
        return SERVER_SETTINGS | own | for_host(self.options.server_settings, name)

    def source_of(self, name: str, behind_daemon: bool = True) -> str:
        """As a standby, the last server is behind a daemon, and the others behind the primary."""
        if name == SERVERS[-1] and behind_daemon:
            return f"{self.network.conninfo(DAEMONS[0])} application_name={name}"
        others = self.network.conninfo(*(other for other in SERVERS if other != name))
        return f"{others} application_name={name} target_session_attrs=read-write"

    def _make_daemon(self, name: str) -> Pmwal:
        volume = f"volume-{name}"
        if self.options.volumes:
            directory = self.lab.disk_volume(volume, VOLUME_MB)
        else:
            directory = self.lab.directory(volume)
        hosts = SERVERS[:1] if name == self.knows_one_server else SERVERS
        own = {
            "archive_dir": directory / "store",
            "slot": name,
            "application_name": name,
            "peers": "; ".join(self.network.conninfo(peer) for peer in DAEMONS if peer != name),
        }
        settings = (
            DAEMON_SETTINGS
            | OWN_SETTINGS[name]
            | own
            | for_host(self.options.daemon_settings, name)
        )
        daemon = self.lab.pmwal(self.network.conninfo(*hosts), name, start=False, **settings)
        self.lab.on_close(daemon.kill)  # a clean stop could fail in turn, and hide a failure
        return daemon

    def server_flags(self) -> list[str]:
        return [word for name in DAEMONS for word in ("--server", self.network.conninfo(name))]

    def restore_command(self, *flags: str) -> str:
        return shlex.join([str(program()), "archive-get", *self.server_flags(), *flags, "%f", "%p"])

    def take_backup(self, primary: Postgres, directory: Path) -> None:
        """Without WAL, so all of that comes from pmwal."""
        flags = ["-c", "fast", "-X", "none", "--no-sync", "--no-manifest"]
        primary.tool("pg_basebackup", "-d", primary.conninfo, "-D", directory, *flags)

    # Hosts

    def _services(self) -> dict[str, system.Service]:
        return self.servers | self.daemons

    def _host_of(self, pid: int) -> str:
        """A server's host also runs its archive_command and restore_command."""
        processes = {name: service.process for name, service in self._services().items()}
        hosts = {process.pid: name for name, process in processes.items() if process}
        while pid > 1 and pid not in hosts:
            pid = system.parent_of(pid)
        return hosts.get(pid, "operator")

    def start(self, name: str) -> None:
        """A server may not take connections yet."""
        if daemon := self.daemons.get(name):
            daemon.start()
            self.network.attach(name, daemon.directory / f".s.PGSQL.{daemon.port}")
        else:
            server = self.servers[name].start(wait=False)
            wait_until(
                lambda: not server.running or system.listens(server.port), f"{name} to start"
            )
            self.network.attach(name, server.port)
        self.up.add(name)

    def kill(self, name: str) -> None:
        self.up.discard(name)
        self.network.detach(name)
        self._services()[name].kill()

    def cut_power(self, name: str) -> None:
        """Under direct commit a server's disk goes first, so that it loses WAL that it has sent."""
        if disk := self._disks.get(name):
            disk.stall()
            time.sleep(LAST_GASP)
        self.kill(name)
        if disk:
            disk.resume()

    def replace_store(self, name: str) -> None:
        self.kill(name)
        shutil.rmtree(self.daemons[name].directory)
        self.start(name)

    def stop(self, name: str) -> None:
        self.up.discard(name)
        self.network.detach(name)
        self._services()[name].stop()

    def signal(self, name: str, number: signal.Signals) -> None:
        service = self._services()[name]
        if service.running:
            service.process.send_signal(number)
            for child in system.children_of(service.process.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(child, number)

    def check_daemons_run(self) -> None:
        for name in self.up.intersection(DAEMONS):
            daemon = self.daemons[name]
            require(daemon.running, f"daemon {name} exited {daemon.process.returncode}")

    def check_logs(self) -> None:
        """Only a server's log tells of a crash of archive-push or archive-get."""
        for name, text in self.lab.logs().items():
            require(not name.startswith("sanitizer"), f"a sanitizer reported:\n{text[:8000]}")
            crashes = [line for line in text.splitlines() if CRASH.search(line)]
            require(not crashes, f"a crash in {name}: {crashes[:1]}")
            kept = text
            if len(text) > 1 << 20:
                kept = text[-(1 << 18) :]
                (self.lab.root / name).write_text(kept)
            for event, message in EVENTS.items():
                self.events[event] += text.count(message) - self._events_left_in_logs[name, event]
                self._events_left_in_logs[name, event] = kept.count(message)
