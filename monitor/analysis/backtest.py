"""When the rules and `drift` would have fired, by the daemon's own evaluation at each stored bucket's end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from monitor.alerts.alert import Alert
from monitor.alerts.evaluate import buckets_needed, evaluate
from monitor.alerts.evaluation import AlertState, Moments
from monitor.analysis.subject import Span
from monitor.base.times import roughly
from monitor.config import SourceSettings
from monitor.histograms.counts import NOTHING, Counts
from monitor.history.breakdowns import series_by_value
from monitor.history.newest import replay_newest
from monitor.history.sums_cache import timing_of
from monitor.metrics.sums import Floats, Ints, Series
from monitor.store import bucket_sums, histograms
from monitor.store.source_store import SourceStore
from monitor.windows import Timing, eligible_before, window_ends
from monitor.windows.arrivals import bucket_ends

_MOST_CELLS = 200_000  # moments times breakdown values in one step, which bounds the memory
_LEAD_BUCKETS = 10_000  # replayed before a span: enough for any usual alert to begin and end many times


@dataclass(frozen=True)
class WholeHistory:
    """Holds a model's stored sums, in the form that an evaluation reads."""

    series: Series
    breakdowns: dict[str, dict[str, Series]]
    errors: Callable[[int, int], Counts] = lambda start, stop: NOTHING

    def over(self, breakdown: str | None, starts: Ints, stops: Ints) -> tuple[list[str], Floats]:
        by_value = {"": self.series} if breakdown is None else self.breakdowns[breakdown]
        sums = np.zeros((len(starts), len(by_value), len(self.series.layout.names)))
        for column, series in enumerate(by_value.values()):
            sums[:, column] = series.between(int(starts.min()), int(stops.max())).over(starts, stops)
        return list(by_value), sums


def whole_history(stored: SourceStore, model: str, now: float, start: int | None = None) -> WholeHistory:
    settings = stored.settings
    span = settings.grid.first if start is None else start, eligible_before(settings, now)
    names = {rule.by for rule in settings.alerts if rule.by and rule.covers(model)}
    names |= set(settings.breakdowns if settings.drift else ())
    breakdowns = {name: series_by_value(stored, model, name, *span) for name in names}
    return WholeHistory(bucket_sums.series(stored, model, *span), breakdowns, partial(histograms.counts, stored, model))


def alerts_in(stored: SourceStore, model: str, span: Span, now: float) -> list[Alert]:
    """Those that would have been firing in this span. From the store alone, and so with the sums as they are now."""
    settings = stored.settings
    start, stop = span.instants(settings.grid)
    now, lead = min(stop - 1e-3, now), max(_LEAD_BUCKETS, 3 * buckets_needed(settings))
    history = whole_history(stored, model, now, span.start - lead)
    found = replay(settings, model, history, now, timing_of(stored, model)) + replay_newest(stored, model, history, now)
    return [alert for alert in found if alert.resolved_at is None or alert.resolved_at > start]


def replay(
    settings: SourceSettings, model: str, history: WholeHistory, now: float, timing: Timing | None = None
) -> list[Alert]:
    """Every alert that fired, in its last state, if each bucket had all its actuals at the usual time."""
    ends = window_ends(settings, history.series, timing)
    if not len(ends):
        return []
    stops = history.series.buckets[history.series.buckets + 1 >= ends[0]] + 1
    lag = timing.lag // settings.bucket.seconds * settings.bucket.seconds if timing else 0
    times = np.minimum(bucket_ends(settings.grid, stops - 1) + lag, now)
    ends = ends[ends.searchsorted(stops, side="right") - 1]
    step = _MOST_CELLS // max([1, *map(len, history.breakdowns.values())])
    state, changes = AlertState(), []
    for first in range(0, len(times), step):
        run = evaluate(
            settings, model, history, Moments(times[first : first + step], ends[first : first + step]), state
        )
        state = run.state
        changes += run.changes
    return fired(changes)


def fired(changes: Sequence[Alert]) -> list[Alert]:
    """Each alert that fired, in its last state."""
    episodes = {(alert.key, alert.pending_at): alert for alert in changes if alert.fired_at is not None}
    return sorted(episodes.values(), key=lambda alert: (alert.fired_at, alert.key))


def summarize(settings: SourceSettings, alerts: Sequence[Alert]) -> list[dict[str, Any]]:
    """Per rule: how many alerts, and how long those that ended had lasted."""
    rows = []
    always = [rule.name for rule in settings.alerts] + list(filter(settings.built_in, ("drift", "inputs")))
    for name in dict.fromkeys([*always, *(alert.name for alert in alerts)]):
        own = [alert for alert in alerts if alert.name == name]
        lasted = [a.resolved_at - a.fired_at for a in own if a.resolved_at is not None and a.fired_at is not None]
        counts = {
            "alerts": len(own),
            "models": len({alert.model for alert in own}),
            "still_firing": len(own) - len(lasted),
        }
        times = {label: roughly(pick(lasted)) if lasted else None for label, pick in _DURATIONS.items()}
        rows.append({"source": settings.name, "rule": name, **counts, **times})
    return rows


_DURATIONS: dict[str, Any] = {"median": median, "longest": max, "total": sum}
