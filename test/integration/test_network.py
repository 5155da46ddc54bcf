"""Who may connect to pmwal, and what a misbehaving client can do to the others."""

import base64
import json
import os
import re
import signal
import socket
import ssl
import struct
import subprocess

import psycopg2
import pytest

from harness import MIB, free_port, system, wait_until
from harness.checks import catch_up, finish_segment
from harness.logins import PASSWORD, add_user, make_certificate
from harness.wire import GSS_REQUEST, SSL_REQUEST, ServerError, Wire, startup_packet


def listening(lab, source=None, tls=False, **settings):
    if tls:
        server = make_certificate(lab, "server")
        settings |= {"ssl_cert_file": f"{server}.crt", "ssl_key_file": f"{server}.key"}
    pmwal = lab.pmwal(source, listen_addresses="127.0.0.1", port=free_port(), **settings)
    add_user(pmwal, "reader")
    return pmwal


def address(pmwal, user="reader", extra=""):
    return f"host=127.0.0.1 port={pmwal.port} user={user} password='{PASSWORD}' {extra}"


def remote(pmwal, command, *arguments, user="reader", extra="", **options):
    server = address(pmwal, user, extra)
    return pmwal.run(*command.split(), "--server", server, *arguments, **options)


def refusal(pmwal, command="status", *arguments, **options):
    result = remote(pmwal, command, *arguments, check=False, **options)
    assert result.returncode != 0
    return result.stderr


def scram_challenge(pmwal, user):
    client = Wire(pmwal, tcp=True).write(startup_packet(user=user))
    offer = client.receive()
    first = b"n,,n=,r=abc"
    client.send(b"p", b"SCRAM-SHA-256\0" + struct.pack("!I", len(first)) + first)
    nonce, salt, iterations = client.receive()[1][4:].split(b",")
    client.send(b"p", b"c=biws," + nonce + b",p=" + base64.b64encode(bytes(32)))
    with pytest.raises(ServerError) as error:
        client.receive()
    return salt, (offer, len(salt), iterations, str(error.value).replace(user, "NAME"))


@pytest.mark.versions
def test_a_standby_and_the_commands_work_over_tls_with_channel_binding(lab, primary):
    pmwal = listening(lab, primary, tls=True, ssl_required="always")
    pmwal.wait_for_streaming()
    strict = f"sslmode=verify-full sslrootcert={lab.root}/server.crt channel_binding=require"
    if primary.version >= 18:
        strict_for_standby = f"{strict} sslnegotiation=direct max_protocol_version=3.2"
    else:
        strict_for_standby = strict
    standby = primary.standby(primary_conninfo=address(pmwal, extra=strict_for_standby))
    primary.write_wal(5 * MIB)
    primary.commit("encrypted")
    standby.wait_for_replay(primary.flush_lsn())
    assert standby.notes() == ["encrypted"]

    name = finish_segment(pmwal, primary)
    remote(pmwal, "archive-get", name, lab.root / name, extra=strict)
    assert (lab.root / name).read_bytes() == primary.wal_file(name).read_bytes()
    assert "must use TLS" in refusal(pmwal, extra="sslmode=disable")

    add_user(pmwal, "operator", "--roles", "admin")
    primary.kill()
    remote(pmwal, "promote", "--standby", standby.conninfo, user="operator", extra=strict)


def test_each_role_allows_only_its_own_requests(lab, primary):
    pmwal = listening(lab, tls=True)
    add_user(pmwal, "pusher", "--roles", "push")
    add_user(pmwal, "operator", "--roles", "admin")
    name = primary.switch_wal()
    needs = {
        ("archive-push", primary.wal_file(name)): "pusher",
        ("archive-get", name, lab.root / "out"): "reader",
        ("list",): "reader",
        ("verify",): "reader",
        ("slot list",): "reader",
        ("user list",): "operator",
        ("fence",): "operator",
        ("unfence",): "operator",
        ("archive-cleanup", name): "operator",
    }
    for command, allowed in needs.items():
        for user in {"reader", "pusher"} - {allowed}:
            denial = refusal(pmwal, *command, user=user)
            assert "permission denied" in denial and "an account with that role" in denial
        remote(pmwal, *command, user=allowed)
    stream = ["-d", address(pmwal, "pusher"), "-n", "-D", lab.directory("received")]
    assert "permission denied" in primary.tool("pg_receivewal", *stream, check=False).stderr


def test_an_unknown_user_looks_like_a_wrong_password(lab):
    pmwal = listening(lab)
    salt, seen = scram_challenge(pmwal, "nobody")
    assert seen == scram_challenge(pmwal, "reader")[1] and "28P01" in seen[-1]
    assert salt != scram_challenge(pmwal, "nobody else")[0]
    assert salt == scram_challenge(pmwal.restart(), "nobody")[0]
    assert "~/.pgpass" in refusal(pmwal, extra="password=''")


def test_failed_logins_lock_out_only_that_account_at_that_address(lab):
    pmwal = listening(lab, max_login_failures=1)
    add_user(pmwal, "operator", "--roles", "admin")
    assert 'failed for user "reader"' in refusal(pmwal, extra="password=wrong")
    assert 'too often from 127.0.0.1, so user "reader" must wait' in refusal(pmwal)
    remote(pmwal, "status", user="operator")
    pmwal.command("user list")
    # The limit does not show which accounts exist.
    assert 'failed for user "nobody"' in refusal(pmwal, user="nobody")
    assert 'user "nobody" must wait' in refusal(pmwal, user="nobody")

    pmwal.begin_reload(max_login_failures=0)
    pmwal.wait_for_log("now in effect: max_login_failures")
    remote(pmwal, "status")


def test_a_new_store_imports_the_accounts_of_a_retired_one(lab):
    old = listening(lab)
    add_user(old, "operator", "--roles", "admin,push")
    old.command("retire")
    old.stop()
    new = lab.pmwal(listen_addresses="127.0.0.1", port=free_port())
    add_user(new, "reader", password="newer")

    assert "Imported 1 account" in new.command("user import", old.directory).stdout
    assert "Imported 0 accounts" in new.command("user import", old.directory).stdout
    assert re.search(r"operator +push,admin", remote(new, "user list", user="operator").stdout)
    remote(new, "status", extra="password=newer")
    assert "no pmwal store" in new.command("user import", lab.root, check=False).stderr


def test_accounts_are_private_verifiers_that_can_be_replaced_and_removed(lab, primary):
    pmwal = listening(lab, primary)
    pmwal.wait_for_streaming()
    users = pmwal.directory / "pmwal" / "users"
    assert users.stat().st_mode & 0o77 == 0 and b"pass word" not in users.read_bytes()
    assert "exists" in pmwal.command("user add", "reader", stdin="x", check=False).stderr
    assert "no password" in pmwal.command("user add", "other", check=False).stderr

    stream = ["-d", address(pmwal), "-n", "-D", lab.directory("received")]
    receiver = lab.spawn("receivewal", primary.bindir / "pg_receivewal", *stream)
    pmwal.wait_for_status(lambda status: status["consumers"], "a consumer")
    add_user(pmwal, "reader", "--replace", "--roles", "push,read", password="another")
    assert receiver.wait(system.DEADLINE) != 0
    assert "password authentication failed" in refusal(pmwal)
    remote(pmwal, "status", extra="password=another")

    pmwal.stop()
    listed = json.loads(pmwal.command("user list", "--json").stdout)
    assert listed == {"users": [{"name": "reader", "roles": ["read", "push"]}]}
    pmwal.command("user remove", "reader")
    assert "password authentication failed" in refusal(pmwal.start(), extra="password=another")


def test_a_reload_takes_a_new_certificate_and_keeps_the_old_for_a_bad_one(lab):
    pmwal = listening(lab, tls=True)
    trusting = f"sslmode=verify-full sslrootcert={lab.root}/server.crt"
    make_certificate(lab, "server")
    assert "certificate verify failed" in refusal(pmwal, extra=trusting)
    pmwal.process.send_signal(signal.SIGHUP)
    pmwal.wait_for_log("reloaded")
    remote(pmwal, "status", extra=trusting)

    lab.file("server.key", "not a key")
    pmwal.process.send_signal(signal.SIGHUP)
    pmwal.wait_for_problem("could not load private key")
    remote(pmwal, "status", extra=trusting)


def test_with_a_ca_file_a_client_needs_a_certificate_and_its_password(lab):
    authority = make_certificate(lab, "authority")
    pmwal = listening(lab, tls=True, ssl_ca_file=f"{authority}.crt")
    signed, unsigned = make_certificate(lab, "signed", authority), make_certificate(lab, "unsigned")

    def showing(path):
        return f"sslmode=require sslcert={path}.crt sslkey={path}.key"

    remote(pmwal, "status", extra=showing(signed))
    assert "authentication failed" in refusal(pmwal, extra=f"{showing(signed)} password=wrong")
    assert "must use TLS" in refusal(pmwal, extra="sslmode=disable")
    for extra, cause in [("sslmode=require", "did not return"), (showing(unsigned), "verify")]:
        refusal(pmwal, extra=extra)
        pmwal.wait_for_log(f"TLS failed.*{cause}")


def test_tls_starts_cleanly_or_not_at_all(lab):
    pmwal = listening(lab, tls=True)
    Wire(pmwal, tcp=True).write(SSL_REQUEST + startup_packet()).wait_for_close()
    pmwal.wait_for_log("unencrypted data")

    context = ssl.create_default_context(cafile=lab.root / "server.crt")
    client = Wire(pmwal, tcp=True)
    assert client.write(GSS_REQUEST).read(1) + client.write(SSL_REQUEST).read(1) == b"NS"
    client.socket = context.wrap_socket(client.socket, server_hostname="127.0.0.1")
    assert b"SCRAM-SHA-256-PLUS" in client.write(startup_packet(user="reader")).receive()[1]
    unbound = b"y,,n=,r=abc"
    with pytest.raises(ServerError, match="channel binding"):
        client.send(b"p", b"SCRAM-SHA-256\0" + struct.pack("!I", len(unbound)) + unbound).receive()


def test_a_newer_protocol_is_negotiated_down(lab):
    client = Wire(lab.pmwal()).write(startup_packet(0x30002, **{"_pq_.novelty": "1"}))
    assert client.receive() == (b"v", struct.pack("!II", 0x30000, 1) + b"_pq_.novelty\0")
    client.until(b"Z")


def test_past_max_connections_a_client_is_refused_and_the_others_go_on(lab):
    pmwal = listening(lab, max_connections=3)
    sessions = []

    def admitted():
        try:
            sessions.append(Wire(pmwal).login())
        except ServerError:  # a session that has just ended may still count
            return False
        return True

    for _ in range(3):
        wait_until(admitted, "a session")
    with pytest.raises(ServerError, match="53300"):
        Wire(pmwal).login()
    assert pmwal.status()["state"] == "archiving"  # the operator is no such client
    remote(pmwal, "status")
    sessions.pop().close()
    wait_until(admitted, "the freed place")


def test_the_operator_gets_in_past_idle_sessions(lab, primary):
    pmwal = listening(lab, primary, max_connections=2)
    add_user(pmwal, "operator", "--roles", "admin")
    pmwal.wait_for_streaming()
    for _ in range(40):  # more than are reserved
        Wire(pmwal).login(replication="false")
    with pytest.raises(ServerError, match="53300"):
        Wire(pmwal).login()
    pmwal.command("fence")

    idle = []

    def is_full():
        try:
            idle.append(psycopg2.connect(address(pmwal, extra="replication=true")))
        except psycopg2.OperationalError as error:
            return "too many connections" in str(error) and len(idle) == 2
        return False

    wait_until(is_full, "idle sessions over TCP")
    assert "too many connections" in remote(pmwal, "status", check=False).stderr
    remote(pmwal, "unfence", user="operator")
    pmwal.wait_for_streaming()


def test_silent_clients_keep_nobody_out_and_are_dropped(lab):
    pmwal = listening(lab, max_connections=2, authentication_timeout="10min")
    silent = [Wire(pmwal, tcp=True) for _ in range(300)]
    remote(pmwal, "status")
    silent[0].wait_for_close()

    pmwal.restart(authentication_timeout="500ms")
    for opening in (b"", startup_packet()[:9], startup_packet(user="reader")):
        with pytest.raises(ServerError, match="authentication_timeout"):
            Wire(pmwal, tcp=True).write(opening).until(b"Z")


def test_a_malformed_message_ends_only_its_own_session(lab, primary, pmwal):
    def calling():
        client = Wire(pmwal).login()
        client.send(b"Q", b"PMWAL 1\0").until(b"W")
        return client

    def streaming():
        return Wire(pmwal).login().start(pmwal.status()["durable_lsn"])

    name = primary.switch_wal()
    catch_up(pmwal, primary)  # or the padding could fill the socket, and crowd out the error
    unknown = name[:-2] + "F0"
    push = b"Q\x08\x80\x80\x40\x22\x1a\x0a\x18" + unknown.encode()  # announces 1 MB
    for client, cause in [
        (Wire(pmwal).write(b"GET / HTTP/1.0\r\n\r\n"), "over the limit"),
        (Wire(pmwal).write(bytes(4)), "invalid message length"),
        (Wire(pmwal).write(startup_packet(0x20000)), "unsupported frontend protocol 2.0"),
        (Wire(pmwal).write(startup_packet(user="")), "names no user"),
        (Wire(pmwal).login().write(b"Q" + struct.pack("!I", 2 * MIB)), "over the limit"),
        (Wire(pmwal).login().send(b"Q", b"unterminated"), "invalid query"),
        (Wire(pmwal).login().send(b"P", b"\0SELECT 1\0\0\0"), "0A000.*extended query"),
        (streaming().send(b"d", b"r short"), "invalid standby status"),
        (calling().send(b"d", b"Q\xff\xff"), "invalid request"),
        (calling().send(b"d", push).send(b"d", b"Q"), "expected a frame"),
    ]:
        with pytest.raises(ServerError, match=cause):
            client.until(b"Z")
        client.wait_for_close()
    assert b"does not know this request" in calling().send(b"d", b"Q\xfa\x3f\0").receive()[1]
    primary.commit()
    assert pmwal.status()["problems"] == [] and not pmwal.archived(unknown)


def test_a_clients_name_stays_plain_text(primary, pmwal):
    name = b'x"\n\x1b[2J\xff%n'
    Wire(pmwal).login(application_name=name).start(pmwal.status()["durable_lsn"])
    status = pmwal.wait_for_status(lambda status: status["consumers"], "a consumer")
    assert status["consumers"][0]["application_name"] == name.decode(errors="replace")
    pmwal.wait_for_log("streams from")
    for text in (pmwal.log, pmwal.command("status").stdout):
        assert "\x1b" not in text and re.search(r'x".*\[2J.*%n', text)


@pytest.mark.skipif(not system.IS_ROOT, reason="only root can act as a second user")
def test_socket_roles_limit_other_users_of_the_socket(lab):
    shared = lab.directory("sockets")
    pmwal = lab.pmwal(socket_dir=shared, socket_roles="read")
    for directory in (lab.root, shared, pmwal.program.parent):
        directory.chmod(0o755)
    owner = shared.stat()

    def run_as_another(command, group, where=("--server", f"host={shared} user=anyone")):
        words = [pmwal.program, command, *where]
        identity = {"user": owner.st_uid + 1, "group": group, "extra_groups": []}
        return subprocess.run(words, capture_output=True, text=True, env=lab.env, **identity)

    assert "Permission denied" in run_as_another("status", owner.st_gid + 1).stderr
    pmwal.config_path.chmod(0o644)
    locally = run_as_another("status", owner.st_gid + 1, ("-c", pmwal.config_path))
    assert "a member of the daemon's group" in locally.stderr
    assert run_as_another("list", owner.st_gid).returncode == 0
    assert 'needs the role "admin"' in run_as_another("unfence", owner.st_gid).stderr
    pmwal.command("unfence")


def test_the_socket_works_under_any_path_and_environment(lab):
    pmwal = lab.pmwal(archive_dir=lab.root / "a, b" / ("long" * 40))
    meant_for_postgres = {"PGHOSTADDR": "127.0.0.1", "PGPORT": str(free_port())}
    meant_for_postgres |= {"PGCHANNELBINDING": "require", "PGTARGETSESSIONATTRS": "read-write"}
    result = pmwal.command("status", "--json", env=lab.env | meant_for_postgres)
    assert json.loads(result.stdout)["state"] == "archiving"


def test_a_socket_or_a_port_that_is_taken_is_not_stolen(lab):
    first = lab.pmwal()
    second = lab.pmwal(socket_dir=first.directory, start=False).start(wait=False)
    assert second.wait_for_exit() != 0 and "in use" in second.log
    assert first.status()["archive_dir"] == os.fspath(first.directory)

    port = free_port()
    with socket.create_server(("127.0.0.1", port)):
        third = lab.pmwal(listen_addresses="127.0.0.1", port=port, start=False).start(wait=False)
        assert third.wait_for_exit() != 0 and "could not listen" in third.log
