"""Naive2 of the M4 competition: the last value, after taking the season out and before putting it back. Pure."""

import numpy as np

from monitor.metrics.sums import Bools, Floats, Ints

_CRITICAL = 1.645  # a test at the 90% level


def forecast(history: Floats, period: int, ahead: Ints) -> Floats:
    """The values so many steps `ahead` of the last one. `history` has a value for every step, NaN in its gaps."""
    steps, known = np.arange(len(history)), ~np.isnan(history)
    filled = np.interp(steps, steps[known], history[known])
    if filled.min() >= 0 and is_seasonal(filled, period):
        indices = seasonal_indices(filled, known, period)
        # A value in a phase that is always 0, such as sunshine at night, says nothing of the level.
        usable = np.flatnonzero(known & (indices[steps % period] > 0))
        if len(usable):
            level = history[usable[-1]] / indices[usable[-1] % period]
            return np.asarray(level * indices[(steps[-1] + ahead) % period])
    return np.full(len(ahead), history[-1])


def is_seasonal(values: Floats, period: int) -> bool:
    """Whether the autocorrelation at one season is more than those at the shorter lags explain."""
    if period < 2 or len(values) < 3 * period or values.min() == values.max():
        return False
    centred = (values - values.mean()) / np.ptp(values)
    spectrum = np.abs(np.fft.rfft(centred, 2 * len(values))) ** 2
    correlations = np.fft.irfft(spectrum)[1 : period + 1] / (centred @ centred)
    limit = _CRITICAL * np.sqrt((1 + 2 * (correlations[:-1] ** 2).sum()) / len(values))
    return bool(abs(correlations[-1]) > limit)


def seasonal_indices(values: Floats, known: Bools, period: int) -> Floats:
    """Classical multiplicative decomposition: each phase's mean ratio to the centred moving average."""
    kernel = np.ones(period) if period % 2 else np.r_[0.5, np.ones(period - 1), 0.5]
    trend = np.convolve(values, kernel / period, "valid")
    steps = np.arange(len(trend)) + period // 2
    usable = known[steps] & (trend > 0)
    phases, ratios = steps[usable] % period, values[steps[usable]] / trend[usable]
    counts = np.bincount(phases, minlength=period)
    return np.where(counts > 0, np.bincount(phases, ratios, period) / np.maximum(counts, 1), 1.0)
