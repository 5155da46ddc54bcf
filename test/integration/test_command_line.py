"""Help, usage errors, passwords and `pmwal status`."""

import json
import os
import pty
import re
import select
import shlex
import subprocess
from pathlib import Path

import pytest

from harness import system, wait_until


@pytest.fixture
def tool(lab):
    return lab.pmwal(start=False)


def command_names(tool):
    listing = tool.run("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    return re.findall(r"(?m)^  ([a-z-]+(?: [a-z]+)?)  ", listing)


def test_every_command_has_help_with_an_example_and_a_page_in_the_manual(tool):
    manual = (system.REPOSITORY / "docs" / "commands.md").read_text()
    names = command_names(tool)
    assert {"run", "archive-get", "slot drop"} <= set(names)
    for name in names:
        text = tool.run(*name.split(), "--help").stdout
        assert text == tool.run("help", *name.split()).stdout
        assert f"pmwal {name}" in text.split("Example:\n")[1]
        assert f"### {name}\n" in manual
    assert re.fullmatch(r"pmwal \d+\.\d+\.\d+\n", tool.run("--version").stdout)


def test_the_commands_in_the_docs_use_real_options(tool):
    options = {
        name: set(
            re.findall(r"(?m)(?:^  |^      |, )(--?[\w-]+)", tool.run("help", *name.split()).stdout)
        )
        for name in command_names(tool)
    }
    pattern = re.compile(
        rf"(?m)^(?:\$ |sudo (?:-u \w+ )?)?pmwal ({'|'.join(options)})( .*[^\\\n])?$"
    )
    pages = [system.REPOSITORY / "README.md", *(system.REPOSITORY / "docs").glob("*.md")]
    uses = [use for page in pages if page.exists() for use in pattern.findall(page.read_text())]
    assert len(uses) > len(options)
    for name, rest in uses:
        words = shlex.split(rest.split("|")[0], comments=True)
        flags = {word.split("=")[0] for word in words if word.startswith("-")}
        assert flags <= options[name], f"pmwal {name}{rest}"


def test_a_usage_error_says_what_is_wrong(tool):
    for line, (code, cause) in {
        "stauts": (2, 'Did you mean "status"'),
        "slot": (2, "subcommands"),
        "-D x status": (2, "before the options"),
        "status --jsno": (2, "did you mean --json"),
        "status -D": (2, "needs a value"),
        "status --json=1": (2, "takes no value"),
        "status -D x extra": (2, 'the first is "extra"'),
        "status -D x --server y": (2, "cannot be given with"),
        "archive-push -D x": (2, "takes PATH"),
        "run -D x -E 12": (2, "invalid end position"),
        "run -D x --drop-slot": (2, "--slot"),
        "run -D x --set ring_size": (1, "KEY=VALUE"),
        "run -c /dev/null/x": (1, "Not a directory"),
        "check --bogus": (3, "unknown option"),
        "archive_get NAME pg_wal/RECOVERYXLOG": (200, 'Did you mean "archive-get"'),
        "-D x archive-get NAME PATH": (200, "before the options"),
    }.items():
        result = tool.run(*line.split(), check=False, cwd=tool.lab.root)
        assert (result.returncode, result.stdout) == (code, ""), line
        assert cause in result.stderr, line
    assert not (tool.lab.root / "x").exists()


@pytest.fixture
def guarded(primary):
    """A connection string for a role whose password is s3cret."""
    primary.sql("CREATE ROLE guarded LOGIN REPLICATION PASSWORD 's3cret'")
    primary.add_hba_rule("host replication guarded 127.0.0.1/32 md5")
    return f"host=127.0.0.1 port={primary.port} user=guarded"


def test_a_password_on_the_command_line_shows_nowhere(tool, guarded):
    tool.configure(stream=None).start("-v", "-d", f"{guarded} password=s3cret").wait_for_streaming()
    shown = [
        Path(f"/proc/{tool.process.pid}/cmdline").read_text(),
        tool.log,
        tool.command("status", "--json").stdout,
        tool.command("check", check=False).stdout,
    ]
    assert all(text and "s3cret" not in text for text in shown)


@pytest.mark.parametrize("flags", [[], ["-w", "-W"]], ids=["when needed", "forced"])
def test_a_password_is_asked_for_without_echo(lab, primary, tool, guarded, flags):
    ours, theirs = pty.openpty()
    lab.on_close(os.close, ours)
    command = ["setsid", "--ctty", "--wait", tool.program, "run", "-d", guarded, "--create-slot"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen([*command, *flags], env=lab.env, **streams, **system.as_test_user())
    lab.on_close(process.kill)
    lab.on_close(os.close, theirs)
    screen = bytearray()

    def look():
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 1000))
        return screen

    wait_until(lambda: b"Password: " in look(), "the prompt")
    os.write(ours, b"s3cret\n")
    assert process.wait(system.DEADLINE) == 0
    assert b"s3cret" not in look()
    assert primary.value("SELECT slot_name FROM pg_replication_slots") == "pmwal"


@pytest.mark.parametrize("place", ["credentials/pgpass", "store.pgpass"])
def test_the_password_may_be_a_credential_or_beside_the_settings(lab, tool, guarded, place):
    if "/" in place:
        tool.env["CREDENTIALS_DIRECTORY"] = str(lab.directory("credentials"))
    lab.file(place, "*:*:*:guarded:s3cret\n", 0o440 if "/" in place else 0o600)
    tool.configure(stream=None, primary_conninfo=guarded).start().wait_for_streaming()


def test_status_tells_a_person_what_matters(primary, pmwal):
    primary.commit()
    text = pmwal.command("status").stdout
    assert re.search(r"(?m)^State +streaming$", text)
    assert f"{primary.system_id()}, timeline 1" in text
    assert "survives a power cut" in text and "\033" not in text

    primary.kill()
    pmwal.wait_for_problem()
    assert re.search(r"(?m)^Problem +\S", pmwal.command("status").stdout)


def test_status_reads_the_store_while_the_daemon_is_down(primary, pmwal):
    primary.commit()
    acked = pmwal.lsn()
    pmwal.kill()
    before = pmwal.fingerprint()
    assert pmwal.status()["state"] == "stopped"
    assert pmwal.lsn("durable") >= acked
    assert "stopped" in pmwal.command("status").stdout
    assert pmwal.fingerprint() == before


def test_the_directory_alone_finds_a_socket_that_is_elsewhere(lab):
    pmwal = lab.pmwal(socket_dir=lab.directory("sockets"), port=5999)
    assert "archiving" in pmwal.run("status", "-D", pmwal.directory).stdout


def test_another_stores_daemon_on_the_socket_does_not_answer_for_this_one(lab, primary):
    sockets = lab.directory("sockets")
    name = primary.switch_wal()
    ours = lab.pmwal(socket_dir=sockets)
    ours.push(primary.wal_file(name))
    ours.kill()
    other = lab.pmwal(socket_dir=sockets)

    assert ours.status()["state"] == "stopped"
    assert ours.get(name) == primary.wal_file(name).read_bytes()
    ours.push(primary.wal_file(primary.switch_wal()), check=False)
    assert other.status()["archive_files"] == 0


def test_an_odd_path_stays_text(lab):
    directory = lab.root / 'a "b"\033[2J\n%s'
    pmwal = lab.pmwal(start=False)
    pmwal.spawn([pmwal.program, "run", "-D", directory, "--set", "stream=off"], wait=False)
    pmwal.wait_for_log("opened the store")

    def status(*flags):
        return pmwal.run("status", "-D", directory, *flags).stdout

    wait_until(lambda: "archiving" in status(), "the daemon")
    assert json.loads(status("--json"))["archive_dir"] == str(directory)
    assert r'a "b"\x1b[2J\n%s' in status()
    assert r'a "b"\x1b[2J\n%s' in pmwal.log


@pytest.mark.parametrize("name", ["a,b", "x" * 200], ids=["a comma", "very long"])
def test_commands_reach_a_daemon_whose_path_libpq_cannot_take(lab, name):
    pmwal = lab.pmwal(archive_dir=lab.root / name)
    for way in (
        ["-D", pmwal.directory],
        ["--server", pmwal.directory],
        ["--server", pmwal.conninfo],
    ):
        assert json.loads(pmwal.run("status", "--json", *way).stdout)["state"] == "archiving"


@pytest.mark.parametrize("path", ["{}/a,b/store", "{}/a,127.0.0.1", "relative/store"])
def test_no_part_of_a_missing_path_is_taken_for_a_host(lab, tool, path):
    result = tool.run("fence", "--server", path.format(lab.root), check=False)
    assert result.returncode == 1 and "neither a socket's directory nor" in result.stderr


def test_watch_shows_rates_and_outlives_the_daemon(lab, primary, pmwal):
    lab.spawn("watch", pmwal.program, "status", "-c", pmwal.config_path, "--watch")

    def shows(pattern):
        return re.search(pattern, system.read_log(lab.root / "watch.log"))

    wait_until(lambda: primary.commit() or shows(r"Rate +[1-9]\d* acknowledgements/s"), "a rate")
    pmwal.stop()
    wait_until(lambda: shows("stopped"), "the stop")
    pmwal.start()
    wait_until(lambda: shows("(?s)stopped.*streaming"), "the start")


def test_a_log_that_nobody_reads_holds_up_no_commit(lab, primary):
    pmwal = lab.pmwal(primary, start=False)
    pipe = lab.root / "pipe"
    os.mkfifo(pipe)
    unread = os.open(system.give_away(pipe), os.O_RDWR | os.O_NONBLOCK)
    lab.on_close(os.close, unread)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(unread, b"x" * 4096)
    pmwal.spawn(["sh", "-c", f"exec {pmwal.shell_command('run', '-v')} 2>pipe"])
    primary.make_synchronous()
    primary.restart().commit()
    pmwal.stop()
