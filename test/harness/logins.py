"""Certificates and users, for connections over TCP."""

from pathlib import Path

from . import system
from .lab import Lab
from .pmwal import Pmwal, Result

PASSWORD = "pass word \u2168"  # SASLprep turns the last character into "IX"


def make_certificate(lab: Lab, name: str, signer: Path | None = None) -> Path:
    """Returns the path of both files, less ".crt" and ".key"."""
    path = lab.root / name
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    signing = ["-CA", f"{signer}.crt", "-CAkey", f"{signer}.key"] if signer else []
    files = ["-keyout", f"{path}.key", "-out", f"{path}.crt"]
    # Before version 15, libpq compares even an address with the DNS names.
    subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1,DNS:127.0.0.1"]
    system.run([*request.split(), *subject, *files, *signing])
    return path


def add_user(pmwal: Pmwal, name: str, *flags: str, password: str = PASSWORD) -> Result:
    return pmwal.command("user add", name, *flags, stdin=password + "\n")
