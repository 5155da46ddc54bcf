"""forward_command gets each finished file, in order, and cannot hurt a commit."""

import shlex
import signal
import time

import pytest

from harness import MIB, system, wait_until
from harness.checks import catch_up, finish_segment, flip_bit
from harness.pgbackrest import PgBackRest


class Destination:
    """A directory that a command copies to, with a journal of the names in the order they came."""

    def __init__(self, lab):
        self.directory = lab.directory("destination")
        self.journal = lab.file("journal", "")
        self.command = f"cp %p {self.directory}/%f && echo %f >> {self.journal}"

    def names(self):
        return self.journal.read_text().split()


@pytest.fixture
def destination(lab):
    return Destination(lab)


def wait_until_forwarded(pmwal):
    return pmwal.wait_for_status(
        lambda status: status["forwarding"] and status["forwarding"]["waiting_files"] == 0,
        "an empty queue",
    )


@pytest.mark.smoke
def test_files_arrive_plain_in_order_and_once_across_restarts(lab, primary, destination):
    pmwal = lab.synchronous_pmwal(primary, compression="zstd")
    backlog = [finish_segment(pmwal, primary) for _ in range(3)]
    pmwal.begin_reload(forward_command=destination.command)
    wait_until_forwarded(pmwal)
    pmwal.restart()
    primary.write_wal(12 * MIB, 12 * MIB)  # longer than the ring, so provisional for a while
    last = finish_segment(pmwal, primary)
    wait_until(lambda: last in destination.names(), "the last segment")

    assert destination.names() == sorted(path.stem for path in pmwal.directory.glob("*.zst"))
    assert set(backlog) < set(destination.names())
    for name in destination.names():
        assert (destination.directory / name).read_bytes() == primary.wal_file(name).read_bytes()


def test_a_failover_forwards_the_history_and_the_old_timelines_partial_segment(
    lab, primary, destination
):
    standby = primary.standby()
    pmwal = lab.pmwal(primary, forward_command=destination.command)
    pmwal.wait_for_streaming()
    primary.commit("old timeline")
    primary.stop()
    pmwal.stop()
    standby.promote()
    pmwal.configure(primary_conninfo=standby.conninfo).start().wait_for_streaming(timeline=2)
    first = finish_segment(pmwal, standby)
    partial = f"00000001{first[8:]}.partial"
    wait_until(lambda: {first, partial} <= set(destination.names()), "both timelines' files")
    assert destination.names().index("00000002.history") < destination.names().index(first)


def test_a_partial_file_that_the_stream_goes_on_from_is_not_forwarded(lab, primary, destination):
    pmwal = lab.synchronous_pmwal(primary, forward_command=destination.command)
    primary.commit("unfinished")
    current = primary.segment_name(catch_up(pmwal, primary))
    pmwal.restart(ring_size="16MB")  # the old ring's WAL moves to the archive
    assert pmwal.archived(f"{current}.partial")
    wait_until_forwarded(pmwal)
    finish_segment(pmwal, primary)
    wait_until(lambda: current in destination.names(), "the finished segment")
    assert f"{current}.partial" not in destination.names()


def test_a_failure_shows_in_status_is_retried_and_delays_no_commit(lab, primary, destination):
    gate = lab.root / "gate"
    command = f"SECRET=hunter2; ls {gate} && {destination.command}"
    pmwal = lab.synchronous_pmwal(primary, forward_command=command)
    primary.write_wal(12 * MIB)
    primary.commit("more than a ring later")
    last = finish_segment(pmwal, primary)

    assert "No such file" in pmwal.wait_for_problem("forward_command failed.*exited with code 2")
    status = pmwal.wait_for_status(lambda status: status["forwarding"]["failures"] > 1, "a retry")
    assert status["forwarding"]["waiting_files"] >= 12 and destination.names() == []
    assert "hunter2" not in pmwal.log + str(status)

    gate.touch()
    forwarding = wait_until_forwarded(pmwal)["forwarding"]
    assert forwarding["lag_seconds"] == 0 or 0 < forwarding["lag_bytes"] < MIB
    pmwal.wait_for_status(lambda status: not status["problems"], "no problem")
    assert destination.names() == sorted(set(destination.names())) and last in destination.names()

    primary.commit("only in the ring")
    status = pmwal.wait_for_status(lambda status: status["forwarding"]["lag_seconds"], "a lag")
    assert status["forwarding"]["waiting_files"] == 0 and status["forwarding"]["lag_bytes"] > 0
    assert "up to date" not in pmwal.command("status", check=False).stdout


@pytest.mark.parametrize("ending", ["timeout", "shutdown"])
def test_a_command_that_hangs_is_killed_with_its_children(lab, primary, ending):
    pids = lab.file("pids", "")
    pmwal = lab.synchronous_pmwal(
        primary,
        forward_command=f"sleep 600 & echo $! >> {pids}; wait",
        forward_timeout="1s" if ending == "timeout" else None,
    )
    finish_segment(pmwal, primary)
    child = int(wait_until(lambda: pids.read_text().split(), "the command")[0])
    primary.commit("meanwhile")
    if ending == "timeout":
        pmwal.wait_for_problem("timed out")
    else:
        pmwal.stop()
    wait_until(lambda: not system.is_alive(child), "the child's end")


def test_the_path_is_one_word_however_it_is_quoted(lab, primary):
    store = lab.root / """a b'c"d$HOME`id`;*%f"""
    words = lab.file("words", "")
    spellings = [
        "%p",
        "'%p'",
        '"%p"',
        '"$(dirname %p)"/%f',
        """"$(printf %%s '%p')\"""",
        """"it's %p\"""",
        r"""\'%p""",
        "100%%p%x",
    ]
    command = f"printf '%%s\\n' {' '.join(spellings)} > {words}.new; mv {words}.new {words}"
    archive = lab.pmwal(archive_dir=store, socket_dir=lab.root, forward_command=command)
    name = primary.switch_wal()
    archive.push(primary.wal_file(name))
    path = f"{store}/pmwal/forward/{name}"
    expected = [path] * 5 + [f"it's {path}", f"'{path}", "100%p%x"]
    assert wait_until(lambda: words.read_text().splitlines(), "the command") == expected


def test_a_damaged_file_is_not_forwarded_nor_skipped(lab, primary, destination):
    archive = lab.pmwal()
    files = [primary.wal_file(primary.switch_wal()) for _ in range(2)]
    for file in files:
        archive.push(file)
    archive.archived(files[0].name).write_bytes(flip_bit(files[0].read_bytes(), 500_000))
    archive.begin_reload(forward_command=destination.command)
    archive.wait_for_problem(f"{files[0].name}.*damaged")
    assert destination.names() == []

    push = lab.spawn("push", archive.program, "archive-push", "-c", archive.config_path, files[0])
    while push.poll() is None:
        archive.process.send_signal(signal.SIGHUP)  # each has the forwarder try again at once
        time.sleep(0.002)
    assert push.returncode == 0
    wait_until_forwarded(archive)
    assert destination.names() == [file.name for file in files]


def test_a_command_that_spoils_its_copy_leaves_the_archive_whole(lab, primary):
    archive = lab.pmwal(forward_command="echo spoilt > %p; mv %p %p.moved")
    archive.push(primary.wal_file(primary.switch_wal()))
    wait_until_forwarded(archive)
    archive.command("verify")
    assert not list((archive.directory / "pmwal" / "forward").iterdir())


def restore_elsewhere(lab, primary, forward_command, restore_command):
    pmwal = lab.synchronous_pmwal(primary, compression="zstd", forward_command=forward_command)
    backup = primary.base_backup()
    primary.commit("first")
    primary.write_wal(2 * MIB)
    primary.commit("second")
    finish_segment(pmwal, primary)
    wait_until_forwarded(pmwal)
    primary.kill()
    pmwal.stop()
    assert backup.restore(restore_command(backup)).notes() == ["first", "second"]


def test_a_backup_restores_from_what_pgbackrest_received(lab):
    primary = lab.postgres(unix_socket_directories=lab.root)
    repository = PgBackRest(primary, archive_async="y", spool_path=lab.directory("spool"))
    restore_elsewhere(
        lab,
        primary,
        repository.shell_command("--no-archive-async", "archive-push", "%p"),
        lambda copy: repository.shell_command(
            f"--pg1-path={copy.data}", "--no-archive-async", "archive-get", "%f", "%p"
        ),
    )


def test_a_backup_restores_from_what_rclone_received(lab, primary):
    remote = f"[offsite]\ntype = alias\nremote = {lab.directory('bucket')}\n"
    rclone = shlex.join(["rclone", "--config", str(lab.file("rclone.conf", remote)), "--retries=1"])
    restore_elsewhere(
        lab,
        primary,
        f"{rclone} copyto %p offsite:wal/%f",
        lambda _: f"{rclone} copyto offsite:wal/%f %p",
    )
