"""The recipes of docs/recovery-by-hand.md work, run from the page's own text."""

import pytest

from harness import system, wait_until
from harness.checks import catch_up, finish_segment
from harness.manual import Shell, code_blocks
from harness.pgbackrest import PgBackRest

PAGE = "recovery-by-hand.md"
FENCE, LOOK, PUT_IN_PLACE, CHECK = code_blocks(PAGE, "Restore to the last commit")


@pytest.fixture
def shell(pmwal):
    return Shell(pmwal)


def put_in_place(lab, shell, backup):
    server = lab.empty_postgres("restored", backup)
    server.env |= shell.env
    shell.run(PUT_IN_PLACE, BACKUP=backup.data, PGDATA=server.data)
    return server


def recovered(server):
    server.configure(hot_standby=False).start()
    server.wait_for("SELECT NOT pg_is_in_recovery()")
    return server


def now(server):
    return server.value("SELECT clock_timestamp()::text")


def test_a_restore_to_the_last_commit_ignores_what_the_backup_inherited(lab, primary, pmwal, shell):
    primary.commit("in the backup")
    finish_segment(pmwal, primary)
    primary.sql("ALTER SYSTEM SET recovery_target_time = %s", now(primary))
    backup = primary.base_backup()
    system.write_file(backup.data / "standby.signal", "")
    primary.commit("acknowledged")
    primary.kill()

    assert (
        "Removed 0"
        not in shell.run(
            *code_blocks(PAGE, "Which WAL a base backup needs"), BACKUP=backup.data
        ).stdout
    )
    shell.run(FENCE)
    assert "0 gaps" in shell.run(LOOK, BACKUP=backup.data).stdout
    assert shell.run(PUT_IN_PLACE, False, BACKUP=backup.data, PGDATA=primary.data).returncode
    assert not (primary.data / "recovery.signal").exists()
    server = recovered(put_in_place(lab, shell, backup))
    assert server.notes() == ["in the backup", "acknowledged"]

    pmwal.restart(primary_conninfo=server.conninfo).wait_for_streaming(timeline=2)
    server.make_synchronous()
    wait_until(
        lambda: shell.run(CHECK, False).returncode < 2, "a check that finds nothing critical"
    )


def test_a_second_attempt_reaches_a_later_moment(lab, primary, pmwal, shell):
    aim, tidy = code_blocks(PAGE, "Restore to an earlier moment")
    backup = primary.base_backup()
    moments = []
    for note in "123":
        primary.commit(note)
        moments.append(now(primary))
    primary.kill()
    shell.run(FENCE)

    for moment, notes in zip(moments, (["1"], ["1", "2"]), strict=False):
        server = put_in_place(lab, shell, backup)
        shell.run(aim, PGDATA=server.data, TARGET=moment, TIMELINE=1)
        assert recovered(server).notes() == notes
        shell.run(tidy, PGDATA=server.data)
        assert "recovery_target" not in (server.data / "postgresql.auto.conf").read_text()
        pmwal.restart(primary_conninfo=server.conninfo).wait_for_streaming(server.timeline())
        server.kill()


def test_a_copy_starts_without_configuration_files_and_leaves_the_store_alone(
    lab, primary, pmwal, shell
):
    primary.sql("ALTER SYSTEM SET synchronous_standby_names = 'pmwal'")
    primary.sql("ALTER SYSTEM SET archive_mode = on")
    primary.sql("ALTER SYSTEM SET archive_command = %s", pmwal.archive_command())
    backup = primary.base_backup()
    for name in ("postgresql.conf", "pg_hba.conf", "pg_ident.conf"):
        (backup.data / name).unlink()
    primary.commit("copied")

    copy = put_in_place(lab, shell, backup)
    shell.run(*code_blocks(PAGE, "A copy beside the primary"), PGDATA=copy.data, PORT=copy.port)
    copy.launch("-k", lab.root, "-h", "", "-F")
    copy.wait_for_log("ready to accept connections")
    copy.stop()

    system.write_file(copy.data / "pg_hba.conf", "host all all 127.0.0.1/32 trust\n")
    copy.start().commit("waits for nobody")
    assert copy.notes() == ["copied", "waits for nobody"]
    assert copy.value("SHOW archive_mode") == "off"


def test_a_restore_can_end_at_a_gap_inside_a_segment(lab, primary):
    proxy = lab.proxy(primary)
    pmwal = lab.synchronous_pmwal(primary, via=proxy)
    shell, backup = Shell(pmwal), primary.base_backup()
    primary.commit("before the gap")
    catch_up(pmwal, primary)
    proxy.cut()
    refused = primary.switch_wal()
    pmwal.push(primary.wal_file(primary.switch_wal()))
    first = (backup.data / "backup_label").read_text().split("(file ")[1][:24]
    names = sorted(p.name for p in primary.wal_file("").glob("0" * 7 + "1" + "?" * 16))

    server = put_in_place(lab, shell, backup)
    shell.run(
        *code_blocks(PAGE, "Restoring only up to a gap"),
        PGDATA=server.data,
        WAL=lab.root / "wal",
        FILES=" ".join(name for name in names if first <= name <= refused),
    )
    assert recovered(server).notes() == ["before the gap"]


def test_pgbackrest_takes_the_backup_and_pmwal_adds_the_last_commits(lab):
    (text,) = code_blocks(PAGE, "With pgBackRest", language="")
    back_up, restore = code_blocks(PAGE, "With pgBackRest")
    settings = dict(line.replace("'", "").split(" = ") for line in text.splitlines())
    primary = lab.postgres(unix_socket_directories=lab.root)
    # The spare databases would be two thirds of the backup's cost.
    primary.sql("UPDATE pg_database SET datistemplate = false")
    for name in ("template0", "template1"):
        primary.sql(f"DROP DATABASE {name}")
    pmwal = lab.pmwal(primary)
    shell = Shell(pmwal)
    repository = PgBackRest(
        primary, archive_async="y", spool_path=lab.directory("spool"), compress_type="lz4"
    )
    shell.env["PGBACKREST_CONFIG"] = str(repository.config)
    primary.env |= shell.env
    primary.configure(**settings).restart().wait_for_synchronous()

    shell.run(back_up)
    primary.commit("only pgBackRest has this")
    primary.wait_for_archiver(finish_segment(pmwal, primary))
    last = finish_segment(pmwal, primary)
    # An asynchronous push would outlive the primary, and write to the spool that a restore clears.
    primary.wait_for_archiver(last)
    primary.commit("only pmwal has this")
    primary.kill()
    primary.data.rename(lab.scratch / "lost")
    assert "Removed 0" not in pmwal.command("archive-cleanup", last).stdout

    shell.run(restore)
    assert recovered(primary).notes() == ["only pgBackRest has this", "only pmwal has this"]
