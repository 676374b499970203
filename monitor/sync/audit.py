"""Going round the old buckets, to find what changed without a new stamp.

It asks the source only for the sums that are cheap to compute, which any change of a row moves too, and reads in full
the cells in which these differ from the stored ones.
"""

import math
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np

from monitor.metrics import point
from monitor.metrics.sums import Cell, CellKey, Chunk, Floats
from monitor.source.changes.audit_turns import AuditTurns
from monitor.source.changes.tracker import BucketRange, ranges_of
from monitor.store import bucket_sums
from monitor.sync.copier import Copier
from monitor.sync.sweep import CONNECTIONS, bundle, gather, longest_span, sweep, try_read

_SCAN_SECONDS = 0.25  # where no read is quicker, each one scans a whole table
_GROWTH = 8  # from one read to the next
_COSTLY = (point.WORST, point.RELATIVE, point.WORST_RELATIVE, point.SYMMETRIC, point.LOGARITHMIC, point.ACTUAL_SQUARED)


class Audit:
    """Holds the cycles left until its next turn, and the count of the buckets that it has repaired."""

    def __init__(self, copier: Copier) -> None:
        self._copier, self._source, self._stored = copier, copier.source, copier.stored
        self._settings, self._grid, self._progress = copier.settings, copier.grid, copier.progress
        self._skipped = frozenset(column for term in _COSTLY for column in term.columns)
        self._compared = np.array([name not in self._skipped for name in self._stored.layout.names])
        self._turns, self._has_had_turn = AuditTurns(self._settings), False
        self.repairs = 0

    def run(self, now: float, just_read: Sequence[BucketRange], *, whole_round: bool) -> None:
        """Re-check old buckets, oldest first, as far as the settings allow."""
        copier, progress = self._copier, self._progress
        if not self._settings.audit.seconds or self._source.files:
            return
        if whole_round:
            everything = BucketRange(copier.oldest, self._grid.last)
            self._repair(sweep(self._source, everything, copier.cost, copier.reporter("auditing")), just_read, now)
            return
        budget, due = self._allowance()
        if not due:
            return
        deadline, seconds = time.perf_counter() + budget, 0.0
        start = None if progress.audit_from is None else self._next_held(max(progress.audit_from, copier.oldest))
        start = self._next_held(copier.oldest) if start is None else start
        while start is not None and due > 0 and (not seconds or time.perf_counter() + seconds < deadline):
            began, stop = time.perf_counter(), min(start + int(min(progress.audit_span, due)), self._grid.last)
            if not (chunks := self._read_cheap_sums(start, stop)):
                progress.audit_span = max(1, (stop - start) // 8)
                continue
            differing = ranges_of((bucket, model) for chunk in chunks for model, bucket in self._differing(chunk))
            self._repair(gather(self._source, differing, copier.cost), just_read, now)
            seconds, held = time.perf_counter() - began, {bucket for chunk in chunks for _, bucket in chunk.cells}
            copier.cost.note(chunks[0], seconds)
            target = copier.cost.target(budget * 0.4, 2)
            # Capped, since a quick read of a sparse range says nothing of the next.
            most = CONNECTIONS * (copier.cost.buckets_in(target) or 500)
            progress.audit_span = min(longest_span(stop - start, chunks[0], seconds, target, _GROWTH), most)
            progress.audit_from = start = stop if held and stop < self._grid.last else self._next_held(stop)
            due -= len(held)

    def pass_turn(self) -> None:
        """All buckets have just been read, so a turn that is due would find nothing."""
        if not self._source.files:  # which have no turns
            self._allowance()

    def _allowance(self) -> tuple[float, float]:
        """For this cycle: the seconds, and the buckets."""
        size = cache(partial(bucket_sums.size, self._stored))
        if not (turn := self._turns.take(lambda: int(size()[1]))):
            return 0, 0
        if turn.share == math.inf:
            return turn
        if not self._has_had_turn:
            self._progress.audit_span, self._has_had_turn = self._copier.cost.buckets_in(turn.seconds) or 1, True
        return turn.seconds, int(size()[0] * 1.05 * turn.share) + 1  # buckets are added during a round

    def _read_cheap_sums(self, start: int, stop: int) -> list[Chunk]:
        """The cheap sums of these buckets; nothing if they are too many for one read."""
        pieces = min(stop - start, CONNECTIONS if (self._copier.cost.overhead or 0) < _SCAN_SECONDS else 1)
        cuts = [start + (stop - start) * i // pieces for i in range(pieces + 1)]
        with ThreadPoolExecutor(pieces, "audit") as pool:
            read = pool.map(lambda low, high: try_read(self._source, low, high, None, self._skipped)[0], cuts, cuts[1:])
        chunks = [chunk for chunk in read if chunk]
        return chunks if len(chunks) == pieces else []

    def _differing(self, chunk: Chunk) -> set[CellKey]:
        layout, predictions = self._stored.layout, self._stored.layout.index["predictions"]
        read, _ = self._copier.limits.fit(chunk.cells, chunk.labels)
        stored = {
            key: cell.live for key, cell in bucket_sums.cells(self._stored, chunk.start, chunk.stop, None).items()
        }
        stored = {key: cell for key, cell in stored.items() if cell.total[predictions] > 0}
        alike = [key for key in read.keys() & stored.keys() if _numbers(read[key]) == _numbers(stored[key])]
        differing = (read.keys() | stored.keys()) - set(alike)
        if alike:
            before, after = ([_rows(cells[key]) for key in alike] for cells in (stored, read))
            agrees = layout.agree(np.where(self._compared, np.concatenate(before), 0), np.concatenate(after))
            differing.update(alike[i] for i in np.repeat(range(len(alike)), list(map(len, before)))[~agrees])
        return differing

    def _repair(self, chunks: Iterable[Chunk], just_read: Sequence[BucketRange], now: float) -> None:
        """Rows that arrive during the cycle, in buckets that are busy anyway, do not count as a repair."""
        busy = self._grid.bucket(now)
        for some in bundle(chunks):
            self.repairs += sum(
                bucket < busy and not any(s.start <= bucket < s.stop for s in just_read[:4])
                for _, bucket in self._copier.absorb(some, now).put
            )

    def _next_held(self, start: int) -> int | None:
        edges = self._source.edge(start, self._grid.last, newest=False), bucket_sums.edge(self._stored, start)
        return min((edge for edge in edges if edge is not None), default=None)


def _numbers(cell: Cell) -> bytes | None:
    return None if cell.parts is None else cell.parts[:, 0].tobytes()


def _rows(cell: Cell) -> Floats:
    return cell.total[None] if cell.parts is None else cell.parts[:, 1:]
