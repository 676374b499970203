"""When actuals came, at what age, and with what error: seen by comparing sums, or read from `arrived` times."""

from typing import NamedTuple, Self

import numpy as np

from monitor.base.grid import Grid
from monitor.config import SourceSettings
from monitor.metrics.sums import Bools, Floats, Ints, Series
from monitor.windows import actuals_in

_NEIGHBOURS = 15  # pairs on either side of a bucket, whose error is the yardstick for those that arrive in it
_CLASSES = 12  # makes an age class 8% wide, and a twelfth of a bucket around 0

# The columns of a histogram, which has a row for each class of age. Ages are seconds since the bucket's end.
# SIZE and BIAS add up by how many MAEs the absolute and the signed errors exceed those around their bucket.
AGE, COUNT, SIZE, BIAS, DELAY, GROWTH = range(6)


class Arrivals(NamedTuple):
    """Groups of actuals, each of one bucket."""

    at: Floats  # when they had come
    bucket: Ints
    actuals: Floats
    absolute: Floats  # sums of their errors
    signed: Floats
    delay: Floats  # the mean time since their predictions
    growth: Floats  # by what share the bucket's actuals grew in value, though none was added

    @classmethod
    def join(cls, parts: "list[Arrivals]") -> Self:
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def where(self, chosen: Bools) -> "Arrivals":
        return Arrivals._make(column[chosen] for column in self)


class ActualsSoFar(NamedTuple):
    """A copy of what `arrivals_since` needs of a model's sums."""

    buckets: Ints
    values: Floats  # rows: the actuals, their absolute and signed errors, and their size

    @classmethod
    def of(cls, series: Series) -> Self:
        columns = actuals_in(series), series["absolute"], series["signed"], series["actual_size"]
        return cls(series.buckets, np.array(columns))


def bucket_ends(grid: Grid, buckets: Ints) -> Floats:
    if grid.follows_calendar:
        return np.array([grid.start(bucket + 1) for bucket in buckets.tolist()], dtype=float)
    return (buckets + 1.0) * grid.size.seconds


def arrivals_since(
    settings: SourceSettings, before: ActualsSoFar, series: Series, then: float, now: float
) -> Arrivals | None:
    """What has come between two cycles."""
    grid = settings.grid
    if len(before.buckets) and len(series.buckets) and series.buckets[0] < before.buckets[0]:
        series = series.between(int(before.buckets[0]), grid.last)  # older ones may just not have been in memory
    buckets, values = ActualsSoFar.of(series)
    old = before.values
    if not np.array_equal(buckets, before.buckets):
        old = np.zeros_like(values)
        _, here, there = np.intersect1d(buckets, before.buckets, assume_unique=True, return_indices=True)
        old[:, here] = before.values[:, there]
    has_grown = (values[0] == old[0]) & (values[3] != old[3]) & (old[3] > 0)
    rows = np.flatnonzero((values[0] > old[0]) | has_grown)
    if not len(rows):
        return None
    (actuals, absolute, signed, size), buckets = values[:, rows] - old[:, rows], buckets[rows]
    growth = np.divide(size, values[3, rows] + np.maximum(-size, 0), np.zeros(len(rows)), where=actuals == 0)
    # A period's time is its start. Other predictions are spread over their bucket.
    made = bucket_ends(grid, buckets - 1) + (settings.time_in_key is None) * grid.size.seconds / 2
    delay = (then + now) / 2 - made
    is_new = actuals > 0
    return Arrivals(np.full(len(rows), now), buckets, actuals, absolute * is_new, signed * is_new, delay, growth)


def histogram(grid: Grid, arrivals: Arrivals, series: Series) -> Floats:
    """A row for each group. Its errors are relative, or a model that got worse would pass for unlike late pairs."""
    pairs, absolute, signed = (np.concatenate(([0], series[name].cumsum())) for name in ("n", "absolute", "signed"))
    row = series.buckets.searchsorted(arrivals.bucket).clip(max=len(series.buckets) - 1)
    low = (pairs.searchsorted(pairs[row] - _NEIGHBOURS, side="right") - 1).clip(0)
    high = pairs.searchsorted(pairs[row + 1] + _NEIGHBOURS).clip(row + 1, len(pairs) - 1)
    with np.errstate(all="ignore"):
        mae, bias = ((sums[high] - sums[low]) / (pairs[high] - pairs[low]) for sums in (absolute, signed))
        excess = (arrivals.absolute - arrivals.actuals * mae) / mae, (arrivals.signed - arrivals.actuals * bias) / mae
    ages = arrivals.at - bucket_ends(grid, arrivals.bucket)
    columns = ages, arrivals.actuals, *excess, arrivals.actuals * arrivals.delay, arrivals.growth
    return np.nan_to_num(np.column_stack(columns), posinf=0, neginf=0)


def by_age(grid: Grid, rows: Floats) -> Floats:
    """One row for each class, youngest first, with the greatest age in it."""
    if not len(rows):
        return rows
    rows = rows[rows[:, AGE].argsort(kind="stable")]
    classes = np.ceil(np.arcsinh(rows[:, AGE] / grid.size.seconds) * _CLASSES)
    starts = np.flatnonzero(np.concatenate(([True], classes[1:] != classes[:-1])))
    merged: Floats = np.add.reduceat(rows, starts)
    merged[:, AGE] = np.maximum.reduceat(rows[:, AGE], starts)
    return merged
