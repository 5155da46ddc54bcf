"""Everything that one test starts, in directories of its own, and its clean-up.

with Lab() as lab:
    primary = lab.postgres()
    pmwal = lab.synchronous_pmwal(primary)
    backup = primary.base_backup()
    primary.commit("kept")
    primary.kill()
    assert backup.restore(pmwal.restore_command()).notes() == ["kept"]

With PMWAL_TEST_KEEP=1 in the environment, the directories stay for a look afterwards.
"""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from . import system
from .installation import Installation, find_installation
from .pmwal import SANITIZER_REPORT, Pmwal
from .postgres import Postgres
from .proxy import Proxy
from .system import Argument
from .wal import MIB


class Lab:
    def __init__(self) -> None:
        self.root = system.temporary_directory()  # on disk: stores, settings and logs
        self.scratch = system.temporary_directory(system.fastest_file_system())  # servers' data
        # With this PGHOST, a command that names no server cannot reach the machine's own.
        self.env = system.clean_environment() | {"HOME": str(self.root), "PGHOST": str(self.root)}
        for variable in ("ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"):
            options = f"log_path={self.root}/sanitizer:print_stacktrace=1"
            self.env[variable] = ":".join(filter(None, [self.env.get(variable), options]))
        self._names: list[str] = []
        self._cleanup = contextlib.ExitStack()
        if not os.environ.get("PMWAL_TEST_KEEP"):
            self.on_close(shutil.rmtree, self.root, ignore_errors=True)
            self.on_close(shutil.rmtree, self.scratch, ignore_errors=True)
        self.on_close(self._fail_on_sanitizer_reports)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def on_close(self, function: Callable[..., object], *arguments: Any, **options: Any) -> None:
        """The last one registered runs first."""
        self._cleanup.callback(function, *arguments, **options)

    def postgres(
        self,
        name: str = "primary",
        *,
        bindir: Path | str | None = None,
        segment_mb: int = 1,
        new_cluster: bool = False,
        start: bool = True,
        **settings: object,
    ) -> Postgres:
        """A primary. Only new_cluster gives it a system identifier of its own."""
        installation = find_installation(bindir)
        server = self._add_postgres(name, installation, segment_mb)
        if new_cluster:
            installation.initdb(server.data, segment_mb)
        else:
            system.run(["cp", "-a", installation.template(segment_mb), server.data])
        server.configure(**settings)
        return server.start() if start else server

    def empty_postgres(self, name: str, like: Postgres) -> Postgres:
        """A server whose data directory the caller creates."""
        return self._add_postgres(name, like.installation, like.segment_size // MIB)

    def _add_postgres(self, name: str, installation: Installation, segment_mb: int) -> Postgres:
        server = Postgres(self, self._unique(name), installation, segment_mb)
        self.on_close(server.kill)
        return server

    def pmwal(
        self,
        source: Postgres | Proxy | str | None = None,
        name: str = "store",
        *,
        start: bool = True,
        **settings: object,
    ) -> Pmwal:
        """A daemon that streams from the source, or with none an archive only."""
        if source is None:
            defaults: dict[str, object] = {"stream": False}
        else:
            defaults = {"primary_conninfo": source if isinstance(source, str) else source.conninfo}
        pmwal = Pmwal(self, self._unique(name), defaults | settings)
        self.on_close(pmwal.kill)
        self.on_close(pmwal.stop)
        return pmwal.start() if start else pmwal

    def synchronous_pmwal(
        self, primary: Postgres, via: Proxy | str | None = None, **settings: Any
    ) -> Pmwal:
        """A daemon that the primary's commits wait for."""
        pmwal = self.pmwal(via or primary, **settings)
        pmwal.wait_for_streaming()
        primary.make_synchronous(str(settings.get("application_name", "pmwal")))
        return pmwal

    def proxy(self, target: Postgres | int) -> Proxy:
        proxy = Proxy(target if isinstance(target, int) else target.port)
        self.on_close(proxy.close)
        return proxy

    def spawn(self, name: str, *command: Argument) -> subprocess.Popen[bytes]:
        """Any other program, in the background, with its output in NAME.log."""
        process = system.spawn(command, self.root / f"{name}.log", self.env)
        self.on_close(process.wait)
        self.on_close(process.kill)
        return process

    def directory(self, name: str) -> Path:
        return system.make_directory(self.root / name)

    def small_volume(self, name: str, megabytes: int) -> Path:
        """A file system of its own, to be filled. Needs the right to mount: see can_mount()."""
        path = self.directory(name)
        options = f"size={megabytes}m,mode=700,uid={path.stat().st_uid}"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", path], check=True)
        self.on_close(subprocess.run, ["umount", "--lazy", path], check=True)
        return path

    def disk_volume(self, name: str, megabytes: int) -> Path:
        """The same on ext4, which counts as durable. See can_mount_images()."""
        path, image = self.directory(name), self.root / f"{name}.img"
        subprocess.run(["truncate", "-s", f"{megabytes}M", image], check=True)
        subprocess.run(["mkfs.ext4", "-q", "-m", "0", "-b", "4096", image], check=True)
        subprocess.run(["mount", "-o", "loop", image, path], check=True)
        self.on_close(subprocess.run, ["umount", "--lazy", path], check=True)
        return system.give_away(path)

    def file(self, name: str, content: str | bytes, mode: int = 0o600) -> Path:
        return system.write_file(self.root / name, content, mode)

    def logs(self) -> dict[str, str]:
        paths = [*self.root.glob("*.log"), *self.root.glob("sanitizer.*")]
        return {path.name: system.read_log(path) for path in sorted(paths)}

    def _unique(self, name: str) -> str:
        self._names.append(name)
        uses = self._names.count(name)
        return name if uses == 1 else f"{name}-{uses}"

    def _fail_on_sanitizer_reports(self) -> None:
        for name, text in self.logs().items():
            if report := SANITIZER_REPORT.search(text):
                start = text.rfind("\n", 0, report.start()) + 1
                raise AssertionError(f"a sanitizer reported in {name}:\n{text[start:][:8000]}")
