"""Metrics of predicted quantiles."""

from collections.abc import Sequence
from functools import reduce
from operator import add

from sqlalchemy import case

from monitor.base.sql import ONE, ZERO, Sql, constant, divide
from monitor.metrics.definition import Metric, Pair, Term


def pinball_loss(shortfall: Sql, level: Sql) -> Sql:
    return case((shortfall >= ZERO, level), else_=level - ONE) * shortfall


def pinball(levels: Sequence[float], *, in_rows: bool) -> Metric:
    def loss(pair: Pair) -> Sql:
        each = (pinball_loss(pair.y - pair.quantiles[level], constant(level)) for level in levels)
        return pair.quantile_loss if in_rows else divide(reduce(add, each), constant(float(len(levels))))

    term = Term(
        "pinball",
        loss,
        when=lambda pair: pair.has(pair.quantile_loss) if in_rows else pair.has(*pair.quantiles.values()),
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
