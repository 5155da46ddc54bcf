"""The chaos test notices what it is there to find, when a standby is promoted without pmwal."""

import pytest

from chaos import Failure
from chaos.cluster import Options
from chaos.run import Run
from chaos.schedule import Fault
from harness import wait_until


@pytest.fixture
def run(lab):
    return Run(lab, Options(), seed=0, note=print)


def cut_off_standby(run):
    """Returns it once it lacks acknowledged commits."""
    standby = run.cluster.servers["db2"]
    standby.wait_until_up()
    standby.configure(restore_command="", primary_conninfo="")
    standby.wait_for("SELECT NOT EXISTS (SELECT FROM pg_stat_wal_receiver)")
    goal = len(run.ledger) + 10
    wait_until(lambda: len(run.ledger) >= goal, "commits")
    return standby


def test_a_bare_promotion_of_a_lagging_standby_is_found_to_lose_commits(run):
    standby = cut_off_standby(run)
    run.inject(Fault("kill", ("primary",)))
    standby.promote()
    with pytest.raises(Failure, match=r"db2 lacks \d+ of \d+ acknowledged commits"):
        run.adopt_new_primary([standby.name])


def test_a_second_primary_that_commits_is_found(run):
    cut_off_standby(run).configure(synchronous_standby_names="").promote()
    with pytest.raises(Failure, match="two primaries commit: db1 on timeline 1"):
        wait_until(lambda: run.take(("wait", 0)), "the second primary to be found")
