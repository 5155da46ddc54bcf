"""Fails over again and again under faults, and checks that no acknowledged commit is lost."""

import argparse
import contextlib
import random
import shutil
import signal
import sys
import tempfile
import textwrap
import time
import traceback
from pathlib import Path

from harness import Lab, system
from harness.installation import PATCHED_BINDIR

from .cluster import Options
from .run import Run
from .schedule import steps


def setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f'"{text}" is not NAME=VALUE')
    return name, value


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev chaos", description=__doc__)
    add = parser.add_argument
    add("--minutes", type=float, default=2, metavar="N", help="how long to go on; 2 by default")
    add("--seed", type=int, default=random.randrange(10**6), metavar="N", help="fixes the steps")
    add("--postgres", type=Path, metavar="WHICH", help="a bin directory, or a major version")
    add("--direct", choices=("overlap", "remote"), help="on the patched server, in this mode")
    for flag, whose in (("--server-setting", "server"), ("--daemon-setting", "daemon")):
        text = f"for every {whose}, whose name replaces {{host}}; may be repeated"
        add(flag, type=setting, action="append", default=[], metavar="NAME=VALUE", help=text)
    add("-v", "--verbose", action="store_true", help="print each step as it is taken")
    return parser.parse_args()


class StepLog:
    def __init__(self, verbose: bool) -> None:
        self.verbose = verbose
        self.entries: list[str] = []

    def note(self, text: str) -> None:
        first, _, rest = text.partition("\n")
        entry = f"{time.strftime('%T')} {first}\n{textwrap.indent(rest, ' ' * 13)}".rstrip()
        self.entries.append(entry)
        if self.verbose:
            print(entry, flush=True)


def save_evidence(lab: Lab, run: Run | None, log: StepLog) -> Path:
    directory = Path(tempfile.mkdtemp(prefix="pmwal-chaos-", dir=system.DISK))
    (directory / "steps.log").write_text("\n".join(log.entries) + "\n")
    for path in [*lab.root.glob("*.log"), *lab.root.glob("sanitizer.*")]:
        shutil.copy(path, directory)
    for name, daemon in run.cluster.daemons.items() if run else ():
        run.cluster.signal(name, signal.SIGCONT)
        for command in ("status", "list"):
            with contextlib.suppress(Exception):
                result = daemon.command(command, check=False, timeout=10)
                (directory / f"{name}.{command}").write_text(result.stdout + result.stderr)
    return directory


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    options = Options(
        bindir=arguments.postgres or (PATCHED_BINDIR if arguments.direct else None),
        direct=arguments.direct,
        server_settings=dict(arguments.server_setting),
        daemon_settings=dict(arguments.daemon_setting),
        volumes=system.can_mount_images(),
    )
    print(f"Seed {arguments.seed}, for {arguments.minutes:g} min.", flush=True)
    if not options.volumes:
        print("No disk will be filled: this user may not mount a file system.", flush=True)
    log = StepLog(arguments.verbose)
    with Lab() as lab:
        run = None
        try:
            run = Run(lab, options, arguments.seed, log.note)
            run.take(("settle",))
            deadline = time.monotonic() + arguments.minutes * 60
            for step in steps(arguments.seed, power_cuts=bool(arguments.direct)):
                if time.monotonic() > deadline:
                    break
                run.take(step)
            run.finish()
        except Exception as error:
            if not arguments.verbose:
                print(*log.entries[-100:], sep="\n")
            traceback.print_exception(error, file=sys.stdout)
            print(f"All steps, the logs and each status are in {save_evidence(lab, run, log)}.")
            print(f"FAILED with --seed {arguments.seed}: {str(error).partition(chr(10))[0]}")
            return 1
    for name, count in sorted(run.counts.items()):
        print(f"{count:8,}  {name}")
    print(f"Seed {arguments.seed} passed.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
