"""Whatever is killed and whenever, a restore has every commit that was acknowledged."""

import random

import pytest

from harness.durability import Counters


def recover(backup, pmwal):
    return backup.copy("restored").restore(pmwal.restore_command()).conninfo


@pytest.mark.parametrize(
    "persist, seed",
    [pytest.param("direct", 1, marks=pytest.mark.smoke), ("fdatasync", 2), ("emulate", 3)],
)
def test_no_acknowledged_commit_is_lost_to_random_kills(lab, primary, persist, seed):
    choose = random.Random(seed)
    pmwal = lab.synchronous_pmwal(primary, persist=persist, ring_size="4MB")
    backup = primary.base_backup()

    with Counters(primary.conninfo, padding=20_000) as counters:
        for _ in range(6):
            counters.wait_for_commits(choose.randrange(1, 200))
            victims = choose.choice([[pmwal], [primary], [pmwal, primary], [primary, pmwal]])
            for victim in victims:
                victim.kill()
            for victim in victims:
                victim.start()
        counters.wait_for_commits(choose.randrange(1, 200))
        pmwal.kill()
        primary.kill()

    assert counters.losses(recover(backup, pmwal)) == []
    assert counters.losses(recover(backup, pmwal.start())) == []
    pmwal.command("verify")


def test_no_acknowledged_commit_is_lost_when_each_primary_is_rebuilt_from_pmwal(lab, primary):
    choose = random.Random(4)
    pmwal = lab.synchronous_pmwal(primary)
    backup = primary.base_backup()
    counters = Counters(primary.conninfo, padding=20_000)

    for _ in range(3):
        with counters:
            counters.wait_for_commits(choose.randrange(50, 200))
            primary.kill()
        port, primary = primary.port, backup.copy("successor", synchronous_standby_names="pmwal")
        primary.port = port
        primary.restore(pmwal.restore_command())
        assert counters.losses(primary.conninfo) == []
        primary.wait_for_synchronous()
    assert primary.timeline() == 4


def test_the_same_check_sees_the_loss_when_commits_do_not_wait(lab, primary):
    proxy = lab.proxy(primary)
    pmwal = lab.synchronous_pmwal(primary, via=proxy)
    backup = primary.base_backup()
    counters = Counters(primary.conninfo)
    primary.configure(synchronous_commit="local")

    with counters:
        counters.wait_for_commits(50)
        proxy.stall()
        counters.wait_for_commits(50)
        primary.kill()

    losses = counters.losses(recover(backup, pmwal))
    assert losses and all("was acknowledged" in loss for loss in losses)
