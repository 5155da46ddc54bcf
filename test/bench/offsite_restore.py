"""From an encrypted S3 bucket alone to a promoted server."""

import shutil

from harness import MIB, Lab, system, wait_until
from harness.offsite import wait_until_copied
from harness.pgbackrest import PgBackRest
from harness.s3 import S3Server

from .measure import Comparison, Options, command_seconds
from .restore import BALANCE, LEVEL, PATIENCE, PROCESSES, fill, restorer, update
from .rig import DISK, new_pmwal

BACKLOG_MEGABYTES = 1024
ROUNDS = 3


def beside_pgbackrest(lab: Lab, options: Options) -> None:
    """restore --offsite beside pgBackRest, from encrypted S3"""
    size = min(options.megabytes, BACKLOG_MEGABYTES)
    s3 = S3Server(lab)
    primary = lab.postgres(
        segment_mb=16, shared_buffers="512MB", max_wal_size="1GB", unix_socket_directories=lab.root
    )
    accounts = fill(primary, max(size // 4, 1))
    peer = PgBackRest(
        primary,
        compress_type="zst",
        compress_level=LEVEL,
        process_max=PROCESSES,
        start_fast="y",
        repo1_bundle="y",
        repo1_retention_full=1,
        archive_async="y",
        archive_get_queue_max="256MB",
        spool_path=lab.directory("spool"),
        **s3.pgbackrest_options,
    )
    push = peer.shell_command("archive-push", "%p")
    primary.configure(archive_mode=True, archive_command=push).restart()
    pmwal = new_pmwal(
        lab,
        primary,
        DISK,
        compression=f"zstd:{LEVEL}",
        backup_compression=f"zstd:{LEVEL}",
        backup_bindir=primary.bindir,
    ).start()
    pmwal.wait_for_streaming()
    command_seconds([pmwal.program, "backup", "create", "-c", pmwal.config_path])
    command_seconds([*peer.command, "backup", "--type=full"])

    update(primary, accounts, size)
    balance = primary.value(BALANCE)
    last = primary.switch_wal()
    done = primary.wal_file(f"archive_status/{last}.done")
    wait_until(lambda: done.exists() or not primary.wal_file(last).exists(), "archiving", PATIENCE)
    pmwal.wait_for_archived(last)
    pmwal.restart(offsite=s3.remote(), rclone_config=s3.config)
    wait_until(lambda: pmwal.status()["offsite"]["lag_bytes"] < 64 * MIB, "the upload", PATIENCE)
    wait_until_copied(pmwal)
    primary.stop("immediate")
    pmwal.stop()
    shutil.rmtree(primary.data)
    shutil.rmtree(pmwal.directory)

    ours = ["env", f"SSL_CERT_FILE={s3.certificate}", pmwal.program, "restore"]
    ours += ["--offsite", s3.remote(), "--rclone-config", s3.config, "--bindir", primary.bindir]
    theirs = [*peer.command, "restore", "--archive-mode=off"]
    contenders = {
        "pmwal": restorer(primary, balance, lambda data: [*ours, "--to", data], size),
        "pgBackRest": restorer(
            primary, balance, lambda data: [*theirs, f"--pg1-path={data}"], size
        ),
    }
    version = system.run(["pgbackrest", "version"]).stdout.strip()
    title = f"From encrypted S3 to a promoted server, with {size:,} MB of WAL, beside {version}"
    rounds = min(options.rounds, ROUNDS)
    Comparison(title, contenders, rounds).ratio("pgBackRest", "pmwal", "seconds")
