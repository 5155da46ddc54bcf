"""A TCP proxy on loopback: the connection between pmwal and its primary, with faults on demand."""

import contextlib
import random
import socket
import threading
import time

from .system import free_port


class Proxy:
    def __init__(self, target_port: int) -> None:
        self.target_port = target_port  # may be changed; new connections follow it
        self.port = free_port()
        self.connections = 0  # accepted so far
        self.delivered = 0  # bytes from the server to its clients
        self.corrupted = 0  # bytes changed
        self.bytes_per_second: float | None = None  # from the server
        self.split_replies = False  # whether what a client sends arrives in two parts
        self._changed = threading.Condition()
        self._sockets: list[socket.socket] = []
        self._allowance: int | None = None
        self._replies_stalled = False
        self._marker = self._replacement = b""
        self._trigger = b""
        self._triggers_to_skip = 0
        self._listener = socket.create_server(("127.0.0.1", self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def conninfo(self) -> str:
        return f"host=127.0.0.1 port={self.port} user=postgres"

    @property
    def stalled(self) -> bool:
        return self._replies_stalled

    @property
    def has_delivered_all(self) -> bool:
        """All that stall_after() allowed."""
        return self._allowance == 0

    def stall(self) -> None:
        """Goes silent in both directions, closing nothing. New connections hang too."""
        with self._changed:
            self._allowance, self._replies_stalled = 0, True

    def stall_after(self, size: int) -> None:
        """Delivers this many more bytes from the server. The client can still reply."""
        with self._changed:
            self._allowance = size
            self._changed.notify_all()

    def stall_before(self, trigger: bytes, skip: int = 0) -> None:
        """Stalls once, before the server gets a message with these bytes."""
        self._trigger, self._triggers_to_skip = trigger, skip

    def resume(self) -> None:
        with self._changed:
            self._allowance, self._replies_stalled = None, False
            self._changed.notify_all()

    def corrupt(self, marker: bytes) -> None:
        """Flips a bit wherever the server sends these bytes. Empty bytes end that."""
        self.replace(marker, marker[:-1] + bytes(byte ^ 1 for byte in marker[-1:]))

    def replace(self, marker: bytes, replacement: bytes) -> None:
        """The same with other bytes of that length. Only those in one read can all be changed."""
        self._replacement, self._marker = replacement, marker

    def drop(self) -> None:
        """Closes every connection. What was stalled is lost."""
        with self._changed:
            for end in self._sockets:
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
            self._sockets.clear()
            self._changed.notify_all()

    def cut(self) -> None:
        """Drops every connection, and each new one, until target_port is set again."""
        self.target_port = free_port()
        self.drop()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.drop()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, socket.socket() as server, contextlib.suppress(OSError):
            server.connect(("127.0.0.1", self.target_port))
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._changed:
                self._sockets += [client, server]
            replies = threading.Thread(target=self._to_server, args=(client, server), daemon=True)
            replies.start()
            self._to_client(server, client)
            replies.join()

    def _to_server(self, client: socket.socket, server: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := client.recv(65536):
                if self._trigger and self._trigger in data:
                    self._triggers_to_skip -= 1
                    if self._triggers_to_skip < 0:
                        self._trigger = b""
                        self.stall()
                with self._changed:
                    self._changed.wait_for(
                        lambda: not self._replies_stalled or client not in self._sockets
                    )
                if self.split_replies:
                    first = random.randrange(len(data))
                    server.sendall(data[:first])
                    time.sleep(0.001)
                    data = data[first:]
                server.sendall(data)
        with contextlib.suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)

    def _to_client(self, server: socket.socket, client: socket.socket) -> None:
        previous = b""
        with contextlib.suppress(OSError):
            while received := server.recv(65536):
                data, previous = self._spoil(previous, received), received
                while data:
                    size = self._admit(client, len(data))
                    client.sendall(data[:size])
                    self.delivered += size
                    data = data[size:]
                    if rate := self.bytes_per_second:
                        time.sleep(size / rate)
        with contextlib.suppress(OSError):
            self._admit(client, 0)  # a silent connection does not pass on a close either
            client.shutdown(socket.SHUT_RDWR)

    def _admit(self, client: socket.socket, size: int) -> int:
        """Waits until some of these bytes may pass, and returns how many."""
        with self._changed:
            self._changed.wait_for(lambda: self._allowance != 0 or client not in self._sockets)
            if client not in self._sockets:
                raise ConnectionAbortedError
            if self._allowance is not None:
                size = min(size, self._allowance)
                self._allowance -= size
            return size

    def _spoil(self, previous: bytes, data: bytes) -> bytes:
        """Changes a marker's last byte, since its first may have gone out with the read before."""
        if not (marker := self._marker):
            return data
        sent = previous[max(len(previous) - len(marker) + 1, 0) :]
        both = sent + data
        self.corrupted += both.count(marker)
        return both.replace(marker, self._replacement)[len(sent) :]
