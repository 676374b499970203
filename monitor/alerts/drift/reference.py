"""What a model's error usually is: its level, its daily and weekly cycle, and its noise."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from monitor.alerts.drift.buckets import Errors, Timescales, slots, tame
from monitor.metrics.sums import Bools, Floats, Ints

LARGEST_RATIO = 1e6  # keeps one absurd bucket from wiping out the precision of running sums
INCIDENT = 4.0  # a day this many robust deviations above the median is no part of what is usual
STEADY = 0.08  # unless the days' cube roots spread by more than this share: then bad days are the model's nature
DECAY = 0.5  # real errors have long memory: their wander falls with the root of the window, not with the window


@dataclass(frozen=True)
class Reference:
    """Plain numbers only, since an incident stores it as JSON. Variances are relative to the expected MAE."""

    level: float  # the MAE
    hourly: list[float]  # factors on the level
    daily: list[float]
    cap: float  # the most that a lone error counts for
    pair_weight: float  # the usual mean weight
    unevenness: float  # of the weights: about their relative variance
    bias: float  # as a share of the MAE
    pairs: float
    length: int  # in buckets
    sampling: list[float]  # the variance of one pair: of its absolute error, then of its signed error
    wander: list[list[float]]  # per window, the variance that more pairs do not reduce; same order
    doubt: list[float]  # per window, 1 / the degrees of freedom of the wander
    restless: float  # from 0 where a day's MAE varies by sampling alone, to 1 where it mostly wanders


def select(history: Errors, scales: Timescales, now: int) -> Errors | None:
    """The buckets of `history` that make the reference at `now`, or None while they are too few."""
    fewest = max(10, min(scales.learn // 4, 24))
    if history.bucket.size < fewest:
        return None
    # A young model gives up the gap rather than wait for it.
    first = int(history.bucket[0])
    end = max(now - min(scales.gap, (now - first) // 4), first + scales.learn, int(history.bucket[fewest - 1]) + 1)
    chosen = history.between(first, end)
    # A short burst followed by silence says nothing about the noise from day to day.
    if end > now or np.count_nonzero(np.diff(chosen.bucket // scales.step)) < 4:
        return None
    return chosen


def fit(errors: Errors, scales: Timescales) -> Reference:
    mean_weight = errors.weight / errors.n
    pair_weight = _quantile(mean_weight, 0.5)
    # No sum of squared weights is stored, but uneven weights show in how the buckets' means scatter.
    unevenness = float(errors.n @ np.log(mean_weight / pair_weight) ** 2) / errors.n.size
    rounding = max(1e-12 * _quantile(errors.abs_actual / errors.weight, 0.5), 1e-150)
    sizes = errors.max_error[errors.max_error > rounding]
    # The largest of many pairs is far out already; that of a single pair needs more room.
    room = 1 + 0.8 * (errors.n.size / float(errors.n.sum())) ** 0.5
    cap = room * _quantile(sizes, 0.95) if sizes.size else rounding
    pairs, absolute, signed, root = tame(errors, cap, pair_weight, unevenness)

    offset = errors.bucket - errors.bucket[0] // scales.step * scales.step
    step = offset // scales.step
    hour, weekday = slots(errors.bucket, scales)
    pairs = pairs * _usual(step, weekday, pairs, absolute)
    total = float(pairs.sum())

    ratio = absolute / max(float(pairs @ absolute) / total, rounding)
    ratio = np.minimum(ratio, LARGEST_RATIO)
    hourly, hourly_error = _cycle(np.cumsum(np.diff(step * 24 + hour, prepend=0) != 0), hour, 24, pairs, ratio)
    daily, daily_error = _cycle(step, weekday, 7, pairs, ratio / hourly[hour])
    factor = hourly[hour] * daily[weekday]
    level = max(float(pairs @ absolute) / float(pairs @ factor), rounding)

    ratios = np.clip(np.array((absolute, signed, root)) / (level * factor), -LARGEST_RATIO, LARGEST_RATIO)
    means = ratios[:2] @ pairs / total
    sampling = np.maximum(pairs @ ratios[2] ** 2 / total - means**2, 1e-6)
    length = int(np.count_nonzero(np.bincount(step, pairs))) * scales.step
    wander, doubt, restless = _wander(offset, pairs, ratios[:2] - means[:, None], sampling, length, scales)
    # The factors are estimates too. Their errors cancel as a window covers more of their cycle.
    hours = np.array(scales.windows) * scales.seconds / 3600
    wander[0] += hourly_error * np.maximum(1 / np.maximum(hours, 1) - 1 / 24, 0)
    wander[0] += daily_error * np.maximum(1 / np.maximum(hours / 24, 1) - 1 / 7, 0)
    return Reference(
        level=level,
        hourly=hourly.tolist(),
        daily=daily.tolist(),
        cap=cap,
        pair_weight=pair_weight,
        unevenness=unevenness,
        bias=float(means[1]),
        pairs=total,
        length=length,
        sampling=sampling.tolist(),
        wander=wander.tolist(),
        doubt=doubt.tolist(),
        restless=restless,
    )


def _quantile(values: Floats, share: float) -> float:
    rank = int(share * (values.size - 1) + 0.5)
    return float(np.partition(values, rank)[rank])


def _usual(step: Ints, weekday: Ints, pairs: Floats, absolute: Floats) -> Bools:
    """False for the buckets of past incidents, which would raise the level and the noise for weeks."""
    count = np.bincount(step, pairs)
    root = np.cbrt(np.bincount(step, pairs * absolute) / np.maximum(count, 1e-9))  # about symmetric
    held = root[count > 0]
    median = _quantile(held, 0.5)
    spread = 1.48 * _quantile(np.abs(held - median), 0.5)
    high = root > max(median + INCIDENT * spread, 1.1 * median)
    if spread >= STEADY * median or not high.any():
        return np.ones(step.size, dtype=np.bool_)
    # What happens on most Sundays is a cycle, not an incident.
    days = np.zeros(count.size, dtype=np.int64)
    days[step] = weekday
    regular = np.bincount(days, high, 7) > 0.5 * np.bincount(days, count > 0, 7)
    usual: Bools = ~high[step] | regular[weekday]
    return usual


def _cycle(cell: Ints, slot: Ints, size: int, pairs: Floats, ratio: Floats) -> tuple[Floats, float]:
    """A factor per slot, shrunk towards 1 as far as chance explains it, and the variance of a factor."""
    count, total = np.bincount(cell, pairs), np.bincount(cell, pairs * ratio)
    place = np.zeros(count.size, dtype=np.int64)
    place[cell] = slot
    slot_count = np.bincount(place, count, size)
    used, cells = np.count_nonzero(slot_count), np.count_nonzero(count)
    pairs_in_all = count.sum()
    overall = total.sum() / pairs_in_all
    if used < 2 or cells < used + 3 or overall < 1e-3:
        return np.ones(size), 0.0
    mean = np.bincount(place, total, size) / np.maximum(slot_count, 1e-9)
    within = count @ (total / np.maximum(count, 1e-9) - mean[place]) ** 2 / (cells - used)
    between = slot_count @ (mean - overall) ** 2 / (used - 1)
    # Differences count only beyond what chance often gives.
    real = max(between - within * (1 + (2 / (used - 1)) ** 0.5), 0) * used / pairs_in_all
    trust = real * slot_count / (real * slot_count + within + 1e-12)
    factors: Floats = np.maximum(1 + trust * (mean / overall - 1), 0.1)
    return factors, float(real * ((1 - trust) @ slot_count) / pairs_in_all / overall**2)


def _wander(
    offset: Ints, pairs: Floats, residuals: Floats, sampling: Floats, length: int, scales: Timescales
) -> tuple[Floats, Floats, float]:
    """How much more the reference's own windows vary than sampling explains: wander, doubt and restless."""
    windows = np.array(scales.windows)
    # Longer windows fit into the reference too few times to be measured.
    measured = windows[windows <= max(scales.step, min(length // 8, 4))]
    size = int(offset[-1]) + 1
    running = np.zeros((3, size + 1))
    running[0, offset + 1] = pairs
    running[1:, offset + 1] = residuals * pairs
    running = running.cumsum(axis=1)
    # A sample of the starts is enough, at a stride that visits every hour of the day.
    stride = next((prime for prime in (23, 11, 7) if size > 500 * prime), 1)
    starts = np.arange(int(offset[0]), size, stride)
    stops = np.minimum(starts + measured[:, None], size)
    sums = running.take(stops, axis=1) - running.take(starts, axis=1)[:, None]
    count = sums[0]
    total = np.maximum(count.sum(axis=1), 1e-9)
    seen = (sums[1:] ** 2 / np.maximum(count, 0.5)).sum(axis=2) / total / (1 - measured / length)
    chance = sampling[:, None] * (count > 0.5).sum(axis=1) / total
    doubt = 1 / np.maximum(np.minimum(1.5 * length / measured, min(length, offset.size)) - 1, 2)
    # An excess within one standard error is dropped, one beyond two counts in full.
    excess = seen - chance
    wander = np.maximum(np.minimum(2 * (excess - chance * np.sqrt(2 * doubt)), excess), 0)
    # In a short reference the weekday factors can soak up the days' wander. What shorter windows clearly show stays.
    clear = np.where(wander > chance / 2, wander, 0)
    wander = np.maximum(wander, np.maximum.accumulate(clear * measured, axis=1) / measured)
    share = float(wander[0, -1] / (wander[0, -1] + chance[0, -1] + 1e-12))
    restless = min(max((share - 0.25) / 0.4, 0.0), 1.0)
    longer = (windows[measured.size :] / measured[-1]) ** -DECAY
    wander = np.concatenate((wander, wander[:, -1:] * longer), axis=1)
    return wander, np.concatenate((doubt, np.full(longer.size, doubt[-1]))), restless
