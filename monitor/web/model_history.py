"""What a model's page reads from the store: its history, its alerts, and what the present rules make of a span."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from monitor.alerts.alert import Alert, Subject
from monitor.analysis.backtest import alerts_in
from monitor.config import SourceSettings
from monitor.history.percentiles import with_stored_percentiles
from monitor.metrics import early
from monitor.metrics.percentiles import is_percentile
from monitor.metrics.sums import Series
from monitor.store import alert_log, bucket_sums
from monitor.store.database import Store
from monitor.store.losses import DepartedSpan, departed_spans
from monitor.store.source_store import SourceStore
from monitor.web.chart import Band, Chart, Line, plot
from monitor.web.model_causes import Causes, read_causes
from monitor.web.model_page import MOST_BUCKETS, ModelPage
from monitor.windows import eligible_before, habit_buckets, window_ends

_REPLAY_SECONDS, _MOST_REPLAYS = 600, 100


@dataclass(frozen=True)
class ModelHistory:
    chart: Chart | None
    is_cut: bool  # there is older history than one chart takes
    has_older: bool
    span_figures: dict[str, float]  # every metric over a pinned span
    replayed: list[Alert]  # what `backtest` finds in a pinned span
    log: list[Alert]  # newest first
    departed: list[DepartedSpan]  # newest first
    causes: Causes


class BacktestCache:
    """Holds the backtests of the spans that pages show, since an open page asks again every few seconds."""

    def __init__(self) -> None:
        self._found: dict[Hashable, tuple[float, SourceSettings, list[Alert]]] = {}

    def of(self, page: ModelPage, stored: SourceStore, series: Series) -> list[Alert]:
        """`series` has the span's sums. A change to those shows at once, and one to older sums within minutes."""
        key = page.settings.name, page.name, page.span, hash(series.values.tobytes())
        since, settings, alerts = self._found.get(key, (-math.inf, None, []))
        if settings is not page.settings or abs(page.now - since) > _REPLAY_SECONDS:
            alerts = alerts_in(stored, page.name, page.span, page.now)
            # A new dict, as other threads read the old one.
            self._found = dict([*self._found.items()][-_MOST_REPLAYS:]) | {key: (page.now, page.settings, alerts)}
        return alerts


def read_history(page: ModelPage, store: Store, backtests: BacktestCache) -> ModelHistory:
    settings, span, grid = page.settings, page.span, page.settings.grid
    with store.connect():
        stored = SourceStore(store, settings)
        if page.name not in stored.model_ids:
            raise store.fault("no longer holds this model")
        log = alert_log.read(stored, only_open=False, model=page.name)
        stop = span.stop if page.is_pinned else page.status.windows.predictions_end
        stop = min(stop, eligible_before(settings, page.now))
        reach = max(stop - span.start, 0) + settings.window_sizes[page.window] + habit_buckets(settings)
        series = bucket_sums.series(stored, page.name, grid.first, stop, newest=reach)
        replayed = backtests.of(page, stored, series) if page.is_pinned else []
        causes, departed = read_causes(page, stored), departed_spans(stored, page.name)
        line, span_figures = _line(page, stored, series), _figures(page, stored, series) if page.is_pinned else {}
    bands = [Band("muted", start, stop, f"Muted {mute.reason}") for start, stop, mute in page.mutes]
    bands += [Band("departed", s.start, s.stop, "The source no longer has these rows") for s in departed if s.counts]
    bands += _bands("replayed", replayed) + _bands("fired", log)
    has_older = bool((series.buckets < span.start).any())
    return ModelHistory(
        plot(line, _levels(page), bands, now=None if page.is_pinned else page.now),
        has_older and span.length >= MOST_BUCKETS,
        has_older,
        span_figures,
        replayed,
        log[::-1],
        departed[::-1],
        causes,
    )


def _bands(kind: str, alerts: list[Alert]) -> list[Band]:
    fired = [(alert.fired_at, alert) for alert in alerts if alert.fired_at is not None]
    return [Band(kind, at, alert.resolved_at or math.inf, f"{alert.name}: {alert.summary}") for at, alert in fired]


def _figures(page: ModelPage, stored: SourceStore, series: Series) -> dict[str, float]:
    starts, stops = np.array([page.span]).T
    sums = with_stored_percentiles(stored, page.name, series.over(starts, stops), starts, stops)
    return {key: float(metric(page.settings.catalog.sums(sums))[0]) for key, metric in page.metrics.items()}


def _line(page: ModelPage, stored: SourceStore, series: Series) -> Line:
    """The windows as they have ended, and then as they stand at each bucket that still waits for actuals."""
    settings, settled = page.settings, page.status.windows.end
    size, ends = settings.window_sizes[page.window], window_ends(settings, series, page.status.windows.timing)
    waiting = series.buckets[(series["n"] > 0) & (series.buckets >= settled)] + 1
    ends = np.concatenate((ends[ends <= settled], waiting))
    if page.metric.key in early.KEYS:  # these wait for nothing
        ends, settled = series.buckets + 1, settings.grid.last
    ends = ends[ends >= page.span.start]
    sums = series.over(ends - size, ends)
    if is_percentile(page.metric.key) and len(ends):
        sums = with_stored_percentiles(stored, page.name, sums, ends - size, ends)
    values = page.metric(settings.catalog.sums(sums))
    pause = max(size, 2) * settings.bucket.seconds * 1.1
    return Line(
        page.metric,
        settings.grid.starts(ends),
        values,
        pause,
        settled=settings.grid.start(settled),
        may_clip=page.may_clip,
    )


def _levels(page: ModelPage) -> list[tuple[str, float]]:
    settings, metric = page.settings, page.metric
    intervals = {rule.name: rule.interval for rule in settings.alerts}

    def is_plotted(subject: Subject) -> bool:
        is_of_metric = subject.metric == metric.key and intervals.get(subject.name) in (None, metric.interval)
        window = subject.window or next(iter(settings.window_sizes))
        return is_of_metric and window == page.window and not subject.segment

    return [(s.name, level) for s, level in page.status.thresholds.items() if is_plotted(s) and math.isfinite(level)]
