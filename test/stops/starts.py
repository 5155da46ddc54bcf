"""What keeps the daemon from starting, or from taking a directory over."""

import gzip
import shutil
import socket

from harness import MIB, free_port, system
from harness.checks import assert_explains, catch_up, flip_bit
from harness.logins import make_certificate
from harness.ring import IDENTITY, scribble

from .table import stop


def start_stop(cause, hint):
    return stop("stopped", cause, hint)


def fail_to_start(site, **settings):
    site.pmwal.stop()
    result = site.pmwal.configure(**settings).command("run", check=False)
    assert result.returncode == 1
    assert_explains(result.stderr, "")


def start(site, **settings):
    site.pmwal.configure(**settings).start()


@start_stop(r'could not listen on "127.0.0.1", port \d+', "port to a free one")
def a_port_that_is_taken(site):
    with socket.create_server(("127.0.0.1", free_port())) as holder:
        fail_to_start(site, listen_addresses="127.0.0.1", port=holder.getsockname()[1])
        yield
        start(site, port=free_port())
    site.pmwal.stop()
    assert site.pmwal.status()["problem_details"] == []
    start(site)


@start_stop('could not load certificate ".*junk"', "must be a PEM file")
def a_certificate_that_is_none(site):
    certificate = site.lab.file("junk", "junk")
    fail_to_start(site, ssl_cert_file=certificate)
    yield
    good = make_certificate(site.lab, "good")
    certificate.write_bytes(good.with_suffix(".crt").read_bytes())
    start(site, ssl_key_file=f"{good}.key")


@start_stop('pmwal/slots" is damaged', "remove it")
def a_damaged_table(site):
    site.pmwal.stop()
    table = system.write_file(site.pmwal.directory / "pmwal" / "slots", "junk")
    fail_to_start(site)
    yield
    table.unlink()
    start(site)


@start_stop("locked/ring.*Permission denied", "needs access to it")
def a_ring_path_that_cannot_be_written(site):
    locked = site.lab.directory("locked")
    locked.chmod(0o500)
    fail_to_start(site, ring_path=locked / "ring")
    yield
    locked.chmod(0o700)
    start(site)


@start_stop('ring ".*/ring" is missing', "pmwal skip-gap")
def a_lost_ring(site):
    site.stop_pmwal()
    site.pmwal.ring_path.unlink()
    fail_to_start(site)
    yield
    site.pmwal.command("skip-gap")
    start(site)


@start_stop('/ring" is not a pmwal ring', 'skip-gap" gives it up; then move the file away')
def a_ring_with_no_header(site):
    site.stop_pmwal()
    scribble(site.pmwal.ring_path, IDENTITY)
    fail_to_start(site)
    yield
    site.pmwal.command("skip-gap")
    site.pmwal.ring_path.unlink()
    start(site)


@start_stop('ring ".*/ring" is generation 1, not 2', "move the ring away.*skip-gap")
def a_ring_from_another_time(site):
    site.stop_pmwal()
    old = site.pmwal.ring_path.read_bytes()
    start(site, ring_size="4MB")
    site.stop_pmwal()
    site.pmwal.ring_path.write_bytes(old)
    fail_to_start(site)
    yield
    site.pmwal.ring_path.unlink()
    site.pmwal.command("skip-gap")
    start(site)


@start_stop('ring ".*/mirror" is missing', "unset mirror_ring_path")
def a_lost_mirror(site):
    mirror = site.lab.root / "mirror"
    site.pmwal.restart(mirror_ring_path=mirror).stop()
    mirror.unlink()
    fail_to_start(site)
    yield
    start(site, mirror_ring_path=None)


@start_stop('pmwal/control" is damaged', "a new store can take them over")
def a_damaged_control_file(site):
    name = site.primary.switch_wal()
    site.pmwal.wait_for_archived(name)
    site.stop_pmwal()
    scribble(site.pmwal.directory / "pmwal" / "control", 100)
    fail_to_start(site)
    yield
    directory = site.lab.directory("new store")
    for path in site.pmwal.directory.glob("0*"):
        system.give_away(directory.joinpath(shutil.copy(path, directory)))
    start(site, archive_dir=directory)
    assert site.pmwal.try_get(name).returncode == 0


def fail_to_take_over(site, spoil):
    """A directory of two segments, to which spoil(path, content) adds the first. Returns that."""
    primary = site.primary
    directory = site.lab.directory("theirs")
    primary.write_wal(MIB // 2)
    first, second = primary.switch_wal(), primary.switch_wal()
    catch_up(site.pmwal, primary)
    system.write_file(directory / second, primary.wal_file(second).read_bytes())
    spoil(directory / first, primary.wal_file(first).read_bytes())
    fail_to_start(site, archive_dir=directory)
    return directory / first


@start_stop(r'take over.*theirs/0\w{23}": invalid WAL', "Move the file out")
def a_takeover_of_a_damaged_segment(site):
    bad = fail_to_take_over(site, lambda path, wal: system.write_file(path, flip_bit(wal, 8)))
    yield
    bad.unlink()
    start(site)


@start_stop(r'take over.*0\w{23}" and ".*\.gz" differ', "Move the one that is not")
def a_takeover_of_two_segments_with_one_name(site):
    twin = site.primary.base_backup("twin", wal="fetch", wal_keep_size="1GB").start()
    twin.commit("the twin's")

    def add_both(path, wal):
        assert twin.switch_wal() == path.name
        system.write_file(path, wal)
        theirs = gzip.compress(twin.wal_file(path.name).read_bytes())
        system.write_file(path.with_suffix(".gz"), theirs)

    first = fail_to_take_over(site, add_both)
    yield
    first.with_suffix(".gz").unlink()
    start(site)


@start_stop("is a copy of .*, which uses ring", "To move the store, remove the original")
def a_copy_of_a_store_whose_ring_is_outside(site):
    site.pmwal.restart(ring_path=site.lab.root / "ring").stop()
    original, copy = site.pmwal.directory, site.lab.root / "copy"
    system.run(["cp", "-a", original, copy])
    fail_to_start(site, archive_dir=copy)
    yield
    shutil.rmtree(original)
    start(site)
