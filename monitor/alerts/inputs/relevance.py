"""Which features matter, told from the histograms alone."""

import numpy as np

from monitor.histograms.table import Places
from monitor.metrics.sums import Bools, Floats

_RIDGE = 10  # in rows
_MATTERS = 0.1  # of the prediction's standard deviation
_MOST_PLACES = 600  # past this, the fit would cost too much and have too few steps to go on


def only_rises(places: Places, days: Floats) -> Bools:
    """By column, whether no day has a value below one of the day before, as with a constant, an id or a date."""
    place = np.where((days > 0) & places.is_value, np.arange(days.shape[1]), np.nan)
    lowest, highest = (extreme.reduceat(place, places.starts, axis=1) for extreme in (np.fmin, np.fmax))
    return np.asarray(~(lowest[1:] < np.fmax.accumulate(highest)[:-1]).any(axis=0))


def matters(places: Places, steps: Floats) -> Bools:
    """By column, whether the prediction follows it. Where that cannot be told, it matters.

    A ridge regression imitates the model: each step's mean prediction, from the shares of its features' bins.
    """
    is_predicted, is_feature = (places.column == 0) & places.is_value, places.column > 0
    steps = steps[steps[:, is_predicted].any(axis=1)]
    if not is_feature.sum() < min(len(steps), _MOST_PLACES):
        return np.ones(len(places.starts), dtype=bool)
    predicted, levels = steps[:, is_predicted], places.bin[is_predicted]
    rows, totals = predicted.sum(axis=1), steps.sum(axis=0)
    levels = levels - np.average(levels, weights=totals[is_predicted])
    usual = totals * is_feature / rows.sum()
    x, y = (steps * is_feature - rows[:, None] * usual) / np.sqrt(rows)[:, None], predicted @ levels / np.sqrt(rows)
    slopes = np.linalg.solve(x.T @ x + _RIDGE * np.eye(x.shape[1]), x.T @ y)
    mean, square = (np.add.reduceat(usual * slopes**power, places.starts) for power in (1, 2))
    is_large: Bools = square - mean**2 >= _MATTERS**2 * np.average(levels**2, weights=totals[is_predicted])
    # If the prediction seems to follow no feature, the fit has failed, and all count.
    return is_large if is_large.any() else ~is_large
