"""One model's pairs before and after a change, by columns for which no sums are stored."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import and_, case, func, literal, or_, select
from sqlalchemy.types import NullType

from monitor.base.sql import ONE, ZERO, Sql, constant
from monitor.metrics.sums import Floats, Ints
from monitor.source.pairing import totals
from monitor.source.pairing.pairs import Pairs
from monitor.source.queries.selection import Selection
from monitor.source.reader import Source
from monitor.source.schema.fields import NUMBERS, Field
from monitor.source.schema.names import value_name

_SAMPLE_ROWS = 20_000, 5000  # of the baseline, and of the window
Buckets = tuple[int, int]


class Cut(NamedTuple):
    """A column's groups: 0 is NULL; then one for each category and one for the rest, or the ranges between `edges`."""

    edges: Sequence[float] | None
    categories: Sequence[Any] = ()  # as the driver gave them


class SampledRows(NamedTuple):
    buckets: Ints
    errors: Floats
    columns: dict[str, list[Any]]  # floats in a column of numbers; None is NULL


def carried_value(field: Field, raw: Any) -> float | str | None:
    return None if raw is None else float(raw) if field.kind in NUMBERS else value_name(raw)


class TriedColumns:
    """Holds the statement for the pairs of both spans, which carry these columns."""

    def __init__(
        self, source: Source, model: str, before: Buckets, after: Buckets, fields: Mapping[str, Field]
    ) -> None:
        grid, self._fields = source.settings.grid, fields
        span = grid.start(before[0]), grid.start(after[1])
        self._selection = Selection(source, [model], *span, looks_back=False, carried=tuple(fields.values()))
        pairs = self._selection.pairs
        is_after = pairs.rows.c.bucket >= constant(after[0])
        is_wanted = and_(self._selection.is_model(model), or_(is_after, pairs.rows.c.bucket < constant(before[1])))
        own = select(pairs.rows, case((is_after, ONE), else_=ZERO).label("span"))
        self._pairs = Pairs(own.where(is_wanted, pairs.pair.y.is_not(None)).subquery("own"), pairs.levels)

    def sample(self, pairs: Sequence[float]) -> SampledRows:
        """Evenly spaced rows of both spans, which have about so many `pairs`."""
        rows = self._pairs.rows.c
        place = func.row_number().over(partition_by=rows.span, order_by=rows.moment).label("place")
        listed = select(rows.bucket, rows.e, *self._pairs.numbered("carried"), rows.span, place).subquery()
        *shown, span, number = listed.c
        # With a round step, the sample could hit the same few series at every time.
        steps = [
            constant(min(most / max(count, 1) * 0.99137, 1.0)) for most, count in zip(_SAMPLE_ROWS, pairs, strict=True)
        ]
        share, floor = case((span == ZERO, steps[0]), else_=steps[1]), self._selection.scope.dialect.floor
        found = self._selection.run(select(*shown).where(floor(number * share) > floor((number - ONE) * share)))
        buckets, errors, *columns = zip(*found, strict=True) if found else [()] * len(shown)
        numbers = np.array([buckets, errors], dtype=np.float64)
        return SampledRows(
            numbers[0].astype(np.int64), numbers[1], dict(zip(self._fields, map(list, columns), strict=True))
        )

    def sums(self, cuts: Mapping[str, Cut]) -> dict[str, Floats]:
        """For each of these columns, the sums by span and group."""
        copies = Pairs(self._selection.scope.dialect.repeated(self._pairs.rows, len(cuts), "which"), self._pairs.levels)
        carried = dict(zip(self._fields, copies.numbered("carried"), strict=True))
        groups = {constant(i): _group(carried[name], cut) for i, (name, cut) in enumerate(cuts.items())}
        spread = select(copies.rows, case(groups, value=copies.rows.c.which).label("grouped"))
        pairs = Pairs(spread.subquery("spread"), self._pairs.levels)
        catalog = self._selection.scope.settings.catalog
        keys = [pairs.rows.c[name] for name in ("which", "span", "grouped")]
        aggregates = totals.aggregates(catalog, pairs)
        found = [
            np.zeros((2, len(cut.edges or cut.categories) + 2, len(catalog.layout.names))) for cut in cuts.values()
        ]
        if rows := self._selection.run(select(*keys, *aggregates.columns).group_by(*keys)):
            for row, sums in zip(rows, aggregates.values(list(zip(*rows, strict=True))[3:]), strict=True):
                found[row[0]][row[1], row[2]] = sums
        return dict(zip(cuts, found, strict=True))


def _group(value: Sql, cut: Cut) -> Sql:
    if cut.edges is None:
        tests = [value == literal(category, NullType()) for category in cut.categories]
    else:
        tests = [value < constant(edge) for edge in cut.edges]
    numbered = ((test, constant(number)) for number, test in enumerate([value.is_(None), *tests]))
    return case(*numbered, else_=constant(len(tests) + 1))
