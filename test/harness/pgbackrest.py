"""A pgBackRest repository for one primary, whose socket must be in the lab's root."""

import itertools
import shlex
import subprocess

from . import system
from .postgres import Postgres
from .system import Argument

_serial = itertools.count()


class PgBackRest:
    def __init__(self, primary: Postgres, **options: object) -> None:
        home = primary.lab.directory(f"pgbackrest-{next(_serial)}")
        settings = {
            "repo1_path": home / "repository",
            "lock_path": home,
            "log_level_file": "off",
            "pg1_path": primary.data,
            "pg1_port": primary.port,
            "pg1_user": "postgres",
            "pg1_socket_path": primary.lab.root,
        } | options
        lines = [f"{key.replace('_', '-')}={value}\n" for key, value in settings.items()]
        self.config = system.write_file(home / "pgbackrest.conf", "[main]\n" + "".join(lines))
        self.command = ["pgbackrest", f"--config={self.config}", "--stanza=main"]
        self.run("stanza-create")

    def run(self, *arguments: Argument) -> subprocess.CompletedProcess[str]:
        return system.run([*self.command, *arguments])

    def shell_command(self, *arguments: str) -> str:
        return shlex.join([*self.command, *arguments])
