"""The buckets as `drift` sees them: their sums, the times that suit their size, and the cap on outliers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from monitor.base.times import DAY
from monitor.metrics.sums import Bools, Floats, Ints


@dataclass(frozen=True)
class Errors:
    """One model's buckets that hold scored pairs, ascending. Sums are weighted; `max_error` is not."""

    bucket: Ints
    n: Floats
    weight: Floats
    abs_error: Floats
    squared_error: Floats
    error: Floats
    abs_actual: Floats
    max_error: Floats

    def columns(self) -> tuple[Floats, ...]:
        return self.n, self.weight, self.abs_error, self.squared_error, self.error, self.abs_actual, self.max_error

    def take(self, rows: slice | Bools) -> Errors:
        return Errors(self.bucket[rows], *(column[rows] for column in self.columns()))

    def between(self, start: int, end: int) -> Errors:
        return self.take(slice(*self.bucket.searchsorted((start, end)).tolist()))


@dataclass(frozen=True)
class Timescales:
    """The detector's times, in buckets."""

    seconds: float  # of one bucket
    step: int  # the reference is refitted this often: daily, where that makes sense
    span: int
    learn: int  # the shortest reference
    gap: int  # between the reference and now, so that a slow rise is not absorbed
    calm: int  # the shortest window that can resolve an alert
    accept: int
    windows: tuple[int, ...]


@lru_cache
def timescales_of(seconds: float) -> Timescales:
    if seconds >= 28 * DAY:
        return Timescales(seconds, step=1, span=48, learn=12, gap=8, calm=2, accept=12, windows=(1, 2, 4, 8))
    if seconds > 2 * DAY:
        return Timescales(seconds, step=1, span=78, learn=12, gap=13, calm=2, accept=13, windows=(1, 2, 4, 8, 13))
    if seconds > DAY * 2 / 3:
        return Timescales(seconds, step=1, span=140, learn=21, gap=21, calm=3, accept=28, windows=(1, 2, 3, 7, 14, 21))
    # Under a minute, weeks would not fit in memory, so a shorter stretch stands in for the day.
    day = min(round(DAY / seconds), 1440) if seconds >= 10 else 48
    days = min(70 if day <= 96 else 35, 20160 // day)
    short = {min(n, day) for n in (1, 2, 3, 4)} | {max(1, day // part) for part in (96, 48, 24, 12, 6, 4, 3, 2)}
    return Timescales(
        seconds,
        step=day,
        span=days * day,
        learn=min(10, days // 2) * day,
        gap=days // 5 * day,
        calm=day,
        accept=21 * day,
        windows=tuple(sorted(short | {int(n * day) for n in (2 / 3, 1, 1.5, 2, 3, 4.5, 7)} - {0})),
    )


def slots(bucket: Ints, scales: Timescales) -> tuple[Ints, Ints]:
    """Each bucket's hour of the day and day of the week; always 0 where that cycle cannot be seen."""
    if not 10 <= scales.seconds <= DAY:
        return np.zeros_like(bucket), np.zeros_like(bucket)
    hours = bucket * round(scales.seconds) // 3600
    days = hours // 24
    return hours - 24 * days, days % 7 if scales.seconds >= 60 else np.zeros_like(bucket)


def tame(
    errors: Errors, cap: float | Floats, pair_weight: float, unevenness: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """Per bucket: the effective pairs, and their MAE, bias and RMSE with up to two outliers cut to `cap`."""
    # Weight beyond the usual may all sit on one pair, and then the bucket says little more than that pair.
    surplus = np.maximum(1 - errors.n * pair_weight / errors.weight, 0)
    pairs = np.minimum(1 / ((1 - surplus) ** 2 / errors.n + surplus**2), 1 + (errors.n - 1) / (1 + unevenness))
    largest = np.maximum(errors.max_error, 1e-150)
    kept = np.minimum(cap, largest)
    absolute, signed, squared = (x / errors.weight for x in (errors.abs_error, errors.error, errors.squared_error))
    # The squares tell what share of the weight has errors about as large as the largest.
    share = np.minimum(squared / largest**2, 2 * pair_weight / errors.weight + surplus)
    cut = share * (largest - kept)
    return (
        pairs,
        np.maximum(absolute - cut, share * kept),
        np.copysign(np.maximum(np.abs(signed) - cut, 0), signed),
        np.sqrt(np.maximum(squared - cut * (largest + kept), share * kept**2)),
    )


def rising_cap(largest: Floats, cap: float) -> float | Floats:
    """Large errors that keep coming are no outliers: the cap rises to the third largest of the 12 buckets before."""
    over = np.flatnonzero(largest > cap)
    if over.size < 4:
        return cap
    before = np.concatenate((np.zeros(12), largest))[over[:, None] + np.arange(12)]
    caps = np.full(largest.size, cap)
    caps[over] = np.maximum(np.sort(before, axis=1)[:, -3], cap)
    return caps
