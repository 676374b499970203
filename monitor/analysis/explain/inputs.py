"""Which features changed between the baseline and the window: in all rows, or in those of one value. Pure."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from monitor.alerts.alert import figure
from monitor.analysis.explain.change import Change
from monitor.analysis.explain.features import ColumnTrials
from monitor.metrics.sums import Bools, Ints, Label

_CHANCE = 1.9  # Kolmogorov and Smirnov's bound, which chance passes about once in a thousand times
_SMALLEST = 0.05


class ChangedInput(NamedTuple):
    column: str
    where: Label | None  # None if it changed in all rows
    distance: float  # the share of the rows that moved
    words: str


def changed_inputs(
    tried: ColumnTrials, features: Sequence[str], change: Change, suspects: Sequence[Label]
) -> list[ChangedInput]:
    """The largest change first. `suspects` are the values in which the error changed."""
    if not (sample := tried.sample):
        return []
    is_after = sample.buckets >= change.recent.start
    stretches = (change.baseline.stop - 1 - sample.buckets) // change.recent.length
    subsets: dict[Label | None, Bools] = {None: np.ones(len(is_after), dtype=bool)}
    subsets |= {label: tried.rows_of(label) for label in suspects if label.breakdown in sample.columns}
    found = []
    for name in features:
        values, best = sample.columns[name], None
        levels = [None, *sorted(set(values) - {None})]
        ranks = {level: rank for rank, level in enumerate(levels)}
        codes, is_number = np.array([ranks[value] for value in values]), isinstance(levels[-1], float)
        for where, rows in subsets.items():
            before, after = codes[rows & ~is_after], codes[rows & is_after]
            if (where and where.breakdown == name) or not len(before) or not len(after):
                continue
            distance, excess = _distance(before, after, is_number)
            is_sharper = best is None or distance > 1.3 * best.distance
            if is_sharper and excess > _SMALLEST + 1.2 * _usual(before, stretches[rows & ~is_after], is_number):
                place = f" where {where.breakdown} = {where.value}" if where else ""
                best = ChangedInput(name, where, distance, f"{name}{place} {_words(levels, before, after, distance)}")
        found += [best] if best else []
    return sorted(found, key=lambda changed: -changed.distance)


def _distance(before: Ints, after: Ints, is_number: bool) -> tuple[float, float]:
    """The largest gap between the shares below some number, or of some category; and what of it is beyond chance."""
    size = max(before.max(), after.max()) + 1
    gaps = np.bincount(after, minlength=size) / len(after) - np.bincount(before, minlength=size) / len(before)
    distance = float(np.abs(gaps.cumsum() if is_number else gaps).max())
    return distance, distance - _CHANCE * float(np.sqrt(1 / len(before) + 1 / len(after)))


def _usual(before: Ints, stretches: Ints, is_number: bool) -> float:
    """How far the baseline's own windows lie from the rest of it, as they do with the weather or the weekday."""
    numbers = np.unique(stretches)[:60]
    if len(numbers) < 2:
        return 0
    excesses = sorted(_distance(before[stretches != at], before[stretches == at], is_number)[1] for at in numbers)
    return max(excesses[-2 if len(excesses) >= 14 else -1], 0)  # the worst may be an incident


def _words(levels: Sequence[Any], before: Ints, after: Ints, distance: float) -> str:
    old, new = (np.bincount(codes, minlength=len(levels)) / len(codes) for codes in (before, after))
    is_number, top = isinstance(levels[-1], float), int((new - old).argmax())
    if is_number and new[top] - old[top] < 0.7 * distance and before.any() and after.any():
        first, second = (levels[int(np.median(codes[codes > 0]))] for codes in (before, after))
        factor = f", {second / first:.3g} times as much" if first * second > 0 else ""
        return f"has a median of {figure(second)}, against {figure(first)} before{factor}"
    value = "NULL" if not top else figure(levels[top]) if is_number else f'"{levels[top]}"'
    return f"is {value} in {new[top]:.0%} of rows, against {old[top]:.0%} before"
