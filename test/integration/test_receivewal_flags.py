"""`pmwal run` takes pg_receivewal's command line, with the same meaning."""

import signal

import pytest

from harness import MIB, format_lsn, wait_until
from harness.checks import finish_segment

SLOTS = "SELECT slot_name FROM pg_replication_slots"


@pytest.fixture
def idle(lab):
    """A store that is not started, and whose settings name no primary."""
    return lab.pmwal(start=False, stream=None)


def test_a_directory_and_a_connection_string_are_enough(primary, idle):
    idle.spawn([idle.program, "run", "-D", idle.directory, "-d", primary.conninfo])
    primary.make_synchronous("pmwal")
    primary.commit()
    assert primary.sql(SLOTS) == [("pmwal",)]
    assert "streaming" in idle.run("status", "-D", idle.directory).stdout


def test_no_sync_is_accepted_and_changes_nothing(primary, idle):
    idle.start("-d", primary.conninfo, "--no-sync").wait_for_log("--no-sync changes nothing")
    assert idle.wait_for_streaming()["power_safe"]


@pytest.mark.parametrize(
    "flags",
    [
        "-D {directory} -h 127.0.0.1 -p {port} -U copier -w -S mine -s 1 -Z 5 -v -n",
        "--directory={directory} --host=127.0.0.1 --port {port} --username=copier --no-password"
        " --slot=mine --status-interval=1 --compress=gzip:5 --verbose --no-loop --synchronous",
    ],
    ids=["short", "long"],
)
def test_flags_choose_the_server_the_slot_and_the_compression(primary, idle, flags):
    primary.sql("CREATE ROLE copier LOGIN REPLICATION")
    words = flags.format(directory=idle.directory, port=primary.port).split()
    idle.spawn([idle.program, "run", *words, "--set", "ring_size=8MB"])
    primary.make_synchronous()

    assert primary.value("SELECT usename FROM pg_stat_replication") == "copier"
    assert primary.sql(SLOTS) == [("mine",)]
    assert idle.archived(finish_segment(idle, primary)).suffix == ".gz"


def test_the_status_interval_is_in_seconds(primary, idle):
    primary.configure(wal_sender_timeout=0)
    idle.configure(status_interval="1h", primary_timeout="1h")
    idle.start("-d", primary.conninfo, "-s", "1").wait_for_streaming()
    replies = set()

    def three_replies_over_two_seconds():
        replies.add(primary.wait_for("SELECT reply_time FROM pg_stat_replication"))
        return len(replies) >= 3 and (max(replies) - min(replies)).total_seconds() >= 2

    wait_until(three_replies_over_two_seconds, "replies", timeout=14)


def test_set_overrides_the_file(primary, idle):
    idle.configure(primary_conninfo=primary.conninfo, application_name="file", slot="from_file")
    idle.start("--set", "application_name=from flag").wait_for_streaming()
    streaming = "pg_stat_replication JOIN pg_replication_slots ON pid = active_pid"
    assert primary.value(f"SELECT application_name FROM {streaming}") == "from flag"
    assert primary.sql(SLOTS) == [("from_file",)]


@pytest.mark.versions
def test_slots_are_created_and_dropped_without_streaming(primary, idle):
    def run(*flags):
        return idle.run("run", "--dbname", primary.conninfo, "-S", "mine", *flags, check=False)

    assert run("--create-slot").returncode == 0
    assert primary.sql(SLOTS) == [("mine",)]
    again = run("--create-slot")
    assert again.returncode == 1 and "already exists" in again.stderr
    assert run("--create-slot", "--if-not-exists").returncode == 0
    assert run("--create-slot", "--drop-slot").returncode != 0

    assert run("--drop-slot").returncode == 0
    assert primary.sql(SLOTS) == []
    again = run("--drop-slot")
    assert again.returncode == 1 and "does not exist" in again.stderr
    assert not idle.directory.exists()


@pytest.mark.parametrize("flag", ["-E", "--endpos"])
def test_endpos_exits_once_that_much_is_durable_and_archived(primary, idle, flag):
    primary.sql("SELECT pg_create_physical_replication_slot('pmwal', true)")
    start = primary.flush_lsn()
    end = primary.write_wal(12 * MIB)

    idle.command("run", "-d", primary.conninfo, flag, format_lsn(end))
    for lsn in range(start, end - end % MIB, MIB):
        assert idle.archived(primary.segment_name(lsn))
    last = primary.segment_name(end)
    same = idle.get(last)[: end % MIB] == primary.wal_file(last).read_bytes()[: end % MIB]
    assert same

    idle.command("run", "-d", primary.conninfo, flag, format_lsn(start))


def test_endpos_waits_for_wal_that_is_not_written_yet(primary, idle):
    end = primary.flush_lsn() + MIB
    idle.start("-d", primary.conninfo, "-E", format_lsn(end)).wait_for_streaming()
    primary.write_wal(2 * MIB)
    assert idle.wait_for_exit() == 0


def test_no_loop_exits_when_the_connection_is_lost(primary, idle):
    idle.start("-d", primary.conninfo, "-n").wait_for_streaming()
    primary.kill()
    assert idle.wait_for_exit() == 1
    assert idle.command("run", "-d", primary.conninfo, "-n", check=False).returncode == 1


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM], ids=lambda how: how.name)
def test_a_signal_stops_it_cleanly_whatever_it_is_waiting_for(lab, primary, how):
    proxy = lab.proxy(primary)
    pmwal = lab.synchronous_pmwal(primary, via=proxy, primary_timeout="1h")
    pmwal.stop(how)
    assert "unexpected EOF" not in primary.log

    proxy.stall()
    connections = proxy.connections
    pmwal.start()
    wait_until(lambda: proxy.connections > connections, "a connection that hangs")
    pmwal.stop(how)
