"""How far a difference between two models could be chance. Pure."""

import numpy as np

from monitor.metrics import Catalog
from monitor.metrics.definition import Metric
from monitor.metrics.sums import Floats

_MOST_WAVES = 20
_UNDERSTATEMENT = 1.25  # sample autocorrelations are biased low


def influences(catalog: Catalog, metric: Metric, groups: Floats) -> Floats:
    """How much each group of pairs moves the metric: the slope of its own formula, so any metric will do."""
    nudge, total = 1e-4, catalog.layout.merge_all(groups)
    more, less = (metric(catalog.sums(total + sign * nudge * groups)) for sign in (1, -1))
    return np.nan_to_num((more - less) / (2 * nudge))


def independent_margin(influence: Floats, confidence: float) -> float:
    """Half the interval's width, where the groups are independent of each other."""
    count = len(influence)
    return student_quantile(confidence, count - 1) * float(np.sqrt(count * influence.var(ddof=1)))


def correlated_margin(influence: Floats, confidence: float) -> float:
    """The same for consecutive periods, each of which may resemble those before it.

    The variance of a sum is the power of the slowest waves in its terms (the equal-weighted cosine estimator).
    The longer the terms stay correlated, the fewer waves are slow enough, and the wider Student's t makes the interval.
    """
    count, scale = len(influence), float(np.abs(influence).max())
    if not scale or not (centred := (influence - influence.mean()) / scale).any():
        return 0.0
    length = _correlation_time(centred)
    waves = int(np.clip(count / (4 * length), min(2, count - 1), _MOST_WAVES))
    frequencies = np.pi * np.arange(1, waves + 1) / count
    power = 2 * (np.cos(np.outer(frequencies, np.arange(count) + 0.5)) @ centred) ** 2
    # Correlation lowers the power of all but the slowest wave. This undoes that, for a geometric decay.
    restored = power * (1 + (length**2 - 1) * np.sin(frequencies / 2) ** 2)
    variance = max(restored.mean(), count * centred.var(ddof=1) * length)
    return student_quantile(confidence, waves) * float(np.sqrt(variance)) * scale


def _correlation_time(centred: Floats) -> float:
    """How many periods tell as much as one independent one: 1 + 2 × the autocorrelations, while they stay above 0."""
    count = len(centred)
    correlations = np.correlate(centred, centred, "full")[count:] / (centred @ centred)
    lasting = correlations[np.logical_and.accumulate(correlations > 0)]
    return float(1 + 2 * _UNDERSTATEMENT * lasting.sum())


def student_quantile(confidence: float, freedom: int) -> float:
    """The t within ± which this share of Student's distribution lies."""
    # With t = √freedom · tan(angle), the density is a power of the cosine on a finite range.
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = np.concatenate(([0], (np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1)).cumsum()))
    return float(np.sqrt(freedom) * np.tan(np.interp(confidence * mass[-1], mass, edges)))
