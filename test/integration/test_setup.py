"""pmwal setup and status --all, on a host whose systemctl is a stand-in."""

import json
import os
import pty
import re
import stat
import subprocess

import pytest

from harness import free_port, system
from harness.pmwal import Pmwal

ADMIN = "host all postgres 127.0.0.1/32 trust\n"
BY_PASSWORD = "host replication,all all 127.0.0.1/32 scram-sha-256\n"


class Host:
    """As the package leaves one: the default settings file names a store, and nothing runs."""

    def __init__(self, lab):
        self.lab = lab
        self.etc = lab.directory("etc")
        self.units = lab.directory("units")
        self.store = lab.root / "main"
        self.cli = Pmwal(lab, "cli", {})
        script = (system.REPOSITORY / "test/harness/systemctl.sh").read_text()
        self.systemctl_path = system.write_file(self.units / "systemctl", script, 0o755)
        self.cli.env |= {
            "PATH": f"{self.units}:{lab.env['PATH']}",
            "PMWAL_CONFIG_DIR": str(self.etc),
            "PMWAL": str(self.cli.program),
            "UNITS": str(self.units),
        }
        settings = f"# Mine.\narchive_dir = '{self.store}'\nring_size = 8MB"
        system.write_file(self.etc / "pmwal.conf", settings, 0o644)
        lab.on_close(self.stop_all)

    def systemctl(self, *words):
        system.run([self.systemctl_path, *words], env=self.cli.env)

    def stop_all(self):
        for pid_file in self.units.glob("*.pid"):
            self.systemctl("stop", pid_file.stem)

    def setup(self, primary, *flags, backup=False, **options):
        flags += () if backup else ("--no-backup",)
        return self.cli.run("setup", "-d", primary.conninfo, *flags, **options)

    def refusal(self, primary, *flags):
        """It must have changed nothing."""
        before = self.state(primary)
        result = self.setup(primary, *flags, check=False)
        assert result.returncode == 1, result.stdout + result.stderr
        assert self.state(primary) == before
        return result.stdout + result.stderr

    def state(self, primary):
        files = [*self.etc.iterdir(), self.units / "calls", primary.data / "postgresql.auto.conf"]
        return (
            {path: system.read_log(path) for path in files},
            primary.sql("SELECT rolname, rolpassword FROM pg_authid ORDER BY 1"),
            sorted(path for path in self.lab.root.iterdir() if path.is_dir()),
        )

    def clusters(self, **options):
        listed = json.loads(self.cli.run("status", "--all", "--json", **options).stdout)
        return {cluster["name"]: cluster for cluster in listed["clusters"]}


@pytest.fixture
def host(lab):
    return Host(lab)


def admit(primary, lines):
    system.write_file(primary.data / "pg_hba.conf", ADMIN + lines)
    return primary.configure()


def guarded_primary(lab, name="primary", **settings):
    return admit(lab.postgres(name, start=False, **settings), BY_PASSWORD).start()


def rule(primary):
    return primary.value("SHOW synchronous_standby_names")


def answer_on_a_terminal(host, primary, answer):
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    command = [host.cli.program, "setup", "-d", primary.conninfo, "--no-backup"]
    with open(ours), open(theirs) as terminal:
        options = {"env": host.cli.env, "cwd": "/", "timeout": system.DEADLINE}
        return subprocess.run(
            command,
            stdin=terminal,
            capture_output=True,
            text=True,
            **options,
            **system.as_test_user(),
        )


def test_a_place_that_the_sandbox_covers_is_refused_before_any_change(lab, host):
    primary = guarded_primary(lab)
    sandbox = host.units / "pmwal.service.sandbox"
    system.write_file(sandbox, "PrivateTmp=no\nProtectHome=yes\n")
    assert "is hidden" in host.refusal(primary, "--dry-run", "-D", "/home/wal")
    host.setup(primary, "--dry-run", "-D", "/homely/wal", "--set", "ring_path=/tmp/ring")
    system.write_file(sandbox, "PrivateTmp=yes\n")
    flags = ("-D", "/srv/wal", "--set", "ring_path=/var/tmp/ring", "--dry-run")
    assert "Set ring_path to a place outside" in host.refusal(primary, *flags)
    system.write_file(sandbox, "PrivateTmp=yes\nBindPaths=/var/tmp/ring:/var/tmp/ring:rbind\n")
    host.setup(primary, *flags)


@pytest.mark.versions
def test_one_command_protects_commits_and_can_be_run_again(lab, host):
    primary = guarded_primary(lab, log_statement="all")
    untouched = host.state(primary)
    plan = host.setup(primary, "--dry-run").stdout
    for step in ('Create role "pmwal"', "user=pmwal", "Start pmwal.service", "'' to 'pmwal'"):
        assert step in plan
    assert "Give --yes" in host.refusal(primary)
    assert answer_on_a_terminal(host, primary, b"\n").returncode == 1
    assert host.state(primary) == untouched

    assert 'commits wait for "pmwal"' in answer_on_a_terminal(host, primary, b"y\n").stdout
    primary.wait_for_synchronous()
    primary.commit()
    passfile = host.etc / "pmwal.pgpass"
    password = re.fullmatch(r"\*:\*:\*:pmwal:(\w{48})\n", passfile.read_text())[1]
    assert stat.S_IMODE(passfile.stat().st_mode) == 0o600
    settings = (host.etc / "pmwal.conf").read_text()
    assert settings.startswith("# Mine.\n") and "user=postgres" not in settings
    assert password not in settings + primary.log
    assert (host.units / "pmwal.service.enabled").exists()

    # A backup that fails leaves commits protected.
    failed = host.setup(primary, "--yes", "--bindir", lab.root, backup=True, check=False)
    assert failed.returncode == 1 and "--bindir" in failed.stderr
    assert rule(primary) == "pmwal"
    mended = host.setup(primary, "--yes", "--bindir", primary.bindir, backup=True)
    assert "Took full backup" in mended.stdout
    assert "retain_backups" not in (host.etc / "pmwal.conf").read_text()

    finished = host.state(primary)
    assert "is set up already" in host.setup(primary, backup=True).stdout
    assert host.state(primary) == finished
    assert "does not change its slot" in host.refusal(primary, "--yes", "--slot", "other")

    # It mends what has come apart, though the primary's commits are waiting.
    host.systemctl("stop", "pmwal.service")
    primary.sql("SET synchronous_commit = local; DROP ROLE pmwal")
    with primary.begin_commit() as waiting:
        host.setup(primary, "--yes")
        waiting.result()
    assert password in passfile.read_text()


@pytest.mark.versions
def test_it_names_the_missing_lines_of_pg_hba_conf_and_they_work(lab, host):
    primary = admit(lab.postgres(), "")
    role = "wal: o'keeper\\"
    flags = ("--yes", "--role", role, "--application-name", "first")
    said = host.refusal(primary, *flags)
    lines = re.findall(r"(?m)^host .*\n", said)
    assert [line.split()[1] for line in lines] == ["replication", "postgres"]
    assert "127.0.0.1/32" in lines[0] and str(primary.data / "pg_hba.conf") in said

    admit(primary, lines[0])
    assert re.findall(r"(?m)^host .*\n", host.refusal(primary, *flags)) == lines[1:]
    admit(primary, "".join(lines))
    assert re.search("OK +backups", host.setup(primary, *flags, backup=True).stdout)
    synchronous = "SELECT usename FROM pg_stat_replication WHERE sync_state = 'sync'"
    assert primary.sql(synchronous) == [(role,)]


def test_a_new_file_gets_a_schedule_of_backups_and_an_old_one_keeps_its_own(lab, host):
    primary = guarded_primary(lab)
    file = host.etc / "pmwal.conf"
    assert "backup_interval" not in host.setup(primary, "-n", backup=True).stdout
    system.write_file(file, f"# As shipped.\narchive_dir = '{host.store}'\n", 0o644)
    assert "backup_interval" not in host.setup(primary, "-n").stdout
    given = host.setup(primary, "-n", "--set", "retain_backups=0", backup=True).stdout
    assert "backup_interval" in given and "retain_backups" not in given

    flags = ("--yes", "--set", "ring_size=8MB", "--bindir", primary.bindir)
    said = host.setup(primary, *flags, backup=True).stdout
    for text in (said, file.read_text()):
        assert re.search("backup_interval = '?7d", text) and re.search("retain_backups = '?2", text)
    assert re.search("OK +backups", said)
    system.write_file(file, re.sub("retain_backups.*", "", file.read_text()), 0o644)
    assert "is set up already" in host.setup(primary, backup=True).stdout


def test_it_takes_nothing_that_is_anothers_unasked(lab, host):
    primary = guarded_primary(lab)
    primary.sql("CREATE ROLE pmwal LOGIN REPLICATION PASSWORD 'theirs'")
    theirs = f"host=127.0.0.1 port={primary.port} user=pmwal password=theirs"
    other = lab.synchronous_pmwal(primary, via=theirs, application_name="old")
    assert "already streams from" in host.refusal(primary, "--yes")
    other.stop()
    primary.wait_for("SELECT NOT active FROM pg_replication_slots")
    assert "may keep WAL for another store" in host.refusal(primary, "--yes")
    other.start()
    primary.wait_for_synchronous("old")

    flags = ("--yes", "--slot", "new", "--application-name", "new")
    assert "does not change its password" in host.refusal(primary, *flags)
    passfile = system.write_file(host.etc / "pmwal.pgpass", "*:*:*:pmwal:theirs", 0o644)
    assert "mode 0600" in host.refusal(primary, *flags)
    passfile.chmod(0o600)
    assert "'old', and setup does not replace that" in host.refusal(primary, *flags)
    for names, why in [
        ("ANY 3 (old, new, absent)", "every commit would wait"),
        ("old, absent", 'does not name "new"'),
        ("ANY 1 (new", "invalid list"),
    ]:
        assert why in host.refusal(primary, *flags, "--standby-names", names)

    host.setup(primary, *flags, "--no-synchronous")
    assert rule(primary) == "old"
    host.setup(primary, *flags, "--standby-names", "ANY 1 (old, new)")
    other.stop()
    primary.wait_for_synchronous("new")
    primary.commit()


def test_no_failure_leaves_the_primary_waiting(lab, host):
    primary = guarded_primary(lab)

    def failure(*flags):
        result = host.setup(primary, "--yes", *flags, check=False)
        assert result.returncode == 1 and "Run setup again" in result.stdout, result.stderr
        assert rule(primary) == "" and "synchronous" not in auto_conf.read_text()
        primary.commit()
        return result.stderr

    auto_conf = primary.data / "postgresql.auto.conf"
    masked = system.write_file(host.units / "pmwal.service.masked", "")
    assert "systemctl unmask" in host.refusal(primary, "--yes")
    masked.unlink()
    options = system.write_file(host.units / "pmwal.service.options", "--set persist=none")
    assert "could not start pmwal.service" in failure()
    options.write_text(f"--set ssl_cert_file={lab.root}/absent.crt")
    assert re.search("could not start pmwal.service: .*absent.crt", failure())
    options.write_text(f"--port {free_port()}")
    assert re.search("does not stream: .*connecting", failure("--timeout", "1"))
    options.unlink()
    host.setup(primary, "--yes", "--no-synchronous")

    # The primary ignores a reload while its file has a mistake, and would take the rule later.
    with (primary.data / "postgresql.conf").open("a") as settings:
        settings.write("no_such_setting = on\n")
    assert "put synchronous_standby_names back to ''" in failure("--timeout", "1")
    primary.configure()
    primary.sql("ALTER SYSTEM SET synchronous_standby_names = 'coming'")
    assert "a reload would make it 'coming'" in host.refusal(primary, "--yes")
    primary.sql("ALTER SYSTEM RESET synchronous_standby_names")
    patroni = system.write_file(primary.data / "patroni.dynamic.json", "{}")
    assert "Patroni manages" in host.refusal(primary, "--yes")
    patroni.unlink()
    host.setup(primary, "--yes")
    assert rule(primary) == "pmwal"


def test_it_refuses_a_server_that_it_cannot_protect(lab, host):
    server = lab.postgres(wal_level="minimal", max_wal_senders=0)
    assert "Set wal_level = replica" in host.refusal(server, "--yes")
    server.sql("CREATE ROLE plain LOGIN")
    assert "no superuser" in host.refusal(server, "--yes", "-d", f"{server.conninfo} user=plain")
    nowhere = f"host=127.0.0.1 port={free_port()}"
    assert "Give -d a superuser's" in host.refusal(server, "--yes", "-d", nowhere)
    server.configure(wal_level=None, max_wal_senders=None).restart()
    assert "--name takes" in host.refusal(server, "--yes", "--name", "../up")
    secret = f"primary_conninfo={server.conninfo} password=hidden"
    for setting in (secret, secret.replace("password", "sslpassword")):
        assert "hidden" not in host.refusal(server, "--yes", "--set", setting)
    server.stop()
    assert "is a standby" in host.refusal(server.start_standby(), "--yes")


def test_a_second_cluster_gets_its_own_service_and_status_shows_all(lab, host):
    first = guarded_primary(lab)
    # A clone: it has the same system identifier. It is reached through its socket.
    second = lab.postgres("second", cluster_name="15/sales", unix_socket_directories=lab.root)
    by_socket = ("-d", f"host={lab.root} port={second.port} user=postgres", "--yes")
    host.setup(first, "--yes")
    settings = (host.etc / "pmwal.conf").read_text()
    assert "serves another cluster" in host.refusal(second, "--yes", "--name", "pmwal")
    assert "is already that of" in host.refusal(second, "--yes", "-D", host.store)
    assert "kept for rclone" in host.refusal(second, "--yes", "--name", "rclone")
    system.write_file(host.etc / "rclone.conf", "[vault]\ntype = local\n")
    store = lab.root / "new/sales"
    host.setup(second, *by_socket, "-D", store, "--set", "ring_size=8MB")
    assert re.search("is set up already:\n.*sales.conf", host.setup(second, *by_socket).stdout)
    assert (host.etc / "pmwal.conf").read_text() == settings
    assert (host.units / "pmwal@sales.service.enabled").exists()
    for primary in (first, second):
        primary.wait_for_synchronous()
        primary.commit()

    system.write_file(host.etc / "included.conf", "compression = zstd\n")
    primaries = {name: entry["status"]["primary"] for name, entry in host.clusters().items()}
    assert primaries == {"pmwal": f"127.0.0.1:{first.port}", "sales": f"127.0.0.1:{second.port}"}
    host.systemctl("stop", "pmwal@sales.service")
    system.write_file(host.etc / "broken.conf", "archive_dirr = 1\n")
    shown = host.cli.run("status", "--all", check=False)
    assert shown.returncode == 1 and "broken.conf:1" in shown.stderr
    assert re.findall(r"(?m)^(?:== |State +)(\w+)", shown.stdout) == [
        *("pmwal", "streaming", "broken", "sales", "stopped")
    ]
    assert "archive_dirr" in host.clusters(check=False)["broken"]["error"]
    assert host.cli.run("status", "--all", "-D", store, check=False).returncode == 2


def test_after_a_major_upgrade_a_new_store_has_the_old_accounts(lab, host):
    old = guarded_primary(lab)
    port = free_port()
    network = ("--set", "listen_addresses=127.0.0.1", "--set", f"port={port}")
    host.setup(old, "--yes", *network, "--set", f"ring_path={lab.root}/old.ring")
    host.cli.run("user", "add", "standby", stdin="kept\n")
    old_cluster = str(old.system_id())
    old.stop()
    new = lab.postgres("upgraded", new_cluster=True, start=False)
    new.port = old.port
    admit(new, BY_PASSWORD).start()

    assert "pmwal retire" in host.refusal(new, "--yes")
    host.cli.run("retire")
    assert "--set ring_path=" in host.refusal(new, "--yes")
    host.setup(new, "--yes", "--set", f"ring_path={lab.root}/new.ring")
    server = f"host=127.0.0.1 port={port} user=standby password=kept"
    status = json.loads(host.cli.run("status", "--json", "--server", server).stdout)
    assert status["archive_dir"] == f"{host.store}-{new.version}"
    assert status["system_id"] == str(new.system_id()) and rule(new) == "pmwal"
    assert old_cluster in host.cli.run("status", "-D", host.store).stdout
