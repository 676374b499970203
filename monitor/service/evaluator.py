"""Every model's windows and alerts, recomputed only for the models that changed or are due."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from monitor.alerts.alert import Alert, AlertKey
from monitor.alerts.arrival_check import ArrivalCheck
from monitor.alerts.drift.cache import DriftCache
from monitor.alerts.evaluate import Present, evaluate_present, retire
from monitor.alerts.evaluation import AlertState, DetectorState, Evaluation
from monitor.alerts.source_down import SOURCE_DOWN
from monitor.export.snapshot import ModelStatus
from monitor.history.histograms import HistogramCache
from monitor.history.newest import Newest
from monitor.history.percentiles import with_stored_percentiles
from monitor.history.sums_cache import SumsCache
from monitor.metrics.sums import Floats
from monitor.service.arrival_tracker import ArrivalTracker
from monitor.source.changes.tracker import BucketRange
from monitor.source.reader import Source
from monitor.store import alert_log
from monitor.store.source_store import SourceStore
from monitor.windows import Timing, Windows, eligible_before, is_retired
from monitor.windows.memory import timing_in

_TREND_POINTS = 30


@dataclass
class Outcome:
    """What one refresh has changed: the first three for the store, the last for the gauges."""

    alerts: list[Alert] = field(default_factory=list)
    detectors: dict[str, DetectorState] = field(default_factory=dict)
    reports: dict[str, tuple[int, Floats]] = field(default_factory=dict)
    statuses: dict[str, ModelStatus | None] = field(default_factory=dict)  # None where a model has no sums left


@dataclass
class _Model:
    """What is kept of one model between refreshes."""

    windows: Windows | None = None
    state: AlertState = field(default_factory=AlertState)
    arrival_check: ArrivalCheck | None = None  # the last one
    drift_cache: DriftCache = field(default_factory=DriftCache)
    due: float = math.inf  # when it must be evaluated again, even without new sums
    trend: tuple[float, ...] | None = None  # not redrawn for each pair that the newest bucket gains
    reported_end: int | None = None  # of the windows whose report was stored last

    @property
    def timing(self) -> Timing | None:
        return timing_in(self.arrival_check.memory if self.arrival_check else self.state.detectors.get("arrivals", {}))


class Evaluator:
    """Holds each model's windows and alert state, and the status that pages show for it."""

    def __init__(self, source: Source, stored: SourceStore, sums: SumsCache, histograms: HistogramCache) -> None:
        self._stored, self._sums, self.settings = stored, sums, stored.settings
        self.statuses: dict[str, ModelStatus] = {}
        self._models: dict[str, _Model] = defaultdict(_Model)
        self._position: tuple[int, int] | None = None  # the first bucket that is not eligible, and the present one
        self._newest_end: int | None = None  # of all models' windows
        self._arrivals = ArrivalTracker(source, stored, sums)
        self._newest = Newest(stored, sums, histograms)
        self.load_alerts()

    def load_alerts(self) -> None:
        by_model: dict[str, dict[AlertKey, Alert]] = defaultdict(dict)
        for alert in alert_log.read(self._stored, only_open=True):
            if alert.name != SOURCE_DOWN.name:
                by_model[alert.model][alert.key] = alert
        for name, detectors in self._stored.detector_states().items():
            model, state = self._models[name], AlertState(by_model[name], detectors)
            if state != model.state:
                model.state, model.due, model.arrival_check = state, -math.inf, None
                model.drift_cache.forget(self.settings, None)

    def refresh(self, now: float, *, decide: bool) -> Outcome:
        """Bring up to date what new sums or the time have changed. Without `decide`, alerts stay as they are stored."""
        due = self._take_changed(now)
        self._move_windows(due, now)
        if decide:
            due |= self._check_arrivals(due, now)
        due |= self._newest.take_changed() | {name for name, model in self._models.items() if model.due <= now}
        self._move_windows([name for name in due if self._has_new_timing(name)], now)
        outcome = Outcome()
        if not due:
            return outcome
        with self._stored.store.connect():  # one connection for all that must be loaded
            for name in sorted(due | self._retired_or_back()):
                model = self._models[name]
                run = self._evaluate(name, model, now)
                if decide:
                    self._adopt(name, model, run, outcome)
                # A standby only displays alerts, so it must evaluate them again on taking over.
                model.due = run.due if decide else -math.inf
                outcome.statuses[name] = self._update_status(name, model, run)
        return outcome

    def recent(self) -> list[BucketRange]:
        """From the start of each model's shortest window on."""
        grid, shortest = self.settings.grid, self.settings.shortest
        starts: dict[int, set[str]] = defaultdict(set)
        for name, status in self.statuses.items():
            if not status.is_retired:
                starts[status.windows.end - shortest].add(name)
        if not starts:
            return [BucketRange(grid.first, grid.last)]
        newest = max(starts)
        if lagging := frozenset(name for start, names in starts.items() if start < newest for name in names):
            return [BucketRange(newest, grid.last), BucketRange(min(starts), newest, lagging)]
        return [BucketRange(newest, grid.last)]

    def oldest_end(self) -> int | None:
        """The earliest window end of the models that are scored and not retired."""
        return min(
            (s.windows.end for s in self.statuses.values() if s.windows.is_scored and not s.is_retired), default=None
        )

    def _take_changed(self, now: float) -> set[str]:
        """The models whose sums have changed, or all models if a bucket has begun or become eligible."""
        restated = self._sums.take_restated()
        for name, buckets in restated.items():
            model = self._models[name]
            model.drift_cache.forget(self.settings, buckets)
            if buckets is None or not model.windows or min(buckets) < model.windows.end - 1:
                model.trend = None
        last, self._position = self._position, (eligible_before(self.settings, now), self.settings.grid.bucket(now))
        return set(restated if self._position == last else self._stored.model_ids)

    def _move_windows(self, names: Collection[str], now: float) -> None:
        if not names:
            return
        stop = eligible_before(self.settings, now)
        with self._stored.store.connect():
            for name in names:
                self._models[name].windows = self._sums[name].windows(stop, self._models[name].timing)

    def _check_arrivals(self, changed: set[str], now: float) -> set[str]:
        """Returns the models whose alerts may have changed by it."""
        self._arrivals.collect(now)
        if self._arrivals.begins_round(now):
            names = list(self._stored.model_ids)
        else:  # these cannot wait for the next round
            names = [name for name in changed if not (last := self._models[name].arrival_check) or last.is_overdue]
        active = {
            name: (model.state, model.windows)
            for name in names
            if (model := self._models[name]).windows and not self._is_retired(model.windows)
        }
        affected = set()
        for name, check in self._arrivals.check(active, now).items():
            model = self._models[name]
            last, model.arrival_check = model.arrival_check, check
            if not last or last.memory != check.memory or check.is_overdue or model.state.open:
                affected.add(name)
        return affected

    def _has_new_timing(self, name: str) -> bool:
        model = self._models[name]
        return model.windows is not None and model.windows.timing != model.timing

    def _retired_or_back(self) -> set[str]:
        """The models that have retired, or come back, since the source's newest window end has moved."""
        ends = (model.windows.end for model in self._models.values() if model.windows and model.windows.is_scored)
        last, self._newest_end = self._newest_end, max(ends, default=None)
        if self._newest_end == last:
            return set()
        return {name for name, status in self.statuses.items() if status.is_retired != self._is_retired(status.windows)}

    def _is_retired(self, windows: Windows) -> bool:
        return is_retired(self.settings, windows, self._newest_end)

    def _evaluate(self, name: str, model: _Model, now: float) -> Evaluation:
        if not (windows := model.windows) or self._is_retired(windows):
            model.arrival_check = None
            return retire(self.settings, name, model.state, now)
        present = Present(now, windows, model.arrival_check)
        run = evaluate_present(self.settings, name, self._sums[name], present, model.state, model.drift_cache)
        self._newest.check(run, now)
        return run

    def _adopt(self, name: str, model: _Model, run: Evaluation, outcome: Outcome) -> None:
        """Make the evaluation's state the model's, and list what must be stored."""
        outcome.alerts += run.changes
        if run.detectors != model.state.detectors:
            outcome.detectors[name] = run.detectors
        model.state = run.state
        if model.arrival_check and model.arrival_check.memory is not run.detectors.get("arrivals"):
            model.arrival_check = None  # `overdue` has accepted a change, and replaced the memory
        if (windows := model.windows) and windows.is_scored and model.reported_end != windows.end:
            outcome.reports[name], model.reported_end = (windows.end, windows.sums), windows.end

    def _update_status(self, name: str, model: _Model, run: Evaluation) -> ModelStatus | None:
        before = self.statuses.pop(name, None)
        if not (windows := model.windows):
            return None
        if model.trend is None or not before or before.windows.end != windows.end:
            model.trend = self._trend(name, windows)
        if self.settings.percentiles:
            ends = np.full(len(windows.sums), windows.end)
            starts = ends - list(self.settings.window_sizes.values())
            windows = replace(windows, sums=with_stored_percentiles(self._stored, name, windows.sums, starts, ends))
        alerts = tuple(model.state.open.values())
        self.statuses[name] = ModelStatus(
            windows,
            self._is_retired(windows),
            alerts,
            run.watched,
            run.notes,
            model.trend,
            run.values,
            run.newest,
            run.columns,
        )
        return self.statuses[name]

    def _trend(self, name: str, windows: Windows) -> tuple[float, ...]:
        """The MAE in equal steps through the longest window."""
        catalog, step = self.settings.catalog, math.ceil(self.settings.longest / _TREND_POINTS)
        trend = np.full(math.ceil(self.settings.longest / step), np.nan)
        own = self._sums[name].series.between(start := windows.end - step * len(trend), windows.end)
        held, starts = np.unique((own.buckets - start) // step, return_index=True)
        trend[held] = catalog.named("mae")(catalog.sums(catalog.layout.merge_runs(own.values, starts)))
        return tuple(trend.tolist())
