"""Whether the MAE has changed by more than its own noise, and since when. Pure."""

from dataclasses import dataclass

import numpy as np

from monitor.analysis.subject import Span
from monitor.metrics.definition import absolute_error_noise
from monitor.metrics.shares import mae
from monitor.metrics.sums import Floats, Series, Sums

CLEAR = 3.0  # standard deviations
_CLEAR_STEP = 4.5  # more, where the best of all times was searched for
_SMALLEST_CHANGE = 0.01
_FEWEST_PAIRS = 5


def total(series: Series, span: Span) -> Sums:
    return Sums(series.layout, series.layout.merge_all(series.between(*span).values))


def variance(sums: Sums) -> Floats:
    """Of one pair's absolute error."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(absolute_error_noise(sums) * mae(sums) ** 2)


def effective_pairs(sums: Sums) -> Floats:
    with np.errstate(all="ignore"):
        return np.where(sums["weight"] > 0, sums.effective_pairs, 0)


def sampling_variance(before: Sums, after: Sums) -> Floats:
    """Of the difference between the two MAEs, had nothing changed.

    The baseline sets it, since a few huge errors in the window would otherwise hide behind their own spread.
    """
    few, many = np.sort([effective_pairs(before), effective_pairs(after)], axis=0)
    # A short baseline says little of its own spread; until it does, assume that of exponential errors.
    spread = variance(before) + 4 * mae(before) ** 2 / np.fmax(effective_pairs(before), 1)
    with np.errstate(all="ignore"):
        return np.asarray(spread * (1 / few + 1 / many))


def stretches(series: Series, baseline: Span, length: int) -> Sums:
    """The baseline cut into windows of this length, less those without pairs."""
    held = series.between(*baseline)
    numbers = (baseline.stop - 1 - held.buckets) // length
    starts = np.flatnonzero(np.diff(numbers, prepend=-1))
    values = series.layout.merge_runs(held.values, starts) if len(starts) else held.values
    return Sums(series.layout, values[values[:, series.layout.index["weight"]] > 0])


def overdispersion(series: Series, baseline: Span, length: int) -> float:
    """The variance among the baseline's own windows, as a multiple of what sampling alone gives; at least 1."""
    # Shorter stretches only where there would be too few: they mistake a daily cycle for noise.
    parts = stretches(series, baseline, length if baseline.length >= 4 * length else max(baseline.length // 8, 1))
    whole = float(variance(total(series, baseline)))
    if len(parts.values) < 4 or not whole:
        return 1
    scores = (mae(parts) - np.median(mae(parts))) * np.sqrt(effective_pairs(parts))
    # A quantile, so that a past incident does not pass for the usual. 1.28 is a normal distribution's.
    seen = (float(np.quantile(np.abs(scores), 0.8)) / 1.28) ** 2
    return max(seen / whole, 1)


@dataclass(frozen=True)
class Change:
    """Holds the sums of a baseline and of a recent span."""

    baseline: Span
    recent: Span
    before: Sums
    after: Sums
    overdispersion: float

    @classmethod
    def between(cls, series: Series, baseline: Span, recent: Span) -> "Change | None":
        """None unless both hold pairs."""
        before, after = total(series, baseline), total(series, recent)
        if not (before["weight"] > 0 and after["weight"] > 0):
            return None
        return cls(baseline, recent, before, after, overdispersion(series, baseline, recent.length))

    @property
    def size(self) -> float:
        return float(mae(self.after) - mae(self.before))

    @property
    def score(self) -> float:
        """The size, in standard deviations of what chance gives."""
        if abs(self.size) <= _SMALLEST_CHANGE * mae(self.before):
            return 0
        noise = float(np.sqrt(sampling_variance(self.before, self.after) * self.overdispersion))
        return abs(self.size) / noise if noise else np.inf

    @property
    def can_be_judged(self) -> bool:
        return bool(self.before["n"] >= _FEWEST_PAIRS)

    @property
    def is_clear(self) -> bool:
        return self.can_be_judged and self.score > CLEAR


def onset(series: Series, change: Change) -> int:
    """The bucket from which the MAE has been nearer to its new level than to the baseline's."""
    held = _scored(series, change)
    levels, noise = mae(Sums(held.layout, held.values)), np.sqrt(variance(change.before) / held["n"])
    return _step(held, levels, noise, float(mae(change.before)), float(mae(change.after)))


def traffic_onset(series: Series, part: Series, change: Change) -> int:
    """The same for the share of the traffic that `part` of the series has."""
    held = _scored(series, change)
    shares = part.over(held.buckets, held.buckets + 1)[:, part.layout.index["weight"]] / held["weight"]
    old = float(total(part, change.baseline)["weight"] / change.before["weight"])
    new = float(total(part, change.recent)["weight"] / change.after["weight"])
    return _step(held, shares, np.sqrt(0.25 / held["n"]), old, new)


def _scored(series: Series, change: Change) -> Series:
    held = series.between(change.baseline.start, change.recent.stop)
    return Series(held.layout, held.buckets[held["weight"] > 0], held.values[held["weight"] > 0])


def _step(held: Series, levels: Floats, noise: Floats, old: float, new: float) -> int:
    """The bucket at which `levels` went from `old` to `new`, by a weighted vote of the buckets."""
    first, weight = len(levels) - 1, held["weight"]
    for _ in range(3):  # a change that began inside the window has a higher level than the window's
        if new == old:
            break
        # Capped, so that one wild bucket of the past cannot outweigh all the calm ones since.
        cap = 1 + 3 * noise / abs(new - old)
        votes = np.clip((levels - (old + new) / 2) / (new - old), -cap, cap) * weight
        first = int(votes[::-1].cumsum()[::-1].argmax())
        new = float(np.average(levels[first:], weights=weight[first:]))
    return int(held.buckets[first])


def against_the_time_before(series: Series, window: Span, length: int) -> Change | None:
    """The window against the `length` buckets before it, or before the change if that began earlier."""
    if (usual := _ending_at(series, window.start, length, window)) is None:  # the model may have paused for longer
        earlier = series.buckets[(series["n"] > 0) & (series.buckets < window.start)]
        usual = _ending_at(series, int(earlier[-1]) + 1, length, window) if len(earlier) else None
    if usual is None or not usual.can_be_judged:
        return _within(series, window) or usual
    change = candidate = usual
    for _ in range(4):  # each earlier baseline can show that the change began earlier still
        began = onset(series, candidate)
        if (earlier_change := from_before(series, candidate, began, length)) is None:
            break
        candidate = earlier_change
        if candidate.is_clear and _lasting(series, candidate, began):
            change = candidate
    began = onset(series, change)
    if not change.is_clear and change.score > CLEAR / 2 and began > window.start:
        return _lasting(series, change, began) or change  # too fresh to have moved the whole window
    return change


def from_before(series: Series, change: Change, began: int, length: int) -> Change | None:
    """With a baseline that ends at `began`; None unless that is earlier, and leaves enough of one."""
    if began >= change.baseline.stop or not (earlier := _ending_at(series, began, length, change.recent)):
        return None
    return earlier if earlier.baseline.length >= min(change.recent.length, change.baseline.length // 4) else None


def _ending_at(series: Series, stop: int, length: int, recent: Span) -> Change | None:
    return Change.between(series, Span(min(max(stop - length, int(series.buckets[0])), stop), stop), recent)


def _lasting(series: Series, change: Change, began: int) -> Change | None:
    """All the time since `began`, if it stands out by more than a search for the best start could give."""
    since = Change.between(series, change.baseline, Span(began, change.recent.stop))
    is_clear = since and since.score > _CLEAR_STEP and since.size * change.size > 0 and since.after["n"] >= 30
    return since if is_clear else None


def _within(series: Series, window: Span) -> Change | None:
    """With nothing before the window: its clearest step, if it has one."""
    held = series.between(*window)
    scored = held["weight"] > 0
    buckets, weight, absolute = held.buckets[scored], held["weight"][scored], held["absolute"][scored]
    if len(buckets) < 8:
        return None
    share = weight.cumsum()[:-1] / weight.sum()
    with np.errstate(all="ignore"):
        steps = np.abs(absolute.cumsum()[:-1] - share * absolute.sum()) / np.sqrt(share * (1 - share))
    shortest = max(len(buckets) // 10, 4)
    cut = int(buckets[shortest + np.nan_to_num(steps[shortest - 1 :], posinf=0).argmax()])
    change = Change.between(series, Span(int(buckets[0]), cut), Span(cut, window.stop))
    return change if change and change.is_clear and change.score > _CLEAR_STEP else None
