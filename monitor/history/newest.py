"""All that needs no actuals: `inputs`, and the metrics of the newest predictions with the rules on them."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from monitor.alerts.alert import Alert
from monitor.alerts.evaluate import buckets_needed
from monitor.alerts.evaluation import DetectorState, Evaluation, History, Moments
from monitor.alerts.inputs.check import check_inputs
from monitor.alerts.inputs.state import InputsCache
from monitor.alerts.rules import check_rule
from monitor.histograms.bins import NULL, PREDICTED, PREDICTION
from monitor.histograms.counts import NOTHING, Counts
from monitor.history.histograms import HistogramCache
from monitor.history.sums_cache import SumsCache
from monitor.metrics import early
from monitor.metrics.sums import Floats, Ints, Series
from monitor.store import histograms
from monitor.store.histograms import BLOCK
from monitor.store.source_store import SourceStore
from monitor.windows.arrivals import bucket_ends


@dataclass(frozen=True)
class ByIssueTime:
    """A forecast's predictions in the buckets in which they were issued. It has no other sums."""

    series: Series

    def over(self, breakdown: str | None, starts: Ints, stops: Ints) -> tuple[list[str], Floats]:
        return [""], self.series.over(starts, stops)[:, None]

    def errors(self, start: int, stop: int) -> Counts:
        return NOTHING


class Newest:
    """Checks each model's newest predictions. Holds what `inputs` has learnt, and forecasts' sums by issue time."""

    def __init__(self, stored: SourceStore, sums: SumsCache, cache: HistogramCache) -> None:
        self._stored, self._sums, self._cache, self._settings = stored, sums, cache, stored.settings
        self._sizes = np.array(list(stored.settings.window_sizes.values()))
        self._inputs: dict[str, InputsCache] = defaultdict(InputsCache)
        self._issued: dict[str, ByIssueTime] = {}

    def take_changed(self) -> set[str]:
        """The models whose histograms have changed since the last call."""
        changed = self._cache.take_changed()
        for model, is_old in changed.items():
            self._issued.pop(model, None)
            if is_old:
                self._inputs.pop(model, None)
        return set(changed)

    def check(self, run: Evaluation, now: float) -> None:
        """Also gives `run` the sums of the windows that end with the newest bucket that has begun and holds a row."""
        settings, model, present = self._settings, run.model, self._settings.grid.bucket(now)
        history: History = self._sums[model]
        if settings.predictions.issued:
            if model not in self._issued:
                newest = histograms.edge(self._stored, model, settings.grid.first, present + 1, newest=True)
                start = settings.grid.first if newest is None else newest - 2 * buckets_needed(settings) - BLOCK
                self._issued[model] = _by_issue_time(self._stored, model, start)
            history = self._issued[model]
        series = history.series
        if held := int(series.buckets.searchsorted(present, side="right")):
            end = series.buckets[held - 1 : held] + 1
            run.newest = early.window_sums(series, series.buckets.searchsorted(end - self._sizes), held)
            _check_rules(run, history, Moments(np.array([now]), end))
        if settings.inputs and (found := self._cache.recent(model, now)):
            check_inputs(run, found, now, self._inputs[model], replay=False)


def replay_newest(stored: SourceStore, model: str, history: History, now: float) -> list[Alert]:
    """Each of these alerts that would have fired, in its last state, with every bucket judged at its end."""
    settings = stored.settings
    run = Evaluation(settings, model, {}, DetectorState())
    if settings.predictions.issued:
        history = _by_issue_time(stored, model, settings.grid.first)
    buckets = history.series.buckets[history.series.buckets <= settings.grid.bucket(now)]
    # The first windows reach back before the first prediction, and would all be short of predictions.
    if len(buckets) and len(buckets := buckets[buckets >= buckets[0] + settings.shortest - 1]):
        _check_rules(run, history, Moments(np.minimum(bucket_ends(settings.grid, buckets), now), buckets + 1))
    for found in HistogramCache(stored).whole(model, now) if settings.inputs else ():
        check_inputs(run, found, now, InputsCache(), replay=True)
    return list({(a.key, a.pending_at): a for a in run.changes if a.fired_at is not None}.values())


def _check_rules(run: Evaluation, history: History, moments: Moments) -> None:
    for rule in run.settings.alerts:
        if rule.metric in early.KEYS and rule.covers(run.model):
            check_rule(run, rule, history, moments)


def _by_issue_time(stored: SourceStore, model: str, start: int) -> ByIssueTime:
    counts, layout = histograms.counts(stored, model, start, stored.settings.grid.last), stored.layout
    buckets, row = np.unique(counts["issued"], return_inverse=True)
    values, is_row = np.zeros((len(buckets), len(layout.names))), counts["column"] == PREDICTION
    for name, is_part in {
        "predictions": is_row,
        "prediction_count": is_row & (counts["bin"] != NULL),
        "prediction_sum": counts["column"] == PREDICTED,
    }.items():
        values[:, layout.index[name]] = np.bincount(row, counts["amount"] * is_part, len(buckets))
    return ByIssueTime(Series(layout, buckets, values))
