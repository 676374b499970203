"""What a model's error usually is: its level, its daily and weekly cycle, and its noise."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

CAP = 2.0  # a lone error counts for at most this many times the 90th percentile of the buckets' largest
INCIDENT = 3.5  # a stretch this many robust deviations above the median is no part of what is usual
LARGEST_RATIO = 1e6  # keeps one absurd bucket from wiping out the precision of running sums
DECAY = 0.5
SOFT = 1.0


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

    def take(self, rows: slice | NDArray[np.bool_]) -> Errors:
        return Errors(self.bucket[rows], *(column[rows] for column in self.columns()))

    def between(self, start: int, end: int) -> Errors:
        return self.take(slice(*self.bucket.searchsorted((start, end))))


@dataclass(frozen=True)
class Pace:
    """The detector's times, in buckets."""

    seconds: float
    step: int  # the reference is refitted this often: daily, where that makes sense
    learn: int  # the shortest reference
    gap: int  # between the reference and now, so that a slow rise is not absorbed
    reference: int
    calm: int  # the shortest window that can resolve an alert
    accept: int
    windows: tuple[int, ...]

    @property
    def span(self) -> int:
        return self.reference + self.gap + self.step


@lru_cache
def pace_of(seconds: float) -> Pace:
    if seconds >= 28 * 86400:
        return Pace(seconds, 1, 12, 3, 36, 2, 12, (1, 2, 4, 6))
    if seconds > 2 * 86400:
        return Pace(seconds, 1, 12, 4, 52, 2, 13, (1, 2, 4, 8))
    if seconds > 16 * 3600:
        return Pace(seconds, 1, 21, 14, 112, 3, 28, (1, 2, 3, 7, 14))
    # Under a minute, days would not fit in memory, so 24 buckets stand in for one.
    day = round(86400 / seconds) if seconds >= 60 else 24
    days = min(64, 20160 // day)
    gap = min(7, days // 5)
    within = {min(2**i, day) for i in range(3)} | {max(1, day // part) for part in (96, 48, 24, 12, 6, 4, 3, 2)}
    windows = sorted(within | {day * n for n in (1, 2, 4, 7)})
    learn = min(10, days // 2)
    return Pace(seconds, day, learn * day, gap * day, (days - gap - 1) * day, day, 14 * day, tuple(windows))


@dataclass(frozen=True)
class Reference:
    """Plain numbers only, since an incident stores it as JSON. Variances are relative to the expected MAE."""

    level: float  # the MAE
    hourly: list[float]  # factors on the level
    daily: list[float]
    cap: float
    pair_weight: float
    bias: float  # as a share of the MAE
    pairs: float
    length: float  # in buckets
    sampling: list[float]  # the variance of one pair: absolute error, then signed error
    wander: list[list[float]]  # the variance that more pairs do not reduce, per window; same order
    doubt: list[float]  # 1 / degrees of freedom of the wander, per window


def slots(bucket: Ints, pace: Pace) -> tuple[Ints, Ints]:
    """Each bucket's hour of the day and day of the week; always 0 where the cycle cannot be seen."""
    if not 60 <= pace.seconds <= 86400:
        return np.zeros_like(bucket), np.zeros_like(bucket)
    hours = bucket * round(pace.seconds) // 3600
    return hours % 24, hours // 24 % 7


def tame(errors: Errors, cap: float | Floats, pair_weight: float) -> tuple[Floats, Floats, Floats, Floats]:
    """Per bucket: the effective pairs, and their mean absolute, signed and squared error with outliers capped."""
    # Weight beyond the usual may all sit on one pair, and then the bucket says little more than that pair.
    surplus = np.maximum(errors.weight - errors.n * pair_weight, 0)
    pairs = 1 / ((1 - surplus / errors.weight) ** 2 / errors.n + (surplus / errors.weight) ** 2)
    largest = np.maximum(errors.max_error, 1e-150)
    kept = np.minimum(cap, largest)
    # The squares tell how much weight has errors about as large as the largest; two pairs may be outliers.
    share = np.minimum(errors.squared_error / largest**2, 2 * pair_weight + surplus)
    cut = share * (largest - kept)
    absolute = np.maximum(errors.abs_error - cut, share * kept) / errors.weight
    signed = np.copysign(np.maximum(np.abs(errors.error) - cut, 0), errors.error) / errors.weight
    squared = np.maximum(errors.squared_error - cut * (largest + kept), share * kept**2) / errors.weight
    return np.minimum(pairs, errors.n), absolute, signed, squared


def fit(errors: Errors, pace: Pace, now: int) -> Reference | None:
    """The reference from the buckets before `now`, or None while they are too few."""
    if not errors.bucket.size:
        return None
    # A young model gives up the gap rather than wait for it. Sparse ones reach on until they have buckets enough.
    fewest = max(10, min(pace.learn // 4, 30))
    if errors.bucket.size < fewest:
        return None
    first = int(errors.bucket[0])
    end = max(now - pace.gap, first + pace.learn, int(errors.bucket[fewest - 1]) + 1)
    if end > now:
        return None
    errors = errors.between(first, end)
    if pace.step > 1 and np.count_nonzero(np.diff(errors.bucket // pace.step)) < 4:
        return None

    pair_weight = _quantile(errors.weight / errors.n, 0.5)
    rounding = max(1e-12 * _quantile(errors.abs_actual / errors.weight, 0.5), 1e-150)
    sizes = errors.max_error[errors.max_error > rounding]
    cap = CAP * _quantile(sizes, 0.9) if sizes.size else rounding
    pairs, absolute, signed, squared = tame(errors, cap, pair_weight)
    offset = errors.bucket - first // pace.step * pace.step
    hour, weekday = slots(errors.bucket, pace)
    pairs = pairs * _usual(offset // pace.step, weekday, pairs, absolute)

    total = float(pairs.sum())
    level = max(float(pairs @ absolute) / total, rounding)
    ratio = np.minimum(absolute / level, LARGEST_RATIO)
    hours = offset // max(1, pace.step // 24)
    hourly = _cycle(hours, hour, 24, pairs, ratio)
    daily = _cycle(offset // pace.step, weekday, 7, pairs, ratio / hourly[hour])
    factor = hourly[hour] * daily[weekday]
    level = max(float(pairs @ (absolute / factor)) / total, rounding)
    expected = level * factor
    ratios = np.clip(np.array((absolute, signed)) / expected, -LARGEST_RATIO, LARGEST_RATIO)
    means = ratios @ pairs / total
    square = float(pairs @ np.minimum(np.sqrt(squared) / expected, LARGEST_RATIO) ** 2) / total
    sampling = np.maximum(square - means**2, 1e-6)
    length = min(end - first, np.count_nonzero(np.bincount(offset // pace.step, pairs)) * pace.step)
    wander, doubt = _wander(offset, pairs, ratios - means[:, None], sampling, int(length), pace)
    return Reference(
        level, hourly.tolist(), daily.tolist(), cap, pair_weight, float(means[1]), total, float(length),
        sampling.tolist(), wander.tolist(), doubt.tolist(),
    )  # fmt: skip


def _quantile(values: Floats, share: float) -> float:
    rank = int(share * (values.size - 1) + 0.5)
    return float(np.partition(values, rank)[rank])


def _usual(step: Ints, weekday: Ints, pairs: Floats, absolute: Floats) -> NDArray[np.bool_]:
    """False for the buckets of past incidents, which would raise the level and the noise for weeks."""
    count = np.bincount(step, pairs)
    root = np.cbrt(np.bincount(step, pairs * absolute) / np.maximum(count, 1e-9))
    held = root[count > 0]
    median = _quantile(held, 0.5)
    spread = 1.48 * _quantile(np.abs(held - median), 0.5)
    high = root > max(median + INCIDENT * spread, 1.15 * median)
    if median == 0 or not high.any():
        return np.ones(step.size, dtype=np.bool_)
    # What happens on most Sundays is a cycle, not an incident.
    odd = high[step]
    days = np.zeros(count.size, dtype=np.int64)
    days[step] = weekday
    regular = np.bincount(days, high, 7) > 0.5 * np.bincount(days, count > 0, 7)
    usual: NDArray[np.bool_] = ~odd | regular[weekday]
    return usual


def _cycle(cell: Ints, slot: Ints, size: int, pairs: Floats, ratio: Floats) -> Floats:
    """A factor per slot, shrunk towards 1 as far as the scatter between a slot's own cells explains it."""
    count, total = np.bincount(cell, pairs), np.bincount(cell, pairs * ratio)
    place = np.zeros(count.size, dtype=np.int64)
    place[cell] = slot
    slot_count = np.bincount(place, count, size)
    used, cells = np.count_nonzero(slot_count), np.count_nonzero(count)
    overall = total.sum() / count.sum()
    if used < 2 or cells < used + 3 or overall < 1e-3:
        return np.ones(size)
    mean = np.bincount(place, total, size) / np.maximum(slot_count, 1e-9)
    within = count @ (total / np.maximum(count, 1e-9) - mean[place]) ** 2 / (cells - used)
    between = slot_count @ (mean - overall) ** 2 / (used - 1)
    # Differences count only beyond what chance often gives.
    real = max(between - within * (1 + (2 / (used - 1)) ** 0.5), 0) * used / count.sum()
    trust = real * slot_count / (real * slot_count + within + 1e-12)
    factors: Floats = np.maximum(1 + trust * (mean / overall - 1), 0.1)
    return factors


def _wander(
    offset: Ints, pairs: Floats, residuals: Floats, sampling: Floats, length: int, pace: Pace
) -> tuple[Floats, Floats]:
    """Per window: how much more the reference's own windows vary than sampling explains, and the doubt in that."""
    windows = np.array(pace.windows)
    # Longer windows fit into the reference too few times to be measured.
    measured = windows[windows <= max(1, min(length // 8, max(pace.step, 4)))]
    size = int(offset[-1]) + 1
    running = np.zeros((3, size + 1))
    running[0, offset + 1] = pairs
    running[1:, offset + 1] = residuals * pairs
    running = running.cumsum(axis=1)
    starts = np.arange(int(offset[0]), size, max(1, size // 500) | 1)
    stops = np.minimum(starts + measured[:, None], size)
    sums = running.take(stops, axis=1) - running.take(starts, axis=1)[:, None]
    count = sums[0]
    total = np.maximum(count.sum(axis=1), 1e-9)
    seen = (sums[1:] ** 2 / np.maximum(count, 0.5)).sum(axis=2) / total / (1 - measured / max(length, 2))
    chance = sampling[:, None] * (count > 0.5).sum(axis=1) / total
    doubt = 1 / np.maximum(np.minimum(1.5 * length / measured, min(length, offset.size)) - 1, 2)
    wander = np.maximum(seen - chance * (1 + SOFT * np.sqrt(2 * doubt)), 0)
    wander = np.minimum(wander * 2, np.maximum(seen - chance, 0))
    longer = (windows[measured.size :] / measured[-1]) ** -DECAY
    return np.hstack((wander, wander[:, -1:] * longer)), np.append(doubt, np.full(longer.size, doubt[-1]))
