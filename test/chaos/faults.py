"""The faults that are in force."""

import contextlib
import os
import signal
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from .cluster import Cluster
from .network import Partition
from .schedule import Fault


def fill(volume: Path) -> None:
    """Allocates all free space without writing it. A running daemon may free a little again."""
    with (volume / "ballast").open("wb") as ballast:
        for size in (1 << 24, 4096):
            with contextlib.suppress(OSError):
                while True:
                    os.posix_fallocate(ballast.fileno(), os.fstat(ballast.fileno()).st_size, size)


@dataclass
class InForce:
    fault: Fault
    hosts: tuple[str, ...]  # its side, with the servers that had the roles then
    partition: Partition | None = None


class Faults:
    def __init__(self, cluster: Cluster, counts: Counter[str]) -> None:
        self._cluster = cluster
        self._counts = counts
        self.in_force: list[InForce] = []

    def inject(self, fault: Fault, roles: Mapping[str, str]) -> bool:
        """A host takes any number of partitions, but only one other fault."""
        cluster = self._cluster
        entry = InForce(fault, tuple(roles.get(name, name) for name in fault.side))
        host = entry.hosts[0]
        if fault.kind == "partition":
            other_side = [roles.get(name, name) for name in fault.other_side]
            entry.partition = Partition(entry.hosts, other_side)
            cluster.network.split(entry.partition, fault.reset)
        elif self.on_host(host) or (fault.kind == "full disk" and not cluster.options.volumes):
            return False
        elif fault.kind == "kill":
            cluster.cut_power(host)
        elif fault.kind == "pause":
            cluster.signal(host, signal.SIGSTOP)
        else:
            fill(cluster.daemons[host].directory.parent)
        self.in_force.append(entry)
        self._counts[f"faults: {fault.kind}"] += 1
        return True

    def lift(self, entries: Iterable[InForce]) -> None:
        cluster = self._cluster
        for entry in list(entries):
            self.in_force.remove(entry)
            host = entry.hosts[0]
            if entry.partition:
                cluster.network.join(entry.partition)
            elif entry.fault.kind == "kill":
                if host not in cluster.kept_down:
                    cluster.start(host)
            elif entry.fault.kind == "pause":
                cluster.signal(host, signal.SIGCONT)
            else:
                (cluster.daemons[host].directory.parent / "ballast").unlink()

    def on_host(self, host: str) -> list[InForce]:
        """The faults of the host itself, as opposed to its links."""
        return [entry for entry in self.in_force if entry.hosts == (host,) and not entry.partition]

    def aimed_at(self, host: str) -> list[InForce]:
        return [entry for entry in self.in_force if entry.hosts[0] == host]
