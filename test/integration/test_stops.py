"""Every stop names a way on, and that way works. test/stops has the table."""

import json
import re

import pytest

from harness import wait_until
from stops import STOPS
from stops.table import Site


def problems_in_status(pmwal, state):
    """A store that cannot be opened has no status, and the error takes its place."""
    result = pmwal.command("status", "--json", check=False)
    if not result.stdout:
        assert result.returncode != 0
        return [result.stderr.replace("\n", " ")] if state == "stopped" else []
    status = json.loads(result.stdout)
    return status["problems"] if status["state"] == state else []


def problems_in_check(pmwal):
    result = pmwal.command("check", "--json", check=False)
    return [
        f"{finding['message']}. {finding['fix']}"
        for finding in json.loads(result.stdout)["findings"]
        if finding["level"] in ("warning", "critical") and result.returncode != 0
    ]


def wait_for_advice(stop, look):
    seen = []

    def advice():
        seen[:] = look()
        pattern = f"(?:{stop.cause}).*(?:{stop.hint})"
        return next((text for text in seen if re.search(pattern, text)), None)

    try:
        return wait_until(advice, "the cause and the hint")
    except TimeoutError as error:
        raise TimeoutError(f"{error}; it says {seen}") from None


@pytest.mark.parametrize("stop", STOPS)
def test_a_stop_is_reported_and_its_hint_leads_on(lab, stop):
    primary = lab.postgres(wal_keep_size="1GB", **stop.server)
    site = Site(lab, primary, lab.synchronous_pmwal(primary))
    primary.commit("before")

    story = stop.story(site)
    next(story)
    advice = wait_for_advice(stop, lambda: problems_in_status(site.pmwal, stop.state))
    wait_for_advice(stop, lambda: problems_in_check(site.pmwal))
    with pytest.raises(StopIteration):
        story.send(advice)

    site.primary.commit("after")
    site.primary.wait_for_synchronous()
    site.pmwal.wait_for_status(
        lambda status: status["state"] == "streaming" and not status["problems"], "no problem"
    )
