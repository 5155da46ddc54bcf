"""The off-site copy when histories part, stores are copied, and the remote goes away or fills."""

import os
import shutil
import signal
import time

import pytest

from fixtures.make_offsite import old_store
from harness import MIB, parse_lsn, system, wait_until
from harness.backups import create_backup, store_with_backups
from harness.bare_host import BareHost
from harness.checks import catch_up, fill, finish_segment, flip_bit
from harness.offsite import (
    audit,
    offsite_settings,
    read_files,
    read_head,
    wait_for_head,
    wait_until_copied,
    wrap_rclone,
)
from harness.wal import segment_start

SECRET = "made-up-secret"


def damage(path):
    path.write_bytes(flip_bit(path.read_bytes(), path.stat().st_size // 2))


def test_a_replaced_primarys_store_neither_leads_nor_deletes_its_successors_copy(lab, primary):
    settings = offsite_settings(lab)
    remote, standby = settings["offsite"], primary.standby(wal_keep_size="1GB")
    new = lab.pmwal(primary, "new", slot="new", application_name="new")
    link = lab.proxy(primary)
    old = store_with_backups(
        primary, primary_conninfo=link.conninfo, retain_backups=1, log_level="debug"
    )
    new_id, old_id = new.wait_for_streaming()["store_id"], old.status()["store_id"]
    shared = finish_segment(old, primary)
    primary.commit("both")
    catch_up(new, primary)
    new.stop()
    link.cut()  # or a record of the background writer's could part the histories too soon
    standby.wait_for_replay(primary.flush_lsn())
    standby.promote().commit("promoted")
    new.configure(primary_conninfo=standby.conninfo).start().wait_for_streaming(timeline=2)
    latest = standby.segment_name(catch_up(new, standby), 2)
    for pmwal in (new.restart(**settings), old.restart(**settings)):
        wait_until_copied(pmwal)
    new.stop()

    # One store's copy stands in for the other's.
    host = BareHost(primary, remote)
    for path in remote.glob(f"{new_id}/wal/{shared}*"):
        damage(path)
    host.run("archive-get", "--offsite-store", new_id, shared, lab.root / shared)
    assert (lab.root / shared).read_bytes() == old.get(shared)

    # The old primary runs on, and its retention passes all of the other's copy.
    silent = read_head(remote, new_id)
    wait_until(lambda: time.time() > silent["time"] + 1, "a later time")
    link.target_port = primary.port
    old.restart().wait_for_streaming()
    create_backup(old)
    wait_until_copied(old)
    assert parse_lsn(read_head(remote, old_id)["kept_lsn"]) >= parse_lsn(silent["end_lsn"])
    audit(old)
    assert list(remote.glob(f"heads/{new_id}.*"))
    assert "--offsite-store" in host.refusal()

    primary.commit("abandoned")
    last = finish_segment(old, primary)
    old.command("fence")
    wait_until_copied(old)
    wait_for_head(remote, old_id, fenced_timeline=1)
    old.stop()
    result = host.get(latest)
    assert result.returncode == 0 and "The later timeline counts" in result.stderr

    # Without its index, the old timeline must not seem to end at the promotion.
    for path in remote.glob(f"{old_id}/index/*"):
        path.unlink()
    assert [host.get(name).returncode for name in (last, latest)] == [200, 0]
    refusal = host.refusal("--timeline", "1")
    assert "gap" in refusal and "archive-push" not in refusal


def test_the_copy_follows_a_restore_to_before_its_oldest_backup(lab, primary):
    settings = offsite_settings(lab)
    remote, pmwal = settings["offsite"], store_with_backups(primary)
    older = create_backup(pmwal)
    point = primary.value("SELECT pg_create_restore_point('point')")
    primary.write_wal(2 * MIB)
    create_backup(pmwal)
    store_id = wait_until_copied(pmwal.restart(offsite_retain_backups=1, **settings))["store_id"]
    wait_until(
        lambda: parse_lsn(read_head(remote, store_id)["kept_lsn"]) > parse_lsn(point), "retention"
    )
    primary.stop()
    server = lab.empty_postgres("restored", primary)
    pmwal.command("restore", "--to", server.data, "--bindir", primary.bindir, "--lsn", point)

    path, pmwal.env["PATH"] = pmwal.env["PATH"], str(lab.directory("no programs"))
    pmwal.restart(primary_conninfo=server.start().conninfo).wait_for_streaming(timeline=2)
    server.commit("new")
    catch_up(pmwal, server)
    assert pmwal.status()["offsite"]["lag_bytes"] > 0
    pmwal.env["PATH"] = path
    wait_until_copied(pmwal.restart())
    wait_until(lambda: len(read_head(remote, store_id)["backups"]) == 2, "the older backup")
    head = read_head(remote, store_id)
    assert head["timeline"] == 2 and head["backups"][0]["id"] == older["id"]
    assert primary.segment_name(parse_lsn(older["start_lsn"])) in read_files(remote, head)

    # The daemon followed the new timeline, so a restore need not ask which one counts.
    pmwal.stop()
    restored, result = BareHost(primary, remote).restore()
    assert "--timeline 1 restores that" in result.stderr and restored.start().notes() == ["new"]


@pytest.mark.skipif(not system.can_mount(), reason="needs the right to mount")
def test_the_copy_follows_a_set_aside_timeline_even_from_a_full_disk(lab, primary):
    volume = lab.small_volume("volume", 16)
    store = lab.pmwal(archive_dir=volume / "store", **offsite_settings(lab))
    remote, store_id = store.settings["offsite"], store.status()["store_id"]
    store.push(primary.wal_file(primary.switch_wal()))
    rival = primary.standby("rehearsal", wal_keep_size="1GB").promote()
    store.push(rival.wal_file("00000002.history"))
    store.push(rival.wal_file(rival.switch_wal()))
    primary.write_wal(2 * MIB)
    last = primary.switch_wal()
    store.push(primary.wal_file(last))
    wait_for_head(remote, store_id, timeline=2)

    store.stop()
    store.command("set-aside", 2)
    fill(volume)
    store.start()
    files = read_files(remote, wait_for_head(remote, store_id, timeline=1))
    assert last in files and not any(name.startswith("00000002") for name in files)


def test_a_shorter_timeline_replaces_the_set_aside_one_of_its_number(lab, primary):
    store, outage = lab.pmwal(start=False, **offsite_settings(lab)), lab.root / "outage"
    wrap_rclone(store, f'[ -e "{outage}" ] && exit 1')
    remote, store_id = store.settings["offsite"], store.start().status()["store_id"]
    store.push(primary.wal_file(primary.switch_wal()))
    rival = primary.standby("rehearsal", wal_keep_size="1GB").promote()
    rival.write_wal(8 * MIB)
    store.push(rival.wal_file("00000002.history"))
    store.push(rival.wal_file(rival.switch_wal()))
    primary.write_wal(MIB)
    store.push(primary.wal_file(primary.switch_wal()))
    wait_for_head(remote, store_id, timeline=2)

    store.stop()
    store.command("set-aside", 2)
    heir = primary.standby("heir", wal_keep_size="1GB").promote()
    last = heir.switch_wal()
    outage.touch()
    store.start().push(heir.wal_file("00000002.history"))
    store.push(heir.wal_file(last))
    outage.unlink()
    wait_until(lambda: max(read_files(remote, read_head(remote, store_id))) == last, "the copy")


def test_a_head_that_slips_out_under_another_key_begins_no_second_copy(lab, primary):
    def config(name):
        key = system.run(["rclone", "obscure", "-"], stdin=name, env=lab.env).stdout
        return lab.file(name, f"[vault]\ntype = crypt\nremote = {below}\npassword = {key}\n")

    below = lab.directory("below")
    good, wrong = config("good"), lab.root / "wrong"
    settings = {"offsite": "vault:main", "rclone_config": good, "offsite_interval": "200ms"}
    store = lab.pmwal(start=False, log_level="debug", **settings)
    # The file changes after the daemon has looked at it, and before rclone does.
    change = f'[ -e "{wrong}" ] && mv "{wrong}" "{good}"'
    wrap_rclone(store, f'case "$*" in *--copy-links*/heads\\ *) {change} ;; esac')
    store.start().push(primary.wal_file(primary.switch_wal()))
    store.wait_for_log("audited the off-site copy")
    config("another").replace(wrong)
    primary.commit("next")
    store.push(primary.wal_file(primary.switch_wal()))
    store.wait_for_problem("the copy in the remote .* cannot be decrypted")


def test_a_store_that_has_gone_back_mixes_no_wal_with_its_copys(lab, primary):
    primary.stop()
    twin = primary.copy("twin").start()
    primary.start()
    store = lab.pmwal(**offsite_settings(lab))
    remote, store_id = store.settings["offsite"], store.status()["store_id"]

    def push(server):
        server.commit(server.name)
        name = server.switch_wal()
        store.push(server.wal_file(name))
        return name

    def digests(last):
        end = segment_start(last) + MIB
        wait_until(lambda: parse_lsn(read_head(remote, store_id)["end_lsn"]) == end, "the copy")
        files = read_files(remote, wait_for_head(remote, store_id))
        return {file["digest"] for file in files.values()}

    old = digests([push(primary), push(primary)][-1])
    store.stop()
    for path in [*store.directory.glob("0*"), store.directory / "pmwal" / "catalog"]:
        path.unlink()
    store.start()
    push(twin)
    store.wait_for_problem("the off-site copy of this store ends at")
    assert {
        file["digest"] for file in read_files(remote, read_head(remote, store_id)).values()
    } == old
    new = digests([push(twin), push(twin)][-1])
    assert len(new) == 3 and not new & old


def test_a_tail_stays_at_home_and_copies_of_a_store_notice_each_other(lab):
    def copy_of(pmwal):
        copy = lab.pmwal(name="copy", start=False)
        system.run(["cp", "-a", pmwal.directory, copy.directory])
        return copy.configure(**pmwal.settings | {"archive_dir": copy.directory})

    pmwal = old_store(lab, "v1-tail").configure(offsite_interval="100ms", log_level="debug")
    status, remote = pmwal.status(), lab.root / "remote"
    store_id = status["store_id"]
    pmwal.start().wait_for_log("audited the off-site copy")
    assert read_head(remote, store_id)["end_lsn"] == status["flushed_lsn"] != status["durable_lsn"]
    pmwal.stop()
    stale = copy_of(pmwal)
    pmwal.command("fence")
    pmwal.start()
    wait_for_head(remote, store_id, fenced_timeline=1, end_lsn=status["durable_lsn"])
    wait_until(lambda: len(read_head(remote, store_id)["files"]) == 1, "the finished segment")
    head = wait_for_head(remote, store_id)
    pmwal.stop()

    stale.start().wait_for_problem("the off-site copy of this store ends at")
    stale.stop()
    assert read_head(remote, store_id) == head

    # Each writes the next head. The first one's audits fail until then, and so are repeated soon.
    twin, flag = copy_of(pmwal), lab.file("no audits", "")
    wrap_rclone(pmwal, f'case "$*" in lsf*{store_id}*) [ -e "{flag}" ] && exit 1 ;; esac')
    pmwal.start().wait_for_problem("could not list")
    twin.start().wait_for_log("audited the off-site copy")
    pmwal.command("unfence")
    wait_for_head(remote, store_id, sequence=head["sequence"] + 1, fenced_timeline=0)
    twin.command("fence", "--timeline", "2")
    wait_for_head(remote, store_id, sequence=head["sequence"] + 1, fenced_timeline=2)
    # An audit that is under way may have read the earlier head, and must still fail.
    audits = pmwal.log.count("audited the off-site copy")
    wait_until(lambda: pmwal.log.count("audited the off-site copy") > audits, "its end")
    flag.unlink()
    pmwal.wait_for_problem("another daemon writes")


def test_an_unmounted_remote_and_an_unreadable_segment_shorten_no_copy_in_silence(lab, primary):
    pmwal = lab.pmwal(**offsite_settings(lab))
    remote, store_id = pmwal.settings["offsite"], pmwal.status()["store_id"]

    def push():
        name = primary.switch_wal()
        pmwal.push(primary.wal_file(name))
        return name

    def files_after_a_start():
        pmwal.start()
        push()
        wait_until_copied(pmwal)
        pmwal.stop()
        return read_files(remote, read_head(remote, store_id))

    pruned, kept = push(), push()
    wait_until(lambda: pmwal.command("archive-cleanup", kept) and not pmwal.archived(pruned), "it")
    pmwal.stop()
    remote.rename(lab.root / "unmounted")
    system.make_directory(remote)
    assert pruned not in files_after_a_start()
    shutil.rmtree(remote)
    (lab.root / "unmounted").rename(remote)
    assert pruned in files_after_a_start()

    pmwal.restart(offsite=None)
    last, complete_until = push(), read_head(remote, store_id)["end_time"]
    damage(pmwal.archived(last))
    wait_until(lambda: time.time() > complete_until + 1, "a later time")
    pmwal.restart(offsite=remote).wait_for_problem(f'could not send "{last}"')
    assert read_head(remote, store_id)["end_time"] == complete_until
    assert "had WAL up to" in BareHost(primary, remote).run("list").stderr


@pytest.mark.skipif(not system.can_mount(), reason="needs the right to mount")
def test_a_full_remote_makes_room_by_its_retention(lab, primary):
    volume = lab.small_volume("volume", 48)
    pmwal = store_with_backups(primary)
    ids = [create_backup(pmwal)["id"] for _ in range(2)]
    pmwal.restart(**offsite_settings(lab) | {"offsite": volume})
    store_id = wait_until_copied(pmwal)["store_id"]
    pmwal.stop()
    ballast = fill(volume)
    os.truncate(ballast, ballast.stat().st_size - 64 * 1024)  # for a head
    noise = "SELECT decode(string_agg(md5(n::text), ''), 'hex') FROM generate_series(1, 20000) n"
    pmwal.start().wait_for_streaming()
    primary.sql(f"SELECT pg_logical_emit_message(true, 'noise', ({noise}))")
    pmwal.wait_for_problem("there is no room")

    pmwal.configure(offsite_retain_backups=1).process.send_signal(signal.SIGHUP)
    primary.kill()
    pmwal.wait_for_state("connecting")
    wait_until_copied(pmwal)
    wait_for_head(volume, store_id)
    pmwal.stop()
    assert [backup["id"] for backup in read_head(volume, store_id)["backups"]] == ids[1:]
    assert BareHost(primary, volume).report("verify")["whole"]


@pytest.mark.parametrize("line", [f"password {SECRET}", f"remote = :none,key='a {SECRET}':b"])
def test_a_mistake_in_rclones_file_shows_no_secret(lab, line):
    config = lab.file("rclone.conf", f"[vault]\ntype = crypt\npassword = {'A' * 30}\n{line}\n")
    source = ["--offsite", "vault:main", "--rclone-config", config]
    result = lab.pmwal(start=False).run("list", *source, check=False)
    assert result.returncode == 1 and "could not read from" in result.stderr
    assert SECRET not in result.stderr
