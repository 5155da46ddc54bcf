"""From an encrypted S3 bucket alone to a promoted server."""

import shutil

from harness import MIB, Lab, system, wait_until
from harness.offsite import wait_until_copied
from harness.s3 import S3Server

from .measure import Comparison, Options, command_seconds
from .restore import (
    BALANCE,
    PATIENCE,
    archive_all,
    fill,
    new_primary,
    protect,
    restorers,
    update,
)

BACKLOG_MEGABYTES = 1024
ROUNDS = 3


def beside_pgbackrest(lab: Lab, options: Options) -> None:
    """restore --offsite beside pgBackRest, from encrypted S3"""
    size = min(options.megabytes, BACKLOG_MEGABYTES)
    s3 = S3Server(lab)
    primary = new_primary(lab)
    accounts = fill(primary, max(size // 4, 1))
    pmwal, peer = protect(
        primary, repo1_bundle="y", archive_get_queue_max="256MB", **s3.pgbackrest_options
    )
    command_seconds([pmwal.program, "backup", "create", "-c", pmwal.config_path])
    command_seconds([*peer.command, "backup", "--type=full"])

    update(primary, accounts, size)
    balance = primary.value(BALANCE)
    archive_all(primary, pmwal)
    pmwal.restart(offsite=s3.remote(), rclone_config=s3.config)
    wait_until(lambda: pmwal.status()["offsite"]["lag_bytes"] < 64 * MIB, "the upload", PATIENCE)
    wait_until_copied(pmwal)
    primary.stop("immediate")
    pmwal.stop()
    shutil.rmtree(primary.data)
    shutil.rmtree(pmwal.directory)

    ours = ["env", f"SSL_CERT_FILE={s3.certificate}", pmwal.program, "restore"]
    ours += ["--offsite", s3.remote(), "--rclone-config", s3.config]
    contenders = restorers(primary, balance, size, ours, peer)
    version = system.run(["pgbackrest", "version"]).stdout.strip()
    title = f"From encrypted S3 to a promoted server, with {size:,} MB of WAL, beside {version}"
    rounds = min(options.rounds, ROUNDS)
    Comparison(title, contenders, rounds).ratio("pgBackRest", "pmwal", "seconds")
