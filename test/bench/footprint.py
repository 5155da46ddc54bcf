"""Idle CPU and memory."""

import time

import psycopg2
from psycopg2.extras import PhysicalReplicationConnection

from harness import MIB, Lab, Pmwal

from .features import socket_conninfo
from .measure import Options, cpu_seconds, memory_mb, seconds_of, show
from .rig import DISK, NOISY_ROW, Rig

IDLE_SECONDS = 5


def idle_cpu_percent(pmwal: Pmwal) -> float:
    before = cpu_seconds(pmwal.process.pid)
    time.sleep(IDLE_SECONDS)
    return 100 * (cpu_seconds(pmwal.process.pid) - before) / IDLE_SECONDS


def idle(lab: Lab, options: Options) -> None:
    """idle CPU, and peak memory"""
    print("\nOn disk with zstd, after pgbench and a 300 MB record")
    rig = Rig(lab).with_pmwal(DISK, compression="zstd")
    rig.pgbench(16, NOISY_ROW, seconds=2)
    rig.primary.write_wal(300 * MIB, 300 * MIB)
    rig.pmwal.wait_for_archived(rig.primary.switch_wal())
    show("idle CPU", idle_cpu_percent(rig.pmwal), "%")
    show("peak memory", memory_mb(rig.pmwal.process.pid, "VmHWM"), "MB")


def idle_consumers(lab: Lab, options: Options) -> None:
    """10 and 100 idle consumers"""
    print("\nConsumers that have caught up on 32 MB and then wait")
    rig = Rig(lab, pin=False).with_pmwal(DISK, compression="zstd", max_connections=200)
    pmwal, primary = rig.pmwal, rig.primary
    start = primary.flush_lsn() // primary.segment_size * primary.segment_size
    end = primary.write_wal(32 * MIB)
    pmwal.wait_for_ack(end)
    before = memory_mb(pmwal.process.pid, "VmRSS")

    def attach() -> None:
        connection = psycopg2.connect(
            socket_conninfo(pmwal), connection_factory=PhysicalReplicationConnection
        )
        lab.on_close(connection.close)
        cursor = connection.cursor()
        cursor.start_replication(start_lsn=start, timeline=1)
        position = start
        while position < end:
            if message := cursor.read_message():
                position = message.data_start + message.data_size

    attached = 0
    for count in (10, 100):
        seconds = sum(seconds_of(attach) for _ in range(count - attached)) / (count - attached)
        attached = count
        assert len(pmwal.status()["consumers"]) == count
        show(f"{count} consumers, time for each", seconds * 1000, "ms")
        show(f"{count} consumers", memory_mb(pmwal.process.pid, "VmRSS") - before, "MB")
    show("idle CPU with them", idle_cpu_percent(pmwal), "%")
