"""The off-site copy restores by itself, and never passes trouble off as the end of WAL."""

import contextlib
import json
import re
import shutil

import pytest

from harness import system, wait_until
from harness.backups import backup_ids, create_backup, store_with_backups
from harness.bare_host import BareHost, lose_site
from harness.checks import finish_segment, flip_bit
from harness.manual import code_blocks
from harness.offsite import read_head, wait_for_head, wait_until_copied, wrap_rclone


@pytest.fixture
def remote(lab):
    return lab.directory("remote")


def copying(primary, remote, **settings):
    return store_with_backups(primary, offsite=remote, offsite_interval="200ms", **settings)


def three_commits(primary, pmwal):
    """Two in a finished segment each, and one in the open segment. Returns the segments' names."""
    names = []
    for note in "12":
        primary.commit(note)
        names.append(finish_segment(pmwal, primary))
    primary.commit("3")
    wait_until_copied(pmwal)
    return [*names, primary.segment_name(primary.flush_lsn())]


def lose_idle_site(primary, pmwal):
    """A daemon that is killed in the middle of a round may leave half a head."""
    primary.kill()
    pmwal.wait_for_state("connecting")
    wait_for_head(pmwal.settings["offsite"], wait_until_copied(pmwal)["store_id"])
    lose_site(primary, pmwal)


def damage(path):
    path.write_bytes(flip_bit(path.read_bytes(), path.stat().st_size // 2))


@contextlib.contextmanager
def without(paths):
    paths = list(paths)
    assert paths
    for path in paths:
        path.rename(f"{path}~")
    yield
    for path in paths:
        shutil.move(f"{path}~", path)


@pytest.mark.smoke
def test_a_bare_host_restores_the_open_segment_too(lab, primary, remote):
    pmwal = copying(primary, remote)
    backup = create_backup(pmwal)
    by_hand = primary.base_backup()
    three_commits(primary, pmwal)
    lose_idle_site(primary, pmwal)
    before = sorted(remote.rglob("*"))
    host = BareHost(primary, remote)

    server, result = host.restore()
    assert "complete up to 20" in result.stdout and "Nothing was fenced" in result.stdout
    assert "acknowledged" not in result.stdout and not result.stderr
    assert server.start().notes() == ["1", "2", "3"]

    [listed] = host.report("backup list")["backups"]
    assert listed["id"] == backup["id"] and listed["path"].startswith(str(remote))
    inventory = host.report("list")
    assert not inventory["gaps"] and inventory["restorable"][0]["open"]
    assert host.report("verify")["whole"]
    last = host.report("find", "--bindir", primary.bindir)["commits"][-1]
    assert host.restored_notes("--copy", "--before-xid", last["xid"]) == ["1", "2"]
    rehearsal = host.report("restore", "--rehearse", "--bindir", primary.bindir)
    assert rehearsal["status"] == "ok" and rehearsal["offsite_end_time"]
    assert by_hand.restore(host.restore_command()).notes() == ["1", "2", "3"]
    assert sorted(remote.rglob("*")) == before


def test_the_manual_restores_with_standard_tools_alone(lab, primary, remote):
    pmwal = copying(primary, remote, compression="lz4")
    create_backup(pmwal)
    three_commits(primary, pmwal)
    lose_idle_site(primary, pmwal)

    server = lab.empty_postgres("restored", primary)
    env = lab.env | {"REMOTE": str(remote), "PGDATA": str(server.data)}
    show, *steps = code_blocks("offsite-restore.md", "With rclone and standard tools alone")
    env["STORE"] = system.run(["sh", "-euc", show], env=env).stdout.split()[0]
    result = system.run(["sh", "-euc", "".join(steps)], env=env, cwd=lab.directory("by hand"))
    assert "cannot read" not in result.stdout
    assert server.configure(hot_standby=False).start().notes() == ["1", "2", "3"]


def test_absent_is_never_guessed(lab, primary, remote):
    pmwal = copying(primary, remote)
    create_backup(pmwal)
    first, second, last = three_commits(primary, pmwal)
    beyond = primary.segment_name(primary.flush_lsn() + primary.segment_size)
    lose_idle_site(primary, pmwal)
    host = BareHost(primary, remote)

    def stops(name, cause, where=host):
        result = where.get(name)
        assert result.returncode == 200 and cause in result.stderr, result.stderr
        assert "archive-push" not in result.stderr

    assert [host.get(name).returncode for name in (last, beyond, "00000002.history")] == [0, 1, 1]
    # Heads, index and file. Nothing is fetched ahead, since that would outlive the downloads.
    counted, runs = BareHost(primary, remote), lab.root / "runs"
    wrap_rclone(counted.pmwal, f'echo "$1" >>"{runs}"')
    counted.run("archive-get", first, lab.root / "RECOVERYXLOG")
    assert runs.read_text().split() == ["copy"] * 3

    stops(beyond, "no off-site copy", BareHost(primary, remote / "elsewhere"))
    stops(beyond, "does not define it", BareHost(primary, "unknown:main", lab.file("empty", "")))
    stops(beyond, "No such file", BareHost(primary, "vault:main", lab.root / "absent.conf"))
    stops(beyond, "REMOTE:PATH", BareHost(primary, "relative"))
    assert "--fence" in host.restore("--fence", check=False)[1].stderr

    with without(remote.glob(f"*/wal/{last}*")):
        stops(last, "is missing")
        assert "is missing" in host.refusal()
    with without(remote.glob("heads/*")):
        stops(beyond, "has no head")
    with without(remote.glob("*/index/*")):
        stops(second, "is missing")
    with without(remote.glob("*/backups/*/base.tar*")):
        [finding] = host.report("verify", check=False)["findings"]
        assert finding["fault"] == "missing" and "base.tar" in finding["file"]

    # The hint is a way on.
    for path in remote.glob(f"*/wal/{second}*"):
        damage(path)
    stops(second, "has been changed")
    assert [finding["file"] for finding in host.report("verify", check=False)["findings"]] == [
        second
    ]
    refusal = host.refusal()
    assert "archive-push" not in refusal
    assert host.restored_notes("--lsn", re.search(r"--lsn (\S+)\.", refusal)[1]) == ["1"]

    heads = sorted(remote.glob("heads/*"))
    damage(heads[0])
    assert "checksum" in host.run("list").stderr
    damage(heads[1])
    stops(beyond, "checksum")


def test_several_stores_make_one_history_or_none(lab, primary, remote):
    first = copying(primary, remote)
    create_backup(first)
    primary.commit("both")
    wait_until_copied(first)
    host = BareHost(primary, remote)

    # The old store runs on beyond the point to which the cluster is then restored.
    point = primary.value("SELECT pg_create_restore_point('point')")
    primary.commit("old")
    wait_until_copied(first)
    first.stop()
    promoted, _ = host.restore("--lsn", point)
    second = copying(promoted.start(), remote, name="second")
    promoted.commit("new")
    wait_until_copied(second)
    new_id = second.status()["store_id"]
    lose_idle_site(promoted, second)
    server, result = host.restore()
    assert "The later timeline counts" in result.stderr
    assert server.start().notes() == ["both", "new"] and server.timeline() == 3
    with without(remote.glob(f"heads/{new_id}*")):
        assert f"{new_id} has no head" in host.run("list").stderr
        assert not host.report("verify", check=False)["whole"]

    # Both sides have written since they parted, so neither is known to be the true one.
    [head] = {path.read_text().splitlines()[1] for path in remote.glob(f"heads/{new_id}.1*")}
    promotion = max(file["time"] for file in json.loads(head)["files"])
    first.start().wait_for_streaming()
    wait_until(lambda: primary.value("SELECT extract(epoch FROM now())") > promotion + 1, "later")
    primary.commit("old again")
    wait_until_copied(first)
    old_id = first.status()["store_id"]
    first.restart().wait_for_problem(f"{old_id}.* has WAL that .*{new_id}.* leaves out")
    first.stop()
    refusal = host.refusal()
    assert old_id in refusal and new_id in refusal and "--offsite-store" in refusal
    assert host.restored_notes("--offsite-store", old_id[:8]) == ["both", "old", "old again"]

    # The alarm ends with its cause, and does not wait for the next audit.
    first.start().wait_for_problem("leaves out")
    first.command("fence")
    first.wait_for_status(lambda status: "leaves out" not in str(status["problems"]), "calm")


def test_a_store_that_was_rolled_back_does_not_win_by_its_length(lab, primary, remote):
    primary.stop()
    twin = primary.copy("twin").start()
    primary.start()
    stores = []
    for server, place in ((primary, remote), (twin, lab.directory("other"))):
        stores.append(copying(server, place, name=f"store-of-{server.name}"))
        server.commit(server.name * (1 + 100 * (server is twin)))
        wait_until_copied(stores[-1])
        stores[-1].stop()
    store_id = stores[0].configure(primary_conninfo=twin.conninfo).start().status()["store_id"]
    wait_until(lambda: read_head(remote, store_id)["met_diverged"], "the divergence in the head")
    stores[0].stop()
    assert "met a primary with other WAL" in BareHost(primary, remote).run("list").stderr
    system.run(["cp", "-r", f"{lab.root}/other/.", remote])
    result = BareHost(primary, remote).run("list", check=False)
    assert result.returncode == 1 and "leaves out" in result.stderr


def test_a_store_reads_through_for_what_it_has_pruned(lab, primary, remote):
    pmwal = copying(primary, remote, offsite_retain_backups=2)
    old = create_backup(pmwal)
    primary.commit("early")
    primary.sql("SELECT pg_create_restore_point('early')")
    pruned = finish_segment(pmwal, primary)
    content = pmwal.get(pruned)
    primary.commit("late")
    wait_until_copied(pmwal)
    new = create_backup(pmwal)
    wait_until_copied(pmwal)
    pmwal.restart(retain_backups=1).wait_for_streaming()
    pmwal.command("archive-cleanup")
    wait_until(lambda: not pmwal.archived(pruned), "pruning")

    def restore(*flags):
        server = lab.empty_postgres("restored", primary)
        words = ["--copy", "--to", server.data, "--bindir", primary.bindir, *flags]
        return server, pmwal.command("restore", *words)

    assert pmwal.get(pruned) == content
    assert backup_ids(pmwal) == [old["id"], new["id"]]
    ranges = json.loads(pmwal.command("list", "--json").stdout)["ranges"]
    assert [each["offsite"] for each in ranges] == [True, False]
    assert ranges[0]["to_lsn"] == ranges[1]["from_lsn"]
    assert restore("--name", "early")[0].start().notes() == ["early"]

    # With the daemon down too. A remote that has gone does not stop what needs only the store.
    pmwal.stop()
    assert pmwal.get(pruned) == content
    in_neither = pmwal.try_get(primary.segment_name(1))
    assert in_neither.returncode == 200 and "gap in the store" in in_neither.stderr
    remote.rename(lab.root / "gone")
    assert pmwal.try_get(pruned).returncode == 200
    server, result = restore()
    assert "without the off-site copy" in result.stderr
    assert server.start().notes() == ["early", "late"]
