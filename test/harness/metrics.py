"""A daemon's HTTP endpoint, at metrics_listen."""

import http.client

from .pmwal import Pmwal
from .system import DEADLINE


def fetch(pmwal: Pmwal, path: str, method: str = "GET") -> tuple[int, str]:
    connection = http.client.HTTPConnection(str(pmwal.settings["metrics_listen"]), timeout=DEADLINE)
    connection.request(method, path)
    response = connection.getresponse()
    answer = response.status, response.read().decode()
    connection.close()
    return answer


def scrape(pmwal: Pmwal) -> dict[str, float]:
    """Each series, with its labels as they are printed, and its value."""
    status, page = fetch(pmwal, "/metrics")
    assert status == 200, page
    lines = [line for line in page.splitlines() if line[0] != "#"]
    samples = {series: float(value) for series, value in (line.rsplit(" ", 1) for line in lines)}
    assert len(samples) == len(lines), "a series is repeated"
    return samples
