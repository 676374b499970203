"""Going round the old buckets, to find what changed without a new stamp."""

import time
from collections.abc import Sequence

from monitor.source.changes.tracker import BucketRange
from monitor.store import bucket_sums
from monitor.store.cells import Restatement
from monitor.sync.copier import Copier
from monitor.sync.sweep import sweep, try_read


class Audit:
    """Holds the count of the buckets that it has repaired."""

    def __init__(self, copier: Copier) -> None:
        self._copier, self._source, self._stored = copier, copier.source, copier.stored
        self._settings, self._grid, self._progress = copier.settings, copier.grid, copier.progress
        self.repairs = 0

    def run(self, now: float, just_read: Sequence[BucketRange], *, whole_round: bool) -> None:
        """Re-check old buckets, oldest first, for the time that the settings allow."""
        budget, progress = self._settings.audit.seconds, self._progress
        if not budget or self._source.files:
            return
        if whole_round:
            everything = BucketRange(self._copier.oldest, self._grid.last)
            for part in sweep(self._source, everything, self._copier.cost, self._copier.reporter("auditing")):
                self._count_repairs(self._copier.absorb([part], now), just_read, now)
            return
        deadline, seconds = time.perf_counter() + budget, 0.0
        start = (
            self._next_held(self._copier.oldest)
            if progress.audit_from is None
            else max(progress.audit_from, self._copier.oldest)
        )
        while start is not None and (not seconds or time.perf_counter() + seconds < deadline):
            began, stop = time.perf_counter(), min(start + progress.audit_span, self._grid.last)
            chunk, _ = try_read(self._source, start, stop, None)
            if chunk is None:
                progress.audit_span = max(1, progress.audit_span // 8)
                continue
            self._count_repairs(self._copier.absorb([chunk], now), just_read, now)
            seconds = time.perf_counter() - began
            target = self._copier.cost.target(budget * 0.4, 2)
            # Capped, since a quick read of a sparse range says nothing of the next.
            most = self._copier.cost.buckets_in(target) or 1000
            progress.audit_span = min(self._copier.cost.next_span(stop - start, chunk, seconds, target), most)
            progress.audit_from = start = stop if chunk.cells and stop < self._grid.last else self._next_held(stop)

    def _count_repairs(self, change: Restatement, just_read: Sequence[BucketRange], now: float) -> None:
        """Rows that arrive during the cycle, in buckets that are busy anyway, are no repair."""
        busy = self._grid.bucket(now)
        self.repairs += sum(
            bucket < busy and not any(s.start <= bucket < s.stop for s in just_read[:4]) for _, bucket in change.put
        )

    def _next_held(self, start: int) -> int | None:
        edges = self._source.edge(start, self._grid.last, newest=False), bucket_sums.edge(self._stored, start)
        return min((edge for edge in edges if edge is not None), default=None)
