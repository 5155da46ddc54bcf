"""Processes, files and ports. PostgreSQL refuses root, so under root all runs as "postgres"."""

import atexit
import contextlib
import functools
import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Argument = str | int | Path

REPOSITORY = Path(__file__).resolve().parents[2]
# Generous, because it only bounds how long a failing test takes.
DEADLINE = float(os.environ.get("PMWAL_TEST_DEADLINE", 60))
# On disk, since pmwal refuses tmpfs. Short, since a socket's path is.
DISK = Path(os.environ.get("PMWAL_TEST_DIR", "/var/tmp"))
IS_ROOT = os.geteuid() == 0

_port_claims: list[socket.socket] = []


def wait_until(condition: Callable[[], T], what: str, timeout: float = DEADLINE) -> T:
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def free_port() -> int:
    """A loopback port that stays this process's own, even while its server is down."""
    while True:
        port = random.SystemRandom().randrange(15000, 32000)  # below the ephemeral range
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0pmwal-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
            continue
        _port_claims.append(claim)
        if len(_port_claims) > 200:
            _port_claims.pop(0).close()
        return port


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def as_test_user() -> dict[str, Any]:
    """The arguments that make subprocess drop root."""
    if not IS_ROOT:
        return {}
    account = pwd.getpwnam("postgres")
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}


@functools.cache
def _dropping_root() -> list[str]:
    """The same as a prefix for a command. Python then needs no fork(), which costs about as much
    as a short command does."""
    if not (user := as_test_user()):
        return []
    ids = [f"--reuid={user['user']}", f"--regid={user['group']}", "--clear-groups"]
    return ["/usr/bin/setpriv", *ids, "--"]


def give_away(path: Path) -> Path:
    """Makes the unprivileged user the owner of one file or directory."""
    if user := as_test_user():
        os.chown(path, user["user"], user["group"])
    return path


def make_directory(path: Path) -> Path:
    path.mkdir(mode=0o700)
    return give_away(path)


def write_file(path: Path, content: str | bytes, mode: int = 0o600) -> Path:
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(mode)
    return give_away(path)


def temporary_directory(parent: Path = DISK) -> Path:
    return give_away(Path(tempfile.mkdtemp(prefix="pmwal-", dir=parent)))


def fastest_file_system() -> Path:
    """Where servers keep their data: in memory, if there is room."""
    memory = Path("/dev/shm")
    return memory if memory.is_dir() and shutil.disk_usage(memory).free > 2 << 30 else DISK


def process_directory(parent: Path = DISK) -> Path:
    """A new directory that lasts until this process exits."""
    directory = temporary_directory(parent)
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory


@functools.cache
def runnable_copy(program: Path) -> Path:
    """A copy outside the checkout, which the unprivileged user may be unable to enter."""
    copy = Path(shutil.copyfile(program, process_directory() / program.name))
    copy.chmod(0o755)
    return copy


@functools.cache
def preloadable(source: Path) -> Path:
    """Compiles a C file for LD_PRELOAD."""
    library = process_directory() / f"{source.stem}.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-Wall", "-o", library, source], check=True)
    library.chmod(0o755)
    return library


@functools.cache
def can_mount() -> bool:
    """Root usually can, but not in every container."""
    trial = ["unshare", "--mount", "mount", "-t", "tmpfs", "tmpfs", DISK]
    return IS_ROOT and subprocess.run(trial, capture_output=True).returncode == 0


@functools.cache
def can_mount_images() -> bool:
    """A container that may mount can still lack loop devices."""
    return can_mount() and subprocess.run(["losetup", "-f"], capture_output=True).returncode == 0


def clean_environment() -> dict[str, str]:
    """Without the caller's libpq, systemd and storage variables, which may name a real server."""
    foreign = ("PG", "LC_", "LANG", "NOTIFY_SOCKET", "WATCHDOG_", "LISTEN_", "JOURNAL_STREAM")
    foreign += ("AWS_", "RCLONE_")
    kept = {key: value for key, value in os.environ.items() if not key.startswith(foreign)}
    return kept | {"LC_ALL": "C"}


def run(
    command: Sequence[Argument],
    *,
    check: bool = True,
    env: Mapping[str, str] | None = None,
    cwd: Path | str = "/",
    stdin: str = "",
    timeout: float = DEADLINE,
) -> subprocess.CompletedProcess[str]:
    """Runs a command as the unprivileged user, with no terminal, and captures its output."""
    words = [str(word) for word in command]
    result = subprocess.run(
        [*_dropping_root(), *words],
        input=stdin,
        capture_output=True,
        errors="replace",
        env=env or clean_environment(),
        cwd=cwd,
        timeout=timeout,
        start_new_session=True,
    )
    if check and result.returncode != 0:
        raise AssertionError(f"{words} exited {result.returncode}:\n{result.stdout}{result.stderr}")
    return result


def spawn(
    command: Sequence[Argument], log: Path, env: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """Starts a command as the unprivileged user, appending its output to the log."""
    with log.open("ab") as output:
        return subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=env or clean_environment(),
            cwd=log.parent,
            start_new_session=True,
            **as_test_user(),
        )


def read_log(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


def setting_text(value: object) -> str:
    return {True: "on", False: "off"}[value] if isinstance(value, bool) else str(value)


def format_settings(settings: Mapping[str, object]) -> str:
    """In postgresql.conf syntax, which is pmwal's too. None leaves a setting at its default."""
    lines = []
    for name, value in settings.items():
        if value is not None:
            text = setting_text(value).replace("\\", "\\\\").replace("'", "''")
            lines.append(f"{name} = '{text}'\n")
    return "".join(lines)


def _process_fields(pid: int | str) -> list[str]:
    """The fields of /proc/PID/stat after the name: state, parent, and so on."""
    try:
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return ["X", "0"]


def is_alive(pid: int) -> bool:
    return _process_fields(pid)[0] not in "XZ"


def is_asleep(pid: int) -> bool:
    return _process_fields(pid)[0] == "S"


def parent_of(pid: int) -> int:
    return int(_process_fields(pid)[1])


def children_of(parent: int) -> list[int]:
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    return [pid for pid in pids if parent_of(pid) == parent]


def kill_children(parent: int) -> list[int]:
    """Stops a child of ours, and sends SIGKILL to its children. Returns those."""
    os.kill(parent, signal.SIGSTOP)
    os.waitid(os.P_PID, parent, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    children = children_of(parent)
    for child in children:
        # One may lead a process group, such as that of an archive_command.
        for kill in (os.kill, os.killpg):
            with contextlib.suppress(ProcessLookupError):
                kill(child, signal.SIGKILL)
    return children


class Service:
    """A program that a test may start and stop several times, with one log."""

    process: subprocess.Popen[bytes] | None = None
    log_path: Path

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def log(self) -> str:
        return read_log(self.log_path)
