"""The daemon's off-site copy, read back with standard tools. test/offsite has a real S3 server."""

import hashlib
import json
import os
import signal
import subprocess

import pytest

from fixtures.make_offsite import old_store
from harness import MIB, parse_lsn, system, wait_until
from harness.backups import create_backup, store_with_backups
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


def reload(pmwal, **settings):
    pmwal.configure(**settings).process.send_signal(signal.SIGHUP)


def head_of(pmwal, remote=None):
    return read_head(remote or pmwal.settings["offsite"], pmwal.status()["store_id"])


def content(remote, head, file):
    def unpacked(path):
        if path.suffix != ".zst":
            return path.read_bytes()
        return subprocess.run(["zstd", "-dc", path], capture_output=True, check=True).stdout

    return b"".join(unpacked(remote / head["store_id"] / part["name"]) for part in file["parts"])


def assert_copied(pmwal, primary, remote=None):
    """The remote has the primary's very bytes, with no gap, up to what it has flushed."""
    end = catch_up(pmwal, primary)
    wait_until_copied(pmwal)
    remote = remote or pmwal.settings["offsite"]
    head = head_of(pmwal, remote)
    files = read_files(remote, head)
    names = sorted(name for name in files if name.startswith(f"{primary.timeline():08X}0"))
    position = segment_start(names[0])
    for name in (name for name in names if not name.endswith(".backup")):
        ours = content(remote, head, files[name])
        assert segment_start(name[:24]) == position
        assert ours == primary.wal_file(name[:24]).read_bytes()[: len(ours)], name
        position += len(ours)
    assert position == parse_lsn(head["end_lsn"]) >= end
    return files


def backup_ids(pmwal):
    """Those in the store itself. "backup list" has the remote's too."""
    return sorted(path.name for path in (pmwal.directory / "backups").iterdir())


def has_only_named_objects(remote, store_id):
    head = read_head(remote, store_id)
    parts = [part for file in read_files(remote, head).values() for part in file["parts"]]
    named = {remote / store_id / part["name"] for part in [*parts, *head["index"]]}
    return {*remote.glob("*/wal/*.zst"), *remote.glob("*/index/*.json")} <= named


def clean_up(pmwal, primary):
    result = pmwal.command("archive-cleanup", primary.segment_name(primary.flush_lsn()))
    return result.stdout + result.stderr


@pytest.mark.smoke
def test_wal_crosses_once_and_the_open_segment_with_it(lab, primary):
    pmwal = lab.synchronous_pmwal(primary, compression="zstd")
    whole = finish_segment(pmwal, primary)
    primary.write_wal(MIB // 2)
    assert "offsite" in pmwal.status() and pmwal.status()["offsite"] is None
    reload(pmwal, **offsite_settings(lab))
    pmwal.wait_for_status(lambda status: status["offsite"], "the new setting")
    remote, opened = pmwal.settings["offsite"], primary.segment_name(primary.flush_lsn())
    first = assert_copied(pmwal, primary)[f"{opened}.partial"]["parts"]
    primary.commit("a second piece")
    files = assert_copied(pmwal, primary)
    assert primary.segment_name(primary.flush_lsn()) == opened
    [part] = files[whole]["parts"]
    stored = remote / pmwal.status()["store_id"] / part["name"]
    assert stored.read_bytes() == pmwal.archived(whole).read_bytes()

    pmwal.restart()
    finish_segment(pmwal, primary)
    primary.write_wal(9 * MIB, 9 * MIB)  # longer than the ring
    parts = assert_copied(pmwal, primary)[opened]["parts"]
    assert len(parts) > len(first) and parts[: len(first)] == first
    findings = json.loads(pmwal.command("check", "--json", check=False).stdout)
    assert "is not encrypted" in str(findings) and "off-site copy trails by" in str(findings)

    # With nothing new, a daemon that starts and audits writes nothing.
    primary.stop()
    status = wait_until_copied(pmwal)
    finished = parse_lsn(status["durable_lsn"]) // MIB * MIB
    wait_until(lambda: pmwal.lsn("drained") >= finished, "the drain")
    pmwal.restart(log_level="debug").wait_for_log("audited the off-site copy")
    wait_until(
        lambda: audit(pmwal) or has_only_named_objects(remote, status["store_id"]),
        "the deletion of superseded objects",
    )
    before = {path: path.stat().st_mtime_ns for path in remote.rglob("*.*")}
    audit(pmwal)
    assert {path: path.stat().st_mtime_ns for path in remote.rglob("*.*")} == before
    assert pmwal.status()["offsite"]["lag_bytes"] == pmwal.status()["offsite"]["lag_seconds"] == 0


def test_a_slow_clusters_segment_stays_few_objects(lab, primary):
    """Uploads go through cp, as hundreds of runs of rclone would take long."""
    upload = 'mkdir -p "$5" && cd "$4" && exec xargs cp -L --parents -t "$5"'
    settings = offsite_settings(lab) | {"offsite_interval": "100ms"}
    pmwal = lab.pmwal(primary, start=False, **settings)
    wrap_rclone(pmwal, f'[ "$2" = --copy-links ] && {upload}')
    store_id = pmwal.start().wait_for_streaming()["store_id"]
    primary.switch_wal()
    opened, counts = primary.segment_name(primary.write_wal(MIB // 4)), [0]
    while len(counts) < 2 or counts[-1] >= counts[-2]:
        end = primary.write_wal(1)
        wait_until(
            lambda end=end: parse_lsn(read_head(settings["offsite"], store_id)["end_lsn"]) >= end,
            "a piece",
        )
        counts.append(len(read_head(settings["offsite"], store_id)["files"][-1]["parts"]))
        assert counts[-1] <= 128
    assert max(counts) > 100 and counts[-1] < 10
    assert f"{opened}.partial" in assert_copied(pmwal, primary)


def test_a_stop_sends_the_rest_for_a_while_and_a_kill_leaves_no_rclone(lab, primary):
    hang, pid = lab.root / "hang", lab.root / "pid"
    pmwal = lab.pmwal(primary, start=False, **offsite_settings(lab) | {"offsite_interval": "1h"})
    # It writes more than a pipe holds, so that the daemon is known to be waiting for it.
    script = f'head -c 2M /dev/zero && echo $$ >"{pid}" && exec sleep 600'
    wrap_rclone(pmwal, f'[ -e "{hang}" ] && {script}')
    store_id = pmwal.start().wait_for_streaming()["store_id"]
    wait_for_head(pmwal.settings["offsite"], store_id)
    primary.commit("last")
    end = catch_up(pmwal, primary)
    pmwal.stop()
    sent = parse_lsn(read_head(pmwal.settings["offsite"], store_id)["end_lsn"])
    assert sent >= end or "has not caught up in 5 s" in pmwal.log

    hang.touch()
    for finish in (pmwal.kill, pmwal.stop):
        pid.unlink(missing_ok=True)
        pmwal.start()
        rclone = int(wait_until(lambda: system.read_log(pid), "rclone"))
        assert os.sched_getscheduler(rclone) == os.SCHED_BATCH
        finish()
        wait_until(lambda rclone=rclone: not system.is_alive(rclone), "the end of rclone")
    assert "has not caught up in 5 s" in pmwal.log


def test_missing_and_changed_objects_are_named_and_sent_again(lab, primary):
    pmwal = lab.synchronous_pmwal(primary)
    pruned, deleted, changed = (finish_segment(pmwal, primary) for _ in range(3))
    pmwal.restart(log_level="debug", **offsite_settings(lab))
    files = assert_copied(pmwal, primary)
    remote, store_id = pmwal.settings["offsite"], pmwal.status()["store_id"]

    def path_of(name):
        return remote / store_id / files[name]["parts"][0]["name"]

    def mended(cause):
        pmwal.start().wait_for_log(cause)
        pmwal.wait_for_status(lambda status: not status["problems"], "a clean audit")
        assert_copied(pmwal, primary)
        pmwal.stop()

    pmwal.stop()
    path_of(deleted).unlink()
    mended(f'"wal/{deleted}.*" is missing')
    path_of(changed).write_bytes(flip_bit(path_of(changed).read_bytes(), 100))
    mended(f'"wal/{changed}.*" has been changed')
    for path in [*remote.glob("heads/*"), *remote.glob("*/index/*")]:
        path.unlink()
    mended('"index/.*" is missing')

    # With the daemon down, pruning goes by a record of what was sent, which may be behind.
    pmwal.start()
    wait_until(
        lambda: pmwal.command("archive-cleanup", deleted) and not pmwal.archived(pruned), "pruning"
    )
    pmwal.stop()
    path_of(pruned).unlink()
    pmwal.start().wait_for_problem(f"{pruned}.*is missing, and the store no longer has")
    assert pruned in read_files(remote, head_of(pmwal))


def test_the_remote_keeps_more_backups_than_the_store_and_outlives_it(lab, primary):
    settings = offsite_settings(lab) | {"log_level": "debug", "retain_backups": 1}
    remote = settings["offsite"]
    pmwal = store_with_backups(primary, offsite_retain_backups=2, **settings)
    store = remote / pmwal.status()["store_id"]
    backups = []
    for _ in range(3):
        backups.append(create_backup(pmwal))
        wait_until_copied(pmwal)
    ids = [backup["id"] for backup in backups]
    wait_until(lambda: backup_ids(pmwal) == ids[2:], "the store's retention")
    head = head_of(pmwal)
    assert [backup["id"] for backup in head["backups"]] == ids[1:]
    kept = primary.segment_name(parse_lsn(backups[1]["start_lsn"]))
    assert min(assert_copied(pmwal, primary)) == kept
    for file in backups[2]["files"]:
        sent = store / "backups" / ids[2] / file["name"]
        assert (
            sent.read_bytes() == (pmwal.directory / "backups" / ids[2] / file["name"]).read_bytes()
        )

    def oldest_object():
        return min(path.name for path in store.glob("wal/0*"))[:24]

    foreign = system.write_file(store / "wal" / "notes.txt", "not pmwal's")
    wait_until(lambda: audit(pmwal) or oldest_object() == kept, "the deletion of expired WAL")
    wait_until(lambda: not list(store.glob(f"backups/{ids[0]}/*")), "that of the backup")
    assert_copied(pmwal, primary)

    # A new daemon leaves the old copy alone until its own backups have outlived it.
    pmwal.stop()
    last = read_head(remote, store.name)
    wait_until(lambda: primary.value("SELECT extract(epoch FROM now())") > last["time"] + 1, "time")
    primary.wait_for("SELECT NOT active FROM pg_replication_slots WHERE slot_name = 'pmwal'")
    primary.sql("SELECT pg_drop_replication_slot('pmwal')")
    primary.require_standby("")
    primary.write_wal(2 * MIB)
    primary.sql("CHECKPOINT")
    heir = store_with_backups(primary, **settings)
    heir.wait_for_problem("has a gap from .* where an earlier store's WAL ends")
    assert read_head(remote, store.name) == last and oldest_object() == kept
    create_backup(heir)
    assert_copied(heir, primary)
    wait_until(lambda: audit(heir) or list(store.rglob("*.*")) == [foreign], "the old copy's end")
    assert not list(remote.glob(f"heads/{store.name}*"))
    heir.wait_for_status(lambda status: not status["problems"], "no problem")


def test_a_remote_is_shared_by_a_quorum_across_a_failover_but_not_with_another_cluster(
    lab, primary
):
    settings = offsite_settings(lab)
    standby = primary.standby(wal_keep_size="1GB")
    a, b = (lab.pmwal(primary, name, slot=name, application_name=name, **settings) for name in "ab")
    for pmwal in (a, b):
        pmwal.wait_for_streaming()
    primary.commit("old timeline")
    for pmwal in (a, b):
        assert_copied(pmwal, primary)
    standby.wait_for_replay(primary.flush_lsn())
    primary.stop()
    b.command("fence")
    wait_until(lambda: head_of(b)["fenced_timeline"] == 1, "the fence in the head")
    a.stop()
    standby.promote().commit("new timeline")
    a.configure(primary_conninfo=standby.conninfo).start().wait_for_streaming(timeline=2)
    files, head = assert_copied(a, standby), head_of(a)
    history = standby.wal_file("00000002.history").read_bytes()
    assert content(settings["offsite"], head, files["00000002.history"]) == history
    assert head["history"].split() == history.decode().split()[:2] and head_of(b)["timeline"] == 1

    other = lab.pmwal(lab.postgres("other", new_cluster=True), "other", **settings)
    other.wait_for_problem("belongs to another cluster")
    assert not list(settings["offsite"].rglob(other.status()["store_id"] + "*"))


def test_a_copy_of_the_first_format_is_read_and_continued(lab):
    pmwal = old_store(lab, "v1", "v1-offsite").configure(log_level="debug")
    expected = json.loads((lab.root / "expected.json").read_text())
    assert parse_lsn(pmwal.status()["offsite"]["lsn"]) == expected["end"]
    before = sorted((lab.root / "remote").rglob("wal/*"))
    pmwal.start().wait_for_log("audited the off-site copy")
    assert pmwal.status()["problems"] == []
    assert sorted((lab.root / "remote").rglob("wal/*")) == before

    source = ["--offsite", "old:remote", "--rclone-config", pmwal.settings["rclone_config"]]
    name = max(expected["sha256"], key=lambda name: (len(name), name))
    pmwal.run("verify", *source)
    pmwal.run("archive-get", *source, name, lab.root / name)
    assert hashlib.sha256((lab.root / name).read_bytes()).hexdigest() == expected["sha256"][name]


class WebDav:
    """A remote across a network, with a password, that needs nothing but rclone."""

    def __init__(self, lab):
        self.lab, port = lab, system.free_port()
        self.directory = lab.directory("served")
        self.proxy = lab.proxy(port)
        options = [f"--addr=127.0.0.1:{port}", "--user=pmwal", f"--pass={SECRET}"]
        lab.spawn("webdav", "rclone", "--config=", "serve", "webdav", *options, self.directory)
        wait_until(lambda: system.listens(port), "the server")
        self.port = port

    def config(self, secret=SECRET, password=SECRET):
        def obscured(text):
            return system.run(["rclone", "obscure", "-"], stdin=text, env=self.lab.env).stdout

        text = (
            f"[dav]\ntype = webdav\nurl = http://127.0.0.1:{self.proxy.port}\nuser = pmwal\n"
            f"pass = {obscured(secret)}\n"
            f"[vault]\ntype = crypt\nremote = dav:vault\npassword = {obscured(password)}\n"
        )
        return self.lab.file(f"rclone-{secret}-{password}.conf", text)


def test_each_failure_is_named_holds_pruning_and_ends_unaided(lab, primary):
    server = WebDav(lab)
    good = server.config()
    remote = {"offsite": "vault:main", "offsite_interval": "200ms"}
    pmwal = lab.synchronous_pmwal(primary, rclone_config=server.config(secret="wrong"), **remote)
    pmwal.wait_for_problem("access was refused")
    reload(pmwal, rclone_config=lab.file("empty.conf", ""))
    pmwal.wait_for_problem("configuration does not define it")
    reload(pmwal, rclone_config=good)
    assert wait_until_copied(pmwal)["offsite"]["encryption"] == "crypt"
    pmwal.wait_for_status(lambda status: not status["problems"], "no problem")

    # The link hangs in the middle of an upload, and is then cut.
    server.proxy.stall_before(b"PUT ")
    primary.commit("cut")
    wait_until(lambda: server.proxy.stalled, "an upload")
    unsent = finish_segment(pmwal, primary)
    finish_segment(pmwal, primary)
    primary.commit("while the link hangs")
    pmwal.wait_for_problem("trails by .* the link to the remote is slow")
    server.proxy.cut()
    server.proxy.resume()
    pmwal.wait_for_problem("it is out of reach")
    assert "not been sent off-site" in clean_up(pmwal, primary)
    pmwal.stop()
    assert pmwal.status()["offsite"]["lag_bytes"] > MIB
    assert "not been sent off-site" in clean_up(pmwal, primary) and pmwal.archived(unsent)
    pmwal.start().wait_for_problem("it is out of reach")
    server.proxy.target_port = server.port
    catch_up(pmwal, primary)
    wait_until_copied(pmwal)
    pmwal.wait_for_status(lambda status: not status["problems"], "no problem")
    wait_until(lambda: clean_up(pmwal, primary) and not pmwal.archived(unsent), "pruning")

    # rclone takes a changed file without a reload.
    primary.stop()
    finished = parse_lsn(wait_until_copied(pmwal)["durable_lsn"]) // MIB * MIB
    wait_until(lambda: pmwal.lsn("drained") >= finished, "the drain")
    pmwal.restart(log_level="debug").wait_for_log("audited the off-site copy")
    server.config(password="another").replace(good)
    primary.start().commit("under another key")
    pmwal.wait_for_problem("cannot be decrypted")
    assert len(list((server.directory / "vault").iterdir())) == 1

    # A new store cannot know whose the other objects are.
    pmwal.stop()
    heir = lab.pmwal(name="heir", rclone_config=good, **remote)
    heir.push(primary.wal_file(unsent))
    heir.wait_for_log("also has objects of another key")
    assert SECRET not in pmwal.log + str(pmwal.status())


@pytest.mark.skipif(not system.can_mount(), reason="needs the right to mount")
def test_a_full_remote_keeps_its_copy_and_the_store_its_unsent_backups(lab, primary):
    volume = lab.small_volume("volume", 32)
    pmwal = store_with_backups(
        primary, retain_backups=1, **offsite_settings(lab) | {"offsite": volume}
    )
    files = assert_copied(pmwal, primary)
    wait_for_head(volume, pmwal.status()["store_id"])
    filler = fill(volume)
    ids = [create_backup(pmwal)["id"] for _ in range(2)]
    pmwal.wait_for_problem("there is no room")
    assert backup_ids(pmwal) == ids and pmwal.status()["offsite"]["waiting_backups"] == 2
    assert set(files) <= set(read_files(volume, head_of(pmwal)))
    filler.unlink()
    assert_copied(pmwal, primary)
    assert [backup["id"] for backup in head_of(pmwal)["backups"]] == ids[1:]
    wait_until(lambda: backup_ids(pmwal) == ids[1:], "the store's retention")


@pytest.mark.parametrize("name", [f":s3,secret_access_key={SECRET}:b", f"s3,key={SECRET}:b", "dir"])
def test_a_remote_with_secrets_in_its_name_is_refused(lab, name):
    result = lab.pmwal(start=False, offsite=name).command("settings", check=False)
    assert result.returncode != 0 and "REMOTE:PATH" in result.stderr and SECRET not in result.stderr
