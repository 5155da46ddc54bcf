"""A client that speaks the wire protocol itself, to do what libpq will not."""

from __future__ import annotations

import socket
import struct
from typing import TYPE_CHECKING, Self

from .system import DEADLINE

if TYPE_CHECKING:
    from .pmwal import Pmwal
    from .postgres import Postgres

PROTOCOL_3_0 = 0x30000
SSL_REQUEST = struct.pack("!II", 8, 80877103)
GSS_REQUEST = struct.pack("!II", 8, 80877104)


class ServerError(Exception):
    def __init__(self, body: bytes) -> None:
        fields = {part[:1]: part[1:].decode(errors="replace") for part in body.split(b"\0")}
        self.sqlstate = fields[b"C"]
        super().__init__(f"{self.sqlstate}: {fields[b'M']}")


def startup_packet(version: int = PROTOCOL_3_0, **parameters: str | bytes) -> bytes:
    body = struct.pack("!I", version)
    for name, value in ({"user": "tester", "replication": "true"} | parameters).items():
        body += (
            name.encode() + b"\0" + (value.encode() if isinstance(value, str) else value) + b"\0"
        )
    return struct.pack("!I", len(body) + 5) + body + b"\0"


class Wire:
    """Connects to a daemon's Unix socket, or to a loopback port. It closes with the lab."""

    def __init__(self, server: Pmwal | Postgres, tcp: bool = False) -> None:
        self.socket = socket.socket(socket.AF_INET if tcp else socket.AF_UNIX)
        server.lab.on_close(self.close)
        self.socket.settimeout(DEADLINE)
        port = server.port
        self.socket.connect(("127.0.0.1", port) if tcp else f"{server.directory}/.s.PGSQL.{port}")

    def close(self) -> None:
        self.socket.close()

    def write(self, data: bytes) -> Self:
        self.socket.sendall(data)
        return self

    def send(self, kind: bytes, body: bytes = b"") -> Self:
        return self.write(kind + struct.pack("!I", len(body) + 4) + body)

    def read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self.socket.recv(size - len(data))):
                raise EOFError
            data += more
        return data

    def receive(self) -> tuple[bytes, bytes]:
        """The next message. An error is raised, and leaves its ReadyForQuery unread."""
        kind, length = struct.unpack("!cI", self.read(5))
        body = self.read(length - 4)
        if kind == b"E":
            raise ServerError(body)
        return kind, body

    def until(self, last: bytes) -> list[tuple[bytes, bytes]]:
        messages = [self.receive()]
        while messages[-1][0] != last:
            messages.append(self.receive())
        return messages

    def wait_for_close(self) -> None:
        try:
            while self.socket.recv(65536):
                pass
        except ConnectionResetError:
            pass

    def login(self, **parameters: str | bytes) -> Self:
        self.write(startup_packet(**parameters)).until(b"Z")
        return self

    def row(self, command: str) -> list[str | None]:
        """Runs a command, and gives its row; empty if it has none."""
        try:
            messages = self.send(b"Q", command.encode() + b"\0").until(b"Z")
        except ServerError:
            self.until(b"Z")
            raise
        rest = dict(messages).get(b"D", b"")[2:]
        values: list[str | None] = []
        while rest:
            (size,) = struct.unpack_from("!i", rest)
            values.append(None if size < 0 else rest[4 : 4 + size].decode())
            rest = rest[4 + max(size, 0) :]
        return values

    def _request(self, tag: bytes, message: bytes) -> None:
        self.send(b"Q", b"PMWAL 1\0").until(b"W")
        outcome = self.send(b"d", b"Q%s%c%s" % (tag, len(message), message)).receive()
        assert outcome == (b"d", b"Z"), outcome

    def follow(self, host: str, port: int) -> None:
        """Sends promote's last request alone."""
        address = b"\x0a%c%s\x12%c%d" % (len(host), host.encode(), len(str(port)), port)
        self._request(b"\x7a", address)

    def quorum_end(self, timeline: int, lsn: int) -> None:
        self._request(b"\xea\x03", struct.pack("<BBBQ", 0x08, timeline, 0x11, lsn))

    def examine(self) -> bytes:
        """All the replies to check's request, as they were sent."""
        self.send(b"Q", b"PMWAL 1\0").until(b"W")
        self.send(b"d", b"Q\xd2\x0a\x00")
        replies = b""
        while (frame := self.receive()[1]).startswith(b"R"):
            replies += frame
        assert frame == b"Z", frame
        return replies

    def start(self, arguments: str) -> Self:
        self.send(b"Q", f"START_REPLICATION {arguments}\0".encode()).until(b"W")
        return self

    def wal(self) -> tuple[int, bytes]:
        """The position and the bytes of the next WAL message."""
        while (body := self.until(b"d")[-1][1])[:1] != b"w":
            pass
        return struct.unpack_from("!Q", body, 1)[0], body[25:]

    def report(self, lsn: int, wants_reply: bool = False) -> Self:
        return self.send(b"d", struct.pack("!cQQQq?", b"r", lsn, lsn, lsn, 0, wants_reply))

    def feedback(self, xmin: int) -> Self:
        return self.send(b"d", struct.pack("!cqIIII", b"h", 0, xmin, 0, 0, 0))
