"""Persistent memory that fails under the patched server. faulty_device.c plays the device."""

import os
from pathlib import Path

import pytest
from servers import MARKER, in_pg_wal, patched, refusal, stop_wal_writer

from harness import system

NOT_USED = "not using WAL buffer file"


@pytest.fixture(scope="session")
def library():
    return system.preloadable(Path(__file__).with_name("faulty_device.c"))


class Device:
    def __init__(self, lab, library):
        self.lab = lab
        self.directory = lab.directory("device")
        self.env = {"LD_PRELOAD": str(library), "FAULTY_DEVICE": str(self.directory)}

    def server(self, feature):
        server = patched(self.lab, feature)
        server.env |= self.env
        return server

    def poison(self, file, offset):
        system.write_file(self.directory / "poison", f"{offset} {file}")

    def count_unsafe_shutdowns(self, *counts, partitioned=False):
        """Puts the servers' files on a region with one module for each count, as Linux shows it."""
        number = self.lab.scratch.stat().st_dev
        region = f"{self.directory}/sys/devices/ndbus0/region0"
        disk = f"{region}/pfn0.1/block/pmem0"
        block = f"{disk}/pmem0p1" if partitioned else disk
        script = f"""
            mkdir -p {block} sys/dev/block
            ln -sfn ../../../pfn0.1 {disk}/device
            ln -sfn {block} sys/dev/block/{os.major(number)}:{os.minor(number)}
            {f"echo 1 >{block}/partition" if partitioned else ""}
        """
        for index, count in enumerate(counts):
            module = f"sys/bus/nd/devices/nmem{index + 4}"
            script += f"""
                echo nmem{index + 4},0,268435456,{index} >{region}/mapping{index}
                mkdir -p {module}/nfit
                echo {count} >{module}/nfit/dirty_shutdown
            """
        system.run(["sh", "-ec", script], cwd=self.directory)


@pytest.fixture
def device(lab, library):
    return Device(lab, library)


def crash_with_commits_in_the_buffer(server):
    """Leaves "first" and "second" on pages of their own. Returns the buffer file."""
    server.start().commit("flushed")
    server.sql("CHECKPOINT")
    stop_wal_writer(server)
    server.commit("first in the buffer")
    server.write_wal(20_000)
    server.commit("second in the buffer")
    server.kill()
    assert not in_pg_wal(server, "in the buffer")
    return server.settings["wal_pmem_buffer_file"]


ALL_NOTES = ["flushed", "first in the buffer", "second in the buffer"]


@pytest.mark.parametrize("partitioned", [False, True], ids=["whole disk", "partition"])
def test_an_unsafe_shutdown_stops_the_start_and_costs_no_commit_that_is_there(device, partitioned):
    server = device.server("buffer")
    device.count_unsafe_shutdowns(3, 1, partitioned=partitioned)
    crash_with_commits_in_the_buffer(server)
    device.count_unsafe_shutdowns(3, 2, partitioned=partitioned)

    for _ in range(2):
        assert "count of unsafe shutdowns went from 4 to 5" in refusal(server)
    (server.data / MARKER).unlink()
    assert server.start().notes() == ALL_NOTES
    assert NOT_USED not in server.log


def test_an_unsafe_shutdown_while_the_server_was_down_does_not_matter(device):
    server = device.server("buffer")
    device.count_unsafe_shutdowns(3)
    server.start().stop()
    device.count_unsafe_shutdowns(4)
    crash_with_commits_in_the_buffer(server)

    assert server.start().notes() == ALL_NOTES


def test_a_poisoned_page_with_commits_stops_the_start_and_costs_no_earlier_one(device):
    server = device.server("buffer")
    file = crash_with_commits_in_the_buffer(server)
    device.poison(file, file.read_bytes().index(b"second in the buffer"))

    log = refusal(server)
    assert "could not read WAL at" in log and "Input/output error" in log
    assert "accept the loss" in log
    (server.data / MARKER).unlink()
    assert server.start().notes() == ALL_NOTES[:2]


def test_a_poisoned_header_stops_the_start_only_after_a_crash(device):
    server = device.server("buffer")
    device.poison(crash_with_commits_in_the_buffer(server), 0)

    log = refusal(server)
    assert "Input/output error" in log and "accept the loss" in log
    (server.data / MARKER).unlink()
    assert server.start().notes() == ["flushed"]
    assert NOT_USED in server.log


def test_a_poisoned_page_elsewhere_is_reported_and_commits_go_to_the_disk(device):
    server = device.server("buffer")
    file = crash_with_commits_in_the_buffer(server)
    device.poison(file, file.stat().st_size - 1)

    assert server.start().notes() == ALL_NOTES
    assert NOT_USED in server.log and "Memory page has hardware error" in server.log
    stop_wal_writer(server)
    server.commit("on the disk")
    assert in_pg_wal(server, "on the disk")


def test_a_poisoned_page_in_a_new_file_keeps_no_start_from_working(device):
    server = device.server("buffer")
    device.poison(server.settings["wal_pmem_buffer_file"], 1_000_000)

    server.start().restart()
    assert server.log.count("The device may have bad blocks") == 2


def test_a_poisoned_segment_is_reported_and_written_with_system_calls(device):
    server = device.server("pmem_drain").start()
    server.switch_wal()
    server.commit("before")
    device.poison("no file", 0)

    with server.session() as session:
        for _ in range(200):
            session.sql("INSERT INTO notes (note) VALUES (repeat('x', 1000))")
        maps = Path(f"/proc/{session.value('SELECT pg_backend_pid()')}/maps").read_text()
    assert "could not access mapped WAL segment" in server.log
    assert "/pg_wal/0" not in maps
    server.kill()
    assert len(server.start().notes()) == 201
