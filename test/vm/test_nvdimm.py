"""pmwal on real DAX, under a real kernel that loses its page cache. The primary is the host's."""

import json
import re
import shlex

import pytest
from guest import TIMEOUT, Guest

from harness import MIB, Lab, parse_lsn, system, wait_until
from harness.durability import Counters
from harness.pmwal import program

RINGS = {
    "fsdax": {"ring_path": "/mnt/pmem0/ring"},
    "devdax": {"ring_path": "/dev/dax1.0"},
    "direct": {},
    "fdatasync": {"persist": "fdatasync"},
    # Never synced, to show that the test sees a loss.
    "emulate": {"persist": "emulate"},
}


class Daemon:
    """One pmwal in the guest, run by the unprivileged user, with its archive on the plain disk."""

    def __init__(self, guest, primary, name):
        self.guest = guest
        self.name = name
        self.directory = f"/mnt/disk/{name}"
        self.config = f"/etc/{name}.conf"
        self.port = guest.port_to_guest(f"{self.directory}/.s.PGSQL.5480")
        settings = {
            "archive_dir": self.directory,
            "primary_conninfo": primary.conninfo,
            "slot": name,
            "application_name": name,
            "ring_size": "4MB",
            "busy_poll": "off",
            "primary_timeout": "5min",
            "device_check_interval": "1s",
        }
        guest.write(self.config, system.format_settings(settings | RINGS[name]))

    def start(self, *properties):
        options = [f"--property={text}" for text in ("Type=notify", "User=postgres", *properties)]
        command = ["/usr/local/bin/pmwal", "run", "-c", self.config]
        self.guest.run(["systemd-run", "--collect", "--unit", self.name, *options, *command])
        return self

    def stop(self):
        self.guest.run(["systemctl", "stop", self.name])
        return self

    def command(self, name, *arguments, user="postgres", **options):
        return self.guest.run(["pmwal", name, "-c", self.config, *arguments], user=user, **options)

    def from_host(self, name, *arguments):
        return [str(program()), name, "--server", f"host=127.0.0.1 port={self.port}", *arguments]

    def status(self):
        return json.loads(system.run(self.from_host("status", "--json")).stdout)

    def offline_status(self, user="postgres"):
        return json.loads(self.command("status", "--json", user=user).stdout)

    def wait_for(self, condition, what):
        def met():
            status = self.status()
            return condition(status) and status

        return wait_until(met, f"{what} from {self.name}", TIMEOUT / 3)

    def wait_until_healthy(self):
        return self.wait_for(lambda s: s["state"] == "streaming" and not s["problems"], "health")

    def ack_thread_cpus(self):
        return self.guest.run(f"""
            pid=$(systemctl show --value -p MainPID {self.name})
            thread=$(dirname "$(grep -l 'pmwal ack' /proc/$pid/task/*/comm)")
            sed -n 's/Cpus_allowed_list:\\t//p' $thread/status
        """).stdout.strip()

    def restore(self, backup):
        command = shlex.join(self.from_host("archive-get", "%f", "%p"))
        return backup.copy(f"from-{self.name}").restore(command)


@pytest.fixture(scope="module")
def guest():
    with Guest(nodes=2) as guest:
        guest.boot().install_pmwal()
        guest.make_fsdax()
        guest.make_devdax()
        guest.make_disk()
        yield guest


@pytest.fixture(scope="module")
def primary(guest):
    with Lab() as lab:
        primary = lab.postgres(wal_keep_size="1GB", wal_sender_timeout=0)
        guest.port_to_host(primary.port)
        yield primary


@pytest.fixture(scope="module")
def daemons(guest, primary):
    """Every commit waits for all of them."""
    daemons = {name: Daemon(guest, primary, name).start() for name in RINGS}
    guest.run("sync")
    for daemon in daemons.values():
        daemon.wait_until_healthy()
    primary.require_standby(f"FIRST {len(RINGS)} ({', '.join(RINGS)})")
    return daemons


def test_auto_takes_pmem_on_dax_and_direct_io_on_a_disk(guest, daemons):
    for name, persist in [("fsdax", "pmem"), ("devdax", "pmem"), ("direct", "direct")]:
        wait_until(lambda name=name: not daemons[name].status()["warnings"], "no warning")
        status = daemons[name].status()
        assert (status["persist"], status["power_safe"]) == (persist, True)


def test_what_the_user_may_not_read_of_a_device_is_unknown(guest, daemons):
    (fsdax,), (devdax,) = (daemons[name].status()["devices"] for name in ("fsdax", "devdax"))
    assert (fsdax["bad_blocks"], devdax["bad_blocks"]) == (0, -1)
    assert fsdax["unsafe_shutdowns"] == devdax["unsafe_shutdowns"] == -1
    assert "" != fsdax["id"] != devdax["id"] != ""
    assert daemons["direct"].status()["devices"] == []

    daemons["devdax"].stop()
    assert daemons["devdax"].offline_status(user="root")["devices"][0]["bad_blocks"] == 0
    daemons["devdax"].start()


def sector_of(guest, path, offset):
    block = offset // 4096
    extents = guest.run(["filefrag", "-v", "-b4096", path]).stdout
    for extent in re.findall(r"^ *\d+: +(\d+)\.\. *(\d+): +(\d+)", extents, re.MULTILINE):
        first, last, physical = map(int, extent)
        if first <= block <= last:
            return (physical + block - first) * 8
    raise AssertionError(f"no extent holds block {block}:\n{extents}")


@pytest.mark.parametrize("when", ["running", "stopped"])
def test_a_listed_bad_block_is_replaced_and_costs_no_commit(guest, primary, daemons, when):
    """A page that is mapped already can still be read. Mapping it afresh raises SIGBUS."""
    daemon, ring = daemons["fsdax"], RINGS["fsdax"]["ring_path"]
    backup = primary.base_backup()
    primary.commit(f"victim while {when}")
    primary.write_wal(50_000)
    primary.commit("later")
    offset = int(guest.run(f"grep -abo 'victim while {when}' {ring}").stdout.split(":")[0])
    bad = sector_of(guest, ring, offset)

    if when == "stopped":
        daemon.stop()
    guest.run(f"echo {bad} 1 >/sys/block/pmem0/badblocks")
    if when == "stopped":
        offline = daemon.offline_status()
        assert offline["devices"][0]["bad_blocks"] == 1
        name = primary.segment_name(parse_lsn(offline["durable_lsn"]))
        refusal = daemon.command("archive-get", name, "/tmp/fetched", check=False)
        assert refusal.returncode == 200 and "damaged" in refusal.stderr
        daemon.start()

    daemon.wait_for(lambda status: status["devices"][0]["cleared_blocks"], "a cleared block")
    primary.commit("healed")
    assert daemon.wait_until_healthy()["devices"][0]["bad_blocks"] == 0
    assert sector_of(guest, ring, offset) != bad
    restored = daemon.restore(backup)
    assert restored.notes()[-3:] == [f"victim while {when}", "later", "healed"]
    restored.kill()


def test_a_risen_shutdown_count_reaches_pmwal_through_libndctl(guest, daemons):
    """QEMU's NVDIMM has no count, so a copy of its sysfs directory is given one."""
    daemon, nfit = daemons["fsdax"], "/sys/bus/nd/devices/nmem0/nfit"
    guest.run(f"""
        mkdir /run/nfit
        for file in {nfit}/*; do cat $file >/run/nfit/${{file##*/}} || :; done
        echo 3 >/run/nfit/dirty_shutdown
        mount --bind /run/nfit {nfit}
    """)
    assert daemon.stop().start().status()["devices"][0]["unsafe_shutdowns"] == 3
    daemon.stop()
    guest.run("echo 4 >/run/nfit/dirty_shutdown")
    assert daemon.offline_status()["end_in_doubt"]
    assert not daemon.start().wait_until_healthy()["end_in_doubt"]
    assert "its count went from 3 to 4" in guest.run("journalctl -u fsdax").stdout


def test_the_ack_thread_runs_on_the_rings_node_if_it_may(guest, daemons):
    """The CPU stays online until the next boot: the virtio port may stall when one goes offline."""
    guest.run("echo 1 >/sys/devices/system/cpu/cpu1/online")
    for permitted, local_cpus, used in [("0-1", 1, "1"), ("0", 0, "0")]:
        daemon = daemons["devdax"].stop().start(f"CPUAffinity={permitted}")
        (device,) = daemon.wait_until_healthy()["devices"]
        assert (device["numa_node"], device["local_cpus"]) == (1, local_cpus)
        assert daemon.ack_thread_cpus() == used


def test_every_acknowledged_commit_survives_the_death_of_both_machines(guest, primary, daemons):
    counters = Counters(primary.conninfo, padding=8192)
    backup = primary.base_backup()
    lapped = primary.flush_lsn() + 6 * MIB
    with counters:
        wait_until(lambda: primary.flush_lsn() > lapped, "the rings to wrap around", TIMEOUT)
        counters.wait_for_commits(20, TIMEOUT)
        acked = dict(primary.sql("SELECT application_name, flush_lsn FROM pg_stat_replication"))
        guest.kill()
        primary.kill()
    guest.boot().wait_until("mountpoint /mnt/disk && mountpoint /mnt/pmem0")

    for name, daemon in daemons.items():
        kept = parse_lsn(daemon.offline_status()["durable_lsn"]) >= parse_lsn(acked[name])
        assert kept == (name != "emulate"), name
        if kept:
            restored = daemon.start().restore(backup)
            assert counters.losses(restored.conninfo) == [], name
            restored.kill()
            daemon.stop()
