"""Every way that libpq connects works for pmwal too, and no password gets out."""

import pytest

from harness import MIB, system
from harness.checks import assert_explains, catch_up
from harness.logins import make_certificate

PASSWORD = "s3cret-Horse"


@pytest.fixture
def guarded(primary):
    """A primary whose user "copier" needs a password, checked with SCRAM."""
    primary.sql(
        "SET password_encryption = 'scram-sha-256';"
        "CREATE ROLE copier LOGIN REPLICATION PASSWORD %s",
        PASSWORD,
    )
    allow(primary, "host replication copier 127.0.0.1/32 scram-sha-256")
    return primary


def allow(primary, rule):
    system.write_file(primary.data / "pg_hba.conf", f"host all postgres 127.0.0.1/32 trust\n{rule}")
    primary.configure()


def address(server):
    return f"host=127.0.0.1 port={server.port}"


def assert_keeps_the_password(pmwal):
    outputs = [pmwal.command("status", *flag, check=False) for flag in ([], ["--json"])]
    assert PASSWORD not in pmwal.log + "".join(out.stdout + out.stderr for out in outputs)
    files = [path for path in (pmwal.directory / "pmwal").iterdir() if path.is_file()]
    assert not [path for path in files if PASSWORD.encode() in path.read_bytes()]


@pytest.mark.versions
@pytest.mark.parametrize("way", ["conninfo", "uri", "passfile", "service", "environment"])
def test_a_password_can_come_from_anywhere_that_libpq_looks(lab, guarded, way):
    port = guarded.port
    conninfo = {
        "conninfo": f"{address(guarded)} user=copier password={PASSWORD}",
        "uri": f"postgresql://copier:{PASSWORD}@127.0.0.1:{port}/?sslmode=disable",
        "passfile": f"{address(guarded)} user=copier",
        "service": "service=main",
        "environment": "",
    }[way]
    pmwal = lab.pmwal(conninfo, start=False)
    if way == "passfile":
        lab.file(".pgpass", f"127.0.0.1:{port}:replication:copier:{PASSWORD}\n")
    elif way == "service":
        lines = ["[main]", "host=127.0.0.1", f"port={port}", "user=copier", f"password={PASSWORD}"]
        pmwal.env["PGSERVICEFILE"] = str(lab.file("services", "\n".join(lines) + "\n"))
    elif way == "environment":
        pmwal.env |= {"PGHOST": "127.0.0.1", "PGPORT": str(port)}
        pmwal.env |= {"PGUSER": "copier", "PGPASSWORD": PASSWORD}

    pmwal.start("-v")
    guarded.make_synchronous()
    guarded.commit()
    assert_keeps_the_password(pmwal)


def test_a_password_can_be_typed(lab, guarded):
    pmwal = lab.pmwal(f"{address(guarded)} user=copier", start=False)
    pmwal.run("run", "-c", pmwal.config_path, "-W", "--create-slot", stdin=PASSWORD + "\n")
    assert guarded.value("SELECT slot_name FROM pg_replication_slots") == "pmwal"


def test_a_wrong_password_is_explained_once_and_retried_until_it_is_right(lab, guarded):
    guarded.sql("ALTER ROLE copier PASSWORD 'another'")
    pmwal = lab.pmwal(f"{address(guarded)} user=copier password={PASSWORD}")
    pmwal.wait_for_problem("password authentication failed")
    system.wait_until(lambda: guarded.log.count("authentication failed") >= 3, "retries")
    assert_explains(pmwal.log, "password authentication failed")
    assert_keeps_the_password(pmwal)

    guarded.sql(
        "SET password_encryption = 'scram-sha-256'; ALTER ROLE copier PASSWORD %s", PASSWORD
    )
    pmwal.wait_for_streaming()


def test_a_missing_password_is_explained(lab, guarded):
    pmwal = lab.pmwal(f"{address(guarded)} user=copier", start=False)
    result = pmwal.command("run", "-w", "-n", check=False)
    assert result.returncode == 1
    assert_explains(result.stderr, "no password supplied")


@pytest.mark.parametrize(
    "conninfo",
    [
        "host=127.0.0.1 port={port} password='" + PASSWORD,
        "host=127.0.0.1 port={port} password=two " + PASSWORD,
        "postgresql://copier:" + PASSWORD + "%zz@127.0.0.1:{port}",
        "postgresql://copier:" + PASSWORD + "@[127.0.0.1:{port}",
    ],
)
def test_a_malformed_connection_string_is_refused_without_being_quoted(lab, conninfo):
    pmwal = lab.pmwal(conninfo.format(port=system.free_port()), start=False)
    result = pmwal.command("run", "-n", check=False)
    assert result.returncode != 0
    assert "conninfo" in result.stderr or "connection string" in result.stderr
    assert PASSWORD not in result.stdout + result.stderr


def test_a_unix_socket_works(lab):
    primary = lab.postgres(unix_socket_directories=lab.root)
    lab.synchronous_pmwal(primary, via=f"host={lab.root} port={primary.port} user=postgres")
    primary.commit()


@pytest.fixture
def certificate(lab, primary):
    server = make_certificate(lab, "server")
    key, certificate = f"{server}.key", f"{server}.crt"
    primary.configure(ssl=True, ssl_key_file=key, ssl_cert_file=certificate, wal_sender_timeout=0)
    return certificate


@pytest.mark.parametrize("busy_poll", ["off", "auto"])
def test_tls_does_not_stall_on_what_libpq_has_buffered(lab, primary, certificate, busy_poll):
    conninfo = f"{primary.conninfo} sslmode=verify-full sslrootcert={certificate}"
    pmwal = lab.synchronous_pmwal(
        primary, via=conninfo, busy_poll=busy_poll, status_interval="1h", primary_timeout="1h"
    )
    assert primary.value("SELECT ssl FROM pg_stat_ssl JOIN pg_stat_replication USING (pid)")

    for size in (100, 8100, 16_300, 16_400, 33_000, 131_000, 140_000, MIB + 1):
        with primary.session() as session:
            session.send("SELECT pg_logical_emit_message(true, 't', repeat('x', %s))", size)
            session.result(timeout=10)
        catch_up(pmwal, primary)


def test_a_certificate_for_another_host_is_refused(lab, primary, certificate):
    conninfo = f"host=elsewhere hostaddr=127.0.0.1 port={primary.port} user=postgres"
    pmwal = lab.pmwal(f"{conninfo} sslmode=verify-full sslrootcert={certificate}")
    pmwal.wait_for_problem("does not match host name")


def test_pmwal_waits_for_a_primary_that_starts_later(lab):
    primary = lab.postgres(start=False)
    pmwal = lab.pmwal(primary)
    pmwal.wait_for_problem("Connection refused")

    primary.start().make_synchronous()
    primary.commit()
    assert pmwal.status()["problems"] == []


@pytest.mark.smoke
def test_among_several_hosts_the_dead_the_silent_and_the_standby_are_passed_over(lab, primary):
    standby = primary.standby(default_transaction_read_only=True)
    silent = lab.proxy(standby)
    silent.stall()
    ports = f"{system.free_port()},{silent.port},{standby.port},{primary.port}"
    conninfo = f"host={','.join(['127.0.0.1'] * 4)} port={ports} user=postgres"

    lab.synchronous_pmwal(primary, via=conninfo, primary_timeout="1s")
    primary.commit()
    assert silent.connections > 0
    assert standby.sql("SELECT * FROM pg_replication_slots") == []


def test_a_standby_that_is_the_only_host_is_streamed_from(lab, primary):
    pmwal = lab.pmwal(primary.standby())
    pmwal.wait_for_streaming()
    pmwal.wait_for_ack(primary.write_wal(2 * MIB))
