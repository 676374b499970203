"""Percentiles of the absolute error. They come from histograms, and stand in further columns after a window's sums."""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np

from monitor.metrics.definition import Metric
from monitor.metrics.sums import Floats, Sums


def metrics(percents: Sequence[float]) -> list[Metric]:
    """99.9 is `p99_9`."""
    return [
        Metric(f"p{percent:g}".replace(".", "_"), f"Percentile {percent:g} of the absolute error", partial(_column, i))
        for i, percent in enumerate(percents)
    ]


def is_percentile(key: str) -> bool:
    return bool(re.fullmatch(r"p\d+(_\d+)?", key))


def _column(position: int, sums: Sums) -> Floats:
    """NaN for plain sums, as those of a breakdown's value are."""
    at = len(sums.layout.names) + position
    return sums.values[..., at] if at < sums.values.shape[-1] else np.full(sums.values.shape[:-1], np.nan)
