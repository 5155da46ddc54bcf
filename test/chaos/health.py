"""What must hold once no fault is in force. Each function says what does not yet, or None."""

import json

from harness import Postgres

from .cluster import SERVERS, Cluster
from .schedule import DAEMONS


def daemon_obstacle(cluster: Cluster, timeline: int) -> str | None:
    """Leaves refused pushes to the verdict, since only a later push ends that problem."""
    for name, daemon in cluster.daemons.items():
        status = daemon.status()
        problems = [each for each in status["problems"] if "archive-push failed" not in each]
        seen = (status["state"], status["timeline"], problems)
        if seen != ("streaming", timeline, []):
            return f"daemon {name} has {seen}"
    return None


def archiver_obstacle(primary: Postgres) -> str | None:
    waiting = sorted(path.stem for path in primary.wal_file("archive_status").glob("*.ready"))
    return f"{primary.name} has yet to push {waiting[0]}" if waiting else None


def verdict_obstacle(cluster: Cluster, primary: Postgres) -> str | None:
    """A store that is still healing has gaps."""
    for name, daemon in cluster.daemons.items():
        verdict = json.loads(daemon.command("check", "--json", check=False).stdout)
        findings = [each for each in verdict["findings"] if each["level"] not in ("ok", "note")]
        if not cluster.options.volumes:  # then all may be on one device
            findings = [each for each in findings if each["check"] != "placement"]
        # A server that was deposed after a refusal pushes no more.
        archive = DAEMONS[SERVERS.index(primary.name)]
        findings = [
            each
            for each in findings
            if each["check"] != "push" or each.get("daemon", name) == archive
        ]
        if findings:
            return f"check of {name} finds {findings}"
        if (result := daemon.command("verify", check=False)).returncode != 0:
            return f"verify of {name} says: {result.stdout}{result.stderr}"
    return None
