"""A model's usual delay, from the ages at which its actuals came on the last days."""

from collections.abc import Sequence
from statistics import median_low
from typing import TypedDict

import numpy as np

from monitor.base.times import DAY
from monitor.config import SourceSettings
from monitor.metrics.sums import Floats, Series
from monitor.windows import NEARLY_ALL, actuals_in
from monitor.windows.arrivals import AGE, BIAS, COUNT, DELAY, GROWTH, SIZE, by_age

_GROWN = 0.01  # a bucket's actuals are final once they usually grow by less than this share
FEWEST_TO_COMPARE = 100


class Delay(TypedDict):
    """As JSON. Ages are seconds since a bucket's end."""

    ages: list[float]
    shares: list[float]  # of the actuals that usually have come by each age
    seconds: float  # the typical time from a prediction to its actual
    wait: float  # the age from which a bucket can end a window that is nearly complete
    growing: float | None  # until what age actuals that have come usually still grow
    is_alike: bool  # whether late pairs err like early ones


def age_at(delay: Delay, share: float) -> float:
    """By which this share of the actuals has usually come."""
    return next(age for age, come in zip(delay["ages"], delay["shares"], strict=True) if come >= share)


def usual_delay(settings: SourceSettings, days: Sequence[Floats], watched: float) -> Delay | None:
    """`days` are histograms, over `watched` seconds. One alone may be a bulk load, so it takes two."""
    bucket = settings.bucket.seconds
    growing = [_growing_until(settings, day) for day in days] if settings.time_in_key is not None else [0]
    if len(days := [day for day in days if day[:, COUNT].any()]) < 2:
        return None
    # An outage or a bulk load is a day far slower than most. A handful of actuals can be that by chance.
    counts = np.array([day[:, COUNT].sum() for day in days])
    ages = np.maximum([day[:, AGE] @ day[:, COUNT] for day in days] / counts, 0)
    limit = 2 * median_low(ages) + bucket
    is_odd = (ages > limit) & ((counts >= 20) | (ages == ages.max()))
    if len(days) == 2 and days[1][-1, AGE] < watched:  # the first may be quick only because the model had just begun
        is_odd[1] = False
    rows = by_age(settings.grid, np.concatenate([day for day, odd in zip(days, is_odd, strict=True) if not odd]))
    rows = rows[rows[:, COUNT] > 0]
    shares = rows[:, COUNT].cumsum() / rows[:, COUNT].sum()
    delays = rows[:, DELAY] / rows[:, COUNT]
    # Around the median, a mean: it is finer than a bucket.
    middle = np.abs(rows[:, AGE] - rows[shares.searchsorted(0.5), AGE]) <= bucket
    return Delay(
        ages=rows[:, AGE].tolist(),
        shares=shares.round(5).tolist(),
        seconds=max(round(float(np.average(delays[middle], weights=rows[middle, COUNT])), 1), 0),
        wait=_wait(settings, rows[:, AGE], shares),
        growing=median_low(growing) or None,
        is_alike=_is_alike(rows, shares),
    )


def usual_share(series: Series) -> tuple[float, float]:
    """Actuals per prediction in buckets that have all theirs, and the number of actuals behind that figure.

    It is the upper quartile over stretches of time, so that weeks with a broken join do not lower it.
    """
    come = actuals_in(series)
    if not len(held := np.flatnonzero(come)):
        return 0, 0
    come, predictions = come[held[0] : held[-1] + 1], series["predictions"][held[0] : held[-1] + 1]
    stretches = int(np.clip(min(come.sum() // 400, len(come) // 24), 1, 60))
    starts = np.arange(stretches) * len(come) // stretches
    shares = np.sort(np.add.reduceat(come, starts) / np.add.reduceat(predictions, starts))
    return float(shares[(3 * stretches - 1) // 4]), float(come.sum() / stretches)


def error_tolerance(pairs: Floats) -> Floats:
    """By what share of the MAE the mean error of so many pairs may differ from the others', and still be alike."""
    return np.asarray(0.15 + 3 / np.sqrt(pairs))


def _wait(settings: SourceSettings, ages: Floats, shares: Floats) -> float:
    """As `Delay.wait`, but no longer than 95% of the actuals take plus the shortest window."""
    bucket, size = settings.bucket.seconds, settings.shortest
    limit = ages[shares.searchsorted(0.95)] + size * bucket
    if settings.actuals_grow:  # each row that is still to come makes a pair wrong, not just absent
        return float(min(ages[-1], limit))
    window = ages[:, None] + bucket * np.unique(np.linspace(0, size - 1, 24).round())
    is_complete = shares[ages.searchsorted(window, side="right") - 1].mean(axis=1) >= NEARLY_ALL
    return float(min(ages[is_complete.argmax()], limit))


def _is_alike(rows: Floats, shares: Floats) -> bool:
    if rows[:, COUNT].sum() < FEWEST_TO_COMPARE:
        return False
    groups = np.add.reduceat(rows, np.unique(shares.searchsorted([0, 0.25, 0.75, 0.95], side="right")))
    pairs = groups[:, [COUNT]]
    return bool((np.abs(groups[:, [SIZE, BIAS]]) <= pairs * error_tolerance(pairs)).all())


def _growing_until(settings: SourceSettings, day: Floats) -> float:
    later = day[::-1, GROWTH].cumsum()[::-1] / settings.grid.covering(DAY)
    return float(day[later > _GROWN, AGE].max(initial=0))
