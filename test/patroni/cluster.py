"""Two Patroni nodes, etcd and pmwal on loopback, configured from conf/patroni.yml."""

import base64
import contextlib
import functools
import json
import os
import shutil
import signal
import subprocess
import threading
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import psycopg2
import yaml

from harness import Lab, Session, free_port, system, wait_until
from harness.installation import find_installation
from harness.pmwal import program

SHIPPED = (system.REPOSITORY / "conf" / "patroni.yml").read_text()
CONFIG = yaml.safe_load(SHIPPED)
USERS = CONFIG["postgresql"]["authentication"]
# The least that Patroni allows.
QUICK = {"ttl": 20, "loop_wait": 1, "retry_timeout": 3}
SMALL = {"shared_buffers": "16MB", "fsync": "off", "wal_retrieve_retry_interval": "200ms"}
# Never through a proxy that the environment names.
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@functools.cache
def patroni_library() -> Path:
    """A copy of Patroni's Python package that the unprivileged user can read."""
    library = system.process_directory()
    shutil.copytree(os.environ["PMWAL_PATRONI"], library / "patroni")
    subprocess.run(["/usr/bin/python3", "-m", "compileall", "-q", library], check=True)
    subprocess.run(["chmod", "-R", "a+rX", library], check=True)
    return library


def request(port: int, path: str, method: str = "GET", body: object = None) -> str | None:
    """None unless the answer is a success."""
    data = None if body is None else json.dumps(body).encode()
    call = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data, method=method)
    try:
        with HTTP.open(call, timeout=system.DEADLINE) as answer:
            return answer.read().decode()
    except OSError:
        return None


def send(pids: list[int], number: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


class Node(system.Service):
    """One Patroni, and the server that it runs."""

    def __init__(self, lab: Lab, name: str) -> None:
        self.lab = lab
        self.name = name
        self.port = free_port()
        self.api_port = free_port()
        self.data = lab.scratch / name
        self.log_path = lab.root / f"{name}.log"
        self.config: dict[str, Any] = {}
        password = USERS["superuser"]["password"]
        self.conninfo = f"host=127.0.0.1 port={self.port} user=postgres password={password}"
        lab.on_close(self.crash)

    def start(self) -> Self:
        path = self.lab.file(f"{self.name}.yml", yaml.safe_dump(self.config))
        env = self.lab.env | {
            "PYTHONPATH": str(patroni_library()),
            "PATH": f"{program().parent}:/usr/bin:/bin",
            "NODE_PORT": str(self.port),
        }
        command = ["/usr/bin/python3", "-m", "patroni", path]
        self.process = system.spawn(command, self.log_path, env)
        return self

    def sql(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        """No rows if the server is not there."""
        with contextlib.suppress(psycopg2.OperationalError), Session(self.conninfo) as session:
            return session.sql(query, *parameters)
        return []

    def wait_for(self, query: str, *parameters: object) -> None:
        wait_until(lambda: self.sql(query, *parameters) == [(True,)], f"{self.name}: {query}")

    def wait_for_log(self, text: str, after: int = 0) -> None:
        wait_until(lambda: text in self.log[after:], f'"{text}" in the log of {self.name}')

    def wait_until_leader(self) -> None:
        wait_until(lambda: request(self.api_port, "/primary"), f"{self.name} to lead")
        self.wait_for("SELECT NOT pg_is_in_recovery()")

    def server_processes(self) -> list[int]:
        lines = system.read_log(self.data / "postmaster.pid").splitlines()
        pid = abs(int(lines[0])) if lines else 0
        # The file outlives a crash, and its number may be another process's by now.
        with contextlib.suppress(OSError):
            if Path(f"/proc/{pid}/cwd").readlink() == self.data:
                return [pid, *system.children_of(pid)]
        return []

    def kill_patroni(self) -> None:
        """Takes a running hook or pg_rewind with it, but not the server."""
        if self.running:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def kill_server(self) -> None:
        send(self.server_processes()[:1], signal.SIGSTOP)
        pids = self.server_processes()
        lines = system.read_log(self.data / "postmaster.pid").splitlines()
        send(pids, signal.SIGKILL)
        wait_until(lambda: not any(map(system.is_alive, pids)), f"{self.name} to die")
        if pids and len(lines) > 6 and lines[6].strip():
            system.run(["ipcrm", "-m", lines[6].split()[1]], check=False)

    def crash(self) -> None:
        self.kill_patroni()
        self.kill_server()

    @contextlib.contextmanager
    def hung(self, server: bool = True) -> Iterator[None]:
        pids = [self.process.pid, *(self.server_processes() if server else [])]
        send(pids, signal.SIGSTOP)
        try:
            yield
        finally:
            send(pids, signal.SIGCONT)


class Writer(threading.Thread):
    """Keeps trying to commit on one node, whatever its role, and notes what was acknowledged."""

    def __init__(self, node: Node) -> None:
        super().__init__(daemon=True)
        self.node = node
        self.acknowledged: list[str] = []
        self.stopping = threading.Event()
        self._attempts = 0

    def run(self) -> None:
        while not self.stopping.wait(0.1):
            with contextlib.suppress(psycopg2.Error, TimeoutError):
                self._write_until_cut_off()

    def _write_until_cut_off(self) -> None:
        with Session(self.node.conninfo) as session:
            while not self.stopping.wait(0.02):
                if session.value("SELECT pg_is_in_recovery()"):
                    self.stopping.wait(0.1)
                    continue
                self._attempts += 1
                entry = f"{self.node.name} {self._attempts}"
                session.send("INSERT INTO ledger VALUES (%s)", entry)
                while not session.returns_within(0.1):
                    if self.stopping.is_set():
                        return
                session.result()
                self.acknowledged.append(entry)


class Cluster:
    """Change a node's config before start(). db1 is the first leader."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.etcd_port = free_port()
        self.db1, self.db2 = self.nodes = Node(lab, "db1"), Node(lab, "db2")
        self.writers = {node: Writer(node) for node in self.nodes}
        user = USERS["replication"]
        self.pmwal = lab.pmwal(
            f"host=127.0.0.1,127.0.0.1 port={self.db1.port},{self.db2.port}"
            f" user={user['username']} password={user['password']}",
            start=False,
        )
        for node in self.nodes:
            node.config = self._localize(node)

    def _localize(self, node: Node) -> dict[str, Any]:
        """Changes what the file tells a user to change, and makes it small and quick."""
        text = SHIPPED
        for shipped, local in {
            "name: db1": f"name: {node.name}",
            "db1:8008": f"127.0.0.1:{node.api_port}",
            "db1:5432": f"127.0.0.1:{node.port}",
            "etcd1:2379,etcd2:2379,etcd3:2379": f"127.0.0.1:{self.etcd_port}",
            "host=wal1 user=patroni": self.pmwal.conninfo,
            "host=/var/run/postgresql": f"host={self.lab.root} port=$NODE_PORT",
            "/var/run/postgresql": str(self.lab.root),
            "$(hostname)": "127.0.0.1",
            "/var/lib/postgresql/15/main": str(node.data),
            "/usr/lib/postgresql/15/bin": str(find_installation().bindir),
            "postgres peer": "postgres " + ("peer" if system.IS_ROOT else "trust"),
        }.items():
            assert shipped in text
            text = text.replace(shipped, local)
        config = yaml.safe_load(text)
        config["bootstrap"]["dcs"] |= QUICK
        config["bootstrap"]["initdb"] = ["no-sync", {"wal-segsize": "1"}]
        config["postgresql"]["parameters"] |= SMALL
        config["postgresql"]["pgpass"] = str(self.lab.root / f"{node.name}.pgpass")
        config["postgresql"]["basebackup"] = [{"checkpoint": "fast"}, "no-sync"]
        return config

    @property
    def dynamic(self) -> dict[str, Any]:
        """The dynamic configuration that the cluster starts with."""
        return self.db1.config["bootstrap"]["dcs"]

    def _start_etcd(self) -> None:
        client, peer = (f"http://127.0.0.1:{port}" for port in (self.etcd_port, free_port()))
        self.lab.spawn(
            "etcd",
            system.runnable_copy(Path(shutil.which("etcd"))),
            f"--data-dir={self.lab.scratch}/etcd",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        wait_until(lambda: request(self.etcd_port, "/health"), "etcd to start")

    def start_leader(self) -> Self:
        self._start_etcd()
        self.db1.start().wait_until_leader()
        self.pmwal.start().wait_for_streaming()
        return self

    def start(self) -> Self:
        self.start_leader()
        self.db1.sql("CREATE TABLE ledger (entry text PRIMARY KEY)")
        self.db2.start()
        for writer in self.writers.values():
            writer.start()
            self.lab.on_close(writer.stopping.set)
        self.wait_until_replica(self.db2, self.db1)
        return self

    def wait_for_commits(self, node: Node, more: int = 20) -> None:
        ledger = self.writers[node].acknowledged
        goal = len(ledger) + more
        wait_until(lambda: len(ledger) >= goal, f"{more} more commits on {node.name}")

    def wait_until_published(self, leader: Node) -> None:
        """Until etcd calls it a primary. Before then, Patroni starts an old one with no rewind."""
        key = base64.b64encode(f"/service/{CONFIG['scope']}/members/{leader.name}".encode())

        def role() -> str | None:
            answer = request(self.etcd_port, "/v3/kv/range", "POST", {"key": key.decode()})
            found = json.loads(answer or "{}").get("kvs")
            return json.loads(base64.b64decode(found[0]["value"]))["role"] if found else None

        wait_until(lambda: role() in ("master", "primary"), f"etcd to have {leader.name}'s role")

    def wait_until_replica(self, node: Node, leader: Node) -> None:
        """Until it streams, has every acknowledged commit, and Patroni would promote it."""
        streaming = (
            "SELECT state = 'streaming' FROM pg_stat_replication WHERE application_name = %s"
        )
        leader.wait_for(streaming, node.name)
        self.wait_for_commits(leader, 1)
        last = self.writers[leader].acknowledged[-1]
        wait_until(
            lambda: node.sql("SELECT 1 FROM pg_tables WHERE tablename = 'ledger'"), "the table"
        )
        node.wait_for("SELECT true FROM ledger WHERE entry = %s", last)
        wait_until(lambda: request(node.api_port, "/replica"), f"{node.name} to be a replica")

    def lag(self, replica: Node, leader: Node) -> int:
        """Stops the replica's walsender, whose process it returns, and commits past it."""
        query = "SELECT pid FROM pg_stat_replication WHERE application_name = %s"
        ((walsender,),) = leader.sql(query, replica.name)
        send([walsender], signal.SIGSTOP)
        # More than Patroni's default maximum_lag_on_failover.
        leader.sql("SELECT pg_logical_emit_message(true, 'lag', repeat('x', 2000000))")
        self.wait_for_commits(leader)
        assert self.lost(replica)
        return walsender

    def lost(self, node: Node) -> set[str]:
        """The acknowledged commits, of either writer, that the node lacks."""
        acknowledged = {entry for writer in self.writers.values() for entry in writer.acknowledged}
        return acknowledged - {entry for (entry,) in node.sql("SELECT entry FROM ledger")}

    def switch_over(self, leader: Node, candidate: Node) -> None:
        order = {"leader": leader.name, "candidate": candidate.name}
        wait_until(lambda: request(leader.api_port, "/switchover", "POST", order), "a switchover")

    def edit_config(self, **changes: object) -> None:
        """Returns once the leader has it. None removes a key."""
        answer = request(self.db1.api_port, "/config", "PATCH", changes)
        cache = self.db1.data / "patroni.dynamic.json"
        wait_until(lambda: json.loads(cache.read_text()) == json.loads(answer), "the new config")
