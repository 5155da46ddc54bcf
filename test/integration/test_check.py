"""`pmwal check` finds each way in which commits go unprotected, and its fixes work."""

import re

import pytest

from harness import MIB, wait_until
from harness.checks import finish_segment
from harness.report import check


def only(pmwal, name, level, text):
    concerns = check(pmwal)
    assert list(concerns) == [name] and len(concerns[name]) == 1, concerns
    finding = concerns[name][0]
    assert finding["level"] == level and text in finding["message"], finding
    return finding


def apply_fix(primary, pmwal, finding):
    """Runs the fix's SQL, and waits until nothing is left to find."""
    for statement in re.findall(r"(?:ALTER|GRANT|SELECT) .*?;", finding["fix"]):
        primary.sql(statement)
    wait_until(lambda: not check(pmwal), "a clean check")


def test_a_sound_set_up_passes_every_check(pmwal):
    assert check(pmwal) == {}
    verdict, *lines = pmwal.command("check", check=False).stdout.splitlines()
    assert re.match("PMWAL (OK|WARNING): ", verdict)
    assert {re.match(r"[A-Z]+ +(\w+): ", line)[1] for line in lines} >= {
        *("daemon", "medium", "placement", "space", "gaps"),
        *("connection", "synchronous", "synchronous_commit", "slot"),
    }


def test_a_daemon_that_commits_do_not_wait_for(lab, primary):
    pmwal = lab.pmwal(primary, application_name='Bob\'s "pmwal", 2')
    pmwal.wait_for_streaming()
    apply_fix(primary, pmwal, only(pmwal, "synchronous", "critical", "do not wait"))


def test_a_daemon_that_is_synchronous_only_through_a_star(primary, pmwal):
    primary.configure(synchronous_standby_names='ANY 1 (pmwal_2, "PMWAL")')
    only(pmwal, "quorum", "warning", "no more may fail")
    primary.configure(synchronous_standby_names="*")
    apply_fix(primary, pmwal, only(pmwal, "synchronous", "warning", "only through *"))


def test_another_standby_that_comes_first_or_has_the_same_name(lab, primary, pmwal):
    other = lab.pmwal(primary, slot="other", application_name="other")
    primary.configure(synchronous_standby_names="other, pmwal")
    primary.wait_for_synchronous("other")
    apply_fix(primary, pmwal, only(pmwal, "synchronous", "warning", "potential"))
    other.restart(application_name="PMWAL").wait_for_streaming()
    assert "in pmwal's place" in check(pmwal)["synchronous"][-1]["message"]


def test_synchronous_commit_for_the_server_a_role_or_a_database(primary, pmwal):
    primary.sql('CREATE ROLE "Bulk Load"')
    for scope, value, text in [
        ('ROLE "Bulk Load"', "OFF", 'role "Bulk Load"'),
        ("DATABASE template1", "local", "every role in database template1"),
        ('ROLE "Bulk Load" IN DATABASE postgres', "false", '"Bulk Load" in database postgres'),
    ]:
        primary.sql(f"ALTER {scope} SET synchronous_commit = '{value}'")
        apply_fix(primary, pmwal, only(pmwal, "synchronous_commit", "warning", text))
    primary.configure(synchronous_commit="off")
    apply_fix(primary, pmwal, only(pmwal, "synchronous_commit", "critical", "whole server"))


def test_remote_apply_is_critical_only_if_it_would_hang(primary, pmwal):
    primary.configure(synchronous_commit="remote_apply")
    assert check(pmwal) == {}
    pmwal.restart(report_apply=False).wait_for_streaming()
    primary.wait_for_synchronous()
    only(pmwal, "synchronous_commit", "critical", "never releases")


def test_a_slot_that_may_lose_wal_and_one_that_has(primary, pmwal):
    primary.configure(max_slot_wal_keep_size="2MB")
    apply_fix(primary, pmwal, only(pmwal, "slot", "warning", "loses WAL if"))

    pmwal.stop()
    primary.sql("ALTER SYSTEM RESET max_slot_wal_keep_size")
    primary.configure(wal_keep_size=0).write_wal(8 * MIB)
    primary.sql("CHECKPOINT")
    concerns = check(pmwal)
    assert "not running" in concerns["daemon"][0]["message"]
    assert "has removed WAL" in concerns["slot"][0]["message"]
    assert concerns["synchronous"][0]["level"] == "critical"


@pytest.mark.versions
def test_a_slot_that_expires_while_it_is_idle(primary, pmwal):
    if primary.version < 18:
        pytest.skip("idle_replication_slot_timeout came with PostgreSQL 18")
    primary.configure(idle_replication_slot_timeout="1d")
    assert "without limit" not in pmwal.command("check", check=False).stdout
    apply_fix(primary, pmwal, only(pmwal, "slot", "warning", "is away for 1d"))


def test_a_medium_that_is_not_power_safe(lab, primary):
    pmwal = lab.synchronous_pmwal(primary, persist="emulate")
    only(pmwal, "medium", "critical", "does not survive a power cut")


def test_a_ring_on_the_device_of_the_primary(lab, primary):
    pmwal = lab.synchronous_pmwal(primary, persist="emulate", ring_path=lab.scratch / "ring")
    text = pmwal.command("check", check=False).stdout
    assert "the ring and the primary's WAL are on one device" in text


def test_a_role_that_may_not_replicate(lab, primary):
    primary.sql("CREATE ROLE plain LOGIN")
    pmwal = lab.pmwal(f"{primary.conninfo} user=plain")
    pmwal.wait_for_problem()
    finding = check(pmwal)["connection"][0]
    assert finding["level"] == "critical" and "REPLICATION" in finding["fix"]


def test_a_role_that_may_only_replicate(lab, primary):
    primary.sql("CREATE ROLE copier LOGIN REPLICATION")
    pmwal = lab.synchronous_pmwal(primary, via=f"{primary.conninfo} user=copier")
    for names in ("pmwal, a", "2 (a, pmwal)", "FIRST 2(a,pmwal)", 'any 1 ("a(", pmwal)'):
        primary.configure(synchronous_standby_names=names)
        assert list(check(pmwal)) == ["quorum"], names
    primary.configure(synchronous_standby_names="FIRST 1 (a, pmwal)")
    (finding,) = check(pmwal)["synchronous"]
    assert finding["level"] == "unknown" and "or a spare" in finding["message"]
    primary.sql(re.search("GRANT .*;", finding["fix"])[0])
    assert list(check(pmwal)) == ["quorum"]
    primary.configure(synchronous_standby_names="pmwal")

    primary.add_hba_rule("host all copier 127.0.0.1/32 reject")
    wait_until(lambda: list(check(pmwal)) == ["primary"], "the daemon to see the new rule")
    assert "pg_hba.conf" in only(pmwal, "primary", "unknown", "could not examine")["fix"]
    assert check(pmwal, "-d", primary.conninfo) == {}
    primary.configure(synchronous_standby_names="")
    assert check(pmwal)["synchronous"][0]["level"] == "critical"


def test_another_cluster_is_not_mistaken_for_the_primary(lab, pmwal):
    other = lab.postgres("other", new_cluster=True)
    assert "the store belongs to" in check(pmwal, "-d", other.conninfo)["connection"][0]["message"]


def test_a_daemon_that_was_set_up_by_flags(primary, lab):
    pmwal = lab.pmwal(start=False, stream=None)
    pmwal.start("-h", "127.0.0.1", "-p", primary.port, "-U", "postgres", "-S", "mine")
    primary.make_synchronous()
    assert check(pmwal) == {}


def test_a_gap_in_the_archive(lab, primary):
    pmwal = lab.pmwal()
    first, missing, last = (primary.switch_wal() for _ in range(3))
    for name in (first, last):
        pmwal.push(primary.wal_file(name))
    only(pmwal, "gaps", "critical", missing)
    pmwal.push(primary.wal_file(missing))
    assert check(pmwal) == {}


def test_a_store_that_no_longer_streams_says_what_the_primary_needs(pmwal):
    output = pmwal.restart(stream=False).command("check", check=False).stdout
    assert "take pmwal out of synchronous_standby_names" in output


def test_forwarding_that_fails(lab, primary):
    pmwal = lab.synchronous_pmwal(primary, forward_command="false %p")
    finish_segment(pmwal, primary)
    pmwal.wait_for_problem("forward_command")
    assert check(pmwal)["forward"][0]["level"] == "warning"
