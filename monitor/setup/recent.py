"""The newest stretch of a source that is large enough to judge by, and small enough to read at once."""

import time
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Select, func, select

from monitor.base.times import iso
from monitor.source.db.connection import Rows
from monitor.source.pairing.join import Scope
from monitor.source.pairing.pairs import pairs
from monitor.source.reader import Source

_ENOUGH_PAIRS = 100_000


@dataclass(frozen=True)
class RecentRows:
    source: Source
    start: float
    stop: float
    is_everything: bool
    predictions: int  # after repeats are merged
    answered: int
    scored: int
    conflicts: int

    @property
    def title(self) -> str:
        return "in all" if self.is_everything else f"since {iso(self.start)}"

    def scope(self) -> Scope:
        return self.source.scope(self.start, self.stop, looks_back=False)

    def run(self, statement: Select[*tuple[Any, ...]], scope: Scope) -> Rows:
        return self.source.run(statement, scope, self.start, self.stop)


def look_at_recent(source: Source, now: float, seconds: float) -> RecentRows | None:
    """None where no row has a time up to now. Longer and longer stretches are read, for about `seconds`."""
    grid = source.settings.grid
    newest = source.edge(grid.first, grid.bucket(now) + 1, newest=True)
    if newest is None:
        return None
    oldest = source.edge(grid.first, newest + 1, newest=False)
    oldest = newest if oldest is None else oldest
    deadline, buckets = time.monotonic() + seconds, 2
    while True:
        first = max(oldest, newest + 1 - buckets)
        span = grid.start(first), grid.start(newest + 1)
        scope = source.scope(*span, looks_back=buckets == 2)  # once, to show that all of the SQL runs
        found = pairs(scope)
        counts = [func.count(found.rows.c[name]) for name in ("answered", "y", "conflict") if name in found.rows.c]
        statement = select(func.count()).add_columns(*counts)
        total, answered, scored, *conflicts = source.run(statement, scope, *span)[0]
        recent = RecentRows(source, *span, first == oldest, total, answered, scored, sum(conflicts))
        # The newest predictions may all still wait for their actuals, so it is pairs that must be enough.
        is_late = time.monotonic() > deadline + (0 if answered else 4 * seconds)
        if recent.is_everything or answered >= _ENOUGH_PAIRS or is_late:
            return recent
        buckets *= max(2, min(64, _ENOUGH_PAIRS * 5 // 4 // max(1, total)))
