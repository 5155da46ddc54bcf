"""A real S3 server on loopback, over TLS: SeaweedFS. `./dev offsite` fetches it."""

import json
import os
import shutil
from pathlib import Path
from typing import Self

from . import system
from .lab import Lab
from .system import wait_until

BUCKET = "pmwal"
KEY_ID = "made-up-key-id"
SECRET = "made-up-secret-of-the-bucket"
PASSWORD = "made-up password of the cipher"
PARTS = ("master", "volume", "filer", "s3")


def weed() -> Path:
    found = os.environ.get("PMWAL_WEED") or shutil.which("weed")
    assert found, "SeaweedFS is not installed: run ./dev offsite, or set PMWAL_WEED"
    return Path(found)


class S3Server(system.Service):
    """Create it before any daemon of the lab, since it adds its certificate to lab.env.

    Its rclone configuration has two remotes: "s3", and "vault", which encrypts into the bucket.
    """

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.home = lab.directory("s3")
        self.log_path = lab.root / "s3.log"
        self.ports = {
            f"{part}.port{kind}": system.free_port() for part in PARTS for kind in ("", ".grpc")
        }
        self.port = self.ports["s3.port"]
        self.certificate = self.home / "certificate.pem"
        # pgBackRest 2.45 takes an address only as a DNS name.
        request = (
            "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
            " -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1,DNS:127.0.0.1"
        )
        system.run([*request.split(), "-keyout", self.home / "key.pem", "-out", self.certificate])
        account = {
            "name": "pmwal",
            "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        system.write_file(self.home / "accounts.json", json.dumps({"identities": [account]}))
        lab.env["SSL_CERT_FILE"] = str(self.certificate)
        self.config = self.write_config("rclone.conf")
        lab.on_close(self.stop)
        self.start()

    def write_config(
        self, name: str, secret: str = SECRET, password: str = PASSWORD, port: int | None = None
    ) -> Path:
        """Another, perhaps with a mistake, or with the port of a proxy."""
        obscured = system.run(["rclone", "obscure", "-"], stdin=password, env=self.lab.env).stdout
        lines = [
            "[s3]",
            "type = s3",
            "provider = SeaweedFS",
            "env_auth = false",
            f"access_key_id = {KEY_ID}",
            f"secret_access_key = {secret}",
            f"endpoint = https://127.0.0.1:{port or self.port}",
            "[vault]",
            "type = crypt",
            f"remote = s3:{BUCKET}/vault",
            f"password = {obscured}",
        ]
        return self.lab.file(name, "\n".join(lines))

    def remote(self, crypt: bool = True, path: str = "main") -> str:
        return f"vault:{path}" if crypt else f"s3:{BUCKET}/plain/{path}"

    def rclone(self, *arguments: system.Argument, check: bool = True, stdin: str = ""):
        command = ["rclone", "--config", self.config, *arguments]
        return system.run(command, check=check, env=self.lab.env, stdin=stdin)

    @property
    def pgbackrest_options(self) -> dict[str, object]:
        """For an encrypted repository in the same bucket."""
        return {
            "repo1_type": "s3",
            "repo1_path": "/pgbackrest",
            "repo1_s3_bucket": BUCKET,
            "repo1_s3_endpoint": "127.0.0.1",
            "repo1_s3_region": "us-east-1",
            "repo1_s3_uri_style": "path",
            "repo1_s3_key_type": "shared",
            "repo1_s3_key": KEY_ID,
            "repo1_s3_key_secret": SECRET,
            "repo1_storage_port": self.port,
            "repo1_storage_ca_file": self.certificate,
            "repo1_cipher_type": "aes-256-cbc",
            "repo1_cipher_pass": PASSWORD,
        }

    def start(self) -> Self:
        """Waits until it takes a write."""
        options = self.ports | {
            "dir": self.home,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 100,
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": self.home / "filer.sock",
            "s3.localSocket": self.home / "s3.sock",
            "s3.port.iceberg": 0,
            "s3.config": self.home / "accounts.json",
            "s3.cert.file": self.certificate,
            "s3.key.file": self.home / "key.pem",
        }
        flags = [f"-{name}={value}" for name, value in options.items()]
        command = [weed(), "-logtostderr", "server", "-filer", "-s3", *flags]
        # With the default of seven volumes at a time, writes stall for its first 15 seconds.
        env = self.lab.env | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        self.process = system.spawn(command, self.log_path, env)
        wait_until(self._takes_a_write, "the S3 server")
        return self

    def _takes_a_write(self) -> bool:
        assert self.running, self.log[-3000:]
        probe = ["copyto", "--ignore-times", self.certificate, f"s3:{BUCKET}/probe"]
        return system.listens(self.port) and self.rclone(*probe, check=False).returncode == 0

    def stop(self) -> None:
        """An outage. Its objects are there again after start()."""
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None
        for part in PARTS:
            port = self.ports[f"{part}.port.grpc"]
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)
