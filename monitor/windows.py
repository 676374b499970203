"""From bucket sums to windows: the one path to gauges, reports, history and alerts. Pure."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from monitor.base.times import DAY
from monitor.config import SourceSettings
from monitor.metrics.sums import Floats, Ints, Series


@dataclass(frozen=True)
class Windows:
    """A model's windows. All ends are exclusive bucket numbers."""

    end: int
    is_scored: bool  # else no pair has been scored yet, and the windows end with the predictions
    predictions_end: int
    sums: Floats  # a row for each window, shortest first


def eligible_before(settings: SourceSettings, now: float) -> int:
    """The first bucket that counts for nothing yet."""
    if settings.settle.seconds:
        return settings.grid.bucket(now - settings.settle.seconds)
    return settings.grid.bucket(now) + 1


def habit_buckets(settings: SourceSettings) -> int:
    """Over how many scored buckets a model's usual share of matched predictions is taken."""
    return min(max(settings.grid.covering(60 * DAY), 12), 1500)


def window_ends(settings: SourceSettings, series: Series) -> Ints:
    """Every end that the windows have had: after each bucket that holds a scored pair, and at which the shortest
    window is at least half as well matched as usual.
    """
    scored = np.flatnonzero(series["n"] > 0)
    ends = series.buckets[scored] + 1
    if settings.predictions.time is None:
        return ends
    first = series.buckets.searchsorted(ends - settings.shortest)
    matched = _between(series["answered"], first, scored + 1) / _between(series["predictions"], first, scored + 1)
    # Weighted by pairs, so that a long trickle of early actuals does not pass for the usual.
    pairs, last = series["answered"][scored], np.arange(1, len(scored) + 1)
    first = np.maximum(last - habit_buckets(settings), 0)
    usual = _between(matched * pairs, first, last) / _between(pairs, first, last)
    return ends[matched >= usual / 2 - 1e-9]


def windows(
    settings: SourceSettings, series: Series, stop: int, sums_to: Callable[[int], Floats] | None = None
) -> Windows | None:
    """The windows over the buckets before `stop`; None if there are none. `sums_to` may cache their sums."""
    sizes = np.array(list(settings.window_sizes.values()))
    sums_to = sums_to or (lambda end: series.over(end - sizes, np.full(len(sizes), end)))
    if len(series.buckets) and series.buckets[-1] >= stop:
        series = series.between(int(series.buckets[0]), stop)
    if not len(series.buckets):
        return None
    predictions_end, column = int(series.buckets[-1]) + 1, series.layout.index
    sums = sums_to(predictions_end)
    # A shortcut: the usual share is at most 1, so a window that is half matched always counts.
    if series.values[-1, column["n"]] and 2 * sums[0, column["answered"]] >= sums[0, column["predictions"]]:
        return Windows(predictions_end, True, predictions_end, sums)
    ends = window_ends(settings, series)
    if not len(ends):
        return Windows(predictions_end, False, predictions_end, sums)
    return Windows(int(ends[-1]), True, predictions_end, sums_to(int(ends[-1])))


def is_retired(settings: SourceSettings, model: Windows, newest_end: int | None) -> bool:
    """`newest_end` is the newest window end of the whole source."""
    limit = settings.retire_after.seconds / settings.bucket.seconds if settings.retire_after else settings.longest
    return newest_end is not None and newest_end - max(model.end, model.predictions_end) > limit


def _between(counts: Floats, starts: Ints, stops: Ints) -> Floats:
    running = np.concatenate(([0], counts.cumsum()))  # safe to subtract: these are counts, not errors
    sums: Floats = running[stops] - running[starts]
    return sums
