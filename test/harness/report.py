"""What `pmwal check` has found."""

import json
from typing import Any

from .pmwal import Pmwal

Finding = dict[str, Any]

EXIT_CODES = {"ok": 0, "warning": 1, "critical": 2, "unknown": 3}


def calling_for_action(report: dict[str, Any]) -> list[Finding]:
    """Placement is left out, since a test's store may share the primary's disk."""
    for finding in report["findings"]:
        assert finding["level"] == "ok" or finding["fix"], finding
    return [
        finding
        for finding in report["findings"]
        if finding["level"] not in ("ok", "note") and finding["check"] != "placement"
    ]


def check(pmwal: Pmwal, *flags: str) -> dict[str, list[Finding]]:
    """Runs it, and returns those findings by check."""
    result = pmwal.command("check", "--json", *flags, check=False)
    report = json.loads(result.stdout)
    assert result.returncode == EXIT_CODES[report["level"]], result
    by_check: dict[str, list[Finding]] = {}
    for finding in calling_for_action(report):
        by_check.setdefault(finding["check"], []).append(finding)
    assert not by_check or result.returncode != 0, result
    return by_check


def concerns(report: dict[str, Any]) -> dict[tuple[str, str, str], Finding]:
    """Those findings of a quorum's report, by daemon, check and level."""
    return {
        (finding["daemon"], finding["check"], finding["level"]): finding
        for finding in calling_for_action(report)
    }
