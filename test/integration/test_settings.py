"""Settings as people write them, the errors that they get, and reloads."""

import json
import re
import signal

import pytest

from harness import system, wait_until
from harness.checks import finish_segment


@pytest.fixture
def tool(lab):
    return lab.pmwal(start=False)


def read(tool, text, *flags):
    path = tool.lab.file("written.conf", text)
    return json.loads(tool.run("settings", "--json", "-c", path, *flags).stdout)


def refusal(tool, text):
    result = tool.run("settings", "-c", tool.lab.file("written.conf", text), check=False)
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


def reload(pmwal):
    done = r"reloaded the settings|could not reload"
    before = len(re.findall(done, pmwal.log))
    pmwal.process.send_signal(signal.SIGHUP)
    wait_until(lambda: len(re.findall(done, pmwal.log)) > before, "a reload")


SPELLINGS = {
    ("ring_size", "1536MB"): [
        "ring_size = 1536MB",
        "RING_SIZE=1536",
        "ring_size 1.5GB",
        "\t ring_size\t=\t'1.5 GB'\t# a 'comment'",
        "ring_size = 1536 mb#comment",
        "ring_size' 1572864kB '",
        "ring_size = 0x600",
        "ring_size = +1.536e3MB",
        "ring_size\xa0=\xa01536\xa0MB",
        "\ufeffring_size = 1536MB\r\n",
        "# old Macintosh\rring_size = 1536MB\r",
        "ring_size = 1MB\n\nring_size = 1536MB",
    ],
    ("stall_timeout", "90s"): [f"stall_timeout = {t}" for t in ("90", "1.5min", "90000 ms", "90S")],
    ("stream", "off"): [f"stream = {word}" for word in ("off", "'OF'", "False", "f", "no", "0")],
    ("persist", "direct"): ["Persist = DIRECT", "persist 'direct'"],
    ("busy_poll", "200us"): ["busy_poll = 200", "busy_poll = 0.2ms"],
    ("busy_poll", "off"): ["busy_poll = off", "busy_poll = 0"],
    ("compression", "zstd:3"): ["compression = zstd:3", "compression = 'ZSTD:level=3'"],
    ("application_name", "it's #1 \\ A"): [
        r"application_name = 'it''s #1 \\ A'",
        r"application_name = 'it\'s #1 \\ \101' # '",
    ],
    ("archive_dir", "/srv/wäl"): ["archive_dir = /srv/wäl/", "archive_dir='/srv/wäl'"],
}


def test_every_spelling_gives_the_same_value(tool):
    for (name, value), spellings in SPELLINGS.items():
        for text in spellings:
            assert read(tool, text)[name] == value, text


MISTAKES = {
    "ring_sise = 1GB": 'Did you mean "ring_size"',
    "conninfo = 'host=a'": 'Did you mean "primary_conninfo"',
    "ring_size = 1GiB": "unknown unit",
    "ring_size = 1,5GB": "is not a number",
    "ring_size = 10s": "unknown unit",
    "ring_size = -1": "is less than 1MB",
    "ring_size = 1e30TB": "is more than",
    "stall_timeout = nan": "is not a number",
    "port = 65536": "is more than 65535",
    "stream = o": "neither on nor off",
    "persist = fast": "not one of auto, pmem",
    "slot = 'Upper'": "lower-case letters",
    f"slot = {'x' * 64}": "longer than 63 bytes",
    "slot = 'open": "no closing quote",
    r"slot = 'open\'": "no closing quote",
    r"slot = 'a\000b'": "zero byte",
    'slot = "double"': "single quotes",
    "slot = \u2018curly\u2019": "single quotes",
    "slot = a b": "unexpected text",
    "slot = a;": "semicolon",
    "slot =": "has no value",
    "slot: a": "name = value",
    "archive_dir = /srv/a#1": "single quotes",
    "archive_dir = ~/wal": "not expanded",
    "metrics_listen = 9480": "localhost:9480",
    "include 'absent.conf'": "No such file",
    "include 'written.conf'": "includes itself",
}


def test_a_mistake_is_named_with_its_file_and_line(tool):
    for line, cause in MISTAKES.items():
        message = refusal(tool, f"# first\r\n\n{line}\nport = 1\n")
        assert "written.conf:3: " in message and cause in message, line
    assert "UTF-8" in refusal(tool, "port = 1\n".encode("utf-16"))


def test_no_message_shows_a_password(tool):
    for line in (
        "primary_conninfo = 'host=a password=top s3cret'",
        "primary_conninfo = 'postgresql://u:s3cret@[a'",
        "primary_conninfo = host=a password=s3cret",
        "primary_conninfo = 'password=s3cret",
    ):
        assert "s3cret" not in refusal(tool, line)
    shown = read(tool, "primary_conninfo = 'postgresql://u:s3cret@a?sslpassword=s3cret'")
    assert shown["primary_conninfo"] == "user=u host=a"


def test_includes_and_paths_start_from_the_file_that_names_them(lab, tool):
    lab.directory("conf.d")
    lab.directory("conf.d/directory.conf")
    lab.file("conf.d/10.conf", "port = 10\nslot = ten\nring_path = ring")
    lab.file("conf.d/20.conf", "port = 20\ninclude '../last'")
    lab.file("last", "stream = off")
    for ignored in ("30.conf~", ".30.conf", "30.conf.dpkg-old"):
        lab.file(f"conf.d/{ignored}", "not settings at all")
    text = "INCLUDE_DIR = 'conf.d'\ninclude_if_exists absent\nslot = after\narchive_dir = wal"

    values = read(tool, text)
    assert (values["port"], values["slot"], values["stream"]) == ("20", "after", "off")
    assert values["archive_dir"] == values["socket_dir"] == str(lab.root / "wal")
    assert values["ring_path"] == str(lab.root / "conf.d" / "ring")
    assert read(tool, text, "--set", "Port=7")["port"] == "7"

    lab.file("last", "\nstream = maybe")
    assert "last:2: " in refusal(tool, text)


def test_the_printed_settings_read_back_the_same(tool):
    text = r"archive_dir = '/a ''b''\n\\c'" + "\nstall_timeout = 1500ms"
    printed = tool.run("settings", "-c", tool.lab.file("first.conf", text)).stdout
    assert read(tool, printed) == read(tool, text)


def test_the_sample_file_shows_every_setting_with_its_default(tool):
    sample = (system.REPOSITORY / "conf" / "pmwal.conf").read_text()
    uncommented = re.sub(r"(?m)^#(?=\w)", "", sample)
    defaults = read(tool, sample)
    assert read(tool, uncommented) == defaults
    assert re.findall(r"(?m)^(\w+) = ", uncommented) == list(defaults)


def test_a_reload_applies_what_it_can_and_names_the_rest(primary, pmwal):
    sender = "SELECT pid FROM pg_stat_replication WHERE application_name = 'pmwal'"
    connection = primary.value(sender)
    pmwal.configure(compression="lz4", ring_size="16MB", port=5999, application_name="renamed")
    reload(pmwal)

    assert "now in effect: compression" in pmwal.log
    assert "at the next connection: application_name" in pmwal.log
    status = pmwal.status()
    assert (status["state"], status["problems"]) == ("streaming", [])
    assert "need a restart: ring_size, port" in "".join(status["warnings"])
    primary.commit()
    assert pmwal.archived(finish_segment(pmwal, primary)).suffix == ".lz4"
    assert primary.value(sender) == connection

    pmwal.configure(ring_size="8MB", port=None)
    reload(pmwal)
    assert "restart" not in "".join(pmwal.status()["warnings"])
    primary.sql("SELECT pg_terminate_backend(%s)", connection)
    primary.wait_for("SELECT true FROM pg_stat_replication WHERE application_name = 'renamed'")


def test_a_reload_with_a_mistake_keeps_all_the_old_settings(primary, pmwal):
    pmwal.configure(compression="lz4")
    good = pmwal.config_path.read_text()
    system.write_file(pmwal.config_path, good + "stall_timout = 1s\n")
    reload(pmwal)

    status = pmwal.status()
    assert status["state"] == "streaming"
    assert 'store.conf:5: unknown setting "stall_timout"' in status["problems"][0]
    primary.commit()
    system.write_file(pmwal.config_path, good)
    assert pmwal.archived(finish_segment(pmwal, primary)).suffix == ""

    reload(pmwal)
    assert pmwal.status()["problems"] == []


def test_the_command_line_still_overrides_after_a_reload(lab):
    pmwal = lab.pmwal(start=False, compression="lz4").start("-Z", "zstd")
    pmwal.configure(compression="gzip", stall_timeout="3s")
    reload(pmwal)
    assert "now in effect: stall_timeout\n" in pmwal.log


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("", ""),
        (" wal2 ;wal3; ", "wal2; wal3"),
        ("::1; host=wal3 port=5481", "::1; host=wal3 port=5481"),
        ("host=wal2 password=''a;hunter2''; wal3", "host=wal2; wal3"),
        ("host=wal2 sslcert=''a;b''; wal3", "host=wal2 sslcert='a;b'; wal3"),
        (r"host=wal2 password=a\\;hunter2;host=wal3", "host=wal2; host=wal3"),
        ("postgresql://peer:hunter2@wal2:5481; wal3", "user=peer host=wal2 port=5481; wal3"),
    ],
)
def test_peers_are_split_at_semicolons_and_shown_without_passwords(tool, written, shown):
    assert read(tool, f"peers = '{written}'")["peers"] == shown


@pytest.mark.parametrize(
    ("written", "reason"),
    [
        ("wal2, wal3", "peer 1: it names more than one host"),
        ("wal2 wal3", "peer 1: it names more than one host"),
        ("wal2; host=wal3,wal4", "peer 2: it names more than one host"),
        ("host=wal2 password=hunter2 host=wal3", "peer 1: it names more than one host"),
        ("wal2:5481", "neither a host name nor a connection string"),
        ("wal2; user=peer", "peer 2: it names no host"),
        ("wal2; host=wal2 port=5480", "peer 2: it is the same daemon as peer 1"),
        ("host=wal2 password=a;hunter2", "could be part of its password"),
        ("host=wal2 password=''hunter2", "peer 1: it is not a valid connection string"),
        ("; ".join(f"wal{n}" for n in range(16)), "at most 15 peers"),
    ],
)
def test_peers_that_would_drop_or_double_a_daemon_are_refused(tool, written, reason):
    message = refusal(tool, f"peers = '{written}'")
    assert reason in message
    assert "hunter2" not in message


@pytest.mark.parametrize("command", ["skip-gap", "retire"])
def test_a_command_for_one_store_refuses_several_servers(tool, command):
    servers = [
        word for port in (1, 2) for word in ("--server", f"host={tool.lab.root} port={port}")
    ]
    result = tool.run(command, *servers, check=False)
    assert result.returncode == 2
    assert "works on one daemon at a time" in result.stderr
