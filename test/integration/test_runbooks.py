"""The manual's runbooks work, run from its own text, and its links lead somewhere."""

import re
import shlex
import signal

from harness import system, wait_until
from harness.backups import create_backup, list_backups, store_with_backups
from harness.checks import assert_waits, restored_notes
from harness.manual import code_blocks

DATA = "/var/lib/postgresql/15/main"
START_SERVER = "pg_ctlcluster 15 main start"
START_PMWAL = "systemctl enable --now pmwal"


class Reader:
    """Types the manual's commands, with this lab's servers and paths in place of its examples."""

    def __init__(self, pmwal, server, examples):
        assert pmwal.config_path.name == "pmwal.conf"
        self.examples = {"/etc/pmwal": pmwal.lab.root, "/usr/lib/postgresql/15/bin": server.bindir}
        self.examples |= examples
        self.env = server.env | {
            "PATH": f"{pmwal.program.parent}:{server.bindir}:{server.env['PATH']}",
            "PMWAL_CONFIG_DIR": str(pmwal.lab.root),
        }

    def adapt(self, text):
        known = re.compile("|".join(map(re.escape, self.examples)))
        assert not re.search(r"host=|/(etc|srv|usr|var)/", known.sub("", text)), "a new example"
        return known.sub(lambda found: str(self.examples[found[0]]), text)

    def type(self, block, services=None):
        """`services` has a function for each command that needs systemd or a Debian cluster."""
        for line in block.replace("\\\n", "").splitlines():
            command = re.sub(r"sudo (-u postgres )?| +#.*", "", line)
            if command.startswith(("systemctl", "pg_ctlcluster")):
                services[command]()
            elif command == "pmwal check":
                wait_until(lambda: self.check() < 2, "a check that finds nothing critical")
            else:
                system.run(["sh", "-euc", self.adapt(command)], env=self.env)

    def check(self):
        return system.run(["sh", "-c", "pmwal check"], check=False, env=self.env).returncode

    def settings(self, page, heading):
        (block,) = code_blocks(page, heading, "ini")
        pairs = [shlex.split(line, comments=True) for line in self.adapt(block).splitlines()]
        return {name: value for name, _, value in pairs}


def test_a_set_up_by_hand_protects_commits_and_an_outage_can_be_bridged(lab, primary):
    rules = "host all postgres 127.0.0.1/32 trust\nhost replication,all pmwal 127.0.0.1/32 md5\n"
    system.write_file(primary.data / "pg_hba.conf", rules)
    primary.configure()
    pmwal = lab.pmwal("", "pmwal", start=False, backup_bindir=primary.bindir)
    pmwal.env |= primary.installation.env
    examples = {
        "psql": f"psql -X -v ON_ERROR_STOP=1 -d '{primary.conninfo}'",
        "host=localhost": f"host=127.0.0.1 port={primary.port}",
    }
    reader = Reader(pmwal, primary, examples)
    for block in code_blocks("getting-started.md", "By hand"):
        reader.type(block, {START_PMWAL: lambda: pmwal.start().wait_for_streaming()})
    assert len(list_backups(pmwal)) == 1

    pmwal.stop()
    waiting = primary.begin_commit()
    assert_waits(waiting)
    (block,) = code_blocks("operations.md", "When pmwal is down", "sql")
    for statement in block.splitlines():
        primary.sql(statement)
    waiting.result()


def test_a_copy_has_a_dropped_table_and_a_restore_has_the_last_commit(lab, primary):
    pmwal = store_with_backups(primary, name="pmwal")
    create_backup(pmwal)
    primary.sql("CREATE TABLE dropped AS SELECT 'saved' AS note")
    xid = primary.value("DROP TABLE dropped; SELECT txid_current()")
    copy = lab.empty_postgres("before", primary)
    examples = {DATA: primary.data, "/srv/before": copy.data, "9184421": xid, "5433": copy.port}
    reader = Reader(pmwal, primary, examples)

    lab.on_close(copy.tool, "pg_ctl", "-D", copy.data, "-m", "immediate", "stop", check=False)
    reader.type(*code_blocks("recovery.md", "A copy"))
    assert copy.value("SELECT note FROM dropped") == "saved"

    primary.commit("acknowledged")
    primary.kill()
    for block in code_blocks("recovery.md", "Restore to the last commit"):
        reader.type(block, {START_SERVER: primary.start})
    assert primary.notes() == ["acknowledged"]
    assert (primary.timeline(), len(list_backups(pmwal))) == (2, 2)


def test_a_failover_is_called_off_and_then_done_and_the_old_primary_rejoins(lab):
    old = lab.postgres(wal_log_hints=True, wal_keep_size="1GB")
    pmwal = lab.synchronous_pmwal(old, name="pmwal")
    new = lab.empty_postgres("standby", old)
    examples = {
        DATA: old.data,
        '"$PGDATA': f'"{new.data}',
        "pg_basebackup": "pg_basebackup -c fast --no-sync",
        "host=db1 user=postgres": old.conninfo,
        "host=db2 user=postgres": new.conninfo,
        "host=db2 user=replicator": new.conninfo,
        "host=wal1 port=5480": pmwal.conninfo,
        "host=wal1": pmwal.conninfo,
    }
    reader = Reader(pmwal, old, examples)
    reader.type(*code_blocks("topologies.md", "A standby behind pmwal"))
    new.configure(**reader.settings("topologies.md", "A standby behind pmwal")).start()

    pmwal.command("promote", "--no-promote", "--standby", new.conninfo)
    reader.type(*code_blocks("failover.md", "Calling it off"))
    assert new.sql("SELECT slot_name FROM pg_replication_slots") == []
    old.commit("before")

    promote, confirm = code_blocks("failover.md", "The runbook")
    reader.type(promote)
    assert_waits(old.begin_commit("never acknowledged"))
    pmwal.configure(primary_conninfo=new.conninfo)
    reload = {"systemctl reload pmwal": lambda: pmwal.process.send_signal(signal.SIGHUP)}
    reader.type(confirm, reload)
    new.commit("after")

    services = {"pg_ctlcluster 15 main stop -m immediate": old.kill, START_SERVER: old.start}
    reader.type(*code_blocks("rejoin.md", "The runbook"), services)
    old.wait_for_replay(new.flush_lsn())
    assert old.notes() == new.notes() == ["before", "after"]


def test_abandoned_commits_are_found_in_a_copy_and_then_given_up(lab, primary):
    pmwal = store_with_backups(primary, name="pmwal")
    create_backup(pmwal)
    lagging = primary.base_backup("lagging", wal="fetch", synchronous_standby_names="pmwal")
    primary.commit("abandoned")
    primary.kill()
    lagging.start_standby().promote()
    pmwal.restart(primary_conninfo=lagging.conninfo).wait_for_streaming(timeline=2)
    copy = lab.empty_postgres("before", primary)
    reader = Reader(pmwal, primary, {"/srv/before": copy.data})

    restore, accept = code_blocks("losses.md", "Abandoned WAL")
    assert reader.check() == 2
    reader.type(restore)
    assert copy.start().notes() == ["abandoned"]
    reader.type(accept + "pmwal check")


def test_pmwal_takes_over_from_pg_receivewal_and_can_become_a_plain_archive(lab, primary):
    wal = lab.directory("wal")
    primary.sql("SELECT pg_create_physical_replication_slot('the_old_slot', true)")
    flags = ["-d", primary.conninfo, "-S", "the_old_slot", "-D", wal, "--synchronous"]
    predecessor = lab.spawn("predecessor", primary.bindir / "pg_receivewal", *flags)
    primary.make_synchronous("pg_receivewal")
    backup = primary.base_backup()
    primary.commit("pg_receivewal")
    predecessor.send_signal(signal.SIGINT)
    predecessor.wait(system.DEADLINE)

    pmwal = lab.pmwal("", "pmwal", start=False)
    examples = {"/srv/wal": wal, "host=db1 user=replicator": primary.conninfo, "pmwal:": "$(id -u)"}
    reader = Reader(pmwal, primary, examples)
    pmwal.configure(**reader.settings("migrating.md", "From pg_receivewal"))
    reader.type(*code_blocks("migrating.md", "From pg_receivewal"), {START_PMWAL: pmwal.start})
    primary.commit("streamed")

    # archive.md has these steps only in words.
    archiving = {"archive_mode": True, "archive_command": pmwal.archive_command()}
    primary.configure(synchronous_standby_names="", **archiving).restart()
    pmwal.restart(stream=False)
    primary.wait_for("SELECT NOT active FROM pg_replication_slots")
    primary.sql("SELECT pg_drop_replication_slot('the_old_slot')")
    primary.commit("pushed")
    primary.wait_for_archiver(primary.switch_wal())
    assert restored_notes(backup, pmwal) == ["pg_receivewal", "streamed", "pushed"]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_every_page_is_reached_from_the_readme():
    reached = [system.REPOSITORY / "README.md"]
    for page in reached:
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {name}#{anchor}"
            if target.suffix == ".md" and not any(map(target.samefile, reached)):
                reached.append(target)
    assert set((system.REPOSITORY / "docs").glob("*.md")) <= set(reached)
