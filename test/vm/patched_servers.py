"""Patched servers in the guest, with their data directories on its disk."""

import functools
from dataclasses import dataclass

from harness import Session, churn
from harness.churn import ChurningCounters

TIMEOUT = 300
BIN = "/opt/postgresql/bin"
DISK, DAX = "/mnt/disk", "/mnt/pmem0"
CHURNING = [f"shared_buffers = {churn.SHARED_BUFFERS}", "restart_after_crash = off"]
RESTING_PAGES = 300


@dataclass
class Server:
    guest: object
    name: str
    port: int

    @property
    def data(self):
        return f"{DISK}/{self.name}"

    def run(self, command, **options):
        return self.guest.run(command, user="postgres", **options)

    def create(self, *settings):
        self.run(f"cp -a {DISK}/template {self.data}")
        return self.configure(*settings)

    def configure(self, *settings):
        lines = "".join(f"{line}\n" for line in [f"port = {self.port}", *settings])
        self.run(f"cat >>{self.data}/postgresql.conf; sync", stdin=lines)
        return self

    def start(self, check=True):
        command = f"{BIN}/pg_ctl -D {self.data} -l {self.data}.log -t {TIMEOUT} start >/dev/null"
        return self.run(f"{command} || {{ cat {self.data}.log; false; }}", check=check)

    def stop(self, mode):
        self.run(f"{BIN}/pg_ctl -D {self.data} -m {mode} -t {TIMEOUT} stop")

    def log(self):
        return self.run(f"cat {self.data}.log").stdout

    def wait_for(self, query):
        psql = f'{BIN}/psql -h 127.0.0.1 -p {self.port} -XAtc "{query}"'
        self.guest.wait_until(f"{psql} | grep -qx t", user="postgres")

    @functools.cached_property
    def conninfo(self):
        return f"host=127.0.0.1 port={self.guest.port_to_guest(self.port)} user=postgres"

    def sql(self, query):
        with Session(self.conninfo) as session:
            return session.send(query).result(TIMEOUT)

    def value(self, query):
        return self.sql(query)[0][0]

    def file_of(self, table):
        return f"{self.data}/{self.value(f'SELECT pg_relation_filepath({table!r})')}"


def start_mapped(guest, name, port, *settings):
    """New tables go to a tablespace on DAX. The data directory is on the disk."""
    server = Server(guest, name, port).create("pmem_relation_io = on", *settings)
    server.run(f"mkdir {DAX}/{name}")
    server.start()
    server.sql(f"CREATE TABLESPACE dax LOCATION '{DAX}/{name}'")
    server.sql("ALTER DATABASE postgres SET default_tablespace = dax")
    return server


def start_cached(guest, name, port, size):
    """With a table `resting` that is in the cache, and too large for shared buffers."""
    server = Server(guest, name, port).create(
        f"pmem_cache_file = '{DAX}/{name}'",
        f"pmem_cache_size = {size}",
        "debug_pmem_cache_check = on",
        *CHURNING,
    )
    server.start()
    server.sql(
        "CREATE EXTENSION pmem_cache; CREATE EXTENSION pg_prewarm;"
        + churn.TABLE.format("resting")
        + f"INSERT INTO resting SELECT generate_series(1, {RESTING_PAGES}), 1, 'at rest'"
    )
    server.sql("VACUUM FREEZE resting")
    server.sql("CHECKPOINT")
    server.sql("SELECT pg_prewarm('resting')")
    return server


def misses_of_reading_resting(server):
    misses = "SELECT misses FROM pmem_cache"
    with Session(server.conninfo) as session:
        # Loads the catalogs.
        session.sql(f"{misses}; SELECT sum(value) FROM resting WHERE ctid = '(0,1)'")
        before = session.value(misses)
        assert session.value("SELECT sum(value) FROM resting") == RESTING_PAGES
        assert session.value("SELECT active FROM pmem_cache")
        return session.value(misses) - before


class BusyFiles:
    """Two servers that keep reading and writing pages: through mappings, and through the cache."""

    def __init__(self, guest):
        self.guest = guest
        self.mapped = start_mapped(guest, "mapped", 5450, *CHURNING)
        self.cached = start_cached(guest, "cached", 5451, "32MB")
        self.servers = [self.mapped, self.cached]
        self.counters = [ChurningCounters(server.conninfo, clients=1) for server in self.servers]
        self.mapped.sql(
            "ALTER TABLE counter_b SET TABLESPACE pg_default;"
            "ALTER INDEX ledger_pkey SET TABLESPACE pg_default"
        )

    def wait_until_in_effect(self):
        for each in self.counters:
            each.wait_for_commits(20, TIMEOUT)
        self.guest.run(f"grep -qs ' {DAX}/mapped/' /proc/[0-9]*/maps")
        self.guest.run(f"! grep -qs ' {self.mapped.data}/base/' /proc/[0-9]*/maps")

    def recover_and_check(self):
        for server in self.servers:
            server.start()
        assert self.cached.value("SELECT last_drop_reason FROM pmem_cache") == "the file is new"
        assert misses_of_reading_resting(self.cached) < RESTING_PAGES / 3
        for server, each in zip(self.servers, self.counters, strict=True):
            assert each.losses(server.conninfo) == []
            server.stop("fast")
            server.run(churn.checksum_script(BIN, server.data))
