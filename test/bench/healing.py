"""Fetching WAL from a peer, beside fetching the same WAL from the primary."""

import shutil
import subprocess
import time
from functools import partial

from harness import MIB, Lab, Pmwal, format_lsn, free_port, system

from .catchup import Backlog
from .measure import PRIMARY_CORE, RECEIVER_CORE, Comparison, Figures, Options, pinned, warm_memory
from .rig import DISK, TMPFS, new_pmwal

POLL_SECONDS = 0.005
PASSWORD = "healing"


class Race:
    """Each contender is a store that stopped before the backlog, and is timed from its start until
    its archive has the backlog's last segment. Both sources are reached over loopback TCP."""

    def __init__(self, lab: Lab, megabytes: int) -> None:
        self.lab = lab
        self.backlog = Backlog(lab, megabytes)
        self.primary = self.backlog.primary
        self.last = self.primary.segment_name(self.backlog.end - 1)
        peer, _ = self.backlog.run_pmwal(TMPFS)
        with pinned(PRIMARY_CORE):
            peer.configure(slot="peer", listen_addresses="127.0.0.1", port=free_port()).start()
        peer.wait_for_ack(self.primary.flush_lsn())
        peer.command("user add", "peer", stdin=f"{PASSWORD}\n")
        self.peers = f"host=127.0.0.1 port={peer.port} user=peer password={PASSWORD}"

        # A copy of the primary that has removed the backlog puts the daemon in state "gap".
        with pinned(PRIMARY_CORE):
            self.forgetful = self.primary.standby("forgetful")
        peer.wait_for_ack(self.primary.flush_lsn())

    def _stopped_store(self, place: str) -> Pmwal:
        self.backlog.renew_slot()
        pmwal = new_pmwal(self.lab, self.primary, place)
        stop_at = format_lsn(self.backlog.start)
        system.run([pmwal.program, "run", "-c", pmwal.config_path, "-E", stop_at])
        return pmwal

    def run(self, place: str, from_peer: bool) -> Figures:
        pmwal = self._stopped_store(place)
        if from_peer:
            pmwal.configure(primary_conninfo=self.forgetful.conninfo, peers=self.peers)
        size = (self.backlog.end - self.backlog.start) // MIB
        subprocess.run(["sync"], check=True)
        warm_memory(size + 256)
        with pinned(RECEIVER_CORE):
            pmwal.start(wait=False)
        with pinned(PRIMARY_CORE):
            started = time.perf_counter()
            while not (pmwal.directory / self.last).exists():
                assert pmwal.running and time.perf_counter() - started < 600, pmwal.log
                time.sleep(POLL_SECONDS)
            seconds = time.perf_counter() - started
        pmwal.stop()
        assert ("from peer" in pmwal.log) == from_peer, pmwal.log
        original = self.primary.wal_file(self.last).read_bytes()
        assert (pmwal.directory / self.last).read_bytes() == original
        shutil.rmtree(pmwal.directory)
        return {"seconds": seconds, "MB/s": size / seconds}


def beside_catching_up(lab: Lab, options: Options) -> None:
    """1 GB from a peer, and from a primary"""
    race = Race(lab, 1024)
    for place in (TMPFS, DISK):
        contenders = {
            "from a peer": partial(race.run, place, from_peer=True),
            "from the primary": partial(race.run, place, from_peer=False),
        }
        result = Comparison(f"Fetching 1 GB, to {place}", contenders, options.rounds)
        result.ratio("from a peer", "from the primary", "MB/s")
