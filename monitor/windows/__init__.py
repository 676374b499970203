"""From bucket sums to windows: the one path to gauges, reports, history and alerts. Pure.

This module finds where a model's windows end. The others learn the usual delay, from which its `Timing` follows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monitor.base.times import DAY
from monitor.config import SourceSettings
from monitor.metrics.sums import Bools, Floats, Ints, Series, Sums

NEARLY_ALL = 0.998  # of a window's actuals. With fewer, real flights' MAE is over 5% off in too many hours


class Timing(NamedTuple):
    """What a model's usual delay means for its windows at present. Stored, so that `report` agrees with the daemon."""

    settled: int  # the buckets before this one have been waited for long enough
    waits: bool  # whether the windows stay behind for slow actuals; else half of them is enough
    delay: float  # the usual one, in seconds
    lag: float  # how long after its end a bucket usually comes to count
    share: float  # actuals per prediction, once all have come
    grows: bool  # whether the value of a pair can still change while its bucket is not settled


@dataclass(frozen=True)
class Windows:
    """A model's windows. All ends are exclusive bucket numbers."""

    end: int
    is_scored: bool  # else no pair has been scored yet, and the windows end with the predictions
    predictions_end: int  # from `end` to here is the unsettled tail
    sums: Floats  # a row for each window, shortest first
    timing: Timing | None = None  # None until a delay is known


@dataclass(frozen=True)
class Tail:
    """The buckets from the window end to `stop`, in which the error known so far can only add up."""

    stop: int
    share: float  # as in `Timing`

    def expected(self, sums: Sums | Series) -> Floats:
        """How many pairs there will be in the end."""
        return np.maximum(sums["n"], self.share * sums["predictions"])


def tail_of(found: Windows) -> Tail | None:
    timing = found.timing
    if timing and timing.waits and not timing.grows and found.end < found.predictions_end:
        return Tail(found.predictions_end, timing.share)
    return None


def actuals_in(series: Series) -> Floats:
    """The actuals that have really come: not those that `missing` fills in, and lines where they are added up."""
    if "lines" in series.layout.index:
        return np.nan_to_num(series["lines"])
    return series["joined" if "answered" in series.layout.row_counts else "answered"]


def eligible_before(settings: SourceSettings, now: float) -> int:
    """The first bucket that counts for nothing yet."""
    if settings.settle is None:  # a period's actual is not final before the period is over
        return settings.grid.bucket(now) + (settings.time_in_key is None)
    if settings.settle.seconds:
        return settings.grid.bucket(now - settings.settle.seconds)
    return settings.grid.bucket(now) + 1


def is_prompt(settings: SourceSettings, age: float) -> bool:
    """Whether actuals that come by this age are too quick for the windows to wait for."""
    return age <= settings.shortest * settings.bucket.seconds / 24


def habit_buckets(settings: SourceSettings) -> int:
    """Over how many buckets a model's usual delay and share of actuals are taken."""
    return min(max(settings.grid.covering(60 * DAY), 12), 1500)


def window_ends(settings: SourceSettings, series: Series, timing: Timing | None = None) -> Ints:
    """Every end that the windows have had, from the first scored pair on."""
    ends, scored = series.buckets + 1, np.flatnonzero(series["n"] > 0)
    if not len(scored) or (settings.predictions.time is None and not (timing and timing.grows)):
        return ends[scored]
    first, come = series.buckets.searchsorted(ends[scored] - settings.shortest), actuals_in(series)
    matched = _between(come, first, scored + 1) / _between(series["predictions"], first, scored + 1)
    is_end: Bools = (series.buckets >= series.buckets[scored[0]]) & (
        series.buckets < timing.settled if timing else False
    )
    if timing and timing.waits and len(settled := ends[is_end]):
        is_end[scored] |= (matched >= NEARLY_ALL) & (not timing.grows)
        if settled[-1] == ends[-1]:
            return ends[is_end]
        # Through a night without predictions too, but not until the window is empty.
        return np.union1d(ends[is_end], [min(timing.settled, settled[-1] + settings.shortest // 3)])
    # Weighted by pairs, so that a long trickle of early actuals does not pass for the usual.
    pairs, last = series["answered"][scored], np.arange(1, len(scored) + 1)
    first = np.maximum(last - habit_buckets(settings), 0)
    usual = _between(matched * pairs, first, last) / _between(pairs, first, last)
    has_half = matched >= usual / 2 - 1e-9
    if settings.actuals.missing is not None and has_half.any():  # nothing was sold, and a later window counts
        has_half |= (come[scored] == 0) & (scored < scored[has_half][-1])
    is_end[scored] |= has_half
    return ends[is_end]


def windows(
    settings: SourceSettings,
    series: Series,
    stop: int,
    timing: Timing | None = None,
    sums_to: Callable[[int], Floats] | None = None,
) -> Windows | None:
    """The windows over the buckets before `stop`; None if there are none. `sums_to` may cache their sums."""
    sizes = np.array(list(settings.window_sizes.values()))
    sums_to = sums_to or (lambda end: series.over(end - sizes, np.full(len(sizes), end)))
    if len(series.buckets) and series.buckets[-1] >= stop:
        series = series.between(int(series.buckets[0]), stop)
    if not len(series.buckets):
        return None
    predictions_end, column = int(series.buckets[-1]) + 1, series.layout.index
    if series.values[-1, column["n"]] and not (timing and timing.waits) and not settings.actuals_grow:
        sums = sums_to(predictions_end)
        # A shortcut: the usual share is at most 1, so a window that is half matched always counts.
        if 2 * sums[0, column["answered"]] >= sums[0, column["predictions"]]:
            return Windows(predictions_end, True, predictions_end, sums, timing)
    ends = window_ends(settings, series, timing)
    end = int(ends[-1]) if len(ends) else predictions_end
    return Windows(end, bool(len(ends)), predictions_end, sums_to(end), timing)


def without_waiting(series: Series, stop: int, timing: Timing | None) -> Timing | None:
    """For a question about a given time: the windows go on to the newest pair before it, however many are to come."""
    scored = series.buckets[(series["n"] > 0) & (series.buckets < stop)]
    if not timing or not len(scored):
        return timing
    return timing._replace(settled=max(timing.settled, int(scored[-1]) + 1), waits=False)


def is_retired(settings: SourceSettings, model: Windows, newest_end: int | None) -> bool:
    """`newest_end` is the newest window end of the whole source."""
    limit = settings.retire_after.seconds / settings.bucket.seconds if settings.retire_after else settings.longest
    return newest_end is not None and newest_end - max(model.end, model.predictions_end) > limit


def _between(counts: Floats, starts: Ints, stops: Ints) -> Floats:
    """The total of each range of rows."""
    running = np.concatenate(([0], counts.cumsum()))  # safe to subtract: these are counts, not errors
    sums: Floats = running[stops] - running[starts]
    return sums
