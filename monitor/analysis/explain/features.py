"""Trying the features and the `--by` columns as causes. No sums are stored for them, so the source is asked."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from monitor.analysis.subject import Span
from monitor.metrics.shares import Shares
from monitor.metrics.sums import Bools, Label, Layout, Series
from monitor.source.queries.error_rows import ErrorRow
from monitor.source.queries.tried_columns import Cut, SampledRows, TriedColumns, carried_value
from monitor.source.reader import Source
from monitor.source.schema.fields import NUMBERS, TIMES, Field
from monitor.source.schema.names import NONE, OTHER, value_name

_MOST_CATEGORIES, _RANGES = 200, 10


@dataclass(frozen=True)
class ColumnTrials:
    """Holds the sums by each tried column, how its values were grouped, and a sample of the rows."""

    shares: list[Shares] = field(default_factory=list)
    cuts: dict[str, Cut] = field(default_factory=dict)
    sample: SampledRows | None = None  # with the values of the breakdowns too, as `carried_value` gives them

    def value_of(self, column: str, value: float | str | None) -> str:
        """The name of the group that this value is in."""
        if value is None:
            return NONE
        cut, name = self.cuts.get(column), value if isinstance(value, str) else _spell(value)
        if cut and cut.edges is not None:
            return _names(cut)[1 + bisect_right(cut.edges, float(value))]
        return name if cut is None or name in _names(cut) else OTHER

    def rows_of(self, label: Label) -> Bools:
        """Which rows of the sample have this value."""
        assert self.sample
        values = self.sample.columns[label.breakdown]
        own = {value for value in set(values) if self.value_of(label.breakdown, value) == label.value}
        return np.array([value in own for value in values], dtype=bool)

    def series_of(self, layout: Layout, label: Label) -> Series:
        """Of the sample, unweighted, with the sums that tell whether and when the MAE changed."""
        assert self.sample
        rows = self.rows_of(label)
        (buckets, at), errors = np.unique(self.sample.buckets[rows], return_inverse=True), self.sample.errors[rows]
        values = np.zeros((len(buckets), len(layout.names)))
        for name, power in {"n": 0, "weight": 0, "weight_squared": 0, "absolute": 1, "squared": 2}.items():
            if name in layout.index:
                values[:, layout.index[name]] = np.bincount(at, np.abs(errors) ** power, len(buckets))
        return Series(layout, buckets, values)

    def place(self, row: ErrorRow) -> ErrorRow:
        """With its group in each tried column."""
        return row._replace(parts=row.parts | {name: self.value_of(name, row.carried[name]) for name in self.cuts})


def carried_fields(source: Source, by: Sequence[str]) -> dict[str, Field]:
    """The features and the `--by` columns, which the source's settings have among their segments."""
    settings, mapping = source.settings, source.open()
    segments = dict(zip(map(str, settings.segments), mapping.breakdowns, strict=False))
    features = dict(zip(map(str, settings.predictions.features), mapping.features, strict=True))
    return features | {name: segments[name] for name in by if name in segments and name not in features}


def try_columns(
    source: Source,
    model: str,
    spans: tuple[Span, Span],
    pairs: Sequence[float],
    by: Sequence[str],
    stored: Sequence[str],
) -> ColumnTrials:
    """`stored` names the breakdowns that have sums in the store, and `pairs` is how many it has in each span."""
    settings, tried = source.settings, carried_fields(source, by)
    breakdowns = zip(settings.breakdowns, source.mapping.breakdowns, strict=True)
    fields = {name: own for name, own in breakdowns if own is not source.mapping.issued} | tried
    query = TriedColumns(source, model, *spans, fields)
    sample = query.sample(pairs)
    is_before = sample.buckets < spans[1].start
    cuts = {
        name: _cut(own, sample.columns[name], is_before.tolist())
        for name, own in tried.items()
        if name not in stored and (name in by or own.kind not in TIMES)
    }
    shares = []
    for name, sums in query.sums(cuts).items() if cuts else ():
        held = np.flatnonzero(sums[:, :, settings.catalog.layout.index["weight"]].any(axis=0))
        names = _names(cuts[name])
        shares.append(Shares(name, [names[i] for i in held], *(settings.catalog.sums(own[held]) for own in sums)))
    columns = {name: [carried_value(own, raw) for raw in sample.columns[name]] for name, own in fields.items()}
    return ColumnTrials(shares, cuts, sample._replace(columns=columns))


def _cut(column: Field, values: Sequence[Any], is_before: Sequence[bool]) -> Cut:
    """Numbers are cut at the baseline's deciles, and beyond all that it had, unless they are few."""
    counts = Counter(value for value in values if value is not None)
    if column.kind not in NUMBERS or len(counts) <= _RANGES:
        common = [value for value, _ in counts.most_common(_MOST_CATEGORIES)]
        return Cut(None, sorted(map(float, common)) if column.kind in NUMBERS else common)
    before = [value for value, wanted in zip(values, is_before, strict=True) if wanted and value is not None]
    edges = np.quantile(np.array(before or list(counts.elements()), dtype=np.float64), np.linspace(0, 1, _RANGES + 1))
    edges[[0, -1]] += np.array([-0.1, 0.1]) * (np.ptp(edges[1:-1]) or abs(edges[0]) or 1)
    digits = 1 - int(np.floor(np.log10(np.median(np.diff(np.unique(edges))))))
    return Cut(sorted({round(edge, digits) + 0.0 for edge in edges.tolist()}))


def _names(cut: Cut) -> list[str]:
    if cut.edges is None:
        return [NONE, *(_spell(own) if isinstance(own, float) else value_name(own) for own in cut.categories), OTHER]
    edges = list(map(_spell, cut.edges))
    return [NONE, f"below {edges[0]}", *(f"{low} to {high}" for low, high in pairwise(edges)), f"{edges[-1]} or more"]


def _spell(number: float) -> str:
    return f"{number:.15g}"
