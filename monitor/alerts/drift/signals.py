"""What `drift` reads from each bucket: the size of the error, and how large and how hard the target was."""

from dataclasses import dataclass

import numpy as np

from monitor.alerts.drift.timescales import Timescales
from monitor.metrics.sums import Floats, Series, Sums

# The rows of `signals`: the MAE, its part that the bucket before did not foretell, the size of the predictions and of
# the actuals, and three naive forecasts' errors. The first two are tested; those from SIZE on explain the second.
ERROR, FRESH, PREDICTED, SIZE = range(4)
ROWS = 7
_TERMS = ("absolute", "signed", "squared", "actual", "actual_size", "actual_squared")


@dataclass(frozen=True)
class Buckets:
    """Means for every bucket from `start` on, gaps included. They are NaN where `pairs` is 0."""

    start: int
    pairs: Floats  # unevenly weighted ones count as fewer
    worst: Floats  # the largest error
    absolute: Floats
    signed: Floats
    squared: Floats
    actual: Floats
    size: Floats
    actual_squared: Floats

    @classmethod
    def of(cls, series: Series, start: int, stop: int) -> "Buckets":
        own = series.between(start, stop)
        sums, index = Sums(own.layout, own.values), own.layout.index
        means = own.values[:, [index[name] for name in _TERMS]].T / sums["weight"]
        usable = np.isfinite(means[2])
        table = np.full((8, stop - start), np.nan)
        table[:, own.buckets - start] = np.where(
            usable, np.vstack((sums.effective_pairs, sums["worst"], means)), np.nan
        )
        return cls(start, np.fmax(table[0], 0), *table[1:])


def signals(buckets: Buckets, scales: Timescales, cap: float | Floats, carry: float) -> tuple[Floats, Floats]:
    """A row for each signal, NaN where it is unknown; and the mean squared error, as capped as the first row."""
    absolute, signed, squared = capped(
        buckets.pairs, buckets.worst, buckets.absolute, buckets.signed, buckets.squared, cap
    )
    before = earlier(signed, 1)
    new = signed - carry * np.where(np.isnan(before), 0, before)
    # Only the bucket's mean error can be foretold, not how its pairs scatter around that.
    share = np.sqrt((np.maximum(squared - signed**2, 0) + new**2) / squared)
    fresh = np.where(squared > 0, absolute * share, np.abs(new))
    # The errors of three naive forecasts: the last bucket, alone or with the step of a day or a week ago.
    step = buckets.actual - earlier(buckets.actual, 1)
    naive = np.array((step, step - earlier(step, scales.day), step - earlier(step, max(scales.week, 2))))
    scatter = np.maximum(buckets.actual_squared * (1 - 1e-12) - buckets.actual**2, 0)
    predicted = np.abs(buckets.actual + buckets.signed)
    return np.vstack((absolute, fresh, predicted, buckets.size, np.sqrt(naive**2 + scatter))), squared


def capped(
    pairs: Floats, worst: Floats, absolute: Floats, signed: Floats, squared: Floats, cap: float | Floats
) -> tuple[Floats, Floats, Floats]:
    """The three means, with up to two outliers cut to `cap`."""
    largest = np.maximum(worst, 1e-150)
    kept = np.minimum(cap, largest)
    # The squares tell what share of the weight has errors about as large as the largest.
    share = np.minimum(squared / largest**2, 2 / pairs)
    cut = share * (largest - kept)
    return (
        np.maximum(absolute - cut, share * kept),
        np.copysign(np.maximum(np.abs(signed) - cut, np.where(pairs > 1, 0, kept * share)), signed),
        np.maximum(squared - cut * (largest + kept), share * kept**2),
    )


def cap_by_bucket(cap: float, buckets: Buckets, length: int) -> Floats:
    """Large errors that keep coming are no outliers: none is cut where most of the last `length` buckets had one."""
    counts = np.array((buckets.worst > cap, buckets.pairs > 0), dtype=float).cumsum(axis=1)
    counts[:, length:] -= counts[:, :-length].copy()
    return np.where(counts[0] > np.maximum(counts[1] / 2, 3), np.inf, cap)


def earlier(values: Floats, by: int) -> Floats:
    moved = np.full(values.size, np.nan)
    moved[by:] = values[:-by]
    return moved
