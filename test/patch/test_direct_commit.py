"""A running primary under direct commit: who sends, who waits, and who sees what."""

import os
import re
import signal
import socket
import struct
import time
from pathlib import Path

import psycopg2
import pytest
from direct import INSERT, Cluster, each_mode, start_cluster
from servers import in_pg_wal, stop_wal_writer
from tails import MARKER, begin_long_commit, tail_size

from harness import format_lsn, parse_lsn, system, wait_until
from harness.checks import assert_same_wal, assert_waits, catch_up
from harness.durability import Counters
from harness.failover import QUORUM
from harness.wire import Wire

FAR_AHEAD = 1 << 40


class Receiver(Wire):
    """Asks for direct commit, reads nothing, and replies what the test says."""

    def __init__(self, primary, name="mock"):
        super().__init__(primary, tcp=True)
        self.login(user="postgres", application_name=name)
        self.row(f"CREATE_REPLICATION_SLOT {name} PHYSICAL RESERVE_WAL")
        self.row("IDENTIFY_RUN")
        start, identity = primary.flush_lsn(), name.encode().hex().zfill(32)
        query = f"START_REPLICATION SLOT {name} {format_lsn(start)} TIMELINE 1 DIRECT '{identity}'"
        # In one packet, so that the walsender always has this reply before it has caught up.
        # It then announces a synchronous standby only at the next.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, True)
        self.send(b"Q", f"{query}\0".encode()).reply(start, start)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, False)
        self.until(b"W")

    def reply(self, written, flushed):
        self.send(b"d", struct.pack("!cQQQq?Q", b"r", written, flushed, 0, 0, False, flushed))


@pytest.fixture
def mocked(lab):
    """Under remote, with a Receiver as the standby. Only a commit can flush."""
    cluster = Cluster(lab, "remote")
    cluster.primary.require_standby("mock")
    receiver = Receiver(cluster.primary)
    cluster.wait_for_mode("mock")
    stop_wal_writer(cluster.primary)
    return cluster, receiver


def sent_lsn(primary, name):
    query = "SELECT sent_lsn FROM pg_stat_replication WHERE application_name = %s"
    return parse_lsn(primary.value(query, name))


def end_backend(primary, session, function="pg_terminate_backend"):
    primary.sql(f"SELECT {function}(%s)", session.connection.get_backend_pid())
    with pytest.raises(psycopg2.Error):
        session.result()


# What a commit waits for


def test_under_overlap_wal_leaves_before_the_flush_and_the_commit_waits_for_both(lab):
    cluster = start_cluster(lab, "overlap")
    primary, (pmwal,) = cluster.primary, cluster.daemons
    stop_wal_writer(primary)
    cluster.disk.stall()
    commit = primary.session().send(INSERT, "sent and flushed")
    wait_until(lambda: tail_size(pmwal), "unflushed WAL in pmwal")
    assert_waits(commit)
    assert primary.notes() == ["before"]
    cluster.disk.resume()
    commit.result()
    assert in_pg_wal(primary, "sent and flushed")


def test_a_remote_commit_is_invisible_until_the_reply_and_needs_no_disk(mocked):
    cluster, receiver = mocked
    commit = cluster.begin_waiting_commit("only remote")
    assert cluster.primary.notes() == ["before"]
    end = cluster.primary.insert_lsn()
    receiver.reply(end, cluster.primary.flush_lsn())
    assert_waits(commit)
    receiver.reply(end, end)
    commit.result()
    assert cluster.primary.notes() == ["before", "only remote"]
    assert not in_pg_wal(cluster.primary, "only remote")


@pytest.mark.parametrize("function", ["pg_cancel_backend", "pg_terminate_backend"])
def test_a_wait_that_is_ended_leaves_the_commit_durable_locally(mocked, function):
    cluster, _ = mocked
    commit = cluster.begin_waiting_commit("given up")
    assert not in_pg_wal(cluster.primary, "given up")
    end_backend(cluster.primary, commit, function)
    assert_durable_locally(cluster, "given up")


def test_so_does_an_emptied_synchronous_standby_names(mocked):
    cluster, _ = mocked
    commit = cluster.begin_waiting_commit("let go")
    assert not in_pg_wal(cluster.primary, "let go")
    cluster.primary.configure(synchronous_standby_names="")
    commit.result()
    assert_durable_locally(cluster, "let go")


def test_so_does_remote_write_if_the_receiver_has_only_written(mocked):
    cluster, receiver = mocked
    primary = cluster.primary
    flushed = primary.flush_lsn()
    commit = primary.session().send(f"SET synchronous_commit = remote_write; {INSERT}", "written")
    primary.wait_for("SELECT true FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
    receiver.reply(primary.insert_lsn(), flushed)
    commit.result()
    assert_durable_locally(cluster, "written")


def test_a_receiver_that_displaces_a_member_ends_its_plan_at_once(lab):
    cluster = Cluster(lab, "remote")
    primary = cluster.primary
    primary.require_standby("FIRST 1 (preferred, mock)")
    Receiver(primary)
    cluster.wait_for_mode("mock")
    stop_wal_writer(primary)
    preferred = Receiver(primary, "preferred")
    primary.wait_for_synchronous("preferred")
    preferred.reply(primary.flush_lsn(), primary.flush_lsn())
    wait_until(lambda: '"preferred" is now a synchronous' in primary.log, "the announcement")
    cluster.begin_waiting_commit("after the takeover")
    assert in_pg_wal(primary, "after the takeover")


def assert_durable_locally(cluster, note):
    cluster.disk.cut_power()
    (cluster.primary.data / MARKER).unlink()
    assert cluster.primary.start().notes() == ["before", note]


def test_two_phase_commits_drops_and_local_commits_flush_locally(lab):
    cluster = start_cluster(lab, "remote", max_prepared_transactions=1)
    primary = cluster.primary
    primary.sql("CREATE TABLE dropped ()")
    stop_wal_writer(primary)
    insert = "INSERT INTO notes DEFAULT VALUES"

    def flushes(statement):
        before = primary.insert_lsn()
        primary.sql(statement)
        return primary.flush_lsn() > before

    assert not flushes(insert)
    assert flushes(f"BEGIN; {insert}; PREPARE TRANSACTION 'p'")
    assert flushes("COMMIT PREPARED 'p'")
    assert flushes("DROP TABLE dropped")
    assert flushes(f"SET synchronous_commit = local; {insert}")
    assert not flushes(insert)


def test_any_2_of_3_waits_for_the_second_daemon_but_not_the_third(lab):
    cluster = start_cluster(lab, "remote", "abc", QUORUM)
    _, b, c = cluster.daemons
    cluster.disk.stall()
    for daemon in (b, c):
        daemon.process.send_signal(signal.SIGSTOP)
    commit = cluster.begin_waiting_commit("on two")
    assert_waits(commit)
    c.process.send_signal(signal.SIGCONT)
    commit.result()


def test_the_slot_never_passes_the_local_flush(mocked):
    cluster, receiver = mocked
    commit = cluster.begin_waiting_commit("only remote")
    receiver.reply(FAR_AHEAD, FAR_AHEAD)
    commit.result()
    cluster.primary.wait_for(
        "SELECT flush_lsn = %s FROM pg_stat_replication", format_lsn(FAR_AHEAD)
    )
    restart = cluster.primary.value("SELECT restart_lsn FROM pg_replication_slots")
    assert parse_lsn(restart) == cluster.primary.flush_lsn() < cluster.primary.insert_lsn()


# Backends on the walsender's socket


@each_mode
def test_backends_send_and_read_the_replies_themselves(lab, mode):
    cluster = start_cluster(lab, mode)
    primary, (pmwal,) = cluster.primary, cluster.daemons
    start = primary.flush_lsn()
    fastest = {"mode": mode, "sender": "backend", "reason": ""}
    pmwal.wait_for_status(lambda status: status["direct_commit"] == fastest, "the fastest path")
    walsender = cluster.stop_walsender_on_loan("a")
    before = cluster.path("a").backend_sends
    for _ in range(5):
        primary.sql(INSERT, "without the walsender")
    assert cluster.path("a").backend_sends == before + 5
    os.kill(walsender, signal.SIGCONT)
    assert_same_wal(pmwal, primary, start)


@each_mode
@pytest.mark.parametrize("function", ["pg_cancel_backend", "pg_terminate_backend"])
def test_another_backend_takes_over_from_a_reader_that_is_ended(lab, mode, function):
    cluster = start_cluster(lab, mode)
    (pmwal,) = cluster.daemons
    cluster.stop_walsender_on_loan("a")
    pmwal.process.send_signal(signal.SIGSTOP)
    reader = cluster.begin_waiting_commit("reader")
    other = cluster.begin_waiting_commit("other")
    end_backend(cluster.primary, reader, function)
    assert not other.returns_within(0)
    pmwal.process.send_signal(signal.SIGCONT)
    other.result()


@each_mode
def test_a_silent_daemon_blocks_no_one_and_its_full_socket_loses_no_byte(lab, mode):
    cluster = start_cluster(lab, mode, "ab", "ANY 1 (a, b)")
    primary, (_, b) = cluster.primary, cluster.daemons
    start = primary.flush_lsn()
    walsender = cluster.stop_walsender_on_loan("b")
    b.process.send_signal(signal.SIGSTOP)
    before = sends = cluster.path("b").backend_sends
    # Backends give the socket back when it takes only a part of a message.
    while True:
        for _ in range(10):
            begin_long_commit(primary, "long", 50_000).result()
        previous, sends = sends, cluster.path("b").backend_sends
        if sends == previous:
            break
    assert sends > before + 1

    os.kill(walsender, signal.SIGCONT)
    with Counters(primary.conninfo) as counters:
        counters.wait_for_commits(100)
    b.process.send_signal(signal.SIGCONT)
    assert_same_wal(b, primary, start)
    assert cluster.path("b").pid == walsender


@each_mode
def test_replies_that_arrive_in_two_parts_are_understood(lab, mode):
    cluster = Cluster(lab, mode)
    primary, proxy = cluster.primary, lab.proxy(cluster.primary)
    pmwal, start = cluster.add_daemon("a", proxy), primary.flush_lsn()
    cluster.require("a", "a")
    walsender = cluster.path("a").pid
    proxy.split_replies = True
    with Counters(primary.conninfo) as counters:
        counters.wait_for_commits(200)
        wait_until(lambda: cluster.path("a").backend_sends > 50, "backends to send")
    assert_same_wal(pmwal, primary, start)
    assert cluster.path("a").pid == walsender


def wake_ups(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", status)))


@each_mode
def test_an_idle_server_does_not_wake_up_for_it(lab, mode):
    cluster = start_cluster(lab, mode, wal_writer_delay="1s")
    primary = cluster.primary
    with primary.session() as session:
        while cluster.path("a").backend_sends == 0:
            for _ in range(10):
                session.sql(INSERT, "busy")
        pids = system.children_of(primary.process.pid)

        def is_quiet():
            """A walsender that still ticked would wake 50 times."""
            alive = list(filter(system.is_alive, pids))
            before = sum(map(wake_ups, alive))
            time.sleep(0.5)
            return sum(map(wake_ups, alive)) - before <= 5

        wait_until(lambda: not tail_size(cluster.daemons[0]), "the flush")
        wait_until(is_quiet, "half a quiet second", 20)


@each_mode
def test_with_tls_the_walsender_sends_and_says_why(lab, mode):
    key, certificate = lab.root / "server.key", lab.root / "server.crt"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    system.run([*request.split(), "-subj", "/CN=127.0.0.1", "-keyout", key, "-out", certificate])
    # The kernel has no such cipher, so this does not depend on the machine.
    cipher = {"ssl_max_protocol_version": "TLSv1.2", "ssl_ciphers": "ECDHE-ECDSA-AES128-SHA256"}
    cluster = Cluster(lab, mode, ssl=True, ssl_key_file=key, ssl_cert_file=certificate, **cipher)
    pmwal = cluster.add_daemon("a", f"{cluster.primary.conninfo} sslmode=require")
    cluster.require("a", "a")
    counters = Counters(cluster.primary.conninfo)
    with counters:
        counters.wait_for_commits(100)
    path = cluster.path("a")
    assert (path.sender, path.backend_sends) == ("walsender", 0)
    assert "does not use kernel TLS" in path.reason
    assert path.reason in " ".join(pmwal.command("status").stdout.split())

    cluster.cut_power_under_load(counters)
    assert counters.losses(cluster.primary.start().conninfo) == []


# Beside other receivers


def test_standbys_and_logical_decoding_see_only_flushed_wal(lab):
    cluster = start_cluster(lab, "remote", wal_level="logical")
    primary = cluster.primary
    primary.sql("SELECT pg_create_logical_replication_slot('decoder', 'test_decoding')")
    standby = primary.standby()
    changes = (
        "SELECT string_agg(data, ' ') FROM pg_logical_slot_peek_changes('decoder', NULL, NULL)"
    )
    primary.value(changes)
    cluster.disk.stall()
    primary.sql(INSERT, "only in pmwal")
    flushed = primary.flush_lsn()
    standby.wait_for_replay(flushed)

    assert "only in pmwal" not in (primary.value(changes) or "")
    assert sent_lsn(primary, "standby") == flushed < sent_lsn(primary, "a")
    assert standby.notes() == ["before"]
    cluster.disk.resume()
    wait_until(lambda: standby.notes() == ["before", "only in pmwal"], "the standby's replay")
    assert "only in pmwal" in primary.value(changes)


def test_a_base_backup_under_load_starts_with_its_own_wal_alone(lab):
    cluster = start_cluster(lab, "remote")
    counters = Counters(cluster.primary.conninfo)
    with counters:
        counters.wait_for_commits(50)
        acknowledged = list(counters.acknowledged)
        backup = cluster.primary.base_backup(wal="stream", wal_complete_command="false")
    counters.acknowledged = acknowledged
    assert not (backup.data / MARKER).exists()
    assert counters.losses(backup.start().conninfo) == []


def test_pg_receivewal_gets_the_ordinary_stream_and_commits_flush_for_it(lab):
    cluster = Cluster(lab, "remote")
    primary, directory = cluster.primary, lab.directory("received")
    command = [primary.bindir / "pg_receivewal", "-d", primary.conninfo, "-D", directory]
    lab.spawn("pg_receivewal", *command, "--synchronous")
    primary.make_synchronous("pg_receivewal")
    assert cluster.path("pg_receivewal") is None
    stop_wal_writer(primary)
    primary.sql(INSERT, "on both")

    assert in_pg_wal(primary, "on both") and not (primary.data / MARKER).exists()
    assert any(b"on both" in path.read_bytes() for path in directory.iterdir())


def test_a_quorum_that_needs_an_ordinary_standby_gets_only_flushed_wal(lab):
    cluster = start_cluster(lab, "remote")
    cluster.primary.standby()
    cluster.require("ANY 2 (a, standby)")
    cluster.wait_for_mode("a", "off", "too few of the synchronous standbys")
    stop_wal_writer(cluster.primary)
    cluster.primary.sql(INSERT, "on all three")
    assert in_pg_wal(cluster.primary, "on all three")


@each_mode
@pytest.mark.parametrize("fault", ["silent", "slow"])
def test_an_ordinary_standby_stands_in_for_a_daemon_that_lags(lab, mode, fault):
    cluster = Cluster(lab, mode, wal_writer_delay="10s")
    primary, proxy = cluster.primary, lab.proxy(cluster.primary)
    pmwal = cluster.add_daemon("a", proxy)
    primary.standby()
    cluster.require("ANY 1 (a, standby)", "a")
    primary.wait_for_synchronous("standby")
    counters = Counters(primary.conninfo)
    with counters:
        wait_until(lambda: cluster.path("a").backend_sends > 10, "backends to send")
        if fault == "silent":
            pmwal.process.send_signal(signal.SIGSTOP)
        else:
            proxy.bytes_per_second = 1000
        # Commits that waited for the WAL writer, or for the daemon, would take minutes.
        counters.wait_for_commits(300, timeout=30)
    proxy.bytes_per_second = None
    pmwal.process.send_signal(signal.SIGCONT)
    proxy.drop()
    catch_up(pmwal, primary)
    cluster.wait_for_mode("a")
    cluster.cut_power_under_load(counters)
    assert counters.losses(primary.start().conninfo) == []


def test_the_current_position_covers_a_commit_that_is_not_flushed(lab):
    primary = start_cluster(lab, "remote").primary
    stop_wal_writer(primary)
    primary.commit("only in pmwal")
    current = parse_lsn(primary.value("SELECT pg_current_wal_lsn()::text"))
    assert primary.flush_lsn() < current == primary.insert_lsn()


def test_remote_apply_flushes_for_a_standby_that_replays(lab):
    cluster = start_cluster(lab, "remote")
    primary = cluster.primary
    standby = primary.standby(primary_conninfo=f"{primary.conninfo} application_name=s")
    cluster.require("ANY 1 (a, s)", "a")
    primary.wait_for_synchronous("s")
    primary.sql("SELECT pg_sleep(0.3)")  # for the WAL writer's new plan
    stop_wal_writer(primary)
    primary.sql(f"SET synchronous_commit = remote_apply; {INSERT}", "replayed")
    assert standby.notes() == ["before", "replayed"]


def test_a_server_with_few_file_descriptors_still_starts(lab):
    assert Cluster(lab, "off", max_files_per_process=64).primary.notes() == ["before"]
