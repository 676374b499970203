"""Copying sums from the source to the store: what the updater, the audit and the losses all do."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from monitor.base.times import DAY
from monitor.history.sums_cache import SumsCache
from monitor.metrics.cells import add_cells
from monitor.metrics.sums import Cell, CellKey, Chunk, Label
from monitor.source.changes.tracker import BucketRange
from monitor.source.queries.newcomers import Newcomers, newcomers
from monitor.source.reader import Source
from monitor.store import bucket_sums
from monitor.store.cells import PREDICTIONS, Restatement, StoredCell
from monitor.store.source_store import SourceStore
from monitor.sync.additions import Additions
from monitor.sync.cell_math import CellMath
from monitor.sync.limits import NameLimits
from monitor.sync.restate import Counts, ReadContext, changed, has_lost, restate
from monitor.sync.sweep import ReadCost, bundle, gather
from monitor.sync.uncounted import note_changes

ShowProgress = Callable[[str, float], None]  # what is being done, and the share of it that is


def tops(cursors: Mapping[str, Any]) -> dict[str, Any]:
    return {name: cursor["top"] for name, cursor in cursors.items()}


class Copier:
    """Holds how far the source has been read, and what reading it costs. The only writer of a source's sums."""

    def __init__(self, source: Source, stored: SourceStore, cache: SumsCache, show: ShowProgress) -> None:
        self.source, self.stored, self.cache, self._show = source, stored, cache, show
        self.settings, self.grid = source.settings, source.settings.grid
        self.cell_math = CellMath(source.settings.catalog)
        self.progress = replace(stored.progress)
        self.cost = ReadCost(self.progress.seconds_per_bucket, self.progress.overhead)
        self.limits = NameLimits(source, stored)
        self.additions = Additions(source, stored)
        self.begin_cycle()

    @property
    def oldest(self) -> int:
        """Older buckets are past `keep`."""
        return self.grid.first if self.progress.kept_from is None else self.progress.kept_from

    def begin_cycle(self) -> None:
        self._seen = self.progress.seen
        self._restated: set[CellKey] = set()  # these may hold rows that are stamped after `_seen`
        self._has_old_predictions = False

    def end_cycle(self, now: float) -> None:
        """Note the stamps below which all rows have been seen, and what reading has cost."""
        progress = self.progress
        # A read may have met rows that came after the cursors were taken. That matters only in old buckets.
        is_stale = self._has_old_predictions and progress.cursors
        cursors = self.source.tracker.note(now) if is_stale else progress.cursors
        progress.seen = tops(cursors)
        progress.seconds_per_bucket, progress.overhead = self.cost.seconds_per_bucket, self.cost.overhead

    def reread(self, ranges: Iterable[BucketRange], now: float, predicted: Sequence[BucketRange] | None = None) -> None:
        """Where new stamps have led to these ranges, `predicted` are those that new predictions touch."""
        kept = [s._replace(start=max(s.start, self.oldest)) for s in ranges if s.stop > self.oldest]
        for chunks in bundle(gather(self.source, kept, self.cost)):
            self.absorb(chunks, now, predicted)

    def absorb(
        self,
        chunks: Sequence[Chunk],
        now: float,
        predicted: Sequence[BucketRange] | None = None,
        *,
        is_backlog: bool = False,
    ) -> Restatement:
        stored, read, labels = dict[CellKey, StoredCell](), dict[CellKey, Cell](), dict[int, Label]()
        with self.stored.store.connect():
            for chunk in chunks:
                stored |= bucket_sums.cells(self.stored, chunk.start, chunk.stop, chunk.models)
                read |= chunk.cells
                labels |= chunk.labels
        read, labels = self.limits.fit(read, labels)
        differing, old = changed(self.cell_math, stored, read), self.grid.bucket(now - DAY)
        came = self._newcomers(stored, differing, predicted or (), old)
        self._has_old_predictions |= bool(came) or any(key[1] < old and key not in stored for key in read)
        holds_scales = self._holds_scales(predicted is not None)
        context = ReadContext(now, self.final_at, is_backlog, self.progress.remapped, holds_scales)
        self.additions.forget(chunks)
        return self.write(restate(self.cell_math, stored, read, differing, came, context), labels)

    def add(self, terms: dict[CellKey, Cell], labels: dict[int, Label], now: float) -> Restatement:
        """Add the sums of new rows to their cells, in place of reading those again."""
        terms, labels = self.limits.fit(terms, labels)
        stored, layout = bucket_sums.cells_at(self.stored, terms), self.stored.layout
        read = {
            key: add_cells(layout, stored[key].live, cell) if key in stored else cell for key, cell in terms.items()
        }
        differing = changed(self.cell_math, stored, read)
        change = restate(self.cell_math, stored, read, differing, {}, ReadContext(now, self.final_at))
        change.gains = {key: terms[key] for key, cell in stored.items() if not cell.departed}
        return self.write(change, labels)

    def overwrite(self, chunk: Chunk, covers: Callable[[str], bool]) -> Restatement:
        """Store what was read for the models that it `covers`, and forget what has departed from those cells."""
        read, labels = self.limits.fit(chunk.cells, chunk.labels)
        stored = bucket_sums.cells(self.stored, chunk.start, chunk.stop, filter(covers, self.stored.model_ids))
        put = {key: StoredCell(*cell) for key, cell in read.items() if covers(key[0])}
        return self.write(Restatement(put, list(stored.keys() - put.keys()), before=stored), labels)

    def write(self, change: Restatement, labels: Mapping[int, Label]) -> Restatement:
        """Every change to a cell passes through here."""
        if change:
            if self._seen:
                self._restated.update(change.put, change.noted)
            self.progress.seen = {}  # if this cycle breaks off, the next cannot tell which rows it has seen
            note_changes(self.progress, self.settings, change)
            bucket_sums.apply(self.stored, change, labels, self.progress)
            self.cache.follow(change)
        return change

    def final_at(self, bucket: int) -> float:
        final_after = self.settings.final_after
        return self.grid.start(bucket + 1) + final_after.seconds if final_after else math.inf

    def reporter(self, doing: str) -> Callable[[float], None]:
        return lambda share: self._show(f"{doing} {self.settings.name}", share)

    def _holds_scales(self, has_news: bool) -> bool:
        """Whether a series' scale can only have changed through a loss, since no row is new."""
        is_quiet = not (has_news or self.progress.remapped) and self.source.tracker.is_complete
        return self.settings.scale_until is not None and is_quiet

    def _newcomers(
        self,
        stored: Mapping[CellKey, StoredCell],
        differing: Mapping[CellKey, Counts],
        predicted: Collection[BucketRange],
        old: int,
    ) -> dict[CellKey, Newcomers]:
        """Asked only where rows have departed, or where new predictions in an old bucket could hide that."""
        if not self._seen or self.progress.remapped:
            return {}
        # In a single table, every late actual stamps its prediction's row.
        late = [span for span in predicted if span.start < old] if self.source.mapping.actuals else []

        def may_hide_loss(bucket: int, counts: Counts) -> bool:
            has_grown = counts[0][PREDICTIONS] != counts[1][PREDICTIONS]
            return bucket < old and (has_grown or any(span.start <= bucket < span.stop for span in late))

        wanted = {
            key
            for key, counts in differing.items()
            if stored[key].departed or has_lost(counts) or may_hide_loss(key[1], counts)
        } - self._restated
        return newcomers(self.source, wanted, self._seen) if wanted else {}
