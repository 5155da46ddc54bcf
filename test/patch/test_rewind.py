"""The patched pg_rewind, on a primary that has recovered without WAL that its successor has."""

import pytest
from tails import SETTINGS, crash, remote_cluster, send_only_to, stop_flushing

from harness.failover import promote


@pytest.mark.parametrize("restarted", [False, True])
def test_pg_rewind_goes_back_before_the_switchpoint(lab, restarted):
    primary, (a,) = remote_cluster(lab)
    standby = primary.standby(
        synchronous_standby_names="a", primary_conninfo=a.conninfo, **SETTINGS
    )
    stop_flushing(primary, [a])
    send_only_to(primary, a, [], "only in pmwal").result()
    crash(primary, "only in pmwal")
    promote(a, standby)
    standby.sql("CHECKPOINT")

    # A crash under overlap leaves no marker, and the mode may be another by now.
    (primary.data / "pg_wal/direct_commit").unlink()
    primary.configure(wal_direct_commit="off")
    if restarted:
        primary.start().sql("SET synchronous_commit = local; INSERT INTO notes (note) VALUES ('x')")
        primary.stop()
    primary.tool("pg_rewind", "-D", primary.data, "--source-server", standby.conninfo)

    primary.start_standby(primary_conninfo=standby.conninfo)
    standby.commit("streamed")
    primary.wait_for_replay(standby.write_wal(1))
    assert primary.notes() == ["before", "only in pmwal", "streamed"]
