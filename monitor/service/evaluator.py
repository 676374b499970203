"""Every model's windows and alerts, recomputed only for the models that changed or are due."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from monitor.alerts.alert import Alert, AlertKey
from monitor.alerts.drift.cache import DriftCache
from monitor.alerts.evaluate import evaluate, retire
from monitor.alerts.evaluation import AlertState, DetectorState, Evaluation, Moments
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
from monitor.windows import Timing, Windows, eligible_before, is_retired, tail_of
from monitor.windows.check import ArrivalCheck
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
    drift_cache: DriftCache = field(default_factory=DriftCache)
    due: float = math.inf  # when it must be evaluated again, even without new sums
    trend: tuple[float, ...] | None = None  # not redrawn for each pair that the newest bucket gains
    reported_end: int | None = None
    look: ArrivalCheck | None = None  # the last one at its actuals

    @property
    def timing(self) -> Timing | None:
        return timing_in(self.look.memory if self.look else self.state.detectors.get("arrivals", {}))


class Evaluator:
    """Holds each model's windows and alert state, and the status that pages show for it."""

    def __init__(self, source: Source, stored: SourceStore, sums: SumsCache, histograms: HistogramCache) -> None:
        self._stored, self._sums, self.settings = stored, sums, stored.settings
        self.statuses: dict[str, ModelStatus] = {}
        self._models: dict[str, _Model] = defaultdict(_Model)
        self._position: tuple[int, int] | None = None  # the first bucket that is not eligible, and the present one
        self._newest_end: int | None = None
        self._watcher = ArrivalTracker(source, stored, sums)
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
                model.state, model.due, model.look = state, -math.inf, None
                model.drift_cache.forget(self.settings, None)

    def refresh(self, now: float, *, decide: bool) -> Outcome:
        """Bring up to date what new sums or the time have changed. Without `decide`, alerts stay as they are stored."""
        outcome, moved = Outcome(), self._move_windows(now)
        looked = self._look(moved, now) if decide else set()
        due = moved | looked | {name for name, model in self._models.items() if model.due <= now}
        due |= self._newest.take_changed()
        for name in due:
            model = self._models[name]
            if model.windows and model.windows.timing != model.timing:
                model.windows = self._sums[name].windows(eligible_before(self.settings, now), model.timing)
                moved.add(name)
        if moved:
            ends = [m.windows.end for m in self._models.values() if m.windows and m.windows.is_scored]
            if (newest_end := max(ends, default=None)) != self._newest_end:
                self._newest_end = newest_end
                due |= {name for name, s in self.statuses.items() if s.is_retired != self._is_retired(s.windows)}
        for name in sorted(due):
            model = self._models[name]
            run = self._evaluate(name, model, now)
            if decide:
                self._decide(name, model, run, outcome)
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

    def _move_windows(self, now: float) -> set[str]:
        """Returns the models whose windows were computed anew."""
        restated = self._sums.take_restated()
        for name, buckets in restated.items():
            model = self._models[name]
            model.drift_cache.forget(self.settings, buckets)
            if buckets is None or not model.windows or min(buckets) < model.windows.end - 1:
                model.trend = None
        names: Iterable[str] = restated
        position = eligible_before(self.settings, now), self.settings.grid.bucket(now)
        if position != self._position:
            self._position, names = position, list(self._stored.model_ids)
        with self._stored.store.connect():  # one connection for all that must be loaded
            for name in names:
                self._models[name].windows = self._sums[name].windows(position[0], self._models[name].timing)
        return set(names)

    def _look(self, moved: set[str], now: float) -> set[str]:
        """Look at the actuals where that is due. Returns the models whose alerts may have changed by it."""
        urgent = [name for name in moved if not (look := self._models[name].look) or look.is_overdue]
        due = {
            name: (model.state, model.windows)
            for name in self._watcher.due(urgent, now)
            if (model := self._models[name]).windows and not self._is_retired(model.windows)
        }
        changed = set()
        for name, look in self._watcher.look(due, now).items():
            model = self._models[name]
            if not model.look or model.look.memory != look.memory or look.is_overdue or model.state.open:
                changed.add(name)
            model.look = look
        return changed

    def _is_retired(self, windows: Windows) -> bool:
        return is_retired(self.settings, windows, self._newest_end)

    def _evaluate(self, name: str, model: _Model, now: float) -> Evaluation:
        if not (live := model.windows) or self._is_retired(live):
            model.look = None
            return retire(self.settings, name, model.state, now)
        moments = Moments(np.array([now]), np.array([live.end]), tail_of(live))
        run = evaluate(
            self.settings,
            name,
            self._sums[name],
            moments,
            model.state,
            live=live,
            look=model.look,
            drift_cache=model.drift_cache,
        )
        self._newest.check(run, now)
        return run

    def _decide(self, name: str, model: _Model, run: Evaluation, outcome: Outcome) -> None:
        outcome.alerts += run.changes
        if run.detectors != model.state.detectors:
            outcome.detectors[name] = run.detectors
        model.state = run.state
        if model.look and model.look.memory is not run.detectors.get("arrivals"):  # a change was accepted
            model.look = None
        if (found := model.windows) and found.is_scored and model.reported_end != found.end:
            outcome.reports[name], model.reported_end = (found.end, found.sums), found.end

    def _update_status(self, name: str, model: _Model, run: Evaluation) -> ModelStatus | None:
        before = self.statuses.pop(name, None)
        if not (found := model.windows):
            return None
        if model.trend is None or not before or before.windows.end != found.end:
            model.trend = self._trend(name, found)
        if self.settings.percentiles:
            ends = np.full(len(found.sums), found.end)
            starts = ends - list(self.settings.window_sizes.values())
            found = replace(found, sums=with_stored_percentiles(self._stored, name, found.sums, starts, ends))
        alerts = tuple(model.state.open.values())
        self.statuses[name] = ModelStatus(
            found,
            self._is_retired(found),
            alerts,
            run.watched,
            run.notes,
            model.trend,
            run.values,
            run.newest,
            run.columns,
        )
        return self.statuses[name]

    def _trend(self, name: str, found: Windows) -> tuple[float, ...]:
        step = -(-self.settings.longest // _TREND_POINTS)
        stops = found.end - step * np.arange(-(-self.settings.longest // step))[::-1]
        sums = self.settings.catalog.sums(self._sums[name].series.over(stops - step, stops))
        return tuple(self.settings.catalog.named("mae")(sums).tolist())
