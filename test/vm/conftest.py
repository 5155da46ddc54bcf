"""A boot is slow, so the tests of one file share a guest, and run in their order."""

import pytest
from guest import Guest


def pytest_collection_modifyitems(items):
    """The longest file starts first, and the others share the second core."""
    items.sort(key=lambda item: item.path.name != "test_service.py")


@pytest.fixture(scope="module")
def guest():
    """Booted, with two blank NVDIMMs and a blank disk."""
    with Guest() as guest:
        yield guest.boot()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """Shows the end of the guest's console and journal beside a failure."""
    report = (yield).get_result()
    if report.failed and (guest := getattr(item, "funcargs", {}).get("guest")):
        report.sections.append(("console", guest.console[-3000:]))
        if guest.running:
            journal = guest.run("journalctl --no-pager -n 60", check=False)
            report.sections.append(("journal", journal.stdout))
