"""Keeping the stored histograms equal to the source, where the sums have shown a change."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from monitor.alerts.inputs.calendar import GAP, calendar_of
from monitor.histograms.bins import ERROR, PREDICTION, UNSCALED, detail_of, scale_of
from monitor.histograms.counts import NOTHING, Counts, added, joined, restated, rows_by_bucket
from monitor.history.histograms import HistogramCache
from monitor.metrics.sums import CellKey
from monitor.source.changes.tracker import BucketRange
from monitor.source.db.connection import Rows, TimedOut
from monitor.source.queries.binning import Binning, count_errors
from monitor.source.queries.predictions import Predictions
from monitor.source.reader import Source
from monitor.store import histograms
from monitor.store.histograms import BLOCK
from monitor.store.signature import mapping_signature
from monitor.store.source_store import ReadProgress, SourceStore
from monitor.sync import uncounted
from monitor.sync.scales import choose_kinds, fit_scales
from monitor.sync.sweep import CONNECTIONS
from monitor.sync.uncounted import Part

_MOST_ENTRIES, _MOST_VALUES, _MOST_MODELS = 150_000, 3_000_000, 1000  # of one read
_USUAL_BINS = 30
Cells = Mapping[CellKey, float]  # the rows that each cell's sums rest on
ByModel = dict[str, Counts]
Read = Callable[[], Callable[[], ByModel]]


class Stretch(NamedTuple):
    """One read: the buckets [start, stop) of some models."""

    start: int
    stop: int
    models: set[str]
    cells: Cells
    merged: bool = False  # whether repeated rows are merged, which is done only once they have shown


class HistogramUpdater:
    """The only writer of a source's histograms. Holds when it last counted, and whether rows have come since."""

    def __init__(self, source: Source, stored: SourceStore, cache: HistogramCache) -> None:
        self._source, self._stored, self._cache, self._settings = source, stored, cache, stored.settings
        self._calendar = calendar_of(stored.settings.bucket.seconds)
        self._counted_at = -math.inf
        self._was_busy = False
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
        pause = min(self._calendar.step * self._settings.bucket.seconds / 2, 1800)
        return is_busy and was_busy and 0 <= now - self._counted_at < pause

    def _count_all(self, part: Part, progress: ReadProgress, now: float) -> None:
        if part == "inputs":
            self._counted_at = now
        if not (ranges := uncounted.listed(progress, part)):
            return
        bins = self._cache.bins
        saved = repr(bins)
        choose_kinds(self._source, bins)
        reading: deque[tuple[Stretch, Future[Callable[[], ByModel]]]] = deque()
        stretches = (stretch for wanted in ranges for stretch in self._stretches(part, wanted))
        with ThreadPoolExecutor(CONNECTIONS, "count") as pool:
            while True:
                while len(reading) <= CONNECTIONS and (stretch := next(stretches, None)):
                    reading.append((stretch, pool.submit(self._prepare(part, stretch))))
                if not reading:
                    break
                stretch, future = reading.popleft()
                counts = self._finish(part, stretch, future.result)
                left = (own._replace(start=max(own.start, stretch.start)) for own in ranges if own.stop > stretch.start)
                uncounted.put(progress, part, left)
                changed = self._restate(part, stretch, counts, now)
                before, saved = saved, repr(bins)
                histograms.save(self._stored, changed, bins if saved != before else None, progress)
        uncounted.put(progress, part, [])

    def _stretches(self, part: Part, wanted: BucketRange) -> Iterator[Stretch]:
        """Oldest first, each with an answer that is small and a read that is short."""
        stored, settings = self._stored, self._settings
        width = len(self._cache.bins.watched(settings)) if part == "inputs" else 1
        most = math.inf if settings.predictions.issued else _USUAL_BINS
        models = stored.model_ids.keys() & (wanted.models or stored.model_ids)
        start, cells, entries, values = wanted.start, dict[CellKey, float](), 0.0, 0.0
        for bucket, own in histograms.tallies(
            stored, "predictions" if part == "inputs" else "n", start, wanted.stop, models
        ):
            if cells and (entries > _MOST_ENTRIES or values > _MOST_VALUES):
                yield Stretch(start, bucket, models, cells)
                start, cells, entries, values = bucket, {}, 0, 0
            cells |= {(model, bucket): rows for model, rows in own.items()}
            entries += width * sum(min(rows, most) for rows in own.values())
            values += width * sum(own.values())
        yield Stretch(start, wanted.stop, models, cells)

    def _prepare(self, part: Part, stretch: Stretch) -> Read:
        """The read, for any thread. It returns the decoding, which changes the bins and so is for this thread."""
        source, bins, cells = self._source, self._cache.bins, stretch.cells
        if not cells:
            return lambda: dict
        models, buckets = sorted({model for model, _ in cells}), [bucket for _, bucket in cells]
        span = min(buckets), max(buckets) + 1
        if part == "errors":
            return lambda: count_errors(source, *span, models).copy
        if new := {cell: rows for cell, rows in cells.items() if cell[0] not in bins.columns[PREDICTION].scales}:
            fit_scales(source, bins, new)
        columns = [bins.columns[number] for number, _ in bins.watched(self._settings)]
        groups = [models[at : at + _MOST_MODELS] for at in range(0, len(models), _MOST_MODELS)]
        binnings = [
            Binning(Predictions(source, columns, *span, own, merged=stretch.merged), bins, own) for own in groups
        ]

        def decode(answers: list[Rows]) -> ByModel:
            return {
                m: own for each, rows in zip(binnings, answers, strict=True) for m, own in each.decode(rows).items()
            }

        return lambda: partial(decode, [binning.read() for binning in binnings])

    def _finish(self, part: Part, stretch: Stretch, read: Read) -> ByModel:
        """Count again where the first answer shows that it was too long, or lacked a scale, or met repeated rows."""
        try:
            counts = read()()
        except TimedOut:
            buckets = sorted({bucket for _, bucket in stretch.cells})
            if len(buckets) < 2:
                raise
            counts = {}
            for half in map(set, (buckets[: len(buckets) // 2], buckets[len(buckets) // 2 :])):
                shorter = stretch._replace(cells={cell: n for cell, n in stretch.cells.items() if cell[1] in half})
                for model, own in self._finish(part, shorter, self._prepare(part, shorter)).items():
                    counts[model] = joined([counts.get(model, NOTHING), own])
            return counts
        if part == "errors":
            return counts
        unscaled = {model: own[own["bin"] == UNSCALED] for model, own in counts.items() if UNSCALED in own["bin"]}
        if unscaled:
            bins = self._cache.bins
            cells = {(m, int(entry["bucket"])): entry["amount"] for m, own in unscaled.items() for entry in own}
            fit_scales(self._source, bins, cells)
            for model, own in unscaled.items():
                for column in set(own["column"].tolist()):  # so rare that the sample has none
                    bins.columns[column].scales.setdefault(model, scale_of(np.zeros(1), detail_of(column, 0)))
        # The bucket may also have grown since its sums were read; merging is then only slower.
        is_over = not self._source.mapping.pairs_are_unique and any(
            rows > stretch.cells.get((model, bucket), 0)
            for model, own in counts.items()
            for bucket, rows in rows_by_bucket(own).items()
        )
        if not (unscaled or (is_over and not stretch.merged)):
            return counts
        stretch = stretch._replace(merged=stretch.merged or is_over)
        return self._finish(part, stretch, self._prepare(part, stretch))

    def _restate(self, part: Part, stretch: Stretch, counts: ByModel, now: float) -> histograms.Blocks:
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
            before = old[is_read]
            if len(before):
                rows = {at: stretch.cells.get((model, at), 0) for at in np.unique(before["bucket"]).tolist()}
                after = restated(before, after, rows)
            if before.tobytes() != after.tobytes():
                changed[model, block] = joined([old[~is_read], after])
                self._cache.follow(model, *((before, after) if part == "inputs" else (NOTHING, NOTHING)), now)
        return changed

    def _drop_expired(self, progress: ReadProgress) -> None:
        if progress.kept_from is not None and progress.kept_from // BLOCK != self._kept_from:
            self._kept_from = progress.kept_from // BLOCK
            histograms.drop_before(self._stored, progress.kept_from)
