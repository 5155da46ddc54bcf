"""One call of `pmwal promote`, or two at once, with a mishap at a chosen point."""

import signal
import subprocess
import time

from harness import system, wait_until
from harness.pmwal import CRASH_SIGNALS, program

from . import require
from .cluster import Cluster
from .schedule import Promotion


class Promote:
    def __init__(self, cluster: Cluster, candidate: str, where: list[str], timeout: int) -> None:
        self._log = cluster.lab.root / f"promote-{candidate}.out"
        self._log.unlink(missing_ok=True)
        flags = ["--standby", cluster.network.conninfo(candidate), "--timeout", timeout]
        command = [program(), "promote", *where, *flags]
        self.process: subprocess.Popen[bytes] = system.spawn(command, self._log, cluster.lab.env)

    @property
    def output(self) -> str:
        return system.read_log(self._log)

    def wait_for_lines(self, count: int) -> None:
        deadline = time.monotonic() + system.DEADLINE
        # Not wait_until, whose pauses grow longer than promote's steps.
        while self.output.count("\n") < count and self.process.poll() is None:
            require(time.monotonic() < deadline, f"promote hangs:\n{self.output}")
            time.sleep(0.003)

    def finish(self) -> bool:
        try:
            wait_until(lambda: self.process.poll() is not None, "promote to end")
        finally:
            self.process.kill()
        code = self.process.wait()
        require(code != 2 and -code not in CRASH_SIGNALS, f"promote exited {code}:\n{self.output}")
        return code == 0


def disturb(cluster: Cluster, promote: Promote, plan: Promotion, victim: str | None) -> None:
    """The victim is a host that crashes, and comes straight back."""
    promote.wait_for_lines(plan.lines)
    time.sleep(plan.delay)
    if victim:
        cluster.kill(victim)
        cluster.start(victim)
    elif plan.style in ("interrupted", "killed"):
        promote.process.send_signal(signal.SIGKILL if plan.style == "killed" else signal.SIGINT)
