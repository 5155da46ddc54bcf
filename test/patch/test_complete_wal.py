"""complete-wal: a primary that has lost commits gets them back, or does not start."""

import json
import shutil
import signal
import subprocess
import time

import pytest
from servers import BINDIR
from tails import (
    MARKER,
    begin_long_commit,
    completion,
    crash,
    crash_after_commit,
    remote_cluster,
    send_only_to,
    start_without_completion,
    stop_flushing,
    tail_size,
    wait_for_remote,
)

from harness import free_port, system, wait_until
from harness.checks import assert_explains
from harness.failover import QUORUM, servers
from harness.wire import Wire

ALL = ["before", "only in pmwal"]


def complete(primary, daemons, *flags):
    """By hand. Returns the result, and the stores that have answered."""
    answers = primary.data / "pg_wal/direct_commit_tails"
    shutil.rmtree(answers, ignore_errors=True)
    result = daemons[0].run("complete-wal", *servers(daemons), *flags, answers.parent, check=False)
    return result, sorted(path.name for path in answers.glob("*"))


def start_waiting(primary, reason):
    """Starts it, and sees it try twice without beginning recovery."""
    before = len(primary.log)
    primary.start(wait=False)
    wait_until(lambda: primary.log[before:].count(reason) >= 2, f'"{reason}", twice')
    assert "redo starts" not in primary.log[before:]


def notes_once_started(primary):
    wait_until(primary._accepts_connections, "the primary to start")
    return primary.notes()


@pytest.mark.parametrize("daemon_is", ["running", "killed"])
def test_commits_come_back_from_the_local_store(lab, daemon_is):
    primary, (a,) = remote_cluster(lab)
    primary.switch_wal()
    primary.write_wal(900_000)
    stop_flushing(primary, [a])
    begin_long_commit(primary, "across segments", 300_000).result()
    primary.commit("only in pmwal")
    crash(primary, "across segments")
    if daemon_is == "killed":
        a.kill()
    primary.configure(wal_complete_command=a.shell_command("complete-wal", "%p")).start()
    assert primary.notes() == ["before", "across segments", "only in pmwal"]


@pytest.mark.skipif(not system.can_mount(), reason="needs the right to mount")
def test_with_no_options_it_finds_the_local_daemon_as_archive_push_does(lab):
    primary, (a,) = remote_cluster(lab)
    pushed = primary.switch_wal()
    crash_after_commit(primary, [a])
    etc = lab.directory("etc")
    system.make_directory(etc / "pmwal")
    system.write_file(etc / "pmwal/pmwal.conf", a.config_path.read_text())
    primary.configure(
        wal_complete_command=f"{a.program} complete-wal %p",
        archive_command=f"{a.program} archive-push %p",
        archive_mode=True,
    )
    system.write_file(primary.wal_file(f"archive_status/{pushed}.ready"), "")
    # Only this server sees the test's settings as /etc/pmwal/pmwal.conf.
    script = 'mount -t overlay -o "lowerdir=$1:/etc" overlay /etc && shift && exec "$@"'
    as_owner = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
    command = ["unshare", "--mount", "sh", "-c", script, "sh", etc, *as_owner]
    command += [primary.bindir / "postgres", "-D", primary.data]
    with primary.log_path.open("ab") as log:
        primary.process = subprocess.Popen(command, stdout=log, stderr=log, env=primary.env)
    assert notes_once_started(primary) == ALL
    primary.wait_for("SELECT archived_count > 0 FROM pg_stat_archiver")
    assert 'Daemon "a" has WAL up to' in primary.log


def test_the_primary_waits_for_a_daemon_that_is_away(lab):
    primary, (a,) = remote_cluster(lab)
    crash_after_commit(primary, [a])
    a.stop()
    start_waiting(primary, 'waiting for "a"')
    assert "could not connect to pmwal" in primary.log
    a.start()
    assert notes_once_started(primary) == ALL
    primary.commit("after")


def test_an_operator_may_start_it_without_those_commits(lab):
    primary, (a,) = remote_cluster(lab)
    crash_after_commit(primary, [a])
    a.stop()
    assert_explains(complete(primary, [a])[0].stderr, 'waiting for "a"')
    start_without_completion(primary)
    assert primary.notes() == ["before"]
    a.start()
    primary.commit("after")
    (lost,) = [path for path in a.set_aside() if b"only in pmwal" in path.read_bytes()]
    segment = lab.directory("lost") / lost.stem
    system.run(["cp", lost, segment])
    records = primary.tool("pg_waldump", segment, check=False).stdout.splitlines()
    assert "desc: COMMIT" in records[-1]
    assert (
        records[-1]
        not in primary.tool("pg_waldump", primary.wal_file(lost.stem), check=False).stdout
    )
    assert "Taken back    1 unflushed tail " in a.command("status").stdout


def test_a_fenced_primary_waits_until_the_fence_is_lifted(lab):
    primary, (a,) = remote_cluster(lab)
    crash_after_commit(primary, [a])
    a.command("fence")
    assert tail_size(a) == 0
    result, answers = complete(primary, [a])
    assert_explains(result.stderr, "has fenced this server's timeline 1")
    assert result.returncode == 1 and answers == [a.status()["store_id"]]
    start_waiting(primary, "has fenced")
    a.command("unfence")
    assert notes_once_started(primary) == ALL
    primary.commit("after")


def test_a_store_that_was_replaced_does_not_answer_for_the_old_one(lab):
    primary, (a,) = remote_cluster(lab)
    crash_after_commit(primary, [a])
    a.stop()
    kept = a.directory.rename(lab.root / "kept")
    a.start()
    start_waiting(primary, 'not the one that acknowledged commits as "a"')
    a.stop()
    shutil.rmtree(a.directory)
    kept.rename(a.directory)
    a.start()
    assert notes_once_started(primary) == ALL


def test_a_copy_of_a_store_does_not_answer_for_it(lab):
    primary, (a,) = remote_cluster(lab)
    copy = lab.pmwal(primary, "copy", start=False, application_name="b")
    a.stop()
    system.run(["cp", "-a", a.directory, copy.directory])
    wait_for_remote(primary, [a.start()])
    crash_after_commit(primary, [a])
    result, answers = complete(primary, [copy.start()])
    assert "may be only a copy" in result.stderr and answers == []
    result, answers = complete(primary, [a, copy.restart(application_name="a")])
    assert "the same name and store" in result.stderr and answers == []
    assert result.returncode == 1


def test_any_1_of_three_needs_them_all(lab):
    primary, (a, b, c) = remote_cluster(lab, "abc", "ANY 1 (a, b, c)")
    stop_flushing(primary, [a, b, c])
    send_only_to(primary, c, [a, b], "only in pmwal").result()
    crash(primary, "only in pmwal")
    for daemon in (a, b, c):
        daemon.kill()
    a.start()
    b.start()
    start_waiting(primary, 'waiting for "c"')
    c.start()
    assert notes_once_started(primary) == ALL


def test_any_2_of_three_needs_two_stores_and_no_fence(lab):
    primary, (a, b, c) = remote_cluster(lab, "abc", QUORUM)
    crash_after_commit(primary, [a, b, c])
    result, answers = complete(primary, [a, a])
    assert_explains(result.stderr, 'waiting for more of "b", "c"')
    assert result.returncode == 1 and answers == [a.status()["store_id"]]

    c.command("fence")
    assert_explains(complete(primary, [a, b, c])[0].stderr, '"c" has fenced')

    c.process.send_signal(signal.SIGSTOP)
    began = time.monotonic()
    result, answers = complete(primary, [a, b, c], "--timeout", "100")
    assert result.returncode == 0 and len(answers) == 2, result.stderr
    result, _ = complete(primary, [a, c], "--timeout", "1")
    assert result.returncode == 1 and "has not answered for 1" in result.stderr
    assert time.monotonic() - began < 50
    assert primary.start().notes() == ALL


def test_under_first_only_the_synchronous_daemon_counts(lab):
    primary, (a, b) = remote_cluster(lab, "ab", "FIRST 1 (a, b)", counted=1)
    crash_after_commit(primary, [a, b])
    result, answers = complete(primary, [b])
    assert f'named "b", and the server was not counting on its store "{b.directory}"' in (
        result.stderr
    )
    assert answers == []
    assert result.returncode == 1
    b.stop()
    assert primary.start().notes() == ALL


def test_a_wrong_directory_or_marker_is_an_error_and_no_marker_is_none(lab):
    primary, (a,) = remote_cluster(lab)
    primary.kill()
    marker = primary.data / MARKER
    for directory, cause in [(primary.data, "not a server's pg_wal"), ("/nowhere", "not find")]:
        assert_explains(a.command("complete-wal", directory, check=False).stderr, cause)
    system.write_file(marker, marker.read_text().removesuffix("end\n"))
    result, answers = complete(primary, [a])
    assert_explains(result.stderr, "invalid marker .*line 8")
    assert result.returncode == 1 and answers == []
    marker.unlink()
    assert "has all its WAL" in a.command("complete-wal", marker.parent).stdout


def account(daemon, name, roles):
    """Makes the daemon listen, and returns a --server for the new account, less its password."""
    if not daemon.settings.get("listen_addresses"):
        daemon.restart(listen_addresses="127.0.0.1", port=free_port())
    daemon.command("user add", name, "--roles", roles, stdin="secret\n")
    return f"host=127.0.0.1 port={daemon.port} user={name}"


@pytest.mark.parametrize("mode", ["remote", "off"])
def test_a_trial_fails_if_the_command_could_not_work_after_a_crash(lab, mode):
    primary, (a,) = remote_cluster(lab)
    reader, pusher = account(a, "reader", "read"), account(a, "pusher", "push")
    other = lab.pmwal(lab.postgres("stranger", bindir=BINDIR, new_cluster=True), "other")
    other.wait_for_streaming()
    wait_for_remote(primary, [a])
    primary.configure(wal_direct_commit=mode)
    wait_until(lambda: (primary.data / MARKER).exists() == (mode == "remote"), "the marker")
    wait_until(lambda: tail_size(a) == 0, "no tail")

    def trial(server):
        result = a.run("complete-wal", "--server", server, primary.data / "pg_wal", check=False)
        assert ("has all its WAL" in result.stdout) == (mode == "off")
        return result

    assert trial(f"{reader} password=secret").returncode == 0
    for server, cause, way_on in [
        (f"{pusher} password=secret", 'needs the role "read"', "pmwal user add --replace"),
        (f"{reader} password=wrong", "authentication failed", "~/.pgpass"),
        (reader, "no password supplied", "~/.pgpass"),
        (other.conninfo, "of another cluster", "names the right daemon"),
        (f"host={lab.root}", "could not connect", "start it"),
    ]:
        result = trial(server)
        assert result.returncode == 1 and cause in result.stderr and way_on in result.stderr
        assert ("start it" in result.stderr) == (way_on == "start it")


def test_a_wrong_command_is_corrected_by_a_reload_during_the_wait(lab):
    primary, (a,) = remote_cluster(lab)
    crash_after_commit(primary, [a])
    wrong = completion([a]).replace(str(a.directory), str(lab.root))
    start_waiting(primary.configure(wal_complete_command=wrong), 'and run "pg_ctl reload"')
    settings = primary.data / "postgresql.conf"
    system.write_file(settings, settings.read_text().replace(f"{lab.root} ", f"{a.directory} "))
    primary.tool("pg_ctl", "reload", "-D", primary.data)
    assert notes_once_started(primary) == ALL


def findings(daemons):
    output = daemons[0].run("check", "--json", *servers(daemons), check=False).stdout
    found = [item for item in json.loads(output)["findings"] if item["check"] == "direct_commit"]
    return "\n".join(f"{item['level']}: {item['message']}" for item in found)


def test_status_and_check_show_the_path_the_tail_and_a_short_command(lab):
    primary, (a, b) = remote_cluster(lab, "ab", "ANY 1 (a, b)")
    assert findings([a, b]).count("ok: the mode is remote, sent by the backend") == 2
    assert "ok: wal_complete_command asks 2 daemons" in findings([a, b])

    for command in (completion([a]), a.shell_command("complete-wal", "%p")):
        primary.configure(wal_complete_command=command)
        assert "warning: wal_complete_command asks 1 of the 2 daemons" in findings([a, b])
    a.configure(peers=b.conninfo)
    assert "ok: wal_complete_command asks 2 daemons" in findings([a, b])

    primary.configure(wal_complete_command="")
    wait_until(lambda: "note: the mode is overlap" in findings([a, b]), "the other mode")
    assert "warning: wal_direct_commit is remote, but" in findings([a, b])
    assert "wal_complete_command" in b.command("status").stdout

    primary.configure(wal_complete_command=completion([a, b]))
    wait_for_remote(primary, [a, b])
    stop_flushing(primary, [a, b])
    primary.commit("only in pmwal")
    wait_until(lambda: tail_size(a), "a tail")
    output = a.command("status").stdout
    assert "Direct commit remote, sent by the backend\n" in output
    assert "\nUnflushed     " in output and ", unflushed after " in output


def test_check_finds_wrong_placeholders_and_says_that_it_ran_nothing(lab):
    primary, (a,) = remote_cluster(lab)
    assert "warning" not in findings([a])
    assert "note: this check has not run wal_complete_command" in findings([a])
    for command, fault in [
        ("pmwal complete-wal", "no %p"),
        ("pmwal complete-wal %%p", "no %p"),
        ("pmwal complete-wal %f", "a placeholder other than %p"),
        ("wrapper %p 100%", "a placeholder other than %p"),
    ]:
        primary.configure(wal_complete_command=command)
        found = findings([a])
        assert f"warning: wal_complete_command has {fault}" in found
        assert "ok: wal_complete_command" not in found


def test_the_daemon_keeps_a_password_in_the_command_to_itself(lab):
    primary, (a,) = remote_cluster(lab)
    command = f"pmwal complete-wal --server '{a.conninfo} password=s3cret' %p"
    primary.configure(wal_complete_command=command)
    assert "ok: wal_complete_command asks 1 daemon" in findings([a])
    assert b"s3cret" not in Wire(a).login().examine()


def test_check_has_nothing_against_a_server_that_does_not_use_it(lab):
    pmwal = lab.synchronous_pmwal(lab.postgres(bindir=BINDIR))
    wait_until(lambda: findings([pmwal]), "the commit path")
    assert findings([pmwal]) == "ok: the mode is off, sent by the walsender"
