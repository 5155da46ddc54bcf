"""What holds PostgreSQL's archiver up."""

import gzip
import re
import signal

from harness import MIB, system
from harness.checks import damage, finish_segment

from .table import stop


def archiver_stop(cause, hint):
    return stop("streaming", f"archive-push failed.*{cause}", hint, archive_mode=True)


def start_archiver(site):
    site.primary.configure(archive_command=site.pmwal.archive_command())


def wait_for_archiver(site):
    """A reload wakes an archiver that has given up for now."""

    def has_caught_up():
        site.primary.process.send_signal(signal.SIGHUP)
        return not list(site.primary.wal_file("archive_status").glob("*.ready"))

    site.primary.switch_wal()
    system.wait_until(has_caught_up, "the archiver")


def mark_ready(site, name, content):
    system.write_file(site.primary.wal_file(name), content)
    system.write_file(site.primary.wal_file(f"archive_status/{name}.ready"), "")


@archiver_stop(r'"0\w{23}": invalid WAL', "The store has a good copy")
def a_damaged_segment_that_the_store_has(site):
    primary = site.primary
    names = [finish_segment(site.pmwal, primary) for _ in range(2)]
    # Nothing is at stake with these, so the archiver gets past them unaided.
    harmless = [names[0], f"{names[0]}.00000028.backup", f"{names[0]}.partial"]
    for name in harmless:
        mark_ready(site, name, "")
    segment = primary.wal_file(names[1])
    damage(segment, 8)
    start_archiver(site)
    advice = yield
    assert names[1] in advice
    assert sorted(path.stem for path in site.pmwal.set_aside()) == harmless
    site.run_archive_get(advice)
    wait_for_archiver(site)
    site.pmwal.command("verify")


@archiver_stop(r'"0\w{23}.partial": it is truncated', r'rename "0\w{23}.partial.ready"')
def a_malformed_file_that_nobody_has(site):
    mark_ready(site, "000000010000000900000000.partial", "nonsense\n")
    start_archiver(site)
    ready = re.search(r'rename "(\S+)"', (yield))[1]
    path = site.primary.wal_file(f"archive_status/{ready}")
    path.rename(path.with_suffix(".done"))
    wait_for_archiver(site)


@archiver_stop(r'"0\w{23}": .*compressed with gzip', "gzip -dc")
def a_compressed_segment_under_a_plain_name(site):
    segment = site.primary.wal_file(finish_segment(site.pmwal, site.primary))
    plain = segment.read_bytes()
    segment.write_bytes(gzip.compress(plain))
    start_archiver(site)
    yield
    other_tools = site.lab.file(f"{segment.name}-0a1b.gz", segment.read_bytes())
    assert "compressed with gzip" in site.pmwal.push(other_tools, check=False).stderr
    segment.write_bytes(plain)
    wait_for_archiver(site)


@archiver_stop(r'"0\w{23}" differs', "archive_mode = off on the one that is not the primary")
def a_twin_on_the_same_timeline(site):
    twin = site.primary.base_backup("twin", wal="fetch", wal_keep_size="1GB").start()
    twin.commit("the twin's")
    name = twin.switch_wal()
    site.primary.write_wal(MIB)
    finish_segment(site.pmwal, site.primary)
    site.pmwal.push(twin.wal_file(name), check=False)
    yield
    start_archiver(site)
    wait_for_archiver(site)
