"""The two newest base backups: pruning up to them, and restoring them."""

import re
import shutil
from collections import Counter, deque
from pathlib import Path

from harness import Postgres, system, wait_until

from . import require
from .cluster import SERVERS, Cluster, for_host
from .faults import Faults
from .ledger import Ledger


class Backups:
    def __init__(self, cluster: Cluster, counts: Counter[str]) -> None:
        self._cluster = cluster
        self._counts = counts
        self._kept: deque[Path] = deque()
        self.restored = cluster.lab.empty_postgres("restored", cluster.servers[SERVERS[0]])

    def take(self, primary: Postgres) -> None:
        self._counts["base backups"] += 1
        self._kept.append(self._cluster.lab.scratch / f"backup-{self._counts['base backups']}")
        self._cluster.take_backup(primary, self._kept[-1])
        if len(self._kept) > 2:
            shutil.rmtree(self._kept.popleft())

    def prune(self, faults: Faults) -> None:
        """Up to the oldest backup. A daemon with retain_size prunes by itself."""
        label = (self._kept[0] / "backup_label").read_text()
        first = re.findall(r"\(file (\w+)\)", label)[0]
        for name, daemon in self._cluster.daemons.items():
            kinds = [entry.fault.kind for entry in faults.on_host(name)]
            if "retain_size" not in daemon.settings and "pause" not in kinds:
                daemon.command("archive-cleanup", first, check="full disk" not in kinds)
                self._counts["prunings"] += 1

    def try_restore(self, which: int, ledger: Ledger) -> bool:
        """False if archive-get stops it. If it ends, it must have every commit."""
        server = self.restored
        shutil.rmtree(server.data, ignore_errors=True)
        server.log_path.unlink(missing_ok=True)
        system.run(["cp", "-a", self._kept[which % len(self._kept)], server.data])
        system.write_file(server.data / "postgresql.auto.conf", "")
        count = len(ledger)
        settings = {"hot_standby": False} | for_host(
            self._cluster.options.server_settings, server.name
        )
        server.start_recovery(self._cluster.restore_command("--retry", "0"), **settings)
        wait_until(lambda: not server.running or "ready to accept" in server.log, "the restore")
        if not server.running:
            require("exit code 200" in server.log, f"the restore failed:\n{server.log[-2000:]}")
            self._counts["restores stopped without a quorum"] += 1
            return False
        ledger.check_kept(server, count)
        server.kill()
        self._counts["restores"] += 1
        return True
