"""A network that can be partitioned, between processes of one machine.

promote gives every daemon the same address for the new primary, so a proxy for each pair of hosts
will not do. Each host has one Unix socket, whose credentials tell which host is calling.
"""

import contextlib
import socket
import struct
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from harness import system

PORT = 5432


@dataclass(frozen=True, eq=False)
class Partition:
    side: Collection[str]
    other_side: Collection[str]

    def separates(self, one: str, other: str) -> bool:
        return (one in self.side and other in self.other_side) or (
            other in self.side and one in self.other_side
        )


@dataclass(eq=False)
class Connection:
    hosts: tuple[str, str]
    ends: tuple[socket.socket, socket.socket]
    is_reset: bool = False


class Network:
    def __init__(self, directory: Path, host_of: Callable[[int], str]) -> None:
        self._directory = directory
        self._host_of = host_of
        self._changed = threading.Condition()
        self._partitions: list[Partition] = []
        self._connections: set[Connection] = set()
        self._listeners: dict[str, socket.socket] = {}

    def conninfo(self, *hosts: str) -> str:
        paths = ",".join(str(self._directory / host) for host in hosts)
        return f"host={paths} port={PORT} user=postgres"

    def attach(self, host: str, target: Path | int) -> None:
        """The target is a Unix socket, or a port on loopback."""
        path = self._directory / host / f".s.PGSQL.{PORT}"
        if not path.parent.exists():
            system.make_directory(path.parent)
        path.unlink(missing_ok=True)
        listener = self._listeners[host] = socket.socket(socket.AF_UNIX)
        listener.bind(str(path))
        system.give_away(path)
        listener.listen(64)
        threading.Thread(target=self._accept, args=(listener, host, target), daemon=True).start()

    def detach(self, host: str) -> None:
        """New connections are refused. libpq would not try its next host after a hang-up."""
        if listener := self._listeners.pop(host, None):
            listener.shutdown(socket.SHUT_RDWR)

    def split(self, partition: Partition, reset: bool) -> None:
        """Bytes wait until join(), as TCP would send them again. A reset loses those under way."""
        with self._changed:
            self._partitions.append(partition)
            for connection in self._connections:
                if reset and partition.separates(*connection.hosts):
                    self._reset(connection)

    def join(self, partition: Partition) -> None:
        with self._changed:
            self._partitions.remove(partition)
            self._changed.notify_all()

    def separates(self, one: str, other: str) -> bool:
        with self._changed:
            return any(partition.separates(one, other) for partition in self._partitions)

    def close(self) -> None:
        for host in list(self._listeners):
            self.detach(host)
        with self._changed:
            for connection in self._connections:
                self._reset(connection)

    def _reset(self, connection: Connection) -> None:
        connection.is_reset = True
        for end in connection.ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self._changed.notify_all()

    def _accept(self, listener: socket.socket, host: str, target: Path | int) -> None:
        with listener, contextlib.suppress(OSError):
            while True:
                arguments = (listener.accept()[0], host, target)
                threading.Thread(target=self._serve, args=arguments, daemon=True).start()

    def _serve(self, client: socket.socket, host: str, target: Path | int) -> None:
        pid, _, _ = struct.unpack(
            "3i", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )
        is_port = isinstance(target, int)
        with client, socket.socket(socket.AF_INET if is_port else socket.AF_UNIX) as server:
            connection = Connection((self._host_of(pid), host), (client, server))
            with self._changed:
                self._connections.add(connection)
            with contextlib.suppress(OSError):
                self._await_passage(connection)
                if is_port:
                    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    # After a shutdown Linux keeps a full window shut, and the sender would hang
                    # for a minute. A host whose program has gone answers with a reset.
                    server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("2i", 1, 0))
                server.connect(("127.0.0.1", target) if is_port else str(target))
                arguments = (connection, client, server)
                requests = threading.Thread(target=self._carry, args=arguments, daemon=True)
                requests.start()
                self._carry(connection, server, client)
                requests.join()
            with self._changed:
                self._connections.remove(connection)

    def _carry(self, connection: Connection, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 17):
                self._await_passage(connection)
                sink.sendall(data)
        with contextlib.suppress(OSError):
            self._await_passage(connection)
            sink.shutdown(socket.SHUT_WR)
        # Else a sender whose receiver has gone would fill its buffer, and wait.
        with contextlib.suppress(OSError):
            while source.recv(1 << 17) and not connection.is_reset:
                source.shutdown(socket.SHUT_RDWR)

    def _await_passage(self, connection: Connection) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: connection.is_reset or not self.separates(*connection.hosts)
            )
        if connection.is_reset:
            raise ConnectionResetError
