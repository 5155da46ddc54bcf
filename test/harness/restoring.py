"""Steps that the stories about `pmwal restore` share."""

from typing import Any

from .pmwal import Pmwal, Result
from .postgres import Postgres
from .system import Argument


def restore(
    pmwal: Pmwal, like: Postgres, *flags: Argument, **options: Any
) -> tuple[Postgres, Result]:
    """The server, not yet started, and what the command said."""
    server = pmwal.lab.empty_postgres("restored", like)
    words = ["--to", server.data, "--bindir", like.bindir, *flags]
    return server, pmwal.command("restore", *words, **options)


def refusal(pmwal: Pmwal, like: Postgres, *flags: Argument) -> str:
    server, result = restore(pmwal, like, *flags, check=False)
    assert result.returncode == 1 and not server.data.exists(), result.stdout + result.stderr
    return result.stderr


def notes_of(server: Postgres) -> list[str]:
    notes = server.start().notes()
    server.stop("immediate")
    return notes


def now(server: Postgres) -> str:
    return server.value("SELECT to_char(clock_timestamp(), 'YYYY-MM-DD HH24:MI:SS.USOF')")


def start_as_it_is(server: Postgres) -> Postgres:
    """With the configuration that the restore left, which Postgres.start would replace."""
    return server.launch("-p", server.port)


def lose(primary: Postgres, pmwal: Pmwal) -> None:
    primary.kill()
    pmwal.wait_for_state("connecting")


def learn_rule(pmwal: Pmwal) -> None:
    pmwal.command("check", check=False)  # which has it look at once
    pmwal.wait_for_rule()


def follow(pmwal: Pmwal, server: Postgres, timeline: int) -> None:
    pmwal.begin_reload(primary_conninfo=server.conninfo)
    pmwal.wait_for_streaming(timeline)
