"""What one acknowledgement costs, in counts that noise cannot touch. test_fences.c has the rest."""

import re
from collections import Counter
from pathlib import Path

import pytest

from harness import MIB, system
from harness.pmwal import program

COMMITS = 300


@pytest.fixture(autouse=True)
def without_sanitizers():
    if re.search(rb"lib[at]san\.so", program().read_bytes()):
        pytest.skip("a sanitizer makes calls and faults of its own")


def ack_thread(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return next(task for task in tasks if (task / "comm").read_text() == "pmwal ack\n")


def commit_often(session, count):
    for _ in range(count):
        session.sql("SELECT pg_logical_emit_message(true, 't', repeat('x', 1024))")


@pytest.mark.parametrize(
    ("persist", "busy_poll", "expected"),
    [
        ("emulate", "off", "poll recvfrom sendto"),
        ("direct", "auto", "poll recvfrom pwrite64 sendto"),
        ("fdatasync", "auto", "poll recvfrom pwrite64 fdatasync sendto"),
    ],
)
def test_system_calls_per_ack(lab, primary, persist, busy_poll, expected):
    pmwal = lab.pmwal(primary, start=False, persist=persist, busy_poll=busy_poll)
    trace = lab.directory("trace")
    # With -D the tracer is a grandchild, so the process that starts is the daemon.
    pmwal.spawn(
        ["strace", "-D", "-ff", "-o", trace / "of", pmwal.program, "run", "-c", pmwal.config_path]
    )
    pmwal.wait_for_streaming()
    primary.make_synchronous()
    log = trace / f"of.{ack_thread(pmwal.process.pid).name}"
    already = log.stat().st_size
    with primary.session() as session:
        commit_often(session, COMMITS)

    calls = re.findall(r"^(\w+)\(", log.read_text()[already:].replace("ppoll(", "poll("), re.M)
    between_replies = Counter(map(str.strip, re.findall(".*?sendto", " ".join(calls))))
    # The others are timers: a repeated reply, or the ring's end, recorded once a second.
    assert between_replies[expected] >= 0.9 * COMMITS, between_replies.most_common(5)


@pytest.mark.parametrize("persist", ["emulate", "direct"])
def test_commits_take_no_page_fault_even_on_the_rings_first_lap(lab, primary, persist):
    # On a disk, write-back would protect an emulated ring's pages again.
    in_memory = system.fastest_file_system() != system.DISK
    if persist == "emulate" and not in_memory:
        pytest.skip("no room in /dev/shm")
    ring = lab.scratch / "ring" if persist == "emulate" else None
    pmwal = lab.synchronous_pmwal(primary, persist=persist, ring_path=ring)
    stat = ack_thread(pmwal.process.pid) / "stat"

    def faults():
        fields = stat.read_text().rpartition(")")[2].split()
        return int(fields[7]) + int(fields[9])

    with primary.session() as session:
        commit_often(session, COMMITS)
        before, start = faults(), primary.flush_lsn()
        commit_often(session, 4 * COMMITS)
    assert primary.flush_lsn() - start > MIB
    # A fault for each new page of the ring would make 300. These few allow for libpq's heap.
    assert faults() - before <= 5
