"""What a model's page shows: the present from the snapshot, and the past from the store."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from monitor.alerts.alert import Alert, Subject
from monitor.base.times import roughly
from monitor.config import SourceSettings
from monitor.export.snapshot import ModelStatus
from monitor.history.breakdowns import BreakdownCache, natural_order, values_of
from monitor.metrics.definition import Metric
from monitor.store import alert_log, bucket_sums
from monitor.store.database import Store
from monitor.store.source_store import SourceStore
from monitor.web.chart import Chart, plot
from monitor.web.overview import state_of
from monitor.web.query import Query
from monitor.windows import habit_buckets, window_ends

_MOST_BUCKETS, _MOST_VALUES = 100_000, 25


@dataclass(frozen=True)
class Breakdown:
    name: str
    rows: list[tuple[str, dict[str, float]]]
    hidden: int


class ModelPage:
    def __init__(self, settings: SourceSettings, name: str, status: ModelStatus, query: Query) -> None:
        self.settings, self.name, self.status, self.state = settings, name, status, state_of(status)
        self.metrics = {metric.name: metric for metric in settings.catalog.metrics}
        self.metric = self.metrics[query.choice("metric", list(self.metrics), "mae")]
        self.window = query.choice("window", list(settings.window_sizes))
        lengths = (min(settings.longest * times, _MOST_BUCKETS) for times in (1, 3, 12))
        self.spans = {self._spell(length): length for length in lengths if length > 1} | {"all": _MOST_BUCKETS}
        self.span = query.choice("span", list(self.spans))
        self.end = settings.grid.start(status.windows.end)
        sums = settings.catalog.sums(status.windows.sums)
        self.figures = {key: metric(sums).tolist() for key, metric in self.metrics.items()}
        self.excluded = {why: counts.tolist() for why, counts in settings.catalog.excluded(sums).items() if any(counts)}

    def read(self, store: Store) -> dict[str, Any]:
        with store.connect():
            stored = SourceStore(store, self.settings)
            if self.name not in stored.model_ids:
                raise store.fault("no longer holds this model")
            log = alert_log.read(stored, only_open=False, model=self.name)
            older = bucket_sums.series(
                stored, self.name, self.settings.grid.first, self.status.windows.end - _MOST_BUCKETS, newest=1
            )
            return {
                "chart": self._chart(stored, log),
                "cut_at": _MOST_BUCKETS if self.span == "all" and len(older.buckets) else None,
                "breakdowns": self._breakdowns(stored),
                "log": log[::-1],
            }

    def _spell(self, buckets: int) -> str:
        size = self.settings.bucket
        return self.settings.grid.spell(buckets) if size.months else roughly(buckets * size.seconds)

    def _chart(self, stored: SourceStore, log: list[Alert]) -> Chart | None:
        settings, grid, stop = self.settings, self.settings.grid, self.status.windows.end
        size, length = settings.window_sizes[self.window], self.spans[self.span]
        series = bucket_sums.series(stored, self.name, grid.first, stop, newest=length + size + habit_buckets(settings))
        ends = window_ends(settings, series)
        ends = ends[ends >= stop - length]
        values = self.metric(settings.catalog.sums(series.over(ends - size, ends)))
        times = np.array([grid.start(end) for end in ends.tolist()])
        levels = {s.name: level for s, level in self.status.thresholds.items() if self._is_plotted(s, level)}
        pause = max(size, 2) * settings.bucket.seconds * 1.1
        return plot(times, values, levels, log, pause=pause, is_ratio=self.metric.is_ratio)

    def _is_plotted(self, subject: Subject, level: float) -> bool:
        intervals = {rule.name: rule.interval for rule in self.settings.alerts}
        is_of_metric = subject.metric == self.metric.key and intervals.get(subject.name) in (None, self.metric.interval)
        window = subject.window or next(iter(self.settings.window_sizes))
        return is_of_metric and window == self.window and not subject.segment and math.isfinite(level)

    def _breakdowns(self, stored: SourceStore) -> list[Breakdown]:
        settings, stop, found = self.settings, self.status.windows.end, []
        if not settings.breakdowns:
            return []
        parts = BreakdownCache(stored, self.name).over(stop - settings.window_sizes[self.window], stop)
        for name in settings.breakdowns:
            rows = values_of(parts, stored.labels, name)
            values = sorted(rows, key=natural_order)
            sums = settings.catalog.sums(parts.sums[[rows[value] for value in values]])
            columns = {metric.name: metric(sums) for metric in self.breakdown_metrics}
            columns["share"] = sums["absolute"] / (sums["absolute"].sum() or math.nan)
            shown = np.argsort(-sums["absolute"], kind="stable")[:_MOST_VALUES].tolist()
            if name in ("horizon", "version"):  # these have an order of their own
                shown.sort()
            table = [(values[at], {key: float(column[at]) for key, column in columns.items()}) for at in shown]
            found.append(Breakdown(name, table, len(values) - len(shown)))
        return found

    @property
    def breakdown_metrics(self) -> list[Metric]:
        return [self.metrics[key] for key in dict.fromkeys(("n", "mae", "rmse", "bias", "wape", self.metric.name))]
