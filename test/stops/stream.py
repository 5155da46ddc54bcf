"""What keeps the receiver from acknowledging."""

import re

from harness import MIB, format_lsn, system
from harness.checks import catch_up, fill, finish_segment, flip_bit, restored_notes
from harness.wal import segment_start

from .table import MOUNTS, VERSIONS, stop

HISTORY = "00000002.history"


def promote_in_place(primary):
    primary.stop()
    primary.start_standby().promote().sql("CHECKPOINT")


# Connecting


@stop("connecting", "could not connect.*Connection refused", "that the primary is running")
def the_primary_is_down(site):
    site.primary.kill()
    yield
    site.primary.start()


@stop("connecting", "no pg_hba.conf entry", 'line for database "replication"')
def pg_hba_has_no_line(site):
    hba = site.primary.data / "pg_hba.conf"
    system.write_file(hba, "host all all 127.0.0.1/32 trust\n")
    site.primary.configure()
    site.pmwal.restart()
    yield
    system.write_file(hba, hba.read_text() + "host replication all 127.0.0.1/32 trust\n")
    site.primary.configure()


@stop(
    "connecting", "replication role|permission denied", r"ALTER ROLE \.\.\. REPLICATION", VERSIONS
)
def the_role_may_not_replicate(site):
    site.primary.sql("CREATE ROLE copier LOGIN")
    site.pmwal.restart(primary_conninfo=f"{site.primary.conninfo} user=copier")
    yield
    site.primary.sql("SET synchronous_commit = local; ALTER ROLE copier REPLICATION")


@stop("connecting", "max_wal_senders", "Raise max_wal_senders")
def the_primary_has_no_walsender(site):
    site.primary.configure(max_wal_senders=0).restart()
    yield
    site.primary.configure(max_wal_senders=5).restart()


@stop("connecting", r'slot "pmwal" is active for PID \d+', "give each its own slot", VERSIONS)
def another_receiver_has_the_slot(site):
    site.stop_pmwal()
    arguments = ["-d", site.primary.conninfo, "-S", "pmwal", "-D", site.lab.directory("holder")]
    site.lab.spawn("holder", site.primary.bindir / "pg_receivewal", *arguments)
    site.primary.wait_for("SELECT active FROM pg_replication_slots")
    site.pmwal.start()
    yield
    site.pmwal.begin_reload(slot="own")


@stop("connecting", 'slot "taken".*logical', "another name", VERSIONS, wal_level="logical")
def the_slot_is_logical(site):
    site.primary.sql("SELECT pg_create_logical_replication_slot('taken', 'pgoutput')")
    site.pmwal.restart(slot="taken")
    yield
    kind = "SELECT slot_type FROM pg_replication_slots WHERE slot_name = 'taken'"
    assert site.primary.value(kind) == "logical"
    site.pmwal.begin_reload(slot="own")


@stop(
    "connecting", 'slot "own".*slots are in use', "max_replication_slots", max_replication_slots=1
)
def the_primary_has_no_free_slot(site):
    site.pmwal.restart(slot="own")
    yield
    site.primary.sql("SELECT pg_drop_replication_slot('pmwal')")


@stop("connecting", "waiting for standby .*behind", "point primary_conninfo at the primary")
def a_standby_that_is_behind_the_store(site):
    standby = site.primary.standby(primary_conninfo="")
    site.primary.commit("only in the store")
    site.pmwal.restart(primary_conninfo=standby.conninfo)
    yield
    site.pmwal.begin_reload(primary_conninfo=site.primary.conninfo)


# The operator's own decisions


@stop("fenced", "timeline 1 is fenced", "pmwal unfence")
def a_fence(site):
    site.pmwal.command("fence")
    yield
    site.pmwal.command("unfence")


@stop("retired", "the store is retired", "new archive_dir")
def a_retired_store(site):
    site.pmwal.command("retire")
    yield
    site.start_new_store()


# Another cluster, or another history


@stop("refused", r"system identifier is \d+, but the store", "pmwal retire.*new archive_dir")
def another_cluster(site):
    site.replace_primary(site.lab.postgres("other", new_cluster=True, start=False))
    yield
    site.pmwal.command("retire")
    site.start_new_store()


@stop("refused", "diverged from the store: its WAL", "recover it from this store")
def a_primary_that_was_rolled_back(site):
    backup = site.primary.base_backup()
    site.primary.stop()
    snapshot = site.primary.copy("snapshot")
    site.primary.start().commit("acknowledged")
    site.primary.write_wal(200_000)
    catch_up(site.pmwal, site.primary)
    site.replace_primary(snapshot)
    yield
    backup.restore(site.pmwal.restore_command()).stop()
    site.replace_primary(backup)
    assert backup.notes()[-1] == "acknowledged"


@stop("refused", "timeline 1, which does not continue .* 2", "Point primary_conninfo")
def a_deposed_primary(site):
    old = site.primary
    site.primary = old.standby(synchronous_standby_names="pmwal")
    old.wait_for("SELECT count(*) = 2 FROM pg_stat_replication WHERE state = 'streaming'")
    old.stop()
    site.pmwal.restart(primary_conninfo=site.primary.promote().conninfo).wait_for_streaming(2)
    site.pmwal.restart(primary_conninfo=old.start().conninfo)
    yield
    site.pmwal.begin_reload(primary_conninfo=site.primary.conninfo)


# History files


@stop("connecting", f'"{HISTORY}" on .* is missing', "Put a good copy in its pg_wal", VERSIONS)
def a_history_file_that_only_the_primary_had(site):
    site.stop_pmwal()
    promote_in_place(site.primary)
    kept = site.primary.wal_file(HISTORY).read_bytes()
    site.primary.wal_file(HISTORY).unlink()
    site.pmwal.start()
    yield
    system.write_file(site.primary.wal_file(HISTORY), kept)


@stop("refused", f'"{HISTORY}" differs from the store', "written by hand", VERSIONS)
def a_history_file_that_was_lost_and_then_written_by_hand(site):
    primary, pmwal = site.primary, site.pmwal
    promote_in_place(primary)
    primary.commit()
    for content in ("", "1\tF/0\tin the future\n", None):
        system.write_file(primary.wal_file(HISTORY), content or "")
        if content is None:
            primary.wal_file(HISTORY).unlink()
            primary.restart()
        pmwal.restart()
        primary.commit("with the store's copy")
    pmwal.wait_for_log("is missing, so pmwal uses the store's copy")

    system.write_file(primary.wal_file(HISTORY), f"1\t{format_lsn(primary.flush_lsn())}\tby hand\n")
    pmwal.restart()
    site.run_archive_get((yield))


@stop("connecting", '"00000003.history" on .* is missing', "current position will do", VERSIONS)
def a_history_file_that_nobody_has(site):
    primary = site.primary
    site.stop_pmwal()
    primary.sql("SELECT pg_drop_replication_slot('pmwal')")
    for _ in range(2):
        promote_in_place(primary)
    primary.switch_wal()
    primary.sql("CHECKPOINT")
    primary.write_wal(2 * MIB)  # so that a new slot begins before the switchpoint to come
    system.write_file(primary.wal_file(HISTORY), "")
    primary.wal_file("00000003.history").unlink()
    site.start_new_store()
    parent = re.search(r'as in "(\d+) ', (yield))[1]
    draft = primary.wal_file("draft")
    system.write_file(draft, f"{parent} {format_lsn(primary.flush_lsn())}\n")
    draft.rename(primary.wal_file("00000003.history"))

    site.pmwal.wait_for_streaming(3)
    backup = primary.base_backup()
    primary.commit("protected")
    assert restored_notes(backup, site.pmwal)[-1] == "protected"


# WAL that the primary cannot send


def move_on_without_pmwal(site):
    """Returns the segments that it then needs, with their content."""
    primary = site.primary
    start = site.stop_pmwal()
    primary.write_wal(2 * MIB)
    last = segment_start(primary.switch_wal())
    names = [primary.segment_name(lsn) for lsn in range(start - start % MIB, last + 1, MIB)]
    return {name: primary.wal_file(name).read_bytes() for name in names}


def remove_needed_wal(site):
    segments = move_on_without_pmwal(site)
    site.primary.sql("SELECT pg_drop_replication_slot('pmwal')")
    site.primary.configure(wal_keep_size=0).sql("CHECKPOINT")
    assert not any(site.primary.wal_file(name).exists() for name in segments)
    return segments


@stop("gap", "needs it from 0/.*has already been removed", "pmwal archive-push", VERSIONS)
def removed_wal_that_is_copied_back_and_then_pushed_compressed(site):
    segments = remove_needed_wal(site)
    for name, content in segments.items():
        system.write_file(site.primary.wal_file(name), content)
    site.pmwal.start()
    yield
    tools = [("zstd", ".zst"), ("lz4", ".lz4"), ("gzip", ".gz")] * len(segments)
    for (name, content), (tool, suffix) in zip(segments.items(), tools, strict=False):
        plain = site.lab.file(name, content)
        system.run(["sh", "-c", f'{tool} -c "$1" > "$1{suffix}"', "sh", plain])
        site.pmwal.push(plain.with_suffix(suffix))
        same = site.pmwal.get(name) == content
        assert same


@stop("gap", "needs it from 0/.*has already been removed", "pmwal skip-gap")
def removed_wal_with_no_copy(site):
    remove_needed_wal(site)
    site.pmwal.start()
    yield
    site.pmwal.command("skip-gap")


@stop("stalled", "sent: invalid WAL at 0/", r"\"0\w{23}\" is damaged.*move the file away")
def damaged_wal_on_the_primary(site):
    name, content = list(move_on_without_pmwal(site).items())[1]
    site.primary.wal_file(name).write_bytes(flip_bit(content, MIB // 2 + 100))
    site.pmwal.start()
    assert name in (yield)
    site.primary.switch_wal()
    site.primary.sql("CHECKPOINT")
    site.primary.wal_file(name).unlink()
    site.pmwal.wait_for_state("gap")
    site.pmwal.command("skip-gap")


@stop("connecting", r"could not read from .*segment 0\w{23}", "Put a good copy", VERSIONS)
def truncated_wal_on_the_primary(site):
    name, content = list(move_on_without_pmwal(site).items())[1]
    site.primary.wal_file(name).write_bytes(content[: MIB // 2])
    site.pmwal.start()
    yield
    site.primary.wal_file(name).write_bytes(content)


# The store


@stop("stalled", "could not archive.*No space left", "archive-cleanup --force NAME", MOUNTS)
def a_full_disk_with_only_young_wal(site):
    volume = site.lab.small_volume("volume", 14)
    ring = {"ring_path": site.lab.root / "ring", "ring_size": "4MB", "stall_timeout": "1s"}
    site.pmwal.restart(archive_dir=volume / "store", retain_time="1d", **ring).wait_for_streaming()
    site.primary.write_wal(8 * MIB)
    last = finish_segment(site.pmwal, site.primary)
    fill(volume)
    site.primary.write_wal(5 * MIB)
    yield
    assert "Removed 0 files" in site.pmwal.command("archive-cleanup", last).stdout
    site.pmwal.command("archive-cleanup", "--force", last)


@stop("streaming", 'forward_command failed for "0.*code 1', "Correct or unset forward_command")
def a_forward_command_that_fails(site):
    site.pmwal.begin_reload(forward_command="false %p")
    site.pmwal.wait_for_log("reloaded the settings")
    finish_segment(site.pmwal, site.primary)
    yield
    site.pmwal.begin_reload(forward_command="true %p")
