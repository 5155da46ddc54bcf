"""The two-table durability test, on a server that keeps reading and writing its relation files.

Beside the counters' clients, one more takes numbered steps. Each raises rows all over `ledger`, and
refills `scratch`, which it drops, truncates or has VACUUM shorten in turn. The step's number says
what both must hold, so a stale page or a lost write shows.
"""

import collections
import random
import shlex
import threading
from pathlib import Path
from typing import Self

import psycopg2

from .durability import Counters
from .session import Session
from .system import DEADLINE, wait_until

# Far fewer pages than the ledger has.
SHARED_BUFFERS = "1MB"
LEDGER_PAGES, RAISED_PAGES, SCRATCH_PAGES = 1000, 150, 30
STEPS_PER_CHECKPOINT = 3

# Each row takes a page.
TABLE = "CREATE TABLE {} (id int PRIMARY KEY, value int, filler char(500)) WITH (fillfactor = 10);"
FILL = "INSERT INTO {} SELECT generate_series(1, {}), {}, '';"
CREATE = f"""
    CREATE EXTENSION amcheck;
    CREATE TABLE progress AS SELECT 0 AS step;
    {TABLE.format("ledger")} {FILL.format("ledger", LEDGER_PAGES, 0)}
    {TABLE.format("scratch")} {FILL.format("scratch", SCRATCH_PAGES, 0)}
"""
# What a step first does to `scratch`, and how many rows it then inserts.
SCRATCH_CYCLE = [
    ("TRUNCATE scratch;", SCRATCH_PAGES),
    ("DELETE FROM scratch;", 0),
    ("", SCRATCH_PAGES),
    ("DROP TABLE scratch;" + TABLE.format("scratch"), SCRATCH_PAGES),
]
# Single pages and large scans are read in different ways.
PLANS = {"its index": "SET enable_seqscan = off", "a scan": "SET enable_indexscan = off"}
AMCHECK = """
    SELECT bt_index_parent_check(oid, true) FROM pg_class
        WHERE relkind = 'i' AND relnamespace = 'public'::regnamespace;
    SELECT relname || ': ' || msg FROM pg_class, verify_heapam(oid)
        WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace
"""
# The SQLSTATE classes of a server that is going down or coming up
CUT_OFF = ("08", "57")


def raised_by(step: int) -> list[int]:
    return random.Random(step).sample(range(1, LEDGER_PAGES + 1), RAISED_PAGES)


def rows_after(step: int) -> dict[str, list[tuple[int, int]]]:
    raised = collections.Counter(row for each in range(1, step + 1) for row in raised_by(each))
    _, size = SCRATCH_CYCLE[step % len(SCRATCH_CYCLE)]
    return {
        "ledger": [(row, raised[row]) for row in range(1, LEDGER_PAGES + 1)],
        "scratch": [(row, step) for row in range(1, size + 1)],
    }


def checksum_script(bindir: Path | str, data: Path | str) -> str:
    """Verifies every page of a server that has crashed before, and is now shut down."""
    # A crash can cut the append of a page in half. The server ignores that; pg_checksums does not.
    return f"""
        cd {shlex.quote(str(data))}
        find -L base global pg_tblspc -type f -name '[0-9]*' -exec truncate -s /8192 {{}} +
        {shlex.quote(f"{bindir}/pg_checksums")} --check -D .
    """


class ChurningCounters(Counters):
    def __init__(self, conninfo: str, clients: int = 2) -> None:
        super().__init__(conninfo, clients)
        self.step = 0  # the last that was acknowledged
        self._faults: list[str] = []
        with Session(conninfo) as session:
            session.sql(CREATE)

    def __enter__(self) -> Self:
        super().__enter__()
        self._threads.append(threading.Thread(target=self._churn, daemon=True))
        self._threads[-1].start()
        return self

    def wait_for_commits(self, more: int, timeout: float = DEADLINE) -> None:
        """Waits for a checkpoint too, and for writes after it."""
        goal = self.step + STEPS_PER_CHECKPOINT + 1
        wait_until(lambda: self.step >= goal or self._faults, f"step {goal}", timeout)
        assert self._faults == []
        super().wait_for_commits(more, timeout)

    def losses(self, conninfo: str) -> list[str]:
        losses = self._faults + super().losses(conninfo)
        with Session(conninfo) as session:
            step = session.value("SELECT step FROM progress")
            if step < self.step:
                losses.append(f"step {self.step} was acknowledged, {step} is left")
            for table, expected in rows_after(step).items():
                for plan, setting in PLANS.items():
                    query = f"SELECT id, value FROM {table} ORDER BY id"
                    if session.sql(f"RESET ALL; {setting}; {query}") != expected:
                        losses.append(
                            f"{table}, read through {plan}, is not as step {step} left it"
                        )
            return losses + [message for (message,) in session.sql(AMCHECK)]

    def _churn(self) -> None:
        while not self._stopping.is_set() and not self._faults:
            try:
                with Session(self.conninfo) as session:
                    session.sql("SET enable_seqscan = off; SET enable_bitmapscan = off")
                    while not self._stopping.is_set() and not self._faults:
                        self._take_step(session)
            except (psycopg2.Error, TimeoutError) as error:
                state = getattr(error, "pgcode", None)
                if state and not state.startswith(CUT_OFF):
                    self._faults.append(f"after step {self.step}: {error}")
                self._stopping.wait(0.05)

    def _take_step(self, session: Session) -> None:
        # The lock waits for a step whose connection was lost.
        step = session.value("SELECT step FROM progress FOR UPDATE") + 1
        if step <= self.step:
            self._faults.append(f"step {self.step} was acknowledged, {step - 1} is left")
            return
        emptying, size = SCRATCH_CYCLE[step % len(SCRATCH_CYCLE)]
        session.sql(
            f"UPDATE progress SET step = {step}; {emptying} {FILL.format('scratch', size, step)}"
            "UPDATE ledger SET value = value + 1 WHERE id = ANY (%s)",
            raised_by(step),
        )
        self.step = step
        if size == 0:
            session.sql("VACUUM scratch")
        if step % STEPS_PER_CHECKPOINT == 0:
            session.sql("CHECKPOINT")
