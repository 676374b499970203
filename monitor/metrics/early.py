"""Metrics of the predictions alone. They need no actuals, so their windows end with the newest predictions."""

import numpy as np

from monitor.metrics.definition import Metric
from monitor.metrics.sums import Floats, Ints, Layout, Series, Sums

SUMS = ("prediction_count", "prediction_sum", "prediction_size")  # of the finite ones, unweighted


def _mean(sums: Sums) -> Floats:
    return sums["prediction_sum"] / sums["prediction_count"]


def _noise(sums: Sums) -> Floats:
    """That of a count. For the mean, it stands in for a spread as large as the mean itself."""
    return np.ones_like(sums["predictions"])


METRICS = (
    Metric("predictions", "The number of predictions", lambda sums: sums["predictions"], adds_up=True, noise=_noise),
    Metric("prediction_mean", "The mean prediction", _mean, noise=_noise),
)
KEYS = tuple(metric.key for metric in METRICS)
_NEEDED = Layout(("predictions", "prediction_count", "prediction_sum"))


def window_sums(series: Series, starts: Ints, stop: int) -> Sums:
    """What these metrics need, over the series' rows from each start to `stop`."""
    first = int(starts.min())
    backwards = series.values[first:stop][::-1, [series.layout.index[name] for name in _NEEDED.names]]
    return Sums(_NEEDED, backwards.cumsum(axis=0)[stop - 1 - starts])
