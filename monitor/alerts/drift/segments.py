"""The test of each value of a breakdown: its error against its own past and against the other values.

It works on the sums of whole days and of the day so far, since every bucket of every value would not fit in memory.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from monitor.alerts.drift.evidence import Evidence, Figures, Strictness, rise_of
from monitor.alerts.drift.reference import quantile
from monitor.alerts.drift.signals import capped
from monitor.alerts.drift.timescales import Timescales
from monitor.metrics.sums import Floats, Ints, Sums

STRICTNESS = Strictness(4.4, 0.8, 2.8, 5.0, 0.4)  # before it is raised for the number of values
WANDER = 0.1  # added to the measured wander, since a healthy value can differ from the others for weeks
FEWEST_DAYS, FEWEST_PAIRS = 5, 20  # of a value's reference
PRIOR_PAIRS = 30  # a value's sampling noise is mixed with so many pairs' worth of all values'

# The rows of a table: the pairs by weight and by count, the largest error, and means.
_PAIRS, _N, _WORST, _ABSOLUTE, _SQUARED, _SIZE, _PREDICTED = range(7)
# The rows of a reference.
_LEVEL, _USUAL_SIZE, _USUAL_PREDICTED, _CAP, _SAMPLING, _WANDER, _LEARNT_PAIRS, _LEARNT_DAYS = range(8)


def table_of(sums: Sums) -> Floats:
    """What the test needs of these sums, along a new first axis; 0 where there are no pairs."""
    means = np.array([sums[name] for name in ("absolute", "squared", "actual_size", "actual", "signed")])
    means /= sums["weight"]
    table = np.array((sums.effective_pairs, sums["n"], sums["worst"], *means[:3], np.abs(means[3] + means[4])))
    return np.where(np.isfinite(means[1]), table, 0)


@dataclass(frozen=True)
class BreakdownBaseline:
    """One breakdown before a day: each value's reference, and its sums over the whole days of each window."""

    breakdown: str
    values: list[str]
    reference: Floats
    days: Ints  # by window
    totals: Floats  # by term, value and window

    @classmethod
    def of(
        cls, breakdown: str, values: list[str], table: Floats, scales: Timescales, frozen: Mapping[str, list[float]]
    ) -> "BreakdownBaseline":
        """`table` is by day and value, and ends with yesterday. `frozen` has the references of values that fire."""
        age = table.shape[1] - int(table[_PAIRS].any(axis=1).argmax())
        reference = _fit(table[:, -age : table.shape[1] - min(scales.windows[-1] // scales.day, age // 4)])
        for value in frozen.keys() & values:
            reference[:, values.index(value)] = frozen[value]
        days = np.unique(np.array((0, *scales.windows)) // scales.day)
        backwards = _terms(table[:, : -days[-1] - 1 : -1], reference).cumsum(axis=1)
        totals = np.concatenate((np.zeros_like(backwards[:, :1]), backwards), axis=1)[:, days].transpose(0, 2, 1)
        known = np.flatnonzero(reference[_LEARNT_PAIRS])
        return cls(breakdown, [values[i] for i in known], reference[:, known], days, totals[:, known])


def value_evidence(
    baseline: BreakdownBaseline, part: Floats, scales: Timescales, ends: Ints, breakdowns: int
) -> Evidence:
    """`part` is the table of the day so far, by end and value."""
    sums = baseline.totals[:, None] + _terms(part, baseline.reference)[..., None]
    pairs, n, absolute, error, size, predicted = sums
    reference = baseline.reference[..., None]
    others = pairs.sum(axis=1, keepdims=True) - pairs
    # A larger target excuses a larger error, as for the whole model, but not growth that could be chance.
    growth = np.maximum(np.minimum(size, predicted) / pairs, 1) / (1 + 2.5 / np.sqrt(pairs))
    excuse = np.fmax((error.sum(axis=1, keepdims=True) - error) / others, growth)
    ratio = np.where(others > 0.5, error / pairs / excuse, np.nan)

    lengths = baseline.days * scales.day + ends[:, None] % scales.day
    sampling = reference[_SAMPLING] * (1 / pairs + 1 / others + 1 / reference[_LEARNT_PAIRS])
    margin = STRICTNESS.margin(
        lengths[:, None] / scales.day,
        pairs / np.maximum(reference[_SAMPLING], 1),
        sampling,
        reference[_WANDER],
        reference[_LEARNT_DAYS],
    )
    # All values together get one test's chance of a false alarm, shared out by their pairs.
    share = reference[_LEARNT_PAIRS] / reference[_LEARNT_PAIRS].sum() / breakdowns
    margin *= np.sqrt(1 - 2 * np.log(share) / STRICTNESS.sampling**2)

    def figures(end: int, value: int, window: int) -> Figures:
        at = end, value, window
        return n[at], absolute[at] / pairs[at], baseline.reference[_LEVEL, value]

    def frozen(value: int) -> list[float]:
        return list(baseline.reference[:, value].tolist())

    calm = int(baseline.days.searchsorted(scales.calm // scales.day))
    return Evidence(
        baseline.breakdown,
        baseline.values,
        lengths,
        calm,
        pairs,
        ratio[None],
        excuse[None],
        margin[None],
        figures,
        frozen,
    )


def _capped_means(table: Floats, cap: Floats) -> tuple[Floats, Floats]:
    absolute, _, squared = capped(
        table[_PAIRS], table[_WORST], table[_ABSOLUTE], table[_ABSOLUTE], table[_SQUARED], cap
    )
    return np.fmax(absolute, 0), np.fmax(squared, 0)


def _terms(table: Floats, reference: Floats) -> Floats:
    """What adds up over days. The last three are relative to the value's usual level."""
    means = np.array((_capped_means(table, reference[_CAP])[0], table[_SIZE], table[_PREDICTED]))
    relative = np.fmin(means / reference[:_CAP, None], 1e6)
    return np.array((table[_PAIRS], table[_N], table[_PAIRS] * table[_ABSOLUTE], *(table[_PAIRS] * relative)))


def _fit(table: Floats) -> Floats:
    """A reference for each value, from the days of `table`. It is all 0 for a value with too little past."""
    pairs = table[_PAIRS]
    total, days = pairs.sum(axis=0), np.count_nonzero(pairs, axis=0)

    def mean(rows: Floats) -> Floats:
        means: Floats = np.fmax((pairs * rows).sum(axis=-2) / total, 1e-150)
        return means

    ranked = np.sort(table[_WORST], axis=0)
    cap = 3 * ranked[-1 - days // 10, np.arange(days.size)]
    absolute, squared = _capped_means(table, cap)
    size, predicted = mean(table[_SIZE:])
    level = np.maximum(mean(absolute), 1e-12 * size)
    sampling = np.maximum(mean(squared / level**2) - 1, 1e-6)
    sampling = (sampling * total + PRIOR_PAIRS * (sampling @ total) / total.sum()) / (total + PRIOR_PAIRS)

    # A value that hardly ever errs has shown too little of its errors.
    is_known = (days >= FEWEST_DAYS) & (total >= FEWEST_PAIRS * np.maximum(sampling, 1)) & (cap > 0)
    own = pairs * absolute / level

    # Wander is measured from one day to the next, so that a lasting step does not count as noise.
    rise, chance = _against_others(pairs, own)
    weight = np.nan_to_num(1 / (chance[1:] + chance[:-1]))
    seen, steps = np.nansum(weight * np.diff(rise, axis=0) ** 2, axis=0), np.count_nonzero(weight, axis=0)
    wander = np.fmax((seen - sampling * (steps + np.sqrt(3 * steps))) / (2 * weight.sum(axis=0)), 0) + WANDER**2

    # That overlooks errors which last for days. The typical value's weeks show how much noise they add.
    rise, chance = _against_others(*(np.add.reduceat(rows, np.arange(0, len(pairs), 7)) for rows in (pairs, own)))
    squares = np.nan_to_num(rise**2 / (sampling * chance + wander * 7 ** (-2 * STRICTNESS.decay)))
    excess = (squares.sum(axis=0) / np.maximum(np.count_nonzero(squares, axis=0) - 1, 1))[is_known]
    # The power is above 1 because a reference of a few weeks shows only part of such slow swings.
    more = max(quantile(excess, 0.5), 1) ** 1.5 if excess.size else 1
    return np.where(is_known, (level, size, predicted, cap, sampling * more, wander * more, total, days), 0)


def _against_others(pairs: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """By period and value: the rise over the other values, and its variance if that of one pair is 1."""
    others, their_errors = (rows.sum(axis=1, keepdims=True) - rows for rows in (pairs, errors))
    return rise_of(errors / pairs / np.maximum(their_errors / others, 0.1)), 1 / pairs + 1 / others


def by_value(values: list[str], found: list[str], table: Floats) -> Floats:
    """A table whose last axis is `found`, for `values` instead."""
    if values == found:
        return table
    column = {value: i for i, value in enumerate(found)}
    padded = np.concatenate((table, np.zeros((*table.shape[:-1], 1))), axis=-1)
    return padded[..., [column.get(value, -1) for value in values]]
