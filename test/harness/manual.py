"""Runs the manual's recipes as they are printed."""

import re
import shlex
import subprocess

from . import system
from .pmwal import Pmwal


def code_blocks(page: str, heading: str, language: str = "sh") -> list[str]:
    """Those between this heading of docs/PAGE and the next."""
    text = (system.REPOSITORY / "docs" / page).read_text()
    section = re.split(r"^##+ ", text.split(f"# {heading}\n")[1], flags=re.MULTILINE)[0]
    blocks = re.findall(r"^```(\w*)\n(.*?)^```$", section, re.MULTILINE | re.DOTALL)
    return [code for kind, code in blocks if kind == language]


class Shell:
    """One in which a plain `pmwal` finds this store, as it would through /etc/pmwal."""

    def __init__(self, pmwal: Pmwal) -> None:
        programs = pmwal.lab.directory(f"{pmwal.name}-bin")
        program, settings = shlex.quote(str(pmwal.program)), shlex.quote(str(pmwal.config_path))
        script = f'#!/bin/sh\nname=$1; shift\nexec {program} "$name" -c {settings} "$@"\n'
        system.write_file(programs / "pmwal", script, 0o700)
        self.env = pmwal.env | {"PATH": f"{programs}:{pmwal.env['PATH']}"}

    def run(
        self, code: str, check: bool = True, **variables: object
    ) -> subprocess.CompletedProcess[str]:
        env = self.env | {name: str(value) for name, value in variables.items()}
        return system.run(["sh", "-euc", code], check=check, env=env)
