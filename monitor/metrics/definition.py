"""What a metric is made of: terms that the source adds up, and a formula over those sums."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from sqlalchemy import and_

from monitor.base.sql import Sql
from monitor.metrics.sums import Floats, Sums


@dataclass(frozen=True)
class Pair:
    """One pair in SQL. `y` is NULL unless the pair is scored; the rest may be NULL at any time."""

    y: Sql
    p: Sql
    e: Sql  # p − y
    quantiles: Mapping[float, Sql]
    earlier: Sql  # the actual one season before
    scale: Sql  # the series' mean seasonal change before `scale_until`
    benchmark: Sql  # what the benchmark model predicted
    quantile_loss: Sql  # with a row for each quantile, their mean pinball loss

    def has(self, *others: Sql) -> Sql:
        """Whether the pair is scored and these are known too."""
        return and_(*(value.is_not(None) for value in (self.y, *others)))


@dataclass(frozen=True)
class Term:
    """A value per pair, summed with the pair's weight.

    With `when`, only the pairs that meet it count, and `<name>_n` and `<name>_weight` tally them. It must fail
    where `y` is NULL.
    """

    name: str
    value: Callable[[Pair], Sql]
    when: Callable[[Pair], Sql] | None = None
    reason: str | None = None  # under which the pairs that fail `when` are reported
    tally: bool = True
    largest: bool = False  # keep the maximum, unweighted, in place of the sum
    looks_back: bool = False  # depends on actuals older than the pair
    signed_by: str | None = None  # for a sum that can cancel to 0: the term that gives its rounding error

    @property
    def columns(self) -> tuple[str, ...]:
        tallies = (f"{self.name}_n", f"{self.name}_weight") if self.when and self.tally else ()
        return (self.name, *tallies)


def absolute_error_noise(sums: Sums) -> Floats:
    """The relative variance of one pair's absolute error."""
    return np.fmax(sums["squared"] / sums["absolute"] * sums["weight"] / sums["absolute"] - 1, 0)


@dataclass(frozen=True)
class Metric:
    key: str
    help: str
    formula: Callable[[Sums], Floats]
    terms: tuple[Term, ...] = ()
    is_ratio: bool = False
    has_segment_gauge: bool = False
    adds_up: bool = False  # grows with the window's length
    interval: str = ""
    # One pair's relative variance, for `rises` rules; None where a relative rise means nothing.
    noise: Callable[[Sums], Floats] | None = absolute_error_noise

    @property
    def name(self) -> str:
        return f"{self.key}_{self.interval}" if self.interval else self.key

    def __call__(self, sums: Sums) -> Floats:
        """The metric, with NaN wherever it is undefined."""
        with np.errstate(all="ignore"):
            values = self.formula(sums)
        return np.where(np.isfinite(values), values, np.nan)
