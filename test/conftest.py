"""The fixtures that every test shares. The harness package does the work."""

import signal
import threading

import pytest

from harness import Lab


def pytest_configure():
    """Makes SIGTERM end the run as Ctrl-C does, so that no server is left behind."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.fixture
def lab():
    with Lab() as lab:
        yield lab


@pytest.fixture
def primary(lab):
    """A running primary with 1 MB segments, which keeps its WAL for tests to compare with."""
    return lab.postgres(wal_keep_size="1GB")


@pytest.fixture
def pmwal(lab, primary):
    """A running daemon that is the primary's synchronous standby."""
    return lab.synchronous_pmwal(primary)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """Shows the end of every log beside a failure."""
    report = (yield).get_result()
    if report.failed and (lab := getattr(item, "funcargs", {}).get("lab")):
        for name, text in lab.logs().items():
            report.sections.append((name, "\n".join(text.splitlines()[-25:])))
