"""Steps that the stories about the off-site copy share."""

import json
import shutil
import signal
from pathlib import Path
from typing import Any

from . import system
from .lab import Lab
from .pmwal import Pmwal, Status
from .wal import parse_lsn

Head = dict[str, Any]


def offsite_settings(lab: Lab, name: str = "remote") -> dict[str, object]:
    """For a copy in a plain directory."""
    return {
        "offsite": lab.directory(name),
        "offsite_interval": "200ms",
        "rclone_config": lab.file("no-remotes.conf", ""),
    }


def wrap_rclone(pmwal: Pmwal, script: str) -> None:
    """Puts these shell commands before each of its runs of rclone."""
    text = f'#!/bin/sh\n{script}\nexec {shutil.which("rclone")} "$@"\n'
    programs = pmwal.lab.directory(f"{pmwal.name}-programs")
    system.write_file(programs / "rclone", text, 0o700)
    pmwal.env["PATH"] = f"{programs}:{pmwal.env['PATH']}"


def wait_until_copied(pmwal: Pmwal) -> Status:
    """Until the remote has the backups, and the WAL that the store has now."""
    now = pmwal.status()
    end = now["timeline"], parse_lsn(now["durable_lsn"])

    def is_copied(status: Status) -> bool:
        copy = status["offsite"]
        reached = copy and (copy["timeline"], parse_lsn(copy["lsn"])) >= end
        return reached and copy["waiting_backups"] == 0

    return pmwal.wait_for_status(is_copied, "the off-site copy")


def audit(pmwal: Pmwal) -> None:
    """Has the daemon audit the remote. Its log_level must be debug."""
    done = pmwal.log.count("audited the off-site copy")
    pmwal.process.send_signal(signal.SIGHUP)
    system.wait_until(lambda: pmwal.log.count("audited the off-site copy") > done, "an audit")


def decode(text: str) -> Head:
    return json.loads(text.splitlines()[1])


def read_head(remote: Path, store_id: str) -> Head:
    """From a plain directory, where a copy may be in the middle of being written."""

    def newest() -> Head | None:
        texts = [system.read_log(path) for path in remote.glob(f"heads/{store_id}.*.json")]
        heads = [decode(text) for text in texts if text.count("\n") == 2]
        return max(heads, key=lambda head: head["sequence"], default=None)

    return system.wait_until(newest, "a whole head")


def wait_for_head(remote: Path, store_id: str, **fields: object) -> Head:
    """Until both copies say so, after which the daemon writes no more. Its status is ahead of
    this: it counts WAL as copied once the first of them is written."""

    def is_written() -> bool:
        texts = [system.read_log(path) for path in remote.glob(f"heads/{store_id}.*.json")]
        same = len(texts) == 2 and texts[0] == texts[1]
        return same and fields.items() <= read_head(remote, store_id).items()

    system.wait_until(is_written, f"a head with {fields}")
    return read_head(remote, store_id)


def read_files(remote: Path, head: Head) -> dict[str, Head]:
    parts = [decode((remote / head["store_id"] / p["name"]).read_text()) for p in head["index"]]
    return {file["name"]: file for part in [head, *parts] for file in part["files"]}
