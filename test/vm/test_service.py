"""The Debian package under a real systemd, set up by the very commands of the guides."""

import json
import os
import re
import subprocess
import time

from harness import parse_lsn, system, wait_until

TIMEOUT = 90
CLUSTER = "postgresql@$(ls /etc/postgresql)-main"
# The guest has no sudo, and its commands run as root.
SUDO = """#!/bin/sh
if [ "$1" = -u ]; then user=$2; shift 2; exec runuser -u "$user" -- "$@"; fi
exec "$@"
"""

SECRET = "made-up-secret"
# The daemon writes through a server with a password. A reader goes by the directory behind that.
RCLONE_CONFIG = """
[dav]
type = webdav
url = http://127.0.0.1:8080
user = pmwal
pass = {secret}
[vault]
type = crypt
remote = dav:vault
password = {secret}
[direct]
type = crypt
remote = /srv/served/vault
password = {secret}
"""
NOTING_RCLONE = """#!/bin/sh
echo "$*" >>/var/lib/pmwal/rclone-arguments
exec /usr/bin/rclone "$@"
"""


def guide(page, heading):
    """The shell commands under one heading."""
    text = (system.REPOSITORY / "docs" / page).read_text()
    section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return "".join(re.findall(r"(?ms)^```sh\n(.*?)^```", section))


def set_up_by(guest, heading, options=""):
    """Runs the guide's commands. There is no terminal to ask on, and emulation is slow."""
    commands = guide("getting-started.md", heading)
    unattended = f"pmwal setup --yes --timeout 200 {options}"
    return guest.run(commands.replace("pmwal setup", unattended)).stdout


def eventually(guest, command, user="root"):
    wait_until(lambda: guest.run(command, user=user, check=False).returncode == 0, command, TIMEOUT)


def sql(guest, query):
    return guest.run(["psql", "-XAtqc", query], user="postgres").stdout.strip()


def unit(guest, name, service="pmwal"):
    return guest.run(["systemctl", "show", "--value", "-p", name, service]).stdout.strip()


def status(guest):
    return json.loads(guest.run("pmwal status --json -D /var/lib/pmwal/main").stdout)


def journal(guest, *options):
    return guest.run(["journalctl", "--no-pager", "-o", "cat", *options]).stdout


def commit(guest):
    """Commits a row, and shows that pmwal has it."""
    eventually(
        guest,
        "psql -XAtc 'SELECT sync_state FROM pg_stat_replication' | grep -qx sync",
        user="postgres",
    )
    end = sql(guest, "INSERT INTO notes DEFAULT VALUES RETURNING pg_current_wal_insert_lsn()")
    assert sql(guest, f"SELECT '{status(guest)['durable_lsn']}'::pg_lsn > '{end}'") == "t"


def restart_with(guest, *settings):
    guest.run("cat >>/etc/pmwal/pmwal.conf", stdin="".join(f"{line}\n" for line in settings))
    guest.run("systemctl restart pmwal")
    commit(guest)


def build_package():
    if given := os.environ.get("PMWAL_PACKAGE"):
        return given
    output = subprocess.check_output([system.REPOSITORY / "dev", "package"], text=True)
    return output.splitlines()[-1]


def test_the_guide_leads_from_the_package_to_protected_commits(guest):
    guest.write("/usr/local/bin/sudo", SUDO)
    # Debian's psql is a Perl script in front of this, and slow under emulation.
    guest.run("ln -s /usr/lib/postgresql/*/bin/psql /usr/local/bin/")
    guest.copy_in(build_package(), "/root/pmwal.deb")
    guest.run("chmod +x /usr/local/bin/sudo; dpkg -i /root/pmwal.deb")
    assert unit(guest, "ActiveState") == "inactive"
    # Small enough for the guest's NVDIMMs.
    guest.run("echo 'ring_size = 64MB' >>/etc/pmwal/pmwal.conf")
    guest.run("systemctl enable --now postgresql")
    eventually(guest, "pg_isready")
    sql(guest, "CREATE TABLE notes (id serial)")

    checked = set_up_by(guest, "2. Set it up")
    assert 'commits wait for "pmwal"' in checked
    assert len(re.findall(r"(?m)^WARNING .*", checked)) == 1 and "on one device" in checked
    assert unit(guest, "UnitFileState") == "enabled"
    assert guest.run("stat -c '%U %a' /etc/pmwal/pmwal.pgpass").stdout == "root 600\n"
    commit(guest)
    assert "is set up already" in guest.run("pmwal setup").stdout


def test_the_services_backup_passes_a_rehearsal(guest):
    backups = json.loads(guest.run("pmwal backup list --json", user="postgres").stdout)["backups"]
    assert [backup["kind"] for backup in backups] == ["full"]
    guest.run("systemctl start pmwal-rehearse.service")
    assert unit(guest, "Result", "pmwal-rehearse.service") == "success"


def test_it_runs_unprivileged_in_a_tight_sandbox(guest):
    process = guest.run(f"cat /proc/{unit(guest, 'MainPID')}/status").stdout
    assert re.search(rf"Uid:\t{guest.run('id -u pmwal').stdout.strip()}\t", process)
    assert "CapBnd:\t0000000000000000" in process and "Seccomp:\t2" in process
    guest.run("systemd-analyze security --threshold=20 pmwal")
    assert guest.run("systemd-analyze verify --man=no pmwal.service").stderr == ""
    assert guest.run("pmwal status", user="nobody", check=False).returncode == 1


def test_the_off_site_copy_leaves_the_sandbox_and_its_secrets_do_not(guest):
    obscured = system.run(["rclone", "obscure", "-"], stdin=SECRET).stdout.strip()
    guest.write("/etc/pmwal/rclone.conf", RCLONE_CONFIG.format(secret=obscured))
    guest.write("/root/served.env", f"RCLONE_USER=pmwal\nRCLONE_PASS={SECRET}\n")
    guest.write("/usr/local/bin/rclone", NOTING_RCLONE)
    guest.run(
        "chown root:pmwal /etc/pmwal/rclone.conf; chmod 640 /etc/pmwal/rclone.conf;"
        "chmod 755 /usr/local/bin/rclone; mkdir /srv/served;"
        "systemd-run -p EnvironmentFile=/root/served.env"
        " /usr/bin/rclone --config= serve webdav --addr 127.0.0.1:8080 /srv/served"
    )
    sql(guest, "SELECT pg_logical_emit_message(true, 'note', 'in the open segment')")
    commit(guest)
    end = parse_lsn(status(guest)["durable_lsn"])
    name = sql(guest, f"SELECT pg_walfile_name('{status(guest)['durable_lsn']}')")
    eventually(guest, "curl -s -o /dev/null http://127.0.0.1:8080")
    settings = "offsite = 'vault:main'\nrclone_config = '/etc/pmwal/rclone.conf'\n"
    guest.run("cat >>/etc/pmwal/pmwal.conf; systemctl reload pmwal", stdin=settings)

    def once_copied():
        time.sleep(1)  # asking takes the guest's core from rclone
        now = status(guest)
        return now["offsite"] and parse_lsn(now["offsite"]["lsn"]) >= end and now

    copied = wait_until(once_copied, "the off-site copy", TIMEOUT)
    assert copied["offsite"]["encryption"] == "crypt" and copied["offsite"]["failures"] == 0
    guest.run("sed -i '/^offsite /d' /etc/pmwal/pmwal.conf; systemctl reload pmwal")
    source = "--offsite direct:main --rclone-config /etc/pmwal/rclone.conf"
    guest.run(f"pmwal archive-get {source} {name} /tmp/copied")
    guest.run("grep -q 'in the open segment' /tmp/copied")

    arguments = guest.run("cat /var/lib/pmwal/rclone-arguments").stdout
    shown = arguments + journal(guest) + json.dumps(copied)
    assert "vault:main" in arguments and SECRET not in shown and obscured not in shown


def test_postgres_can_push_and_get_even_while_the_daemon_is_down(guest):
    sql(guest, "ALTER SYSTEM SET archive_mode = on")
    sql(guest, "ALTER SYSTEM SET archive_command = 'pmwal archive-push %p'")
    guest.run(f"systemctl restart {CLUSTER}")
    commit(guest)
    name = sql(guest, "SELECT pg_walfile_name(pg_switch_wal())")
    archived = f"psql -XAtc 'SELECT last_archived_wal FROM pg_stat_archiver' | grep -q {name}"
    eventually(guest, archived, user="postgres")
    assert sql(guest, "SELECT failed_count FROM pg_stat_archiver") == "0"

    get = f"pmwal archive-get {name} /tmp/got; cmp /tmp/got /var/lib/pmwal/main/{name}; rm /tmp/got"
    guest.run(get, user="postgres")
    guest.run("systemctl stop pmwal")
    guest.run(get, user="postgres")
    guest.run("systemctl start pmwal")


def test_a_reload_reports_a_mistake_and_keeps_the_daemon(guest):
    pid = unit(guest, "MainPID")
    guest.run("echo 'compresion = zstd' >>/etc/pmwal/pmwal.conf")
    assert guest.run("systemctl reload pmwal", check=False).returncode != 0
    eventually(guest, "journalctl -u pmwal -p err | grep -q 'kept the old settings.*compresion'")
    eventually(guest, "systemctl status pmwal | grep -q 'Status:.*compresion'")
    commit(guest)

    guest.run("sed -i s/^compresion/compression/ /etc/pmwal/pmwal.conf; systemctl reload pmwal")
    eventually(guest, "systemctl status pmwal | grep -q 'Status:.*streaming from.*acknowledged'")
    assert "now in effect: compression" in journal(guest, "-u", "pmwal", "-p", "info..info")
    assert unit(guest, "MainPID") == pid


def test_a_reload_takes_a_new_password_and_postgres_may_check(guest):
    pid = unit(guest, "MainPID")
    sql(guest, "ALTER ROLE pmwal PASSWORD 'changed'")
    guest.run("echo '*:*:*:pmwal:changed' >/etc/pmwal/pmwal.pgpass")
    assert "next reconnect" in guest.run("pmwal check", user="postgres", check=False).stdout
    guest.run("systemctl reload pmwal")
    eventually(guest, "pmwal check | grep -q 'OK.*commits wait for'", user="postgres")
    sql(guest, "SELECT pg_terminate_backend(pid) FROM pg_stat_replication")
    commit(guest)
    assert unit(guest, "MainPID") == pid


def test_a_killed_daemon_comes_back(guest):
    pid = unit(guest, "MainPID")
    guest.run(["kill", "-KILL", pid])
    wait_until(lambda: unit(guest, "MainPID") not in (pid, "0"), "a restart", TIMEOUT)
    commit(guest)


def test_the_watchdog_fires_for_a_hung_disk_but_not_for_an_absent_primary(guest):
    disk = guest.make_disk(owner="pmwal")
    override = "/etc/systemd/system/pmwal.service.d"
    guest.run(f"mkdir {override}; printf '[Service]\\nWatchdogSec=10\\n' >{override}/quick.conf")
    guest.run("systemctl daemon-reload")
    restart_with(guest, f"ring_path = '{disk}/ring'")
    pid = unit(guest, "MainPID")
    guest.run(f"systemctl stop {CLUSTER}; sleep 15; systemctl start {CLUSTER}")
    commit(guest)
    assert unit(guest, "MainPID") == pid

    guest.run(["fsfreeze", "--freeze", disk])
    sql(guest, "SET synchronous_commit = local; INSERT INTO notes DEFAULT VALUES")
    eventually(guest, "journalctl -u pmwal | grep -q 'Watchdog timeout'")
    guest.run(["fsfreeze", "--unfreeze", disk])
    assert "has been stuck" in journal(guest, "-u", "pmwal")
    wait_until(lambda: unit(guest, "MainPID") not in (pid, "0"), "a restart", TIMEOUT)
    commit(guest)
    guest.run(f"rm -r {override}; systemctl daemon-reload")


def test_the_sandbox_reaches_a_dax_file_and_a_dax_device(guest):
    guest.run(guide("pmem.md", "A file on a DAX file system"))
    guest.run(guide("pmem.md", "A device-DAX node").replace("0.0", "1.0"))
    for path in ("/mnt/pmem0/pmwal/main.ring", "/dev/dax1.0"):
        restart_with(guest, f"ring_path = '{path}'", "persist = pmem")
        assert status(guest)["ring_paths"] == [path]
        assert "pmem, which survives a power cut" in guest.run("pmwal status").stdout


def test_systemd_deletes_no_ring(guest):
    paths = status(guest)["ring_paths"]
    for path, reason in (("/var/tmp/ring", "systemd deletes"), ("/home/ring", "is hidden")):
        guest.run("cat >>/etc/pmwal/pmwal.conf", stdin=f"ring_path = '{path}'\n")
        assert guest.run("systemctl restart pmwal", check=False).returncode != 0
        assert reason in journal(guest, "-u", "pmwal")
        assert reason in guest.run("pmwal setup --dry-run", check=False).stderr
    restart_with(guest, "ring_path = '/dev/shm/ring'", "persist = emulate")
    guest.run("systemctl stop pmwal && test -e /dev/shm/ring")
    restart_with(guest, f"ring_path = '{paths[0]}'", "persist = pmem")


def test_a_second_cluster_gets_a_service_of_its_own(guest):
    guest.run('pg_createcluster "$(ls /etc/postgresql)" sales --port 5433 --start -- --no-sync')
    shown = set_up_by(guest, "Several clusters", "--no-backup --set ring_size=64MB")
    assert "pmwal@sales.service" in shown
    assert re.findall(r"(?m)^(?:== |State +)(\w+)", shown) == [
        *("pmwal", "streaming", "sales", "streaming")
    ]
    commit(guest)
    guest.run('pg_dropcluster --stop "$(ls /etc/postgresql)" sales')


def test_at_a_reboot_the_primary_stops_first_and_all_comes_back(guest):
    rows = int(sql(guest, "SELECT count(*) FROM notes"))
    guest.reboot()
    events = journal(guest, "-b", "-1", "_PID=1")
    primary_stopped = events.rindex("Stopped postgresql@")
    assert primary_stopped < events.rindex("Stopping pmwal.service")
    assert primary_stopped < events.rindex("Stopping pmwal@sales.service")
    commit(guest)
    assert status(guest)["problems"] == []
    assert int(sql(guest, "SELECT count(*) FROM notes")) == rows + 1


def test_an_upgrade_keeps_the_settings_and_a_purge_keeps_the_wal(guest):
    pid = unit(guest, "MainPID")
    guest.run("dpkg -i /root/pmwal.deb; grep -q ^primary_conninfo /etc/pmwal/pmwal.conf")
    assert unit(guest, "MainPID") == pid

    files = set(guest.run("find /var/lib/pmwal /mnt -type f ! -name 'tmp*'").stdout.split())
    guest.run("dpkg --purge pmwal; test ! -e /usr/bin/pmwal; getent passwd pmwal")
    assert guest.run("pgrep -x pmwal", check=False).returncode == 1
    assert files and files <= set(guest.run("find /var/lib/pmwal /mnt -type f").stdout.split())
