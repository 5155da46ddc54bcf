"""A full backup, and the way from an empty directory to a promoted server."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from harness import MIB, Lab, Pmwal, Postgres, system, wait_until
from harness.pgbackrest import PgBackRest

from .measure import Comparison, Figures, Options, command_seconds, seconds_of, show, warm_memory
from .rig import DISK, new_directory, new_pmwal

LEVEL = 3
PROCESSES = 2
PATIENCE = 3600
ACCOUNTS_A_MEGABYTE = 6_700  # with their index
ROWS_A_COMMIT = 1_000
SETTINGS = {"fsync": True, "shared_buffers": "512MB", "hot_standby": False}
BALANCE = "SELECT sum(abalance) FROM pgbench_accounts"


def fill(primary: Postgres, megabytes: int) -> int:
    """pgbench's tables, with filler that compresses about as well as a real database."""
    accounts = megabytes * ACCOUNTS_A_MEGABYTE
    primary.sql("CREATE TABLE pgbench_accounts (aid int, bid int, abalance int, filler char(84))")
    for first in range(0, accounts, 500_000):
        primary.sql(
            "INSERT INTO pgbench_accounts SELECT i, i / 100000, 0, md5(i::text)"
            " FROM generate_series(%s, %s) i",
            first + 1,
            min(accounts, first + 500_000),
        )
    run = ["-X", "-d", primary.conninfo, "-c", "ALTER TABLE pgbench_accounts ADD PRIMARY KEY (aid)"]
    primary.tool("psql", *run, "-c", "VACUUM FREEZE", "-c", "CHECKPOINT", timeout=PATIENCE)
    return accounts


def update(primary: Postgres, accounts: int, megabytes: int) -> None:
    """Runs of neighbouring rows, all over the table: page images and small records alike."""
    end = primary.flush_lsn() + megabytes * MIB
    first = 0
    with primary.session() as session:
        while session.value("SELECT pg_current_wal_lsn() - '0/0'") < end:
            first = (first + 7919 * ROWS_A_COMMIT + 1) % accounts
            session.sql(
                "UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid BETWEEN %s AND %s",
                first,
                first + ROWS_A_COMMIT,
            )


def timed(action: Callable[[], float], megabytes: int) -> Figures:
    os.sync()
    warm_memory(min(2 * megabytes, 4096))
    return {"seconds": action()}


def compare_backups(pmwal: Pmwal, peer: PgBackRest, options: Options) -> None:
    commands: dict[str, list[system.Argument]] = {
        "pmwal": [pmwal.program, "backup", "create", "-c", pmwal.config_path],
        "pgBackRest": [*peer.command, "backup", "--type=full"],
    }
    contenders = {
        name: lambda command=command: timed(
            lambda: command_seconds(command), options.megabytes // 4
        )
        for name, command in commands.items()
    }
    result = Comparison(f"A full backup, zstd level {LEVEL}, on disk", contenders, options.rounds)
    result.ratio("pgBackRest", "pmwal", "seconds")


def promoted(server: Postgres) -> bool:
    """With hot_standby off, a server is ready only as a primary."""
    assert server.running, server.log[-3000:]
    return "\nready" in system.read_log(server.data / "postmaster.pid")


def restorer(
    primary: Postgres, balance: int, command: Callable[[Path], list[system.Argument]], size: int
) -> Callable[[], Figures]:
    def one_round() -> Figures:
        server = primary.lab.empty_postgres("restored", primary)
        server.data = new_directory(primary.lab, DISK)
        server.settings |= SETTINGS

        def start() -> None:
            server.start(wait=False)
            wait_until(lambda: promoted(server), "the promotion", PATIENCE)

        figures = timed(lambda: command_seconds(command(server.data)) + seconds_of(start), size)
        assert server.value(BALANCE) == balance
        server.stop("immediate")
        shutil.rmtree(server.data)
        return figures

    return one_round


def new_primary(lab: Lab) -> Postgres:
    return lab.postgres(
        segment_mb=16, shared_buffers="512MB", max_wal_size="1GB", unix_socket_directories=lab.root
    )


def protect(primary: Postgres, **peer_options: object) -> tuple[Pmwal, PgBackRest]:
    """Has pmwal stream the WAL and pgBackRest archive it, with the same compression."""
    peer = PgBackRest(
        primary,
        compress_type="zst",
        compress_level=LEVEL,
        process_max=PROCESSES,
        start_fast="y",
        repo1_retention_full=1,
        archive_async="y",
        spool_path=primary.lab.directory("spool"),
        **peer_options,
    )
    push = peer.shell_command("archive-push", "%p")
    primary.configure(archive_mode=True, archive_command=push).restart()
    zstd = f"zstd:{LEVEL}"
    pmwal = new_pmwal(
        primary.lab,
        primary,
        DISK,
        compression=zstd,
        backup_compression=zstd,
        backup_bindir=primary.bindir,
        retain_backups=1,
    ).start()
    pmwal.wait_for_streaming()
    return pmwal, peer


def archive_all(primary: Postgres, pmwal: Pmwal) -> None:
    """Waits until both pgBackRest and pmwal have all of the WAL."""
    last = primary.switch_wal()
    done = primary.wal_file(f"archive_status/{last}.done")
    wait_until(lambda: done.exists() or not primary.wal_file(last).exists(), "archiving", PATIENCE)
    pmwal.wait_for_archived(last)


def restorers(
    primary: Postgres, balance: int, size: int, ours: list[system.Argument], peer: PgBackRest
) -> dict[str, Callable[[], Figures]]:
    ours = [*ours, "--bindir", primary.bindir]
    theirs = [*peer.command, "restore", "--archive-mode=off"]
    return {
        "pmwal": restorer(primary, balance, lambda data: [*ours, "--to", data], size),
        "pgBackRest": restorer(
            primary, balance, lambda data: [*theirs, f"--pg1-path={data}"], size
        ),
    }


def beside_pgbackrest(lab: Lab, options: Options) -> None:
    """backup create and restore beside pgBackRest"""
    size = options.megabytes
    primary = new_primary(lab)
    accounts = fill(primary, size)
    pmwal, peer = protect(primary)
    compare_backups(pmwal, peer, options)
    show("database", int(primary.value("SELECT pg_database_size('postgres')")) / MIB, "MB")

    update(primary, accounts, size)
    balance = primary.value(BALANCE)
    archive_all(primary, pmwal)
    primary.stop("immediate")
    shutil.rmtree(primary.data)
    pmwal.wait_for_state("connecting")

    ours = [pmwal.program, "restore", "-c", pmwal.config_path]
    contenders = restorers(primary, balance, size, ours, peer)
    title = f"From an empty directory to a promoted server, with {size:,} MB of WAL"
    Comparison(title, contenders, options.rounds).ratio("pgBackRest", "pmwal", "seconds")
