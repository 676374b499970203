"""What a model's error usually is: its level, its cycles, how it follows the target, and its noise."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from monitor.alerts.drift.signals import ERROR, FRESH, PREDICTED, ROWS, SIZE, Buckets, earlier, signals
from monitor.alerts.drift.timescales import Timescales
from monitor.metrics.sums import Bools, Floats, Ints, Series

LARGEST_RATIO = 1e6  # keeps one absurd bucket from wiping out the precision of running sums
INCIDENT = 5.0  # a day this many robust deviations above the median is no part of what is usual
STEADY = 0.08  # but no day is left out if the days' cube roots spread by more than this share of their median
FALL = 6.0  # standard errors by which the error must have fallen for the reference to follow it
PRIOR, RIDGE = 0.15, 0.5  # each slope before any day is seen, and how firmly it is held there


@dataclass(frozen=True)
class Reference:
    """Arrays by signal have its rows; those by test, the first two. Variances are relative to the expected error."""

    hourly: Floats  # by signal and hour of the day: the usual value
    daily: Floats  # by signal and day of the week: a factor on that
    cap: float  # the most that a lone error counts for
    carry: float  # the share of a bucket's mean error that comes back in the next
    slopes: Floats  # the powers with which the fresh error follows the signals from SIZE on
    sampling: float  # the variance of one pair's absolute error
    wander: Floats  # by test and window: the variance that more pairs do not reduce, measured up to a day
    pairs: float
    days: float

    def usual(self, buckets: Ints, scales: Timescales) -> Floats:
        """By signal and bucket."""
        return _usual(self.hourly, self.daily, buckets, scales)

    def to_json(self) -> dict[str, Any]:
        return {field.name: np.asarray(getattr(self, field.name)).tolist() for field in fields(self)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Reference":
        arrays: dict[str, Any] = {name: np.array(x) if isinstance(x, list) else x for name, x in stored.items()}
        return cls(**arrays)


def learn(series: Series, scales: Timescales, today: int, normal_from: int | None) -> Reference | None:
    """The reference for the day that starts with the bucket `today`; None while there is too little to learn from."""
    oldest = today + scales.day - scales.span
    history = series.between(oldest if normal_from is None else max(oldest, normal_from), today)
    held = history.buckets[(history["weight"] > 0) & np.isfinite(history["squared"])]
    if not (stop := _reference_stop(held, scales, today)):
        return None
    buckets = Buckets.of(history, scales.day_start(int(held[0])), today)
    reference, by_day = _fit(buckets, scales, stop, np.ones((2, 1)))
    # The last days are left out, since they may already hold the rise that is to be found.
    factors = _fall(by_day[:, : -(scales.learn // scales.day // 3)], scales.learn // scales.day)
    if factors is None:
        return reference
    factors = np.pad(factors, ((0, 0), (0, by_day.shape[1] - factors.shape[1])), constant_values=1)
    return _fit(buckets, scales, stop, factors.repeat(scales.day, axis=1))[0]


def excuses(ratios: Floats, slopes: Floats) -> Floats:
    """By test, how many times its usual error the target explains, from each signal's ratio to its usual value."""
    # The predictions must have grown too: else a fault in the actuals would excuse itself.
    growth = np.maximum(np.minimum(ratios[SIZE], ratios[PREDICTED]), 1)
    hardness = np.exp(np.einsum("s,s...", slopes, _bounded_log(ratios[SIZE:] / growth)))
    return np.array((growth, growth * hardness))


def _bounded_log(ratios: Floats) -> Floats:
    bounded: Floats = np.log(np.minimum(np.maximum(ratios, 0.2), 5))
    return bounded


def _reference_stop(held: Ints, scales: Timescales, today: int) -> int | None:
    fewest = max(10, min(scales.learn // 4, 24))
    if held.size < fewest:
        return None
    # A young model gets a shorter gap, so that it is judged sooner.
    first = int(held[0])
    stop = max(today - min(scales.gap, (today - first) // 4), first + scales.learn, int(held[fewest - 1]) + 1)
    # A short burst followed by silence says nothing about the noise from day to day.
    return None if stop > today or np.count_nonzero(np.diff(held[held < stop] // scales.day)) < 4 else stop


def _fit(buckets: Buckets, scales: Timescales, stop: int, factors: Floats) -> tuple[Reference, Floats]:
    """From the buckets before `stop`, with each test's errors times `factors`. Also gives every day's ratio by test."""
    at = buckets.start + np.arange(buckets.pairs.size)
    chosen = (at < stop) & (buckets.pairs > 0)
    rounding = max(1e-12 * quantile(buckets.size[chosen], 0.5), 1e-150)
    sizes = buckets.worst[chosen & (buckets.worst > rounding)]
    # The largest of many pairs is far out already; that of a single pair needs more room.
    cap = (1 + 1.5 / buckets.pairs[chosen].mean() ** 0.5) * quantile(sizes, 0.95) if sizes.size else 1e3 * rounding
    carry = _carry(np.where(chosen, buckets.signed, np.nan))
    values, squared = signals(buckets, scales, cap, carry)
    values, squared = np.where(buckets.pairs > 0, values, 0), np.fmax(squared, 0) * factors[ERROR] ** 2
    values[:PREDICTED] *= factors
    for row in values[PREDICTED:]:  # unknown values count as usual ones, and a stray actual for little
        known = row[chosen & (row > 0)]
        np.minimum(row, 3 * quantile(known, 0.98) if known.size else 0, out=row)
        missing = np.isnan(row)
        row[missing] = row[chosen & ~missing].mean() if known.size else 0

    pairs = buckets.pairs * chosen
    pairs *= np.repeat(_ordinary_days(pairs, values[ERROR], scales), scales.day)
    total, hourly, daily = float(pairs.sum()), *_cycles(pairs, values, rounding, buckets.start, scales)
    usual = _usual(hourly, daily, at, scales)
    ratios = np.minimum(values / usual, LARGEST_RATIO)
    sampling = max(float(pairs @ np.minimum(squared / usual[ERROR] ** 2, LARGEST_RATIO)) / total - 1, 1e-6)

    lengths = sorted({1, max(scales.day // 24, 1), max(scales.day // 6, 1), scales.day})
    blocks = [_blocks(pairs, ratios, length) for length in lengths]
    slopes = _slopes(*blocks[-1])
    wander = [_wander(count, means[:PREDICTED] / excuses(means, slopes), sampling) for count, means in blocks]
    by_window = [np.interp(np.log(scales.windows), np.log(lengths), row) for row in np.transpose(wander)]
    days = int(np.count_nonzero(blocks[-1][0]))
    count, means = _blocks(buckets.pairs, ratios, scales.day)
    by_day = np.where(count > 0, (means[ERROR], means[FRESH] / excuses(means, slopes)[FRESH]), np.nan)
    return Reference(hourly, daily, cap, carry, slopes, sampling, np.array(by_window), total, days), by_day


def quantile(values: Floats, share: float) -> float:
    rank = int(share * (values.size - 1))
    return float(np.partition(values, rank)[rank])


def _carry(signed: Floats) -> float:
    """The correlation of neighbours. Roots in place of squares keep outliers from deciding it."""
    before = earlier(signed, 1)
    together, apart = (np.nansum(np.sqrt(np.abs(x))) for x in (signed + before, signed - before))
    return min(1 - 2 / (1 + (together / apart) ** 4), 0.95) if together > apart else 0.0


def _blocks(pairs: Floats, values: Floats, length: int) -> tuple[Floats, Floats]:
    """The pairs and the means of each run of `length` buckets."""
    if length == 1:
        return pairs, values
    starts = np.arange(0, pairs.size, length)
    count = np.add.reduceat(pairs, starts)
    return count, np.add.reduceat(pairs * values, starts, axis=-1) / np.maximum(count, 1e-9)


def _ordinary_days(pairs: Floats, error: Floats, scales: Timescales) -> Bools:
    """False for the days of past incidents, which would raise the level and the noise for weeks."""
    count, mean = _blocks(pairs, error, scales.day)
    root, held = np.cbrt(mean), count > 0  # about symmetric
    median = quantile(root[held], 0.5)
    spread = 1.48 * quantile(np.abs(root[held] - median), 0.5)
    high = held & (root > max(median + INCIDENT * spread, 1.1 * median)) & (spread < STEADY * median)
    # What happens on most Sundays is a cycle, not an incident.
    weekday = np.arange(count.size) % scales.cycle
    ordinary: Bools = ~high | (np.bincount(weekday, high) > 0.5 * np.bincount(weekday, held))[weekday]
    return ordinary


def _usual(hourly: Floats, daily: Floats, at: Ints, scales: Timescales) -> Floats:
    days, rest = np.divmod(at, scales.day)
    usual: Floats = hourly.take(rest * hourly.shape[1] // scales.day, axis=1)
    return usual * daily.take(days % scales.cycle, axis=1)


def _cycles(pairs: Floats, values: Floats, rounding: float, start: int, scales: Timescales) -> tuple[Floats, Floats]:
    """Each signal's usual value by the hour of the day, and its factors by the day of the week."""
    level = np.maximum(values @ pairs / pairs.sum(), rounding)[:, None]
    hours = min(scales.day, 24)
    table = np.vstack((pairs, pairs * values / level)).reshape(ROWS + 1, -1, scales.day)
    if hours < scales.day:
        table = np.add.reduceat(table, -(-np.arange(hours) * scales.day // hours), axis=2)
    hourly = _factors(table[0], table[1:])
    first, days = start // scales.day % scales.cycle, table.shape[1]
    weeks: Floats = np.zeros((ROWS + 1, -(-(first + days) // scales.cycle) * scales.cycle))
    weeks[0, first : first + days] = table[0].sum(axis=1)
    weeks[1:, first : first + days] = np.einsum("sdh,sh->sd", table[1:], 1 / hourly)
    weeks = weeks.reshape(ROWS + 1, -1, scales.cycle)
    return level * hourly, _factors(weeks[0], weeks[1:])


def _factors(count: Floats, totals: Floats) -> Floats:
    """By signal, a factor for each column of these tables, shrunk towards 1 as far as chance explains it."""
    pairs, cells = count.sum(axis=0), np.count_nonzero(count)
    used = np.count_nonzero(pairs)
    if used < 2 or cells < used + 3:
        return np.ones((len(totals), pairs.size))
    sums = totals.sum(axis=1)
    mean, overall = sums / np.maximum(pairs, 1e-9), sums.sum(axis=1, keepdims=True) / pairs.sum() + 1e-9
    squares = np.einsum("sij,sij,ij->s", totals, totals, 1 / np.maximum(count, 1e-9))
    within = np.maximum(squares - mean**2 @ pairs, 0) / (cells - used)
    between = (mean - overall) ** 2 @ pairs / (used - 1)
    # Differences count only beyond what chance often gives.
    real = np.maximum(between - within * (1 + (2 / (used - 1)) ** 0.5), 0)[:, None] * used * pairs / pairs.sum()
    factors: Floats = np.maximum(1 + real / (real + within[:, None] + 1e-12) * (mean / overall - 1), 0.1)
    return factors


def _slopes(count: Floats, means: Floats) -> Floats:
    """A ridge regression over the days, in logarithms."""
    logs = _bounded_log(means[:, count > 0])
    logs -= logs.mean(axis=1, keepdims=True)
    target = logs[SIZE:]
    products = target @ target.T
    ridge = np.diag(RIDGE + 0.02 * products.diagonal())
    slopes: Floats = PRIOR + np.linalg.solve(products + ridge, target @ (logs[FRESH] - PRIOR * target.sum(axis=0)))
    return slopes


def _wander(count: Floats, ratios: Floats, sampling: float) -> Floats:
    """By test, how much more these blocks vary than sampling explains."""
    blocks = np.count_nonzero(count)
    squares = count * (ratios - 1) ** 2
    seen = np.minimum(squares, 4 * squares.sum(axis=1, keepdims=True) / blocks).sum(axis=1) / (blocks - 1)
    # An excess within one standard error is dropped, one beyond two counts in full.
    excess = seen - sampling
    wander: Floats = np.maximum(np.minimum(2 * (excess - sampling * (2 / blocks) ** 0.5), excess), 0)
    return wander * float(blocks / count.sum())


def _fall(by_day: Floats, fewest: int) -> Floats | None:
    """If the error has clearly been lower for `fewest` days or more: by test, what brings each day to that level."""
    days = np.flatnonzero(~np.isnan(by_day[ERROR]))
    if days.size < fewest + 4:
        return None
    logs = np.log(np.minimum(np.maximum(by_day[:, days], 0.01), 100))
    logs -= logs.mean(axis=1, keepdims=True)
    before = np.arange(4, days.size - fewest + 1)
    fall = logs.cumsum(axis=1)[:, before - 1] * days.size / before / (days.size - before)
    explained = fall**2 * before * (days.size - before) / days.size
    rest = np.maximum((logs**2).sum(axis=1, keepdims=True) - explained, 1e-9) / (days.size - 2)
    clearness = np.where(fall.min(axis=0) > 0.15, np.sqrt(explained / rest), 0).max(axis=0)
    if clearness[best := clearness.argmax()] < FALL:
        return None
    return np.where(np.arange(by_day.shape[1]) < days[before[best]], np.exp(-np.maximum(fall[:, [best]], 0)), 1)
