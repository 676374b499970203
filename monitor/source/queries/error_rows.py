"""One model's errors in a window, row by row: their distribution and the worst of them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Subquery, and_, func, or_, select

from monitor.base.sql import ONE, ZERO, Sql, constant, divide
from monitor.metrics.sums import Floats
from monitor.source.queries.selection import Selection, key_value, time_value
from monitor.source.queries.tried_columns import carried_value
from monitor.source.reader import Source
from monitor.source.schema.fields import Field
from monitor.source.schema.names import breakdown_value

PERCENTILES = (50, 75, 90, 95, 99, 100)


class ErrorRow(NamedTuple):
    key: dict[str, Any]
    time: str
    bucket: int
    parts: dict[str, str]  # its value of each breakdown
    prediction: float
    actual: float
    weight: float
    carried: dict[str, float | str | None]  # its values of further columns

    @property
    def error(self) -> float:
        return self.prediction - self.actual


class Tally(NamedTuple):
    """How many pairs have each error, to two significant digits."""

    errors: Floats  # rounded down
    pairs: Floats
    sizes: Floats  # descending: the smallest absolute error among all that have the same two digits
    total: float  # the weighted sum of absolute errors


class Ranking(NamedTuple):
    percentiles: dict[int, float]  # of the absolute error: the smallest that so many pairs do not exceed
    top_pairs: int  # 1% of the pairs, rounded up
    top_share: float | None  # of the sum of absolute errors
    worst: list[ErrorRow]


class ErrorRows:
    """Holds the statement for the pairs. Sorting all of them is slow, so a tally first finds the few to sort."""

    def __init__(
        self, source: Source, model: str, span: tuple[float, float], carried: Mapping[str, Field], *, merged: bool
    ) -> None:
        self._carried, fields = carried, tuple(carried.values())
        self._selection = Selection(source, [model], *span, looks_back=False, lean=True, merged=merged, carried=fields)
        self._scope, self._pairs = self._selection.scope, self._selection.pairs
        self._is_own = self._selection.is_model(model)

    def tally(self) -> Tally | None:
        """One pass over the pairs. None if there is none."""
        dialect, weight = self._scope.dialect, self._pairs.rows.c.get("weight", ONE)
        rows = dialect.once(select(self._pairs.pair.e, weight.label("weight")).where(self._is_own)).cte("mm_errors").c
        # The value of an error's second digit.
        unit = func.power(constant(10.0), dialect.floor(func.log10(func.abs(rows.e) + constant(1e-300))) - ONE)
        rows = dialect.once(select(*rows, unit.label("unit")).where(rows.e.is_not(None))).cte("mm_units").c
        size = func.abs(rows.e)
        # The nudge keeps an error of 0.3 from becoming 0.29, though 0.3 / 0.01 is a little under 30.
        signed = dialect.floor(divide(rows.e, rows.unit) + constant(1e-7))
        unsigned = dialect.floor(divide(size, rows.unit))
        smallest = func.min(func.min(size)).over(partition_by=[rows.unit, unsigned])
        listed = select(signed * rows.unit, func.count(), smallest, func.sum(size * rows.weight))
        if not (found := self._selection.run(listed.group_by(rows.unit, unsigned, signed))):
            return None
        errors, pairs, sizes, totals = np.array(sorted(found, key=lambda row: -row[2]), dtype=np.float64).T
        return Tally(errors, pairs, sizes, float(totals.sum()))

    def ranking(self, tally: Tally, worst: int) -> Ranking:
        """Sorts the largest errors, and for each lower percentile the band of errors that has its two digits."""
        pairs, sizes = int(tally.pairs.sum()), tally.sizes
        top_pairs = _percent_of(pairs, 1)

        def size_at(place: int) -> float:
            return float(sizes[tally.pairs.cumsum().searchsorted(place)])

        top = size_at(min(max(worst, top_pairs), pairs))

        def in_band(place: int) -> tuple[float, int]:
            """A place among all errors, from the largest, as the start of a band and a place in that."""
            size = size_at(place)
            return (top, place) if size >= top else (size, place - int(tally.pairs[sizes > size].sum()))

        places = {percent: pairs + 1 - _percent_of(pairs, percent) for percent in PERCENTILES}
        marks = {percent: in_band(place) for percent, place in places.items()}
        bands = sorted({band for band, _ in marks.values()})
        ranked = self._ranked([edge for band in bands[:-1] for edge in (band, float(sizes[sizes > band][-1]))] + [top])
        wanted = [and_(ranked.c.band == constant(top), ranked.c.place <= constant(worst))] + [
            and_(ranked.c.band == constant(band), ranked.c.place == constant(place))
            for band, place in (*marks.values(), (top, top_pairs))
        ]
        found = self._selection.run(select(ranked).where(or_(*wanted)))
        named = (dict(zip(ranked.c.keys(), row, strict=True)) for row in found)
        # A row may have changed since the tally, and then a place can be empty.
        rows = {(float(row["band"]), int(row["place"])): row for row in named}
        last = rows.get((top, top_pairs))
        return Ranking(
            {
                percent: float(rows[at]["size"]) if at in rows else size_at(places[percent])
                for percent, at in marks.items()
            },
            top_pairs,
            min(last["running"] / tally.total, 1.0) if last and tally.total else None,
            [self._decode(rows[top, place]) for place in range(1, worst + 1) if (top, place) in rows],
        )

    def _ranked(self, edges: Sequence[float]) -> Subquery:
        """The rows whose absolute error lies from the first edge to the second, the third to the fourth, and so on."""
        pairs, rows, size = self._pairs, self._pairs.rows, func.abs(self._pairs.pair.e)
        keys = [
            self._scope.time_column(part.p, key).micros().label(key.name) if part.is_time and part.joins_raw else key
            for part, key in zip(self._scope.mapping.key, pairs.numbered("key"), strict=True)
        ]
        shown = [rows.c[name] for name in ("moment", "bucket", "y", "p", "weight") if name in rows.c]
        band = self._scope.dialect.step(size, edges, [-1.0, *(-1.0 if i % 2 else edge for i, edge in enumerate(edges))])
        listed = select(*keys, *pairs.numbered("part"), *pairs.numbered("carried"), *shown)
        errors = (
            listed.add_columns(size.label("size"), band.label("band"))
            .where(self._is_own, band >= ZERO)
            .cte("mm_errors")
        )
        weights = [errors.c.weight] if "weight" in errors.c else []
        order: Sequence[Sql] = [column.desc() for column in (errors.c.size, *weights, errors.c.moment)]
        held = errors.c.size * weights[0] if weights else errors.c.size
        return select(
            errors,
            func.row_number().over(partition_by=errors.c.band, order_by=order).label("place"),
            func.sum(held).over(partition_by=errors.c.band, order_by=order, rows=(None, 0)).label("running"),
        ).subquery("ranked")

    def _decode(self, row: dict[str, Any]) -> ErrorRow:
        settings, mapping = self._scope.settings, self._scope.mapping
        key = {}
        for i, (column, part) in enumerate(zip(settings.predictions.key, mapping.key, strict=True)):
            raw = row[f"key{i}"]
            key[str(column)] = time_value(float(raw), part.p) if part.is_time and raw is not None else key_value(raw)
        return ErrorRow(
            key,
            time_value(float(row["moment"]), mapping.time),
            int(row["bucket"]),
            {name: breakdown_value(settings, name, row[f"part{i}"]) for i, name in enumerate(settings.breakdowns)},
            float(row["p"]),
            float(row["y"]),
            float(row.get("weight", 1)),
            {name: carried_value(own, row[f"carried{i}"]) for i, (name, own) in enumerate(self._carried.items())},
        )


def _percent_of(pairs: int, percent: int) -> int:
    return -(-pairs * percent // 100)
