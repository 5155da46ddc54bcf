"""One pmwal store, its daemon and its client commands. Lab.pmwal() makes them."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import signal
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from . import system
from .system import DEADLINE, Argument, wait_until
from .wal import parse_lsn

if TYPE_CHECKING:
    from .lab import Lab

Status = dict[str, Any]
Result = subprocess.CompletedProcess[str]

BUILT_PROGRAM = Path(os.environ.get("PMWAL", system.REPOSITORY / "build" / "pmwal")).resolve()
BUILD = BUILT_PROGRAM.parent
CRASH_SIGNALS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE}
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|FATAL): \w+Sanitizer|: runtime error: ")


def program() -> Path:
    """The program under test: $PMWAL, else build/pmwal."""
    return system.runnable_copy(BUILT_PROGRAM)


class Pmwal(system.Service):
    """Settings go to a file, which the daemon and the client commands get with -c."""

    def __init__(self, lab: Lab, name: str, settings: Mapping[str, object]) -> None:
        self.lab = lab
        self.name = name
        self.program = program()
        self.config_path = lab.root / f"{name}.conf"
        self.log_path = lab.root / f"{name}.log"
        self.env = dict(lab.env)
        self.cwd = Path("/")  # of the commands; the daemon's is lab.root
        self.settings: dict[str, object] = {"archive_dir": lab.root / name, "ring_size": "8MB"}
        self.configure(**settings)

    @property
    def directory(self) -> Path:
        return Path(self.settings["archive_dir"])

    @property
    def ring_path(self) -> Path:
        return Path(self.settings.get("ring_path") or self.directory / "pmwal" / "ring")

    @property
    def port(self) -> int:
        return int(self.settings.get("port") or 5480)

    @property
    def conninfo(self) -> str:
        """Its Unix socket, for a standby or for --server."""
        return f"host={self.directory} port={self.port}"

    # The daemon

    def configure(self, **settings: object) -> Self:
        """Rewrites the settings file. None restores a default."""
        self.settings |= settings
        system.write_file(self.config_path, system.format_settings(self.settings))
        return self

    def start(self, *arguments: Argument, wait: bool = True) -> Self:
        """Starts `pmwal run -c FILE ARGUMENTS`, and waits until it answers `status`."""
        return self.spawn([self.program, "run", "-c", self.config_path, *arguments], wait)

    def spawn(self, command: list[Argument], wait: bool = True) -> Self:
        """Starts the daemon by a command line of the caller's own."""
        assert self.process is None, "stop(), kill() or wait_for_exit() comes first"
        self.process = system.spawn(command, self.log_path, self.env)
        if wait:
            self.wait_for_status(lambda _: True, "an answer")
        return self

    def wait_for_exit(self, timeout: float = DEADLINE) -> int:
        code = self.process.wait(timeout)
        self.process = None
        assert -code not in CRASH_SIGNALS, f"{self.name} crashed ({code}):\n{self.log[-3000:]}"
        return code

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        """Fails unless the daemon was still up, and exits 0."""
        if self.process is None:
            return
        assert self.running, f"{self.name} had exited {self.wait_for_exit()}:\n{self.log[-3000:]}"
        # First: sent later, it can cancel the SIGSTOP that LeakSanitizer waits for at exit.
        self.process.send_signal(signal.SIGCONT)
        self.process.send_signal(how)
        code = self.wait_for_exit()
        assert code == 0, f"{self.name} exited {code} on {how.name}:\n{self.log[-3000:]}"

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.wait_for_exit()

    def restart(self, **settings: object) -> Self:
        self.stop()
        return self.configure(**settings).start()

    def begin_reload(self, **settings: object) -> None:
        """A reload also has the daemon's jobs run at once, such as its look at the primary."""
        self.configure(**settings).process.send_signal(signal.SIGHUP)

    def reload(self, **settings: object) -> None:
        reloads = self.log.count("reloaded the settings")
        self.begin_reload(**settings)
        wait_until(lambda: self.log.count("reloaded the settings") > reloads, "a reload")

    # Client commands

    def run(self, *arguments: Argument, check: bool = True, **options: Any) -> Result:
        """Runs the program with exactly these arguments."""
        options.setdefault("env", self.env)
        options.setdefault("cwd", self.cwd)
        result = system.run([self.program, *arguments], check=check, **options)
        assert -result.returncode not in CRASH_SIGNALS, f"{arguments} crashed:\n{result.stderr}"
        assert not SANITIZER_REPORT.search(result.stderr), result.stderr
        return result

    def command(self, name: str, *arguments: Argument, **options: Any) -> Result:
        """Runs a command on this store: command("slot drop", "s1", check=False)."""
        return self.run(*name.split(), "-c", self.config_path, *arguments, **options)

    def push(self, path: Path, **options: Any) -> Result:
        return self.command("archive-push", path, **options)

    def get(self, name: str, *flags: str) -> bytes:
        target = self.lab.root / f"{self.name}.fetched"
        self.command("archive-get", *flags, name, target)
        content = target.read_bytes()
        target.unlink()
        return content

    def try_get(self, name: str, *flags: str) -> Result:
        """For a request that may fail, and then must leave no output behind."""
        target = self.lab.root / f"{self.name}.fetched"
        result = self.command("archive-get", *flags, name, target, check=False)
        assert list(self.lab.root.glob(f"*{target.name}*")) == [target] * (result.returncode == 0)
        target.unlink(missing_ok=True)
        return result

    def shell_command(self, name: str, *arguments: str) -> str:
        return shlex.join([str(self.program), name, "-c", str(self.config_path), *arguments])

    def archive_command(self) -> str:
        return self.shell_command("archive-push", "%p")

    def restore_command(self, *flags: str) -> str:
        return self.shell_command("archive-get", *flags, "%f", "%p")

    def status(self) -> Status:
        """Empty if the command printed nothing."""
        flags = ["--json", "--no-peers"] if self.settings.get("peers") else ["--json"]
        return json.loads(self.command("status", *flags, check=False).stdout or "{}")

    def quorum_status(self) -> Status:
        """The same with its peers' answers."""
        return json.loads(self.command("status", "--json").stdout)

    def check(self, *flags: str) -> dict[str, Any]:
        """The report of `check`, whatever its level."""
        return json.loads(self.command("check", "--json", *flags, check=False).stdout)

    def findings(self, name: str, *flags: str) -> list[dict[str, Any]]:
        """Those of one check."""
        return [found for found in self.check(*flags)["findings"] if found["check"] == name]

    def lsn(self, which: str = "acked") -> int:
        """The received, durable, acked or drained position."""
        return parse_lsn(self.status()[f"{which}_lsn"])

    # Waiting

    def wait_for_status(self, condition: Callable[[Status], object], what: str) -> Status:
        """Waits for a status from the running daemon that meets the condition."""
        latest: Status = {}

        def met() -> bool:
            nonlocal latest
            assert self.running, f"{self.name} exited:\n{self.log[-3000:]}"
            latest = self.status()
            return latest.get("state", "stopped") != "stopped" and bool(condition(latest))

        try:
            wait_until(met, f"{what} from {self.name}")
        except TimeoutError as error:
            raise TimeoutError(f"{error}; its status is {latest}") from None
        return latest

    def wait_for_streaming(self, timeline: int | None = None) -> Status:
        return self.wait_for_status(
            lambda status: (
                status["state"] == "streaming" and timeline in (None, status["timeline"])
            ),
            "streaming",
        )

    def wait_for_state(self, state: str) -> Status:
        return self.wait_for_status(lambda status: status["state"] == state, f'state "{state}"')

    def wait_for_ack(self, lsn: int) -> Status:
        return self.wait_for_status(
            lambda status: parse_lsn(status["acked_lsn"] or "0/0") >= lsn, f"an ack of {lsn:X}"
        )

    def wait_for_received(self, lsn: int) -> Status:
        return self.wait_for_status(
            lambda status: parse_lsn(status["received_lsn"]) >= lsn, f"WAL up to {lsn:X}"
        )

    def wait_for_rule(self, rule: str | None = None) -> Status:
        """Waits until it knows the primary's synchronous_standby_names: this value, or any."""

        def known(status: Status) -> bool:
            seen = status["synchronous_standby_names"]
            return bool(seen) if rule is None else seen == rule

        return self.wait_for_status(known, "the rule")

    def wait_for_problem(self, pattern: str = "") -> str:
        """Returns the problem that matches the regular expression."""

        def matching(status: Status) -> list[str]:
            return [text for text in status["problems"] if re.search(pattern, text)]

        return matching(self.wait_for_status(matching, f'a problem like "{pattern}"'))[0]

    def wait_for_log(self, pattern: str) -> None:
        wait_until(lambda: re.search(pattern, self.log), f'"{pattern}" in the log of {self.name}')

    def wait_for_archived(self, name: str) -> Path:
        return wait_until(lambda: self.archived(name), f"{name} in the archive of {self.name}")

    # The store's files

    def archived(self, name: str) -> Path | None:
        """The archive's file of that name, compressed or not."""
        paths = [self.directory / (name + suffix) for suffix in ("", ".zst", ".lz4", ".gz")]
        return next((path for path in paths if path.exists()), None)

    def set_aside(self) -> list[Path]:
        return sorted((self.directory / "pmwal" / "set-aside").glob("*"))

    def fingerprint(self) -> dict[str, str]:
        """Every file of the store with a hash of its content, to show that nothing changed."""
        return {
            str(path.relative_to(self.directory)): hashlib.sha1(path.read_bytes()).hexdigest()
            for path in self.directory.rglob("*")
            if path.is_file()
        }
