"""Steps that the stories about daemons with peers share."""

import copy
import re
from typing import Any

from .checks import catch_up
from .lab import Lab
from .pmwal import Pmwal, Status
from .postgres import Postgres
from .ring import offset_of, scribble
from .system import wait_until
from .wal import MIB


def daemon(lab: Lab, source: Postgres, name: str, *peers: Pmwal | str, **settings: Any) -> Pmwal:
    settings |= {"slot": name, "application_name": name, "peers": names_of(*peers)}
    pmwal = lab.pmwal(source, name, **settings)
    pmwal.wait_for_streaming()
    return pmwal


def names_of(*peers: Pmwal | str) -> str | None:
    return "; ".join(getattr(peer, "conninfo", peer) for peer in peers) or None


def settled(pmwal: Pmwal) -> Status:
    """Waits until it has fetched all that it can, and returns its account of that."""
    status = pmwal.wait_for_status(lambda status: not status["healing"]["looking"], "healing")
    return status["healing"]


def obstacle(pmwal: Pmwal, pattern: str) -> str:
    def matching(status: Status) -> list[str]:
        return [text for text in status["warnings"] if re.search(pattern, text)]

    return matching(pmwal.wait_for_status(matching, f'a warning like "{pattern}"'))[0]


def alone(pmwal: Pmwal) -> Pmwal:
    """The same store with settings that name no peers, which its commands would ask too."""
    view = copy.copy(pmwal)
    view.config_path = pmwal.config_path.with_suffix(".alone")
    view.settings = dict(pmwal.settings)
    return view.configure(peers=None)


def stored(pmwal: Pmwal, name: str) -> bytes:
    return alone(pmwal).get(name)


def segments(pmwal: Pmwal) -> list[str]:
    return sorted(path.name[:24] for path in pmwal.directory.glob("0" + "?" * 23))


def remove_old_wal(server: Postgres, *daemons: Pmwal) -> None:
    """The server is left with the WAL from its current segment on. Other slots are dropped."""
    server.sql(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active"
    )
    last = server.switch_wal()

    def removed() -> bool:
        server.write_wal(1)
        for pmwal in daemons:
            catch_up(pmwal, server)
        server.sql("CHECKPOINT")
        return not server.wal_file(last).exists()

    wait_until(removed, "the removal of old WAL")
    for pmwal in daemons:
        pmwal.wait_for_archived(last)


def assert_whole(pmwal: Pmwal, like: Pmwal) -> None:
    """It verifies, and its segments are the other's, back to the oldest."""
    pmwal.command("verify")
    assert segments(pmwal)[0] == segments(like)[0], segments(pmwal)
    different = [name for name in segments(like) if stored(pmwal, name) != stored(like, name)]
    assert different == [], different


def lose_range(pmwal: Pmwal, note: str) -> None:
    pmwal.stop()
    scribble(pmwal.ring_path, offset_of(pmwal.ring_path, note))


def start_veteran(lab: Lab, primary: Postgres) -> Pmwal:
    """A daemon with a dozen segments that the primary has removed."""
    pmwal = daemon(lab, primary, "veteran")
    primary.write_wal(12 * MIB)
    remove_old_wal(primary, pmwal)
    return pmwal
