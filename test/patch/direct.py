"""A primary with direct commit whose disk can stall, and the path that its commits take."""

import os
import signal
from typing import NamedTuple

import pytest
from servers import BINDIR
from tails import SETTINGS, completion

from harness import Lab, Pmwal, Proxy, Session, wait_until
from harness.disk import Disk
from harness.durability import Counters

INSERT = "INSERT INTO notes (note) VALUES (%s)"

each_mode = pytest.mark.parametrize("mode", ["overlap", "remote"])


class CommitPath(NamedTuple):
    pid: int  # the walsender's
    mode: str
    sender: str
    reason: str
    backend_sends: int


class Cluster:
    """The primary has committed "before". Commits wait for nobody until require()."""

    def __init__(self, lab: Lab, mode: str, **settings: object) -> None:
        self.lab = lab
        self.mode = mode
        self.daemons: list[Pmwal] = []
        own = {"wal_keep_size": "1GB", "wal_direct_commit": mode, "wal_complete_command": "false"}
        self.primary = lab.postgres(bindir=BINDIR, start=False, **SETTINGS | own | settings)
        self.primary.env["PMEM_IS_PMEM_FORCE"] = "1"
        self.disk = Disk(self.primary)
        self.primary.start().sql("CREATE EXTENSION direct_commit")
        self.primary.commit("before")

    def add_daemon(self, name: str, via: Proxy | str | None = None) -> Pmwal:
        daemon = self.lab.pmwal(via or self.primary, name, slot=name, application_name=name)
        self.daemons.append(daemon)
        self.primary.configure(wal_complete_command=completion(self.daemons))
        daemon.wait_for_streaming()
        return daemon

    def require(self, rule: str, *members: str) -> None:
        """Returns once these receivers get WAL before it is flushed."""
        self.primary.require_standby(rule)
        for name in members:
            self.wait_for_mode(name)

    def path(self, name: str) -> CommitPath | None:
        query = f"SELECT {', '.join(CommitPath._fields)} FROM pg_stat_direct_commit()"
        rows = self.primary.sql(f"{query} WHERE application_name = %s", name)
        return CommitPath(*rows[0]) if rows else None

    def wait_for_mode(self, name: str, mode: str | None = None, reason: str = "") -> None:
        def reached() -> bool:
            path = self.path(name)
            return path is not None and path.mode == (mode or self.mode) and reason in path.reason

        wait_until(reached, f'mode {mode or self.mode} for {name} ("{reason}")')

    def begin_waiting_commit(self, note: str) -> Session:
        """Returns once it waits for its standbys."""
        session = self.primary.session()
        session.send(INSERT, note)
        self.primary.wait_for(
            "SELECT wait_event = 'SyncRep' FROM pg_stat_activity WHERE pid = %s",
            session.connection.get_backend_pid(),
        )
        return session

    def stop_walsender_on_loan(self, name: str) -> int:
        """Stops it while backends have its socket, which they then keep. Returns its pid."""
        pid = self.path(name).pid
        sends = "SELECT backend_sends FROM pg_stat_direct_commit() WHERE pid = %s"

        def caught(session: Session) -> bool:
            for _ in range(3):
                session.sql(INSERT, "busy")
            os.kill(pid, signal.SIGSTOP)
            answers = []
            for query, parameter in ((sends, pid), (INSERT, "busy"), (sends, pid)):
                if not session.send(query, parameter).returns_within(0.5):
                    break
                answers.append(session.result())
            if len(answers) == 3 and answers[2] > answers[0]:
                return True
            os.kill(pid, signal.SIGCONT)
            session.returns_within(10)
            return False

        with self.primary.session() as session:
            wait_until(lambda: caught(session), f"backends to have the socket of {name}")
        return pid

    def cut_power_under_load(self, counters: Counters, commits: int = 100) -> None:
        """The primary loses WAL that the running daemons have. Under remote, commits with it."""
        with counters:
            counters.wait_for_commits(commits)
            self.disk.cut_power_behind([daemon for daemon in self.daemons if daemon.running])


def start_cluster(
    lab: Lab, mode: str, names: str = "a", rule: str = "a", **settings: object
) -> Cluster:
    """With one daemon for each letter, all of which count."""
    cluster = Cluster(lab, mode, **settings)
    for name in names:
        cluster.add_daemon(name)
    cluster.require(rule, *names)
    return cluster
