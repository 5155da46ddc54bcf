"""Carries out the steps as an operator who has read the manual, and checks the promises.

The operator may run promote again, restart and rejoin servers, drop a slot that rejoin warns of,
and put the new primary in primary_conninfo once a daemon follows it. Anything else that the cluster
needs is a failure, except to make a standby again of a server that crashed in its promotion.

Under direct commit, a failover may miss that the primary had started again without its unflushed
tail. Only then may a server need a new base backup, or a daemon a new store.
"""

import contextlib
import re
import shutil
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator

import psycopg2

from harness import MIB, Lab, Postgres, parse_lsn, system

from . import require
from .backups import Backups
from .cluster import COMPLETIONS, SERVERS, TAKE_BACKS, Cluster, Options
from .faults import Faults
from .health import archiver_obstacle, daemon_obstacle, verdict_obstacle
from .ledger import BURST, Ledger
from .promoting import Promote, disturb
from .schedule import DAEMONS, ROLES, STANDBYS, Fault, Promotion, Step

# --timeout of promote, which waits 7 s for a standby before it tries the next daemon.
PATIENT, IMPATIENT = 10, 2
BURST_BYTES = 9 * MIB
SLOW_START = 5  # seconds
LEFT_BEHIND = re.compile("is not a child of this server's history|not contain minimum recovery")


class Run:
    def __init__(self, lab: Lab, options: Options, seed: int, note: Callable[[str], None]) -> None:
        self.note = note
        self.counts: Counter[str] = Counter()
        self.cluster = Cluster(lab, options, seed)
        self.faults = Faults(self.cluster, self.counts)
        self.primary = self.cluster.servers[SERVERS[0]]
        self.timeline = 1
        self.switchpoints: dict[int, int] = {}  # where the primary's history left each timeline
        self.old_primaries: set[str] = set()
        self.backups = Backups(self.cluster, self.counts)
        self.restarts: dict[int, int] = {}  # a timeline's commits when its primary last started
        servers = list(self.cluster.servers.values())
        self.ledger = Ledger(self.primary, servers, BURST if options.direct else 1)
        lab.on_close(self.ledger.close)
        self.cluster.add_standbys()

    def take(self, step: Step) -> None:
        self.note(" ".join(map(str, step)))
        getattr(self, step[0])(*step[1:])
        self._check_always()

    # What holds at all times

    def _check_always(self) -> None:
        self.cluster.check_daemons_run()
        self.ledger.check_one_primary()

    def _await(self, what: str, obstacle: Callable[[], str | None]) -> None:
        """Waits until there is no obstacle. A server that does not answer is one."""
        deadline = time.monotonic() + system.DEADLINE
        while True:
            self._check_always()
            try:
                if not (found := obstacle()):
                    return
            except psycopg2.Error as error:
                found = str(error)
            require(time.monotonic() < deadline, f"waited in vain for {what}: {found}")
            time.sleep(0.25)

    def await_commits(self) -> None:
        goal = len(self.ledger) + 5

        def obstacle() -> str | None:
            self._replace_diverged_stores()
            done = len(self.ledger) >= goal and self.ledger.newest_timeline >= self.timeline
            return None if done else "they wait"

        self._await(f"commits on timeline {self.timeline}", obstacle)

    # Faults and load

    def _roles(self) -> dict[str, str]:
        standbys = [name for name in SERVERS if name != self.primary.name]
        return dict(zip(ROLES, [self.primary.name, *standbys], strict=True))

    def wait(self, seconds: float) -> None:
        time.sleep(seconds)

    def inject(self, fault: Fault) -> None:
        if not self.faults.inject(fault, self._roles()):
            self.note("  not possible now")

    def lift(self, fault: Fault) -> None:
        self.faults.lift(entry for entry in self.faults.in_force if entry.fault == fault)

    def cut_power(self) -> None:
        """The primary starts again at once."""
        self.cluster.cut_power(self.primary.name)
        self.cluster.start(self.primary.name)
        self.restarts[self.timeline] = self.ledger.commits_on[self.timeline]
        self.counts["power cuts with a restart"] += 1

    def _may_have_missed_a_restart(self) -> bool:
        """After one more commit, every quorum has a daemon that knows of it."""
        return any(
            timeline < self.timeline and self.ledger.commits_on[timeline] == commits
            for timeline, commits in self.restarts.items()
        )

    def _replace_diverged_stores(self) -> None:
        for name, daemon in self.cluster.daemons.items():
            if not self._may_have_missed_a_restart() or self.faults.on_host(name):
                continue
            if daemon.status()["met_diverged"]:
                self.note(f"  replacing the store of {name}")
                self.cluster.replace_store(name)
                self.counts["stores replaced after a missed restart"] += 1

    def burst(self, record_size: int) -> None:
        """More WAL than a ring holds, and than the primary keeps for a daemon that is away."""
        self.primary.write_wal(BURST_BYTES, record_size)
        # A checkpoint that takes a slot away waits for its walsender, which may in turn wait for a
        # paused daemon to read the error.
        with self.primary.session() as session:
            session.send("CHECKPOINT").returns_within(3)

    def _restore_host(self, host: str) -> None:
        for entry in self.faults.aimed_at(host):
            self.note(f"  lifting {entry.fault}")
        self.faults.lift(self.faults.aimed_at(host))

    def _has_quorum(self) -> bool:
        """Whether two daemons are sound and on the primary's timeline, so that pmwal must work."""
        sound = [name for name in DAEMONS if not self.faults.aimed_at(name)]
        timelines = [self.cluster.daemons[name].status()["timeline"] for name in sound]
        return len(sound) == len(DAEMONS) or sum(each >= self.timeline for each in timelines) >= 2

    def _regain_quorum(self) -> None:
        for name in DAEMONS:
            if self.faults.aimed_at(name) and not self._has_quorum():
                self._restore_host(name)

    # Failing over

    def fail_over(self, plan: Promotion) -> None:
        roles = self._roles()
        candidates = [roles[plan.candidate]]
        if plan.style == "concurrent":
            candidates += [roles[role] for role in STANDBYS if role != plan.candidate]
        for name in candidates:
            self._make_ready(name)
        promoted = self._first_attempt(plan, candidates)
        # A partition may have cut off the candidate, or kept it with the old primary.
        for name in candidates:
            self._restore_host(name)
        self._regain_quorum()
        if not promoted:
            self._await("promote to succeed", lambda: self._promote_again(candidates))
        self.adopt_new_primary(candidates)
        self.counts[f"failovers: {plan.style}"] += 1
        if any(self.faults.aimed_at(name) for name in DAEMONS):
            self.counts["failovers with a daemon out"] += 1

    def _make_ready(self, name: str) -> None:
        """A standby behind a daemon that was away may have taken an old timeline's tail from it."""
        self.faults.lift(self.faults.on_host(name))
        server = self.cluster.servers[name]
        slow = time.monotonic() + SLOW_START

        def obstacle() -> str | None:
            # Without a quorum, each restore_command waits 10 s for a daemon that hangs.
            if time.monotonic() > slow:
                self._regain_quorum()
            return None if self._answers(server) else "it starts"

        self._await(f"{name} to answer", obstacle)
        if self._has_diverged(server):
            self._restore_host(self.primary.name)
            self.rejoin()

    def _first_attempt(self, plan: Promotion, candidates: list[str]) -> bool:
        cluster = self.cluster
        where = cluster.server_flags()
        if plan.by_peers and not self.faults.aimed_at(plan.daemon):
            where = ["-c", str(cluster.daemons[plan.daemon].config_path)]
        hopeful = self._has_quorum() and not any(map(self.faults.aimed_at, candidates))
        victim = {"daemon crashes": plan.daemon, "standby crashes": candidates[0]}.get(plan.style)
        timeout = PATIENT if hopeful else IMPATIENT
        calls = [Promote(cluster, name, where, timeout) for name in candidates]
        if not (victim and self.faults.on_host(victim)):
            disturb(cluster, calls[0], plan, victim)
        promoted = [self._finish(call) for call in calls]
        # A crash right after a success leaves a server that still has to start.
        return any(promoted) and plan.style != "standby crashes"

    def _finish(self, call: Promote) -> bool:
        succeeded = call.finish()
        self.note(f"  promote exited {call.process.returncode}:\n{call.output}")
        return succeeded

    def _promote_again(self, candidates: list[str]) -> str | None:
        """A candidate that is a primary by now is the one to finish with."""
        self._regain_quorum()
        promoted = [name for name in candidates if self._timeline_as_primary(name)]
        for name in promoted or candidates:
            self.counts["promote run again"] += 1
            call = Promote(self.cluster, name, self.cluster.server_flags(), PATIENT)
            if self._finish(call):
                return None
            if "promotion was cut short" in call.output:
                self._return_to_recovery(name)
        return call.output

    def _return_to_recovery(self, name: str) -> None:
        """As promote's hint says. PostgreSQL's own promotion does not survive every crash."""
        self.cluster.kill(name)
        system.write_file(self.cluster.servers[name].data / "standby.signal", "")
        self.cluster.start(name)
        self.counts["promotions that a crash cut short"] += 1

    def _timeline_as_primary(self, name: str) -> int:
        server = self.cluster.servers[name]
        with contextlib.suppress(psycopg2.Error):
            return 0 if server.value("SELECT pg_is_in_recovery()") else server.timeline()
        return 0

    def adopt_new_primary(self, candidates: list[str]) -> None:
        """Of two runs at once, the slower may fail over from the faster one's server."""
        timelines = {name: self._timeline_as_primary(name) for name in candidates}
        promoted = sorted((name for name in candidates if timelines[name]), key=timelines.get)
        require(promoted, "promote succeeded, but no standby is promoted")
        self.old_primaries |= {self.primary.name, *promoted[:-1]}
        if self.cluster.options.direct == "overlap":
            # As the manual says. Nothing else stops it from writing over its lost tail.
            self.cluster.kept_down.add(self.primary.name)
        self.primary = self.cluster.servers[promoted[-1]]
        self.timeline = timelines[self.primary.name]
        history = self.primary.wal_file(f"{self.timeline:08X}.history").read_text()
        branches = re.findall(r"^(\d+)\t(\S+)", history, re.MULTILINE)
        self.switchpoints = {int(timeline): parse_lsn(end) for timeline, end in branches}
        self.note(f"  {self.primary.name} is the primary, on timeline {self.timeline}")
        for name in promoted[:-1]:
            require(timelines[name] in self.switchpoints, f"two standbys are promoted: {timelines}")
        self.ledger.check_kept(self.primary)
        self.primary.configure(wal_keep_size=None)
        self.await_commits()
        self.counts["failovers"] += 1

    # The way back

    def _answers(self, server: Postgres) -> bool:
        """Or never will, since it cannot start on the newest timeline."""
        if not server.running:
            require(LEFT_BEHIND.search(server.log[-2000:]), f"{server.name} has exited")
            return True
        with contextlib.suppress(psycopg2.Error):
            return server.value("SELECT true")
        return False

    def _replayed(self, server: Postgres) -> tuple[int, int]:
        connection = psycopg2.connect(f"{server.conninfo} replication=true connect_timeout=10")
        with contextlib.closing(connection):
            connection.autocommit = True
            position = server.value("SELECT pg_last_wal_replay_lsn()")
            cursor = connection.cursor()
            cursor.execute("IDENTIFY_SYSTEM")
            return cursor.fetchone()[1], parse_lsn(position)

    def _has_diverged(self, server: Postgres) -> bool:
        if server.name in self.old_primaries or not server.running:
            return True
        timeline, position = self._replayed(server)
        return timeline != self.timeline and position > self.switchpoints.get(timeline, 0)

    def _rejoin_one(self, server: Postgres) -> None:
        cluster = self.cluster
        # An old primary's clean shutdown would wait for its walsenders and its archiver.
        (cluster.kill if server.name in self.old_primaries else cluster.stop)(server.name)
        flags = ["--data", server.data, "--bindir", server.bindir, *cluster.server_flags()]
        flags += ["--primary", self.primary.conninfo]
        # rejoin refuses a source that does not answer.
        cut_off = server.name == SERVERS[-1] and self.faults.aimed_at(DAEMONS[0])
        flags += ["--source", cluster.source_of(server.name, behind_daemon=not cut_off)]
        result = cluster.daemons[DAEMONS[0]].run("rejoin", *flags, env=server.env, check=False)
        self.note(f"  rejoin of {server.name} exited {result.returncode}:\n{result.stdout}")
        if "has other WAL than the cluster" in result.stderr and self._may_have_missed_a_restart():
            cluster.copy_standby(server.name, self.primary)
            self.counts["servers copied after a missed restart"] += 1
        else:
            require(result.returncode == 0, f"rejoin failed:\n{result.stderr}")
            self.counts["rejoins"] += 1
            # Without a rewind, it knows only the slots of the daemons that answer.
            for slot in re.findall(r'slot "(\w+)" is still there', result.stdout):
                shutil.rmtree(server.data / "pg_replslot" / slot)
        self.old_primaries.discard(server.name)
        cluster.start_as_standby(server.name)

    def _standbys(self) -> Iterator[Postgres]:
        return (server for server in self.cluster.servers.values() if server is not self.primary)

    def rejoin(self) -> None:
        """Makes every other server a standby that has replayed WAL of the primary's timeline."""
        for server in self._standbys():
            self._restore_host(server.name)
        self._regain_quorum()
        self._await(
            "the primary to answer", lambda: None if self._answers(self.primary) else "it starts"
        )
        for name in sorted(self.old_primaries):
            self._rejoin_one(self.cluster.servers[name])
        self.await_commits()
        # A standby whose daemon is out gets only what restore_command finds. One whose daemon has a
        # full disk stays connected, and waits with it.
        faults = self.faults.on_host(DAEMONS[0])
        if any(entry.fault.kind == "full disk" for entry in faults):
            self._restore_host(DAEMONS[0])
        self._await("the standbys to follow", self._standby_obstacle)

    def _standby_obstacle(self) -> str | None:
        for server in self._standbys():
            if not self._answers(server):
                return f"{server.name} does not answer"
            if self._has_diverged(server):
                self._rejoin_one(server)
                return f"{server.name} had diverged"
            if (timeline := self._replayed(server)[0]) != self.timeline:
                return f"{server.name} is on timeline {timeline}"
        return None

    # Backups

    def prune(self) -> None:
        self.backups.prune(self.faults)

    def restore(self, which: int) -> None:
        """Without a quorum it may stop, but never end early."""
        if not self._has_quorum():
            if self.backups.try_restore(which, self.ledger):
                return
            self._regain_quorum()
        self._await("a restore", lambda: self._restore_obstacle(which))

    def _restore_obstacle(self, which: int) -> str | None:
        """A daemon reads a new primary's rule just after it has connected."""
        if self.backups.try_restore(which, self.ledger):
            return None
        stopped = f"the restore stopped:\n{self.backups.restored.log[-2000:]}"
        require("synchronous_standby_names is unknown" in stopped, stopped)
        return stopped

    # With no fault

    def settle(self) -> None:
        self.faults.lift(self.faults.in_force)
        self.rejoin()
        self._await("three streaming daemons", self._daemon_obstacle)
        self._update_primary_conninfo()
        self._await("archive_command", lambda: archiver_obstacle(self.primary))
        self.backups.take(self.primary)
        self._await(
            "check and verify to pass",
            lambda: verdict_obstacle(self.cluster, self.primary) or self._daemon_obstacle(),
        )
        self.ledger.check_kept(self.primary)
        self.cluster.check_logs()
        self.restarts.clear()

    def _daemon_obstacle(self) -> str | None:
        self._replace_diverged_stores()
        return daemon_obstacle(self.cluster, self.timeline)

    def _update_primary_conninfo(self) -> None:
        daemon = self.cluster.daemons[self.cluster.knows_one_server]
        daemon.configure(primary_conninfo=self.cluster.network.conninfo(self.primary.name))
        daemon.process.send_signal(signal.SIGHUP)

    def finish(self) -> None:
        for step in (("settle",), ("restore", 0)):
            self.take(step)
        for name in DAEMONS:
            self.cluster.stop(name)
            self.cluster.daemons[name].command("verify")
        self.ledger.check_kept(self.primary)
        self.counts["commits"] = len(self.ledger)
        require(self.counts["failovers"], "the run was too short for a failover")
        if direct := self.cluster.options.direct:
            self.counts.update(self.cluster.events)
            event = COMPLETIONS if direct == "remote" else TAKE_BACKS
            require(self.counts[event], f"the run was too short: it had no {event}")
