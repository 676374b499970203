"""The recent sums of every model, in memory and in step with the store, so that no cycle has to reload them."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from monitor.alerts.evaluate import buckets_needed, rule_reach
from monitor.history.breakdowns import BreakdownCache
from monitor.metrics.sums import Cell, Floats, Ints, Series
from monitor.store import bucket_sums, histograms
from monitor.store.cells import Restatement
from monitor.store.source_store import SourceStore
from monitor.windows import Timing, Windows, habit_buckets, windows, without_waiting
from monitor.windows.arrivals import ActualsSoFar
from monitor.windows.memory import timing_in

_MOST_EDITS = 64  # per model and cycle; reading its tail again is quicker than more


def timing_of(stored: SourceStore, model: str) -> Timing | None:
    """As of the last cycle; None until the model's usual delay is known."""
    return timing_in(stored.detector_states(model)[model].get("arrivals", {}))


class ModelSums:
    """One model's newest buckets: as many as its windows and alerts can reach. What is older stays in the store."""

    def __init__(self, stored: SourceStore, model: str, reach: int) -> None:
        self._stored, self.model = stored, model
        self._settings = settings = stored.settings
        self._needed = max(reach, habit_buckets(settings) + settings.shortest)  # scored buckets before the window end
        self._series: Series | None = None
        self._has_all = False  # whether `_series` reaches back to the oldest bucket
        self._end: int | None = None  # of the windows last given
        self._older: dict[tuple[int, int], Floats] = {}  # the sums of ranges that begin before `_series`
        self._earlier: dict[int, Floats] = {}  # by end, the windows' sums less their last bucket
        self.errors = partial(histograms.counts, stored, model)
        self.breakdowns = BreakdownCache(stored, model)

    @property
    def series(self) -> Series:
        if self._series is None:
            self._load(self._needed * 5 // 4)
        assert self._series is not None
        return self._series

    def windows(self, stop: int, timing: Timing | None) -> Windows | None:
        found = windows(self._settings, self.series, stop, timing, self._sums_to)
        if found and found.end == self._end and found.is_scored:
            return found
        while not self._has_all and len(self._scored_before(found)) < self._needed:
            self._load(len(self.series.buckets) * 4 + self._needed)
            found = windows(self._settings, self.series, stop, timing, self._sums_to)
        if found:
            self._end = found.end
            self._earlier = {end: sums for end, sums in self._earlier.items() if end >= found.end}
            self._trim(self._scored_before(found))
            self.breakdowns.prune(found.end - rule_reach(self._settings))  # `drift` keeps its own older sums
        return found

    def stored_windows(self, stop: int, *, waits: bool = True) -> Windows | None:
        """As the daemon's last cycle had them or, without `waits`, with every pair that is known."""
        timing = timing_of(self._stored, self.model)
        if not waits:  # load enough for the newest pair to be among the buckets
            self.windows(stop, None)
        return self.windows(stop, timing if waits else without_waiting(self.series, stop, timing))

    def counts(self) -> ActualsSoFar | None:
        """None if the sums are not in memory."""
        return None if self._series is None else ActualsSoFar.of(self._series)

    def over(self, breakdown: str | None, starts: Ints, stops: Ints) -> tuple[list[str], Floats]:
        """As `History.over`."""
        spans = list(zip(starts.tolist(), stops.tolist(), strict=True))
        if breakdown is None:
            if self._has_all or starts.min() >= self.series.buckets[0]:
                return [""], self.series.over(starts, stops)[:, None]
            return [""], np.array([self._stored_total(*span) for span in spans])[:, None]
        pieces, labels = self.breakdowns.over_each(spans), self._stored.labels
        numbers, rows = (np.concatenate([own[i] for own in pieces]) for i in (0, 1))
        known = np.unique(numbers).astype(np.int64).tolist()
        wanted = [number for number in known if labels[number].breakdown == breakdown]
        sums, chosen = np.zeros((len(spans), len(wanted), rows.shape[1])), np.isin(numbers, wanted)
        span = np.repeat(np.arange(len(spans)), [len(parts.numbers) for parts in pieces])
        sums[span[chosen], np.searchsorted(wanted, numbers[chosen])] = rows[chosen]
        return [labels[number].value for number in wanted], sums

    def restate(self, bucket: int, total: Floats | None, parts: Floats | None, gain: Cell | None) -> None:
        if gain is None or gain.parts is None:
            self.breakdowns.restate(bucket, parts)
        else:
            self.breakdowns.add(bucket, gain.parts)
        self._earlier = {end: sums for end, sums in self._earlier.items() if end - 1 <= bucket}
        self._older = {span: sums for span, sums in self._older.items() if not span[0] <= bucket < span[1]}
        if (series := self._series) is None or (not self._has_all and bucket < series.buckets[0]):
            return
        row = int(series.buckets.searchsorted(bucket))
        if total is None:
            self._series, self._end = None, None
        elif row < len(series.buckets) and series.buckets[row] == bucket:
            series.values[row] = total
        else:
            self._series = Series(
                series.layout, np.insert(series.buckets, row, bucket), np.insert(series.values, row, total, 0)
            )

    def drop_before(self, bucket: int) -> bool:
        """Returns whether that took anything which the windows or alerts could reach."""
        self._older.clear()
        self._earlier.clear()
        if self._series is None or not len(self._series.buckets) or self._series.buckets[0] >= bucket:
            return False
        self._series, self._has_all = self._series.between(bucket, self._settings.grid.last), True
        self.breakdowns.prune(bucket)
        return True

    def _sums_to(self, end: int) -> Floats:
        """Mostly only the last bucket changes, so the sums of those before it are kept."""
        series = self.series
        if end not in self._earlier:
            sizes = np.array(list(self._settings.window_sizes.values()))
            self._earlier[end] = series.over(end - sizes, np.full(len(sizes), end - 1))
        row = series.buckets.searchsorted(end - 1)
        if series.buckets[row] != end - 1:
            return self._earlier[end]
        return series.layout.merge(self._earlier[end], series.values[row])

    def _load(self, rows: int) -> None:
        grid = self._settings.grid
        self._earlier.clear()
        self._series = bucket_sums.series(self._stored, self.model, grid.first, grid.last, newest=rows)
        self._has_all = len(self._series.buckets) < rows

    def _scored_before(self, found: Windows | None) -> Ints:
        if not found or not found.is_scored:
            return np.empty(0, dtype=np.int64)
        return np.flatnonzero((self.series["n"] > 0) & (self.series.buckets < found.end))

    def _trim(self, scored: Ints) -> None:
        if len(scored) > self._needed * 9 // 8:
            first, series = scored[-self._needed], self.series
            self._series = Series(series.layout, series.buckets[first:].copy(), series.values[first:].copy())
            self._has_all = False

    def _stored_total(self, start: int, stop: int) -> Floats:
        if (start, stop) not in self._older:
            series = bucket_sums.series(self._stored, self.model, start, stop)
            self._older[start, stop] = series.layout.merge_all(series.values)
        return self._older[start, stop]


class SumsCache:
    """Holds each model's `ModelSums`, and a list of what changed for the evaluator to collect."""

    def __init__(self, stored: SourceStore) -> None:
        self._stored, self._reach = stored, buckets_needed(stored.settings)
        self._models: dict[str, ModelSums] = {}
        self._restated: dict[str, list[int] | None] = {}
        self._before: dict[str, ActualsSoFar] = {}
        self.forget(stored.model_ids)

    def __getitem__(self, model: str) -> ModelSums:
        if model not in self._models:
            self._models[model] = ModelSums(self._stored, model, self._reach)
        return self._models[model]

    def take_restated(self) -> dict[str, list[int] | None]:
        """Per model, the buckets that changed since the last call; None if any may have."""
        restated, self._restated = self._restated, {}
        return restated

    def take_counts_before(self) -> dict[str, ActualsSoFar]:
        """Of the models that `follow` has changed since the last call, the counts as they were then."""
        before, self._before = self._before, {}
        return before

    def forget(self, models: Iterable[str]) -> None:
        """Drop these models from memory, so that their sums are loaded from the store again."""
        for model in models:
            self._models.pop(model, None)
            self._restated[model] = None

    def drop_before(self, bucket: int) -> None:
        for model, sums in self._models.items():
            if sums.drop_before(bucket):
                self._restated[model] = None

    def follow(self, change: Restatement) -> None:
        edits: dict[str, list[int]] = {}
        for model, bucket in (*change.put, *change.drop):
            edits.setdefault(model, []).append(bucket)
        for model, buckets in edits.items():
            if model not in self._before and model in self._models and (counts := self._models[model].counts()):
                self._before[model] = counts
            known = self._restated.get(model, [])
            if known is None or len(known) + len(buckets) > _MOST_EDITS:
                self.forget([model])
                continue
            self._restated[model] = known + buckets
            if sums := self._models.get(model):
                for bucket in buckets:
                    cell = change.put.get((model, bucket))
                    sums.restate(bucket, cell and cell.total, cell and cell.parts, change.gains.get((model, bucket)))
