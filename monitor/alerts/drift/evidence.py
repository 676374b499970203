"""How far the recent windows stand above the reference."""

from __future__ import annotations

from dataclasses import dataclass
from math import nan

import numpy as np

from monitor.alerts.drift.buckets import Errors, Timescales, rising_cap, slots, tame
from monitor.alerts.drift.reference import LARGEST_RATIO, Reference
from monitor.base.times import DAY
from monitor.metrics.sums import Floats, Ints

TOLERANCE = 1.05  # a smaller rise never fires, however certain
FIRE = 3.53  # standard deviations, for a window of a day
SLOPE = 0.2  # more for each e-fold shorter window, since it gets that many more chances
FLOOR = 3.1  # however long the window
BIAS = 0.7  # a bias that has moved by this many deviations more than a rise would need ...
FIRE_WITH_BIAS = 1.3  # ... confirms a rise of only this many
RESTLESS_SLOPE = 0.5  # a restless model also has bad hours that mean nothing
DOUBT = 2.5  # wandering days resemble their neighbours, so each counts for less than one
YOUNG = 0.3  # the shortest reference may not have seen a bad day yet, so it asks this share more

Figures = tuple[int, float, float, float, int]


@dataclass(frozen=True)
class Evidence:
    """The arrays from `length` on have a row per end and a column per window."""

    recent: Errors
    power: float  # ratios are compared at this power
    usual_so_far: Floats  # running sums over `recent`, from 0: of the expected absolute error
    seen_so_far: Floats  # and of the capped one
    last: Ints  # per end, the row of `recent` after its windows
    length: Ints
    first: Ints  # the window's first row of `recent`
    expected: Floats  # MAE
    ratio: Floats  # capped MAE / expected MAE
    noise: Floats  # the ratio's standard deviation
    score: Floats  # the rise past the tolerance, in standard deviations
    limit: Floats  # the ratio that fires
    strength: Floats  # above 0 fires

    def figures(self, columns: Ints) -> list[Figures]:
        """For one window per end: its length, MAE, expected MAE, threshold and pairs."""
        chosen = np.arange(columns.size), columns
        first, ratio, limit = self.first[chosen], self.ratio[chosen], self.limit[chosen]
        # Summed afresh: in a running sum, an uncapped outlier would swallow all that follows it.
        table = np.zeros((3, self.recent.n.size + 1))
        table[:, :-1] = self.recent.n, self.recent.weight, self.recent.abs_error
        pairs, weight, total = np.add.reduceat(table, np.array((first, self.last)).T.ravel(), axis=1)[:, ::2]
        held = first < self.last
        value = total / np.where(held, weight, nan)
        baseline = np.where(held, self.expected[chosen], nan)
        # The value keeps its outliers and the test does not. Where that decides, the threshold moves with them.
        plain = limit * baseline
        threshold = np.where((value > plain) == (ratio > limit), plain, value + (limit - ratio) * baseline)
        figures = self.length[chosen], value, baseline, threshold, (pairs * held).astype(np.int64)
        return list(zip(*(figure.tolist() for figure in figures), strict=True))

    def onset(self, row: int) -> int:
        """The bucket from which the error is best described as having the strongest window's level."""
        ratio = self.ratio[row, self.strength[row].argmax()]
        rows = slice(self.first[row, -1], self.last[row])
        balance = self.seen_so_far[rows] - (1 + min(ratio, 3)) / 2 * self.usual_so_far[rows]
        return int(self.recent.bucket[rows][balance.argmin()])


def weigh(recent: Errors, scales: Timescales, ends: Ints, reference: Reference, floor: int | None) -> Evidence:
    """Compare every window at every end with the reference. No window reaches back before `floor`."""
    hour, weekday = slots(recent.bucket, scales)
    factor = np.array(reference.hourly)[hour] * np.array(reference.daily)[weekday]
    cap = rising_cap(recent.max_error, reference.cap)
    count, *means = tame(recent, cap, reference.pair_weight, reference.unevenness)
    absolute, signed, root = np.minimum(np.maximum(np.array(means) / reference.level, -LARGEST_RATIO), LARGEST_RATIO)
    running = np.zeros((6, count.size + 1))
    running[:, 1:] = np.ones(count.size), factor, factor**2, absolute, signed, root**2
    running[:, 1:] *= count
    running = running.cumsum(axis=1)

    windows = np.array(scales.windows)
    length = np.minimum(windows, windows[-1] if floor is None else np.maximum(ends - floor, 1)[:, None])
    length = np.broadcast_to(length, (ends.size, windows.size))
    first, last = recent.bucket.searchsorted(ends[:, None] - length), recent.bucket.searchsorted(ends)
    sums = running.take(last, axis=1)[:, :, None] - running.take(first, axis=1)
    counted, usual, usual_squared = np.maximum(sums[:3], 1e-6)
    ratio, bias = sums[3:5] / usual
    pairs = np.maximum(usual**2 / usual_squared, 0.5)

    # The reference is itself a sample, so its own noise adds to the window's.
    sampling = np.array(reference.sampling)[:, None, None] * (1 / pairs + 1 / reference.pairs)
    # A few large errors of one sign are no bias: they count against themselves.
    sampling[1] = np.maximum(sampling[1], (sums[5] / usual_squared - bias**2 / 2) / pairs)
    column = windows.searchsorted(length, side="right") - 1
    wander = np.array(reference.wander).take(column, axis=1) * (1 + length / reference.length)
    variance = sampling + wander
    noise = np.sqrt(variance)
    doubt = DOUBT * np.array(reference.doubt)[column] * (wander / variance) ** 2 + 1 / reference.pairs

    needed = np.maximum(FIRE + SLOPE * np.log(DAY / scales.seconds / length), FLOOR)
    if reference.restless < 0.7:  # where the level wanders, the bias swings too wildly to be evidence
        shifted = np.abs(bias - reference.bias) > _student(needed + BIAS, doubt[1]) * noise[1]
        needed = np.where(shifted, FIRE_WITH_BIAS, needed)
    needed += reference.restless * RESTLESS_SLOPE * np.log(np.minimum(np.maximum(scales.step / length, 1), 24))
    youth = min(max(2 * scales.learn / reference.length - 1, 0), 1)
    needed = _student(needed, doubt[0]) * (1 + YOUNG * youth)

    power = _power(reference)
    score = ((ratio / TOLERANCE) ** power - 1) / (power * noise[0])
    limit = TOLERANCE * np.exp(np.minimum(np.log1p(power * noise[0] * needed) / power, 50))
    strength = np.where(first < last[:, None], score - needed, -np.inf)
    expected = reference.level * usual / counted
    return Evidence(
        recent, power, running[1], running[3], last, length, first, expected, ratio, noise[0], score, limit, strength
    )


def _power(reference: Reference) -> float:
    """The power of the ratio that is about normal: a root for normal errors, nearer a log for wilder ones."""
    of_sampling = max(0.5 - 0.7 * max(reference.sampling[0] - 0.6, 0), 0.25)  # normal errors have 0.57
    return of_sampling + reference.restless * (0.05 - of_sampling)


def _student(z: Floats, doubt: Floats) -> Floats:
    """About the Student t that is as rare as the normal `z`, with 1 / `doubt` degrees of freedom."""
    return z * (1 + (z**2 + 1) * doubt / 4)
