"""The `drift` alert: has the absolute error risen by more than this model's own noise explains?

Pure functions over bucket sums. docs/drift.md explains the method.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass
from math import nan
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from monitor.alerts.drift_reference import (
    LARGEST_RATIO,
    Errors,
    Floats,
    Ints,
    Pace,
    Reference,
    fit,
    pace_of,
    slots,
    tame,
)

__all__ = ["Errors", "Verdict", "judge", "span"]

Status = Literal["learning", "normal", "drifting", "accepted"]

TOLERANCE = 1.05  # a smaller rise never fires, however certain
FIRE = 3.3  # standard deviations
FIRE_WITH_BIAS = 1.5  # enough where the signed error has moved by BIAS
BIAS = 4.2
POWER = 0.5
WPOW = 0.01
TD = 1.0


@dataclass(frozen=True)
class Verdict:
    status: Status  # "accepted" comes once, when a lasting change becomes the new normal
    memory: dict[str, Any]  # JSON for the next call; the same object while unchanged
    window: int  # in buckets: the window with the strongest evidence, which the figures below describe
    value: float  # its MAE; nan while learning, and where no window holds a pair
    baseline: float  # the MAE that was expected
    threshold: float  # the MAE at which it fires
    pairs: int
    since: int | None  # while drifting, the estimated first bucket of the change


@dataclass(frozen=True)
class _Evidence:
    """Each array has a row per end and a column per window."""

    recent: Errors
    start: Ints  # the window's first bucket
    first: Ints  # and its rows in `recent`; `last` has one column
    last: Ints
    pairs: Floats
    expected: Floats
    ratio: Floats  # MAE / expected MAE
    noise: Floats  # the ratio's standard deviation
    score: Floats  # the rise in standard deviations
    limit: Floats  # the ratio that fires
    strength: Floats  # above 0 fires


def span(bucket_seconds: float) -> int:
    """How many trailing buckets `judge` may look at."""
    return pace_of(bucket_seconds).span


def judge(
    errors: Errors, bucket_seconds: float, ends: NDArray[np.int64], memory: dict[str, Any], cache: dict[Any, Any]
) -> list[Verdict]:
    """A verdict for each of the ascending, exclusive `ends`, from the `span` buckets before it and `memory`.

    `memory` is {} at first, then that of the latest verdict. `cache` only saves time.
    """
    pace = pace_of(bucket_seconds)
    usable = (errors.weight > 0) & np.isfinite(errors.squared_error)
    if not usable.all():
        errors = errors.take(usable)
    verdicts: list[Verdict] = []
    while len(verdicts) < len(ends):
        # Everything hangs on the start of the step, not on the call, so any split into calls gives the same.
        anchor = int(ends[len(verdicts)]) // pace.step * pace.step
        batch = ends[len(verdicts) : ends.searchsorted(anchor + pace.step)]
        decide = _follow if "reference" in memory else _watch
        verdicts += decide(errors, pace, anchor, batch, memory, cache)
        memory = verdicts[-1].memory
    return verdicts


def _watch(
    errors: Errors, pace: Pace, anchor: int, ends: Ints, memory: dict[str, Any], cache: dict[Any, Any]
) -> list[Verdict]:
    """Verdicts up to the first that fires."""
    reference = _reference(errors, pace, anchor, memory.get("normal_from"), cache)
    if reference is None:
        return [Verdict("learning", memory, 0, nan, nan, nan, 0, None)] * len(ends)
    evidence = _weigh(errors, pace, anchor, ends, reference, memory.get("calm_from"))
    figures = _figures(evidence, pace)
    row = _first((evidence.strength > 0).any(axis=1))
    verdicts = [Verdict("normal", memory, *figure, None) for figure in figures[:row]]
    if row < len(ends):
        since = int(evidence.recent.bucket[evidence.first[row, evidence.strength[row].argmax()]])
        memory = {**memory, "reference": asdict(reference), "since": since, "fired": int(ends[row])}
        verdicts.append(Verdict("drifting", memory, *figures[row], since))
    return verdicts


def _follow(
    errors: Errors, pace: Pace, anchor: int, ends: Ints, memory: dict[str, Any], cache: dict[Any, Any]
) -> list[Verdict]:
    """Verdicts during an incident, against its frozen reference, up to the one that ends it."""
    since, age = memory["since"], ends - memory["fired"]
    evidence = _weigh(errors, pace, anchor, ends, Reference(**memory["reference"]), since)
    figures = _figures(evidence, pace)
    # Only new pairs end an incident.
    fresh = evidence.pairs[:, 0] > 0
    resolved = fresh & (age >= pace.calm) & _recovered(evidence, pace)
    normal_from = anchor - pace.learn
    accepted = fresh & (age >= pace.accept)
    if accepted.any() and _reference(errors, pace, anchor, normal_from, cache) is None:
        normal_from = since  # a sparse model needs all that the incident holds
        accepted &= _reference(errors, pace, anchor, normal_from, cache) is not None
    row = _first(resolved | accepted)
    verdicts = [Verdict("drifting", memory, *figure, since) for figure in figures[:row]]
    if row < len(ends):
        after = {"calm_from": int(ends[row]) - pace.calm}
        if not resolved[row]:
            return [*verdicts, Verdict("accepted", {**after, "normal_from": normal_from}, *figures[row], None)]
        if "normal_from" in memory:
            after["normal_from"] = memory["normal_from"]
        # The figures of the calm window, since the incident's own would contradict the verdict.
        calm = _figures(evidence, pace, pace.windows.index(pace.calm))
        verdicts.append(Verdict("normal", after, *calm[row], None))
    return verdicts


def _recovered(evidence: _Evidence, pace: Pace) -> NDArray[np.bool_]:
    """Whether the error is back. A window that merely fails to fire is not enough: that would flap."""
    calm = pace.windows.index(pace.calm)
    ratio, whole = evidence.ratio[:, calm:], evidence.ratio[:, -1:]
    clearly_lower = np.sqrt(ratio) < np.sqrt(whole) * (1 - 1.25 * evidence.noise[:, calm:])
    back = (evidence.score[:, calm:] < 1) & (ratio < np.sqrt(whole)) & clearly_lower
    several = evidence.last - evidence.first[:, calm:] >= max(2, min(pace.calm // 4, 6))
    faded = (evidence.score[:, -1] < 0) & several[:, -1]
    quiet = (evidence.strength[:, : calm + 1] <= 0).all(axis=1)
    recovered: NDArray[np.bool_] = quiet & ((back & several).any(axis=1) | faded)
    return recovered


def _reference(errors: Errors, pace: Pace, anchor: int, start: int | None, cache: dict[Any, Any]) -> Reference | None:
    oldest = anchor - pace.gap - pace.reference
    history = errors.between(oldest if start is None else max(oldest, start), anchor)
    key = (pace, anchor, hash(b"".join(column.tobytes() for column in (history.bucket, *history.columns()))))
    if key not in cache:
        cache.clear()
        cache[key] = fit(history, pace, anchor)
    reference: Reference | None = cache[key]
    return reference


def _weigh(errors: Errors, pace: Pace, anchor: int, ends: Ints, reference: Reference, floor: int | None) -> _Evidence:
    """Compare every window at every end with the reference. No window reaches back before `floor`."""
    recent = errors.between(anchor - pace.windows[-1], int(ends[-1]))
    hour, weekday = slots(recent.bucket, pace)
    usual = reference.level * np.array(reference.hourly)[hour] * np.array(reference.daily)[weekday]
    count, absolute, signed, _ = tame(recent, _caps(recent.max_error, reference.cap), reference.pair_weight)
    bound = LARGEST_RATIO * usual
    running = np.zeros((4, count.size + 1))
    running[0, 1:] = 1
    running[1:, 1:] = np.minimum(absolute, bound) / usual, np.minimum(np.maximum(signed, -bound), bound) / usual, usual
    running[:, 1:] *= count
    running = running.cumsum(axis=1)

    start = ends[:, None] - np.array(pace.windows)
    if floor is not None:
        start = np.minimum(np.maximum(start, floor), ends[:, None] - 1)
    first, last = recent.bucket.searchsorted(start), recent.bucket.searchsorted(ends)[:, None]
    sums = running.take(last, axis=1) - running.take(first, axis=1)
    pairs = np.maximum(sums[0], 0.5)
    ratio, bias, expected = sums[1:] / pairs

    length = ends[:, None] - start
    column = np.searchsorted(pace.windows, length, side="right") - 1
    # The reference is itself a sample, so its own noise adds to the window's.
    sampling = np.array(reference.sampling)[:, None, None] * (1 / pairs + 1 / reference.pairs)
    wander = np.array(reference.wander).take(column, axis=1) * (1 + length / reference.length)
    variance = sampling + wander
    noise = np.sqrt(variance)
    share = wander / variance
    doubt = TD * np.array(reference.doubt)[column] * share**2 + 1 / reference.pairs

    shifted = np.abs(bias - reference.bias) > _student(BIAS, doubt[1]) * noise[1]
    needed = _student(np.where(shifted, FIRE_WITH_BIAS, FIRE), doubt[0])
    power = POWER * (1 - share[0]) + WPOW * share[0]
    score = ((ratio / TOLERANCE) ** power - 1) / (power * noise[0])
    limit = TOLERANCE * (1 + power * noise[0] * needed) ** (1 / power)
    strength = np.where(first < last, score - needed, -np.inf)
    return _Evidence(recent, start, first, last, sums[0], expected, ratio, noise[0], score, limit, strength)


def _student(z: float | Floats, doubt: Floats) -> Floats:
    """About the Student t that is as rare as the normal `z`, with 1 / `doubt` degrees of freedom."""
    return z * (1 + (z**2 + 1) * doubt / 4)


def _caps(largest: Floats, cap: float) -> float | Floats:
    """Large errors that keep coming are no outliers: the cap rises to the third largest of the last 12 buckets."""
    over = np.flatnonzero(largest > cap)
    if over.size < 4:
        return cap
    before = np.concatenate((np.zeros(12), largest))[over[:, None] + np.arange(12)]
    caps = np.full(largest.size, cap)
    caps[over] = np.maximum(np.sort(before, axis=1)[:, -3], cap)
    return caps


def _figures(evidence: _Evidence, pace: Pace, column: int | None = None) -> list[tuple[int, float, float, float, int]]:
    """Per end: window, value, baseline, threshold and pairs, of the strongest window unless `column` names one."""
    rows = np.arange(len(evidence.strength))
    columns = evidence.strength.argmax(axis=1) if column is None else np.full(rows.size, column)
    first, last, recent = evidence.first[rows, columns], evidence.last[:, 0], evidence.recent
    table = np.zeros((3, recent.n.size + 1))
    table[:, :-1] = recent.n, recent.weight, recent.abs_error
    pairs, weight, total = np.add.reduceat(table, np.array((first, last)).T.ravel(), axis=1)[:, ::2]
    held = first < last
    value = total / np.where(held, weight, nan)
    baseline = np.where(held, evidence.expected[rows, columns], nan)
    # The value keeps its outliers and the test does not, so the threshold moves by the difference.
    ratio, limit = evidence.ratio[rows, columns], evidence.limit[rows, columns]
    threshold = limit * baseline + np.where(
        ratio > limit, np.minimum(value - ratio * baseline, 0), value - ratio * baseline
    )
    window = np.array(pace.windows)[columns]
    counts = (pairs * held).astype(np.int64)
    return list(
        zip(window.tolist(), value.tolist(), baseline.tolist(), threshold.tolist(), counts.tolist(), strict=True)
    )


def _first(flags: NDArray[np.bool_]) -> int:
    """The index of the first true flag, or the length."""
    return int(flags.argmax()) if flags.any() else flags.size
