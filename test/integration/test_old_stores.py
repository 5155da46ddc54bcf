"""A store that any released format wrote opens whole. The scripts in test/fixtures made these."""

import hashlib
import json
import shutil
import struct
import tarfile
from pathlib import Path

import pytest

from fixtures import full_store
from fixtures.full_store import FORWARDED, HERE, KINDS, STREAMED, read_catalog, read_control
from harness import MIB, free_port, system, wait_until
from harness.backups import list_backups
from harness.checks import assert_waits, skip_gap
from harness.ring import FakeNvdimm
from harness.wal import format_lsn, parse_lsn, segment_name
from harness.wire import Wire


def unpack(lab, name, directory="."):
    """Puts that directory of the fixture in lab.root, and returns what the fixture expects."""
    with tarfile.open(system.REPOSITORY / f"test/fixtures/store-{name}.tar.xz") as archive:
        for member in archive:
            if Path(member.name).is_relative_to(directory):
                path = Path(member.name).relative_to(directory)
                for parent in reversed(path.parents):
                    if not (lab.root / parent).exists():
                        lab.directory(parent)
                lab.file(path, archive.extractfile(member).read())
        return json.load(archive.extractfile("expected.json"))


def assert_whole(pmwal, expected):
    status = pmwal.status()
    assert int(status["system_id"]) == expected["system_id"]
    assert status["timeline"] == expected["timeline"]
    assert pmwal.lsn("durable") == expected["end"]
    for name, digest in expected["sha256"].items():
        assert hashlib.sha256(pmwal.get(name)).hexdigest() == digest, name
    pmwal.command("verify")
    assert "consumer" in pmwal.command("slot list").stdout
    assert "reader" in pmwal.command("user list").stdout


@pytest.mark.parametrize("version", [1])
def test_a_store_of_a_released_format_opens_whole(lab, version):
    expected = unpack(lab, f"v{version}")
    pmwal = lab.pmwal(start=False, ring_size="4MB")
    assert_whole(pmwal, expected)
    assert_whole(pmwal.start(), expected)
    assert pmwal.status()["problems"] == []


def test_a_store_with_an_unflushed_tail_opens_whole_and_keeps_the_tail_from_standbys(lab):
    expected = unpack(lab, "v1-tail")
    digests = expected.pop("sha256")
    pmwal = lab.pmwal(start=False, ring_size="4MB")
    for _ in ("stopped", "running"):
        assert expected.items() <= pmwal.status().items()
        assert_serves(pmwal, digests)
        pmwal.command("verify")
        pmwal.restart()
    assert Wire(pmwal).login().row("IDENTIFY_SYSTEM")[2] == expected["flushed_lsn"]
    assert not any(map(pmwal.archived, digests))


def test_the_records_of_backups_and_rehearsals_read_as_they_were_written(lab):
    unpack(lab, "v1")
    expected = unpack(lab, "v1-backups")
    pmwal = lab.pmwal(start=False, ring_size="4MB")
    for listed, written in zip(list_backups(pmwal), expected["backups"], strict=True):
        assert written.items() <= listed.items()
    assert expected["rehearsal"].items() <= pmwal.status()["backups"]["last_rehearsal"].items()


# The stores of make_full_store.py, which use every stored field


def open_full(lab, which):
    """Returns the store, with the settings of its last daemon, and what is expected of it."""
    expected = unpack(lab, "v1-full", which)
    retain_time = full_store.RETAIN_TIME if which == "retired" else None
    return full_store.new_pmwal(lab, retain_time=retain_time), expected


def assert_serves(pmwal, digests):
    for name, digest in digests.items():
        assert hashlib.sha256(pmwal.get(name)).hexdigest() == digest, name


def assert_refuses(pmwal, name, *reasons):
    refusal = pmwal.try_get(name)
    assert refusal.returncode == 200, name
    assert all(reason in refusal.stderr for reason in reasons), refusal.stderr


def assert_shows_everything(pmwal, expected):
    status = pmwal.status()
    assert int(status["system_id"]) == expected["system_id"]
    assert (status["timeline"], status["fenced_timeline"]) == (4, 4)
    assert parse_lsn(status["durable_lsn"]) == expected["end"]
    assert status["ring_paths"] == [f"{HERE}/ring", f"{HERE}/mirror"]
    assert status["end_in_doubt"]
    slots = {slot["name"]: parse_lsn(slot["restart_lsn"]) for slot in status["slots"]}
    assert slots == {"consumer": 0, "reserved": expected["slot_lsn"]}
    users = [line.split() for line in pmwal.command("user list").stdout.splitlines()[1:]]
    assert sorted(users) == [["operator", "admin"], ["reader", "read"]]

    # The release counted provisional files into the newest range, so only its start is compared.
    listed, released = json.loads(pmwal.command("list", "--json").stdout), expected["list"]
    *older, newest = released["ranges"]
    older.append({key: newest[key] for key in ("timeline", "from_lsn", "first_file")})
    for key, rows in {"timelines": released["timelines"], "ranges": older}.items():
        for ours, theirs in zip(listed[key], rows, strict=True):
            assert theirs.items() <= ours.items()
    (accepted,) = (gap for gap in listed["gaps"] if gap["accepted"])
    assert [accepted["first_file"], accepted["last_file"]] == expected["gap"]

    assert_serves(pmwal, expected["sha256"])
    for name in expected["gap"]:
        assert_refuses(pmwal, name, "gap")
    for timeline, start, end in expected["lost_ranges"]:
        name = segment_name(start, timeline, MIB)
        assert_refuses(pmwal, name, "damaged", format_lsn(start), format_lsn(end))
    assert_refuses(pmwal, segment_name(expected["end"], 4, MIB), "unsafe shutdown")


def test_the_full_store_has_every_control_field_set(lab):
    pmwal, expected = open_full(lab, "retired")
    control = read_control(pmwal.directory)
    for field, value in control.items():
        assert value and (not isinstance(value, list) or all(value)), field
    assert control["server_version"] == expected["server_version"]
    assert (control["generation"], control["ring_copies"]) == (2, 2)
    assert control["former_end"][:2] == [1, expected["former_end"]]
    assert control["lost_ranges"] == expected["lost_ranges"]


def test_the_full_store_has_every_kind_of_catalog_entry(lab):
    pmwal, _ = open_full(lab, "active")
    catalog = read_catalog(pmwal.directory)
    assert {name[0] for name in catalog} == set(KINDS.values())
    segments = {entry[:2] for name, entry in catalog.items() if name[0] == "segment"}
    assert segments == {(0, 0), (0, STREAMED), (1, STREAMED | FORWARDED)}  # codec and flags


@pytest.mark.parametrize("which, state", [("active", "connecting"), ("retired", "retired")])
def test_the_full_store_opens_whole_and_a_daemon_keeps_every_field(lab, which, state):
    pmwal, expected = open_full(lab, which)
    control, catalog = read_control(pmwal.directory), read_catalog(pmwal.directory)
    tables = [pmwal.directory / "pmwal" / name for name in ("slots", "users", "redirect")]
    contents = [path.read_bytes() for path in tables + pmwal.set_aside()]
    assert_shows_everything(pmwal, expected)

    pmwal.start().wait_for_state(state)
    assert_shows_everything(pmwal, expected)
    assert Wire(pmwal).login().row("SHOW server_version_num") == [str(expected["server_version"])]
    pmwal.command("fence", "--timeline", "5", check=False)  # so that it writes the control file
    pmwal.stop()
    assert read_control(pmwal.directory) == control | {"fenced_timeline": 5}
    assert read_catalog(pmwal.directory) == catalog
    assert [path.read_bytes() for path in tables + pmwal.set_aside()] == contents


@pytest.mark.parametrize("running", [False, True])
def test_every_command_reports_the_same_losses(lab, running):
    pmwal, expected = open_full(lab, "active")
    if running:
        pmwal.start()
    status = pmwal.status()
    losses = [loss for loss in status["losses"] if not loss["accepted"]]
    assert [loss["kind"] for loss in losses] == ["lost_range", "lost_range", "end_in_doubt"]
    messages = [loss["message"] for loss in losses]
    verified = json.loads(pmwal.command("verify", "--json", check=False).stdout)
    assert [finding["message"] for finding in verified["findings"]] == messages
    refusals = "".join(pmwal.try_get(name).stderr for name in expected["sha256_after_skip_gap"])
    assert all(message in refusals for message in messages)
    checked = pmwal.command("check", "--json", check=False)
    assert checked.returncode == 2
    for message in messages[:2]:
        assert message in checked.stdout
        assert any(message in problem for problem in status["problems"])


def test_its_losses_can_be_given_up_and_it_then_verifies(lab):
    pmwal, expected = open_full(lab, "active")
    for kind in ("end_in_doubt", "earlier_timeline", "earlier_timeline"):
        skip_gap(pmwal, kind)
    assert pmwal.command("skip-gap", check=False).returncode == 1
    assert_serves(pmwal, expected["sha256"] | expected["sha256_after_skip_gap"])
    pmwal.command("verify")


@pytest.mark.parametrize("lost", ["ring", "mirror"])
def test_either_of_its_rings_is_found_without_the_settings(lab, lost):
    pmwal, expected = open_full(lab, "active")
    (lab.root / lost).unlink()
    status = pmwal.run("status", "-D", pmwal.directory, "--json", check=False)
    assert parse_lsn(json.loads(status.stdout)["durable_lsn"]) == expected["end"]


def test_its_shutdown_counts_are_compared_with_the_devices(lab):
    pmwal, _ = open_full(lab, "active")
    full_store.use_fake_nvdimms(pmwal)
    ring, mirror = FakeNvdimm(lab.root / "ring"), FakeNvdimm(lab.root / "mirror")
    ring.set(shutdowns=8)
    mirror.set(shutdowns=21)
    assert "as the end of WAL" in pmwal.command("skip-gap").stdout
    assert not pmwal.status()["end_in_doubt"]

    ring.set(shutdowns=9)
    mirror.set(shutdowns=22)
    assert pmwal.start().status()["end_in_doubt"]
    pmwal.wait_for_log("from 8 to 9")
    pmwal.wait_for_log("from 21 to 22")


@pytest.mark.parametrize("which, hold", [("active", "forwarded"), ("retired", "retain_time")])
def test_its_holds_bind_a_cleanup_without_the_settings(lab, which, hold):
    pmwal, expected = open_full(lab, which)
    name = segment_name(expected["slot_lsn"], 4, MIB)
    result = pmwal.run("archive-cleanup", "-D", pmwal.directory, "--dry-run", name)
    removable = expected["forwarded"] if which == "active" else []
    assert result.stdout.split() == [f"{forwarded}.zst" for forwarded in removable]
    assert hold in result.stderr


def test_forwarding_goes_on_after_its_forwarded_file(lab):
    pmwal, expected = open_full(lab, "active")
    journal = lab.file("forwarded", "")
    pmwal.configure(forward_command=f"echo %f >>{journal}").start()
    wait_until(lambda: segment_name(expected["slot_lsn"], 4, MIB) in journal.read_text(), "all")
    forwarded = journal.read_text().split()
    assert segment_name(expected["former_end"], 1, MIB) in forwarded
    assert not set(expected["forwarded"]) & set(forwarded)


def test_its_accounts_can_log_in(lab):
    pmwal, _ = open_full(lab, "active")
    pmwal.configure(listen_addresses="127.0.0.1", port=free_port()).start()

    def list_users(user, password):
        server = f"host=127.0.0.1 port={pmwal.port} user={user} password='{password}'"
        return pmwal.run("user", "list", "--server", server, check=False)

    assert "reader" in list_users("operator", full_store.PASSWORD).stdout
    assert "authentication failed" in list_users("operator", "wrong").stderr
    assert "admin" in list_users("reader", full_store.PASSWORD).stderr


def server_of_its_cluster(lab, pmwal, expected):
    """On the store's timeline, but so far ahead that it has no WAL to compare with the store's."""
    server = lab.postgres(start=False, unix_socket_directories=lab.root)
    with (server.data / "global" / "pg_control").open("r+b") as control:
        control.write(struct.pack("<Q", expected["system_id"]))
    first = segment_name(expected["end"] + 100 * MIB, 4, MIB)
    server.tool("pg_resetwal", "--force", "--next-wal-file", first, server.data)
    for history in pmwal.directory.glob("*.history"):
        system.give_away(Path(shutil.copy(history, server.wal_file(history.name))))
    return server.configure(synchronous_standby_names="pmwal").start()


def test_its_redirect_its_fence_and_its_divergence_still_hold(lab):
    pmwal, expected = open_full(lab, "active")
    diverged = read_control(pmwal.directory)["diverged"]
    server = server_of_its_cluster(lab, pmwal, expected)
    full_store.put_at("promoted", server)  # and not where primary_conninfo says
    commit = server.begin_commit()

    assert "was promoted" in " ".join(pmwal.start().wait_for_state("fenced")["warnings"])
    pmwal.command("unfence")
    assert diverged in " ".join(pmwal.wait_for_state("refused")["problems"])
    assert_waits(commit)


def test_a_retired_store_stays_closed(lab):
    pmwal, expected = open_full(lab, "retired")
    history = lab.file("00000005.history", f"4\t{format_lsn(expected['end'])}\tpromoted\n")
    refusal = pmwal.start().push(history, check=False)
    assert refusal.returncode == 1 and "retired" in refusal.stderr


def test_a_resized_store_ends_where_its_stream_did_and_not_at_a_pushed_file(lab):
    pmwal, expected = open_full(lab, "resized")
    end = expected["resized_end"]
    pushed = json.loads(pmwal.command("list", "--json").stdout)["ranges"][-1]
    assert parse_lsn(pushed["from_lsn"]) > end
    assert f"{format_lsn(end)}, on timeline 1" in pmwal.command("fence").stdout
    assert f"{format_lsn(end)}, on timeline 1" in pmwal.start().command("fence").stdout


def test_the_reason_for_a_failed_start_is_still_read(lab):
    pmwal = lab.pmwal()
    pmwal.stop()
    fixture = system.REPOSITORY / "test/fixtures/refusal-v1"
    system.write_file(pmwal.directory / "pmwal" / "refusal", fixture.read_bytes())
    (problem,) = pmwal.status()["problem_details"]
    assert problem["message"].endswith("ssl_key_file and ssl_ca_file need ssl_cert_file")
    assert problem["hint"] == "Set that too, or unset them."
