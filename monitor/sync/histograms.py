"""Keeping the stored histograms equal to the source, where the sums have shown a change."""

import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from monitor.alerts.inputs.calendar import GAP, calendar_of
from monitor.histograms.bins import ERROR
from monitor.histograms.counts import NOTHING, added, joined, restated
from monitor.history.histograms import HistogramCache
from monitor.metrics.sums import CellKey
from monitor.source.changes.tracker import BucketRange
from monitor.source.db.connection import Rows
from monitor.source.reader import Source
from monitor.store import histograms
from monitor.store.histograms import BLOCK
from monitor.store.signature import mapping_signature
from monitor.store.source_store import ReadProgress, SourceStore
from monitor.sync import uncounted
from monitor.sync.counting import ByModel, CountedRange, Counting
from monitor.sync.scales import choose_kinds
from monitor.sync.sweep import CONNECTIONS
from monitor.sync.uncounted import Part

_MOST_ENTRIES, _MOST_VALUES = 150_000, 750_000  # in the answer to one read, and in the rows that it counts
_USUAL_BINS = 30


class HistogramUpdater:
    """The only writer of a source's histograms. Holds when it last counted, and whether rows have come since."""

    def __init__(self, source: Source, stored: SourceStore, cache: HistogramCache) -> None:
        self._source, self._stored, self._cache, self._settings = source, stored, cache, stored.settings
        self._calendar = calendar_of(stored.settings.bucket.seconds)
        self._counted_at = -math.inf
        self._was_busy = False
        self._saved_bins = ""
        self._kept_from: int | None = None

    def catch_up(self, progress: ReadProgress, now: float, *, once: bool) -> None:
        settings, grid = self._settings, self._settings.grid
        self._drop_expired(progress)
        parts, features = uncounted.parts_of(settings), [f.sql or f.name for f in settings.predictions.features]
        layout = [mapping_signature(settings), parts, features if settings.inputs else []]
        is_audited = bool(layout[2] and settings.audit.seconds and not self._source.files)
        if progress.uncounted.get("layout") != layout:
            progress.uncounted = {"layout": layout} | {part: [[grid.first, grid.last, None]] for part in parts}
        elif once and is_audited:
            uncounted.note(progress, "inputs", [BucketRange(grid.first, grid.last)])
        can_wait = self._can_wait(progress, now)
        step, day = self._calendar.step, self._calendar.day
        present = grid.bucket(now) // step
        has_turned = present != grid.bucket(self._counted_at) // step
        if has_turned and is_audited:  # a feature can be filled in later, and no sum shows it
            again = (present - age for age in (2, day, (GAP - 1) * day))
            ranges = [BucketRange(at * step, (at + 1) * step) for at in again]
            uncounted.put(progress, "inputs", uncounted.listed(progress, "inputs") + ranges)
        for part in parts:
            if part == "errors" or not can_wait or has_turned or once:
                self._count_all(part, progress, now)

    def _can_wait(self, progress: ReadProgress, now: float) -> bool:
        """While predictions come in every cycle, counting the open bucket each time would cost more than it tells."""
        is_busy = bool(progress.uncounted.pop("inputs_changed", False))
        was_busy, self._was_busy = self._was_busy, is_busy
        pause = min(self._calendar.step * self._settings.bucket.seconds, 3600)
        return is_busy and was_busy and 0 <= now - self._counted_at < pause

    def _count_all(self, part: Part, progress: ReadProgress, now: float) -> None:
        if part == "inputs":
            self._counted_at = now
        if not (ranges := uncounted.listed(progress, part)):
            return
        bins = self._cache.bins
        choose_kinds(self._source, bins)
        reading: deque[tuple[CountedRange, Counting, Future[list[Rows]]]] = deque()
        stretches = (stretch for wanted in ranges for stretch in self._stretches(part, wanted))
        with ThreadPoolExecutor(CONNECTIONS, "count") as pool:
            while True:
                while len(reading) <= CONNECTIONS and (stretch := next(stretches, None)):
                    counting = Counting(self._source, bins, part, stretch.cells)
                    reading.append((stretch, counting, pool.submit(counting.read)))
                if not reading:
                    break
                stretch, counting, future = reading.popleft()
                counts = counting.counts(future.result)
                left = (own._replace(start=max(own.start, stretch.start)) for own in ranges if own.stop > stretch.start)
                uncounted.put(progress, part, left)
                changed = self._restate(part, stretch, counts, now)
                before, self._saved_bins = self._saved_bins, repr(bins)
                histograms.save(self._stored, changed, bins if self._saved_bins != before else None, progress)
        uncounted.put(progress, part, [])

    def _stretches(self, part: Part, wanted: BucketRange) -> Iterator[CountedRange]:
        """Oldest first, each with an answer that is small and a read that is short."""
        stored, settings = self._stored, self._settings
        width = len(self._cache.bins.watched(settings)) if part == "inputs" else 1
        most = math.inf if settings.predictions.issued else _USUAL_BINS
        models = stored.model_ids.keys() & (wanted.models or stored.model_ids)
        start, cells, entries, values = wanted.start, dict[CellKey, float](), 0.0, 0.0
        for bucket, own in histograms.tallies(stored, uncounted.TELLING[part][0], start, wanted.stop, models):
            if cells and (entries > _MOST_ENTRIES or values > _MOST_VALUES):
                yield CountedRange(start, bucket, models, cells)
                start, cells, entries, values = bucket, {}, 0, 0
            cells |= {(model, bucket): rows for model, rows in own.items()}
            entries += width * sum(min(rows, most) for rows in own.values())
            values += width * sum(own.values())
        yield CountedRange(start, wanted.stop, models, cells)

    def _restate(self, part: Part, stretch: CountedRange, counts: ByModel, now: float) -> histograms.Blocks:
        """The blocks that the counts change."""
        stored = histograms.blocks(self._stored, stretch.models, stretch.start, stretch.stop)
        read: histograms.Blocks = {}
        for model, own in counts.items():
            own = added(own)
            blocks, starts = np.unique(own["bucket"] // BLOCK, return_index=True)
            read |= zip(((model, block) for block in blocks.tolist()), np.split(own, starts[1:]), strict=True)
        changed: histograms.Blocks = {}
        for model, block in stored.keys() | read.keys():
            old, after = stored.get((model, block), NOTHING), read.get((model, block), NOTHING)
            is_read = (old["bucket"] >= stretch.start) & (old["bucket"] < stretch.stop)
            is_read &= (old["column"] == ERROR) == (part == "errors")
            before = old.compress(is_read)
            if len(before):
                rows = {at: stretch.cells.get((model, at), 0) for at in np.unique(before["bucket"]).tolist()}
                after = restated(before, after, rows)
            if before.tobytes() != after.tobytes():
                changed[model, block] = joined([old.compress(~is_read), after])
                self._cache.follow(model, *((before, after) if part == "inputs" else (NOTHING, NOTHING)), now)
        return changed

    def _drop_expired(self, progress: ReadProgress) -> None:
        if progress.kept_from is not None and progress.kept_from // BLOCK != self._kept_from:
            self._kept_from = progress.kept_from // BLOCK
            histograms.drop_before(self._stored, progress.kept_from)
