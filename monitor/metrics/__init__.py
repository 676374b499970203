"""The metrics that a source can have, and the sums that they need."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from monitor.metrics import early, percentiles, point, quantile, scaled
from monitor.metrics.definition import Metric, Term
from monitor.metrics.sums import Floats, Layout, Sums

# Tallies that every source keeps beside its metrics' terms.
TALLIES = (
    "predictions",
    "joined",  # predictions whose actual has a row, be its value NULL
    "answered",  # predictions whose actual has a value
    "conflict",
    "negative_weight",
    "n",
    "weight",
)


@dataclass(frozen=True)
class Catalog:
    metrics: tuple[Metric, ...]
    weighted: bool
    fills_actuals: bool
    adds_lines: bool = False

    @classmethod
    def of(
        cls,
        *,
        levels: Sequence[float] = (),
        levels_in_rows: bool = False,
        adds_lines: bool = False,
        season: bool = False,
        per_series_scale: bool = False,
        benchmark: bool = False,
        matched: bool = True,
        weighted: bool = False,
        fills_actuals: bool = False,
        percents: Sequence[float] = (),
    ) -> Self:
        metrics = list(point.METRICS)
        if season:
            mase = scaled.MASE_PER_SERIES if per_series_scale else scaled.MASE
            metrics += [mase, scaled.owa(mase)] if benchmark else [mase]
        if benchmark:
            metrics.append(scaled.rmae(has_owa=season, per_series=per_series_scale))
        if levels:
            metrics += [quantile.pinball(levels, in_rows=levels_in_rows), *quantile.coverages(levels)]
        metrics += percentiles.metrics(percents)
        if matched:
            metrics.append(point.MATCHED)
        return cls(tuple(metrics), weighted, fills_actuals, adds_lines)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return tuple({term.name: term for metric in self.metrics for term in metric.terms}.values())

    @cached_property
    def layout(self) -> Layout:
        looks_back = [column for term in self.terms if term.looks_back for column in term.columns]
        # How many pairs found the older actuals that they need: it shows when the source has purged those.
        reached_back = ["reached_back"] if looks_back else []
        names = [*TALLIES, *(["weight_squared"] if self.weighted else []), *reached_back, *early.SUMS]
        names += ["lines"] if self.adds_lines else []  # the actuals' rows that were added up
        return Layout(
            (*names, *(column for term in self.terms for column in term.columns)),
            largest=frozenset(term.name for term in self.terms if term.largest),
            looks_back=frozenset(looks_back + reached_back),
            signed_by={term.name: term.signed_by for term in self.terms if term.signed_by}
            | {"prediction_sum": "prediction_size"},
            row_counts=("joined", "answered") if self.fills_actuals else ("joined",),
        )

    def sums(self, values: Floats) -> Sums:
        return Sums(self.layout, values)

    def named(self, name: str) -> Metric:
        return next(metric for metric in self.metrics if metric.name == name)

    def excluded(self, sums: Sums) -> dict[str, Floats]:
        """Pairs left out, by reason: the first three of every metric, the rest of one."""
        return {
            "not_finite": sums["answered"] - sums["n"] - sums["conflict"] - sums["negative_weight"],
            "conflict": sums["conflict"],
            "negative_weight": sums["negative_weight"],
        } | {term.reason: sums["n"] - sums[f"{term.name}_n"] for term in self.terms if term.reason}


KEYS = tuple(metric.key for metric in Catalog.of(levels=(0.1, 0.9), season=True, benchmark=True).metrics)
