"""What the daemon tells systemd's watchdog, which ends it a fixed time after the last notification.

The daemon sends its status on every tick, so these tests count ticks and never measure time.
"""

import socket
import threading

import pytest

from harness import MIB, system, wait_until
from harness.checks import catch_up
from harness.pmwal import BUILD

# A tick is a quarter of this.
WATCHDOG_USEC = 1_000_000


class Systemd:
    """The notification socket of a service manager."""

    def __init__(self, path):
        self.path = path
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(str(path))
        path.chmod(0o666)
        self.ticks = []
        # The daemon would block on a socket that nobody reads.
        self.reader = threading.Thread(target=self.read)
        self.reader.start()

    def read(self):
        while message := self.socket.recv(4096):
            if message.startswith(b"STATUS="):
                self.ticks.append(False)
            elif message == b"WATCHDOG=1":
                self.ticks[-1] = True

    def close(self):
        self.socket.shutdown(socket.SHUT_RD)
        self.reader.join()
        self.socket.close()

    def notified_ticks(self, count):
        """For each of the next ticks, whether the daemon said that it was alive."""
        first = len(self.ticks)
        wait_until(lambda: len(self.ticks) > first + count, "the daemon's ticks")
        return self.ticks[first : first + count]


@pytest.fixture
def systemd(lab):
    systemd = Systemd(lab.root / "notify")
    yield systemd
    systemd.close()


@pytest.fixture
def proxy(lab, primary):
    return lab.proxy(primary)


@pytest.fixture
def hang(lab):
    return lab.root / "hang"


@pytest.fixture
def pmwal(lab, primary, proxy, systemd, hang):
    pmwal = lab.pmwal(
        primary, start=False, primary_conninfo=proxy.conninfo, persist="fdatasync", ring_size="4MB"
    )
    pmwal.program = system.runnable_copy(BUILD / "test" / "nvdimm" / "pmwal_on_hung_disk")
    pmwal.env |= {
        "NOTIFY_SOCKET": str(systemd.path),
        "WATCHDOG_USEC": str(WATCHDOG_USEC),
        "PMWAL_HANG": str(hang),
    }
    yield pmwal
    hang.unlink(missing_ok=True)


def assert_the_watchdog_sees_the_hang(pmwal, primary, systemd, hang):
    wait_until(hang.with_suffix(".reached").exists, "a write to hang")
    # Only the first tick may still report progress from before the hang.
    assert not any(systemd.notified_ticks(5)[1:])
    pmwal.wait_for_log("has been stuck")

    hang.unlink()
    wait_until(lambda: any(systemd.notified_ticks(1)), "a notification")
    catch_up(pmwal, primary)


def test_a_disk_that_hangs_during_the_handshake_stops_the_notifications(
    primary, pmwal, systemd, hang
):
    hang.touch()
    pmwal.start(wait=False)
    assert_the_watchdog_sees_the_hang(pmwal, primary, systemd, hang)


def test_each_write_of_a_new_ring_is_progress(primary, pmwal, systemd, hang):
    def let_one_write_through():
        ticket = hang.with_suffix(".pass")
        ticket.touch()
        wait_until(lambda: not ticket.exists(), "a write")

    def wait_for_silence():
        wait_until(lambda: not any(systemd.notified_ticks(1)), "a silent tick")

    hang.touch()
    pmwal.start(wait=False)
    wait_until(hang.with_suffix(".reached").exists, "a write to hang")
    wait_for_silence()
    while not any(pmwal.directory.rglob("*ring*.new")):
        let_one_write_through()
        wait_for_silence()
    for _ in range(2):
        before = sum(systemd.ticks)  # the tick that is under way may be the one to notify
        let_one_write_through()
        wait_until(lambda before=before: sum(systemd.ticks) > before, "a notification")
        wait_for_silence()
    hang.unlink()
    catch_up(pmwal, primary)


def test_a_disk_that_hangs_during_a_backlog_stops_the_notifications(
    primary, pmwal, proxy, systemd, hang
):
    catch_up(pmwal.start(), primary)
    pmwal.stop()
    primary.write_wal(12 * MIB)
    proxy.stall_before(b"START_REPLICATION SLOT")
    pmwal.start(wait=False)
    wait_until(lambda: proxy.stalled, "the end of the handshake")
    hang.touch()
    proxy.resume()
    pmwal.wait_for_log("straight into the archive")
    assert_the_watchdog_sees_the_hang(pmwal, primary, systemd, hang)


def test_a_disk_that_hangs_during_a_commit_stops_the_notifications(primary, pmwal, systemd, hang):
    catch_up(pmwal.start(), primary)
    hang.touch()
    primary.commit()
    assert_the_watchdog_sees_the_hang(pmwal, primary, systemd, hang)


@pytest.mark.parametrize("at", [b"replication", b"IDENTIFY_SYSTEM", b"START_REPLICATION"])
def test_waiting_for_a_silent_primary_is_no_hang(pmwal, proxy, systemd, at):
    proxy.stall_before(at)
    pmwal.start(wait=False)
    wait_until(lambda: proxy.stalled, "the connection to stall")
    assert all(systemd.notified_ticks(5))
