"""Which server pmwal connects to, once a failover has named the new primary."""

import pytest

from harness import wait_until
from harness.wire import Wire


def hosts(*servers, keyword="host"):
    """A silent one would hold pmwal up for longer than any test waits."""
    addresses = ",".join("127.0.0.1" for _ in servers)
    ports = ",".join(str(server.port) for server in servers)
    return f"{keyword}={addresses} port={ports} user=postgres connect_timeout=3600"


def fail_over_to(standby, pmwal):
    """As a cluster manager's hook does: it leaves the promotion to the caller."""
    pmwal.command("fence")
    standby.wait_for_replay(pmwal.lsn("durable"))
    Wire(pmwal).login().follow("127.0.0.1", standby.port)


def standby_behind(pmwal, primary, name="standby"):
    return primary.standby(name, primary_conninfo=pmwal.conninfo, synchronous_standby_names="pmwal")


@pytest.mark.parametrize("keyword", ["host", "hostaddr"])
def test_the_configured_host_is_tried_once_the_new_primary_is_lost(lab, primary, keyword):
    address = lab.proxy(primary)
    pmwal = lab.synchronous_pmwal(primary, via=hosts(address, keyword=keyword))
    backup = primary.base_backup()
    standby = standby_behind(pmwal, primary)
    primary.kill()
    fail_over_to(standby, pmwal)
    standby.promote().commit("second")

    # It lives on, fenced, and comes first in the list.
    pmwal.command("fence")
    address.target_port = backup.restore(pmwal.restore_command()).port
    pmwal.wait_for_streaming(timeline=3)
    standby.kill()
    pmwal.restart()
    backup.make_synchronous()
    backup.commit("third")
    assert backup.notes() == ["second", "third"]


@pytest.mark.versions
@pytest.mark.parametrize("listed", [True, False], ids=["listed", "redirected"])
def test_a_silent_host_does_not_keep_pmwal_from_a_standby_promoted_later(lab, primary, listed):
    old = lab.proxy(primary)
    pmwal = lab.synchronous_pmwal(primary, via=hosts(old))
    standby = standby_behind(pmwal, primary)
    if listed:
        pmwal.restart(primary_conninfo=hosts(old, standby)).wait_for_streaming()
    old.stall()
    pmwal.command("fence")
    wait_until(lambda: old.connections > 1 + listed, "pmwal to try the silent host")
    before = old.connections
    fail_over_to(standby, pmwal)
    wait_until(lambda: old.connections > before, "pmwal to pass the standby over")

    standby.promote().commit("promoted")
    standby.restart().commit("restarted")
    if not listed:
        pmwal.restart()
        standby.restart().commit("both restarted")


def test_the_fenced_primary_does_not_hide_why_the_new_one_refuses(primary, pmwal):
    standby = standby_behind(pmwal, primary)
    (standby.data / "pg_hba.conf").write_text("host all all 127.0.0.1/32 trust\n")
    fail_over_to(standby.restart(), pmwal)
    assert "is fenced" in pmwal.wait_for_problem("pg_hba.conf")


def test_pmwal_returns_to_the_old_primary_if_the_failover_is_called_off(primary, pmwal):
    fail_over_to(standby_behind(pmwal, primary), pmwal)
    pmwal.command("unfence")
    primary.commit("acknowledged")
