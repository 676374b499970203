"""Metrics of predicted quantiles."""

from collections.abc import Sequence
from functools import reduce
from operator import add

from sqlalchemy import case

from monitor.base.sql import ONE, ZERO, Sql, constant, divide
from monitor.metrics.definition import Metric, Pair, Term


def pinball(levels: Sequence[float]) -> Metric:
    def loss(pair: Pair, level: float) -> Sql:
        shortfall = pair.y - pair.quantiles[level]
        return case((shortfall >= ZERO, constant(level)), else_=constant(level - 1)) * shortfall

    term = Term(
        "pinball",
        lambda pair: divide(reduce(add, (loss(pair, level) for level in levels)), constant(float(len(levels)))),
        when=lambda pair: pair.has(*pair.quantiles.values()),
        reason="no_quantile",
    )
    return Metric("pinball", "Mean pinball loss over the quantiles", lambda s: s.mean("pinball"), (term,))


def coverages(levels: Sequence[float]) -> list[Metric]:
    """One metric for each pair of levels that lie symmetrically around the median, narrowest first."""
    return [
        _coverage(low, high) for high in sorted(levels) for low in levels if low < high and abs(low + high - 1) < 1e-9
    ]


def _coverage(low: float, high: float) -> Metric:
    interval = f"{high - low:.9g}"
    term = Term(
        f"inside_{interval}",
        lambda pair: case((pair.y.between(pair.quantiles[low], pair.quantiles[high]), ONE), else_=ZERO),
        when=lambda pair: pair.has(pair.quantiles[low], pair.quantiles[high]),
    )
    return Metric(
        "interval_coverage",
        "Share of actuals inside the predicted interval",
        lambda s: s.mean(term.name),
        (term,),
        is_ratio=True,
        interval=interval,
        noise=None,
    )
