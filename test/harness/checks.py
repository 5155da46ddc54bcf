"""Assertions and steps that many stories share."""

import contextlib
import json
import os
import re
from pathlib import Path

from .pmwal import Pmwal
from .postgres import Postgres
from .session import Session
from .system import wait_until
from .wal import parse_lsn, segment_start


def catch_up(pmwal: Pmwal, primary: Postgres) -> int:
    """Waits until pmwal has acknowledged all that the primary has flushed, and returns that."""
    end = primary.flush_lsn()
    pmwal.wait_for_ack(end)
    return end


def finish_segment(pmwal: Pmwal, primary: Postgres) -> str:
    """Switches to a new segment, and returns the old one's name once it is in the archive."""
    name = primary.switch_wal()
    pmwal.wait_for_archived(name)
    # A file is named first, then listed, and only then released from the ring.
    end = segment_start(name, primary.segment_size) + primary.segment_size
    pmwal.wait_for_status(lambda status: parse_lsn(status["drained_lsn"]) >= end, "the drain")
    return name


def assert_same_wal(pmwal: Pmwal, primary: Postgres, start: int) -> None:
    """pmwal gives back the primary's very bytes, from this position's segment to the end."""
    end = catch_up(pmwal, primary)
    size, timeline = primary.segment_size, primary.timeline()
    for segment in range(start - start % size, end, size):
        name = primary.segment_name(segment, timeline)
        ours, theirs = pmwal.get(name), primary.wal_file(name).read_bytes()
        same = len(ours) == size and ours[: end - segment] == theirs[: end - segment]
        assert same, f"{name} differs from the primary's"


def assert_waits(commit: Session) -> None:
    """Only time can show that something does not happen. A slow machine makes this no stricter."""
    assert not commit.returns_within(0.5), "the commit was acknowledged"


def reported_flush(primary: Postgres) -> int | None:
    """What the primary believes that pmwal has made durable."""
    text = primary.value(
        "SELECT flush_lsn FROM pg_stat_replication WHERE application_name = 'pmwal'"
    )
    return parse_lsn(text) if text else None


def restored_notes(backup: Postgres, pmwal: Pmwal, **settings: object) -> list[str]:
    """Recovers a copy of the base backup through archive-get, and reads what was committed."""
    server = backup.copy("restored").restore(pmwal.restore_command(), **settings)
    notes = server.notes()
    server.kill()
    return notes


def assert_restore_stops(backup: Postgres, pmwal: Pmwal) -> str:
    """Recovery ends in exit code 200, not in a promotion. Returns the server's log."""
    server = backup.copy("stopped").start_recovery(pmwal.restore_command())
    wait_until(lambda: not server.running or "selected new timeline" in server.log, "an outcome")
    assert "selected new timeline" not in server.log
    assert "exit code 200" in server.log
    return server.log


def fill(volume: Path) -> Path:
    """Takes all the free space, and returns the file that has it."""
    with contextlib.suppress(OSError), (volume / "ballast").open("wb", buffering=0) as ballast:
        while ballast.write(bytes(4096)):
            pass
    assert os.statvfs(volume).f_bavail == 0
    return volume / "ballast"


def flip_bit(content: bytes, offset: int) -> bytes:
    changed = bytearray(content)
    changed[offset] ^= 1
    return bytes(changed)


def damage(path: Path, offset: int) -> None:
    path.write_bytes(flip_bit(path.read_bytes(), offset))


def assert_explains(output: str, cause: str) -> None:
    """One message with the cause, and a hint, in the daemon's style or a command's."""
    assert len(re.findall(f"(?:ERROR|error): .*(?:{cause})", output)) == 1, output
    assert len(re.findall("(?:HINT|hint): ", output)) == 1, output


def skip_gap(pmwal: Pmwal, kind: str) -> str:
    """Runs skip-gap after two dry runs, which must name this case and change nothing."""
    before = None if pmwal.running else pmwal.fingerprint()
    plan = json.loads(pmwal.command("skip-gap", "--dry-run", "--json").stdout)
    assert plan["kind"] == kind and plan["dry_run"]
    assert f"Would give up: {plan['gives_up']}" in pmwal.command("skip-gap", "-n").stdout
    assert pmwal.running or pmwal.fingerprint() == before
    output = pmwal.command("skip-gap").stdout
    assert plan["situation"] in output
    return output
