"""Where every model of one source stands: its windows, alerts and gauges, kept up to date one model at a time."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from monitor.alerts.alert import Alert
from monitor.alerts.built_in import SOURCE_DOWN, forget_verdict
from monitor.alerts.evaluate import evaluate, retire
from monitor.alerts.evaluation import AlertState, Evaluation, Moments
from monitor.gauges import EXCLUDED, FIRING, HELP, WINDOW_END, Lines, Renderer
from monitor.ledger import Ledger
from monitor.metrics.sums import Floats
from monitor.snapshot import ModelStatus
from monitor.source.changes import Stretch
from monitor.store import alert_log
from monitor.windows import Windows, eligible_before, is_retired

_TREND_POINTS = 30
_SOURCE = "\0"  # stands where a model would, for the source's own alert; no model's name holds a NUL
_OPTIONAL = dict.fromkeys((EXCLUDED, WINDOW_END), "")


@dataclass
class Outcome:
    """What a refresh has for the store."""

    alerts: list[Alert] = field(default_factory=list)
    memories: dict[str, dict[str, Any]] = field(default_factory=dict)
    reports: dict[str, tuple[int, Floats]] = field(default_factory=dict)


class Board:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.shelf = ledger, ledger.buckets.shelf
        self.settings = self.shelf.settings
        self.statuses: dict[str, ModelStatus] = {}
        self.source_alert: Alert | None = None
        self._renderer = Renderer(self.settings)
        self._windows: dict[str, Windows] = {}
        self._states: dict[str, AlertState] = defaultdict(AlertState)
        self._scratch: dict[str, dict[Any, Any]] = defaultdict(dict)
        self._due: dict[str, float] = {}
        self._trends: dict[str, tuple[float, ...]] = {}  # not redrawn for each pair that the newest bucket gains
        self._reported: dict[str, int] = {}
        self._lines: dict[str, dict[str, str]] = {family: {} for family in HELP}  # by family, then by model
        self._joined: dict[str, bytes] = {}
        self._rewritten: set[str] = set()  # the families that must be joined anew
        self._position: tuple[int, int] | None = None  # the first bucket that is not eligible, and the present one
        self._newest_end: int | None = None
        self.load_alerts()

    def load_alerts(self) -> None:
        by_model: dict[str, dict[Any, Alert]] = defaultdict(dict)
        for alert in alert_log.read(self.shelf, only_open=True):
            is_of_source = alert.name == SOURCE_DOWN.name
            by_model[_SOURCE if is_of_source else alert.model][alert.key] = alert
        self.source_alert = by_model[_SOURCE].get(SOURCE_DOWN.key)
        for model, memory in self.shelf.memories().items():
            if (state := AlertState(by_model[model], memory)) != self._states[model]:
                self._states[model], self._due[model] = state, -math.inf
                forget_verdict(self.settings, self._scratch[model], None)

    def refresh(self, now: float, *, decide: bool) -> Outcome:
        """Bring up to date what new sums or the time have changed. Without `decide`, alerts stay as they are stored."""
        outcome, moved = Outcome(), self._move_windows(now)
        due = moved | {model for model, at in self._due.items() if at <= now}
        if moved:
            ends = [found.end for found in self._windows.values() if found.is_scored]
            if (newest_end := max(ends, default=None)) != self._newest_end:
                self._newest_end = newest_end
                due |= {m for m, status in self.statuses.items() if status.is_retired != self._is_retired(m)}
        active = {model: self._windows[model] for model in due if not self._is_retired(model)}
        redrawn = {m: found for m, found in active.items() if m in moved or self._was_retired(m)}
        lines = self._renderer.windows(redrawn)
        for model in sorted(due):
            run = (
                self._evaluate(model, now)
                if model in active
                else retire(self.settings, model, self._states[model], now)
            )
            if decide:
                self._decide(model, run, outcome)
            # What was only looked at is still to be decided.
            self._due[model] = run.due if decide else -math.inf
            self._show(model, run, lines.get(model) if model in active else {})
        return outcome

    def recent(self) -> list[Stretch]:
        """From the start of each model's shortest window on."""
        grid, shortest = self.settings.grid, self.settings.shortest
        starts: dict[int, set[str]] = defaultdict(set)
        for model in self._windows:
            if not self._is_retired(model):
                starts[self._windows[model].end - shortest].add(model)
        if not starts:
            return [Stretch(grid.first, grid.last)]
        newest = max(starts)
        if lagging := frozenset(model for start, models in starts.items() if start < newest for model in models):
            return [Stretch(newest, grid.last), Stretch(min(starts), newest, lagging)]
        return [Stretch(newest, grid.last)]

    def gauges(self) -> dict[str, bytes]:
        source_lines = self._renderer.alerts(_SOURCE, {SOURCE_DOWN: math.nan}, self._source_alerts)
        if source_lines[FIRING] != self._lines[FIRING].get(_SOURCE):
            self._put_lines(_SOURCE, source_lines)
        while self._rewritten:
            family = self._rewritten.pop()
            self._joined[family] = "".join(self._lines[family].values()).encode()
        return dict(self._joined)

    @property
    def _source_alerts(self) -> dict[Any, Alert]:
        return {SOURCE_DOWN.key: self.source_alert} if self.source_alert else {}

    def _move_windows(self, now: float) -> set[str]:
        """Returns the models whose windows were computed anew."""
        restated, self.ledger.restated = self.ledger.restated, {}
        for model, buckets in restated.items():
            forget_verdict(self.settings, self._scratch[model], buckets)
            found = self._windows.get(model)
            if buckets is None or not found or min(buckets) < found.end - 1:
                self._trends.pop(model, None)
        models: Iterable[str] = restated
        position = eligible_before(self.settings, now), self.settings.grid.bucket(now)
        if position != self._position:
            self._position, models = position, list(self.shelf.model_ids)
        with self.shelf.store.connect():  # one connection for all that must be loaded
            for model in models:
                if found := self.ledger[model].windows(position[0]):
                    self._windows[model] = found
                else:
                    self._windows.pop(model, None)
        return set(models)

    def _is_retired(self, model: str) -> bool:
        return model not in self._windows or is_retired(self.settings, self._windows[model], self._newest_end)

    def _was_retired(self, model: str) -> bool:
        return model not in self.statuses or self.statuses[model].is_retired

    def _evaluate(self, model: str, now: float) -> Evaluation:
        found = self._windows[model]
        return evaluate(
            self.settings,
            model,
            self.ledger[model],
            Moments(np.array([now]), np.array([found.end])),
            self._states[model],
            live=found,
            scratch=self._scratch[model],
        )

    def _decide(self, model: str, run: Evaluation, outcome: Outcome) -> None:
        outcome.alerts += run.changes
        if run.memory != self._states[model].memory:
            outcome.memories[model] = run.memory
        self._states[model] = run.state
        found = self._windows.get(model)
        if found and found.is_scored and self._reported.get(model) != found.end:
            outcome.reports[model], self._reported[model] = (found.end, found.sums), found.end

    def _show(self, model: str, run: Evaluation, lines: Lines | None) -> None:
        """`lines` are the windows' gauges: None if these are as they were, and empty if they are to go."""
        open_alerts, found, before = self._states[model].open, self._windows.get(model), self.statuses.get(model)
        if lines == {}:
            self._renderer.forget(model)
            self._put_lines(model, dict.fromkeys(HELP, ""))
        else:
            if lines and found:
                if self.settings.breakdowns:
                    blocks, sizes = self.ledger[model].blocks, self.settings.window_sizes.values()
                    parts = [blocks.over(found.end - size, found.end) for size in sizes]
                    lines |= self._renderer.segments(model, parts, self.shelf.labels)
                self._put_lines(model, _OPTIONAL | lines)
            self._put_lines(model, self._renderer.alerts(model, run.watched, open_alerts))
        if found is None:
            self.statuses.pop(model, None)
            return
        if model not in self._trends or not before or before.windows.end != found.end:
            self._trends[model] = self._trend(model, found)
        trend = self._trends[model]
        self.statuses[model] = ModelStatus(
            found, lines == {}, tuple(open_alerts.values()), run.watched, run.notes, trend
        )

    def _trend(self, model: str, found: Windows) -> tuple[float, ...]:
        step = -(-self.settings.longest // _TREND_POINTS)
        stops = found.end - step * np.arange(-(-self.settings.longest // step))[::-1]
        sums = self.settings.catalog.sums(self.ledger[model].series.over(stops - step, stops))
        return tuple(self.settings.catalog.named("mae")(sums).tolist())

    def _put_lines(self, model: str, lines: Lines) -> None:
        for family, text in lines.items():
            self._lines[family][model] = text
        self._rewritten.update(lines)
