"""Steps that the stories about backups share."""

import json
import shlex
from pathlib import Path
from typing import Any

from . import system
from .pmwal import Pmwal
from .postgres import Postgres

Backup = dict[str, Any]


def store_with_backups(primary: Postgres, **settings: Any) -> Pmwal:
    """A synchronous daemon that finds this server's pg_basebackup."""
    pmwal = primary.lab.pmwal(primary, start=False, **{"backup_bindir": primary.bindir} | settings)
    pmwal.env |= primary.installation.env
    pmwal.start().wait_for_streaming()
    primary.make_synchronous()
    return pmwal


def create_backup(pmwal: Pmwal, *flags: system.Argument) -> Backup:
    return json.loads(pmwal.command("backup create", "--json", *flags).stdout)


def add_backup(pmwal: Pmwal, path: Path) -> Backup:
    return json.loads(pmwal.command("backup add", "--json", path).stdout)


def list_backups(pmwal: Pmwal) -> list[Backup]:
    return json.loads(pmwal.command("backup list", "--json").stdout)["backups"]


def backup_ids(pmwal: Pmwal) -> list[str]:
    return [backup["id"] for backup in list_backups(pmwal)]


def unpack_by_hand(backup: Backup, like: Postgres) -> Postgres:
    """With tar alone. Each tablespace goes to a new directory."""
    server = like.lab.empty_postgres("unpacked", like)
    system.make_directory(server.data)
    places = []
    for file in backup["files"]:
        path, oid = Path(backup["path"], file["name"]), file["tablespace_oid"]
        if file["content"] == "manifest":
            system.run(["cp", path, server.data])
            continue
        target = like.lab.directory(f"{server.name}-{oid}") if oid else server.data
        system.run(["tar", "-xf", path, "-C", target])
        places += [(oid, target)] * bool(oid)
    for oid, target in places:
        system.run(["ln", "-s", target, server.data / "pg_tblspc" / str(oid)])
    return server


def wrap_basebackup(primary: Postgres, before: str = "", after: str = "") -> Path:
    """A directory whose pg_basebackup runs shell commands round the real one. They get the
    backup's directory as $out."""
    directory = primary.lab.directory("wrapper")
    real = shlex.quote(str(primary.bindir / "pg_basebackup"))
    script = f"""#!/bin/sh
        [ "$1" = --version ] && exec {real} "$@"
        out=$4
        {before}
        {real} "$@" || exit
        {after}
    """
    system.write_file(directory / "pg_basebackup", script, 0o700)
    return directory
