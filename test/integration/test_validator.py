"""The validator and pg_waldump agree on WAL that real servers wrote, wherever it is cut."""

import random
import re
import subprocess

import pytest

from harness import MIB, PAGE, parse_lsn, system
from harness.boundaries import UnfinishedRecord, end_wal_at
from harness.checks import flip_bit
from harness.pmwal import BUILD

pytestmark = pytest.mark.versions


class Sample:
    """A stopped server's WAL from a segment's start, for the validator and pg_waldump to read."""

    def __init__(self, server, start, timeline=1):
        end = server.flush_lsn()
        server.kill()
        self.server, self.start, self.timeline = server, start - start % MIB, timeline
        self.names = [server.segment_name(at, timeline) for at in range(self.start, end, MIB)]
        self.wal = b"".join(server.wal_file(name).read_bytes() for name in self.names)
        self.directory = server.lab.directory("sample")

    def record_ends(self, wal, piece):
        """Each record that the validator accepts: (bytes fed, its end, its start)."""
        path = self.directory / "wal"
        path.write_bytes(wal)
        command = [BUILD / "test" / "check_wal", self.timeline, self.start, piece, path]
        output = subprocess.check_output(map(str, command), text=True, stderr=subprocess.DEVNULL)
        return [tuple(map(int, line.split())) for line in output.splitlines()]

    def validator_records(self, wal, piece=8):
        return [start for _, _, start in self.record_ends(wal, piece) if start]

    def waldump(self, wal):
        for index, name in enumerate(self.names):
            segment = wal[index * MIB : (index + 1) * MIB]
            system.write_file(self.directory / name, segment.ljust(MIB, b"\0"))
        arguments = ["-p", self.directory, self.names[0], self.names[-1]]
        return self.server.tool("pg_waldump", *arguments, check=False).stdout

    def waldump_records(self, wal):
        return [parse_lsn(lsn) for lsn in re.findall(r"tx: +\d+, lsn: (\S+),", self.waldump(wal))]

    def assert_agreement(self, wal):
        assert self.validator_records(wal) == self.waldump_records(wal)


@pytest.fixture
def sample(primary):
    """Tables, indexes and page images, and records at each distance from a page's end."""
    primary.switch_wal()
    start = primary.insert_lsn()
    primary.configure(wal_compression=True)
    primary.sql("CREATE TABLE t AS SELECT i, md5(i::text) FROM generate_series(1, 100) i")
    primary.sql("CREATE INDEX ON t (md5)")
    primary.sql("CHECKPOINT")
    primary.sql("UPDATE t SET i = -i WHERE i < 20")
    for short_by in (0, 8, 16, 24):
        end_wal_at(primary, PAGE, short_by)
        primary.commit()
    primary.write_wal(MIB + 3, record_size=MIB + 3)
    primary.commit()
    return Sample(primary, start)


@pytest.mark.smoke
def test_both_find_the_same_records(sample):
    records = sample.waldump_records(sample.wal)
    assert len(records) > 200
    assert sample.validator_records(sample.wal) == records

    record_ends = sample.record_ends(sample.wal, piece=1)
    assert all(fed == end for fed, end, _ in record_ends), "a record counts with its last byte"
    for piece in (7, PAGE, PAGE + 1, 16 * PAGE):
        assert sample.record_ends(sample.wal, piece)[-1][1:] == record_ends[-1][1:]


def test_both_stop_at_the_same_record_wherever_wal_is_cut(sample):
    records = [start - sample.start for start in sample.waldump_records(sample.wal)]
    at_page_ends = [start for start in records if start % PAGE >= PAGE - 24 or start % PAGE == 24]
    assert len(at_page_ends) >= 4
    cuts = {start + offset for start in at_page_ends for offset in (0, 4, 8, 16, 24, 40, 48)}
    cuts |= {edge + offset for edge in (PAGE, MIB) for offset in (-8, 0, 2, 8, 16, 24, 40)}
    for cut in sorted(cuts):
        sample.assert_agreement(sample.wal[:cut].ljust(len(sample.wal), b"\0"))


def test_the_validator_never_reads_further_into_damage_than_pg_waldump(sample):
    records = sample.waldump_records(sample.wal)
    offsets = [start - sample.start for start in records]
    choose = random.Random(1)
    for _ in range(30):
        index = choose.randrange(1, len(records) - 1)
        damaged = flip_bit(sample.wal, choose.randrange(offsets[index], offsets[index + 1]))
        # Stricter only about the padding after a record, which PostgreSQL does not read.
        assert sample.validator_records(damaged) in (records[:index], records[: index + 1])
        assert len(sample.validator_records(damaged)) <= len(sample.waldump_records(damaged))


def test_both_follow_switches_at_each_distance_from_a_segments_end(primary):
    primary.switch_wal()
    start = primary.insert_lsn()
    for short_by in (8, 16, 32):  # 24 makes PostgreSQL 15's WAL writer panic
        end_wal_at(primary, MIB, short_by)
        primary.sql("SELECT pg_switch_wal()")
    primary.commit()

    sample = Sample(primary, start)
    assert sample.waldump(sample.wal).count("desc: SWITCH") == 3
    sample.assert_agreement(sample.wal)


def test_both_skip_a_record_that_crash_recovery_overwrote(primary):
    primary.switch_wal()
    start = primary.write_wal(100)
    UnfinishedRecord(primary)
    primary.kill()
    primary.start().commit()

    sample = Sample(primary, start)
    assert "OVERWRITE_CONTRECORD" in sample.waldump(sample.wal)
    sample.assert_agreement(sample.wal)


def test_both_read_a_segment_that_changes_timeline(primary):
    standby = primary.standby(wal_keep_size="1GB")
    switchpoint = primary.write_wal(5 * PAGE)
    standby.wait_for_replay(switchpoint)
    standby.promote().write_wal(5 * PAGE)

    sample = Sample(standby, switchpoint, timeline=2)
    assert "END_OF_RECOVERY" in sample.waldump(sample.wal)
    sample.assert_agreement(sample.wal)
