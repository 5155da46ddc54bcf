"""What `cmake --install` leaves. test/vm/test_service.py runs it under systemd."""

import os
import subprocess

import pytest

from harness.pmwal import BUILD

pytestmark = pytest.mark.skipif(
    not (BUILD / "cmake_install.cmake").exists(), reason="PMWAL is not in a build directory"
)


def run(*command, **environment):
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def install(destination, prefix):
    run("cmake", "--install", BUILD, "--prefix", prefix, DESTDIR=str(destination))
    return destination / prefix.lstrip("/")


def test_the_units_follow_the_prefix_and_systemd_accepts_them(tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path)
    units = tmp_path / "lib" / "systemd" / "system"
    single, template = (units / name for name in ("pmwal.service", "pmwal@.service"))
    assert f"ExecStart={tmp_path}/bin/pmwal run" in single.read_text()
    assert template.read_text().replace(" cluster %i", "").replace("%i", "pmwal") == (
        single.read_text()
    )
    run("systemd-analyze", "verify", "--man=no", single, units / "pmwal@sales.service")
    timers = ["pmwal-rehearse.timer", "pmwal-rehearse@sales.timer"]
    run("systemd-analyze", "verify", "--man=no", *(units / name for name in timers))
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", single)


def test_installing_again_keeps_the_settings(tmp_path):
    program = install(tmp_path, "/usr") / "bin" / "pmwal"
    settings = tmp_path / "etc" / "pmwal" / "pmwal.conf"
    assert "archive_dir = '/var/lib/pmwal/main'" in run(program, "settings", "-c", settings)
    settings.write_text("port = 1\n")
    install(tmp_path, "/usr")
    assert settings.read_text() == "port = 1\n"


def test_the_man_pages_are_well_formed(tmp_path):
    pages = install(tmp_path, "/usr") / "share" / "man"
    for page, text in [("man1/pmwal.1", "--create-slot"), ("man5/pmwal.conf.5", "ring_size = 1GB")]:
        assert text in run("man", "--warnings", "-l", pages / page, MANWIDTH="80", LC_ALL="C")


def test_bash_completes_commands_options_and_settings(tmp_path):
    script = install(tmp_path, "/usr") / "share" / "bash-completion" / "completions" / "pmwal"
    driver = 'source "$0"; COMP_WORDS=(pmwal "$@"); COMP_CWORD=$#; _pmwal; echo "${COMPREPLY[*]}"'
    for line, offer in {
        "archive-g": "archive-get",
        "slot d": "drop",
        "slot list --j": "--json",
        "run -D dir --create": "--create-slot",
        "run --set ring_s": "ring_size=",
        "run -D ": "",
        "bogus --j": "",
    }.items():
        assert run("bash", "-c", driver, script, *line.split(" ")) == offer + "\n", line
