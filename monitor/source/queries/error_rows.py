"""One model's errors in a window, row by row: their distribution and the worst of them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Subquery, and_, case, func, or_, select

from monitor.base.sql import ONE, Sql, constant, divide
from monitor.metrics.point import ABSOLUTE
from monitor.source.queries.selection import Selection, key_value, time_value
from monitor.source.queries.tried_columns import carried_value
from monitor.source.reader import Source
from monitor.source.schema.fields import Field
from monitor.source.schema.names import breakdown_value

PERCENTILES = (50, 75, 90, 95, 99, 100)
_HUNDRED = constant(100)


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


class Ranking(NamedTuple):
    pairs: int
    percentiles: dict[int, float]  # of the absolute error: the smallest that so many pairs do not exceed
    top_pairs: int  # 1% of the pairs, rounded up
    top_share: float | None  # of the sum of absolute errors
    worst: list[ErrorRow]


class ErrorRows:
    def __init__(
        self, source: Source, model: str, span: tuple[float, float], carried: Mapping[str, Field], *, merged: bool
    ) -> None:
        self._carried, fields = carried, tuple(carried.values())
        self._selection = Selection(source, [model], *span, looks_back=False, lean=True, merged=merged, carried=fields)
        self._scope, self._pairs = self._selection.scope, self._selection.pairs
        self._is_scored = and_(self._pairs.pair.y.is_not(None), self._selection.is_model(model))

    def ranking(self, worst: int) -> Ranking | None:
        """One sort in the source, of which only the worst rows and those at the percentiles come back."""
        ranked = self._ranked()
        place, count = ranked.c.place, ranked.c.pairs

        def reaches(percent: int, position: Sql) -> Sql:
            share = count * constant(percent)
            return and_(position * _HUNDRED >= share, (position - ONE) * _HUNDRED < share)

        marks = [reaches(1, place), *(reaches(percent, count - place + ONE) for percent in PERCENTILES)]
        rows = self._selection.run(select(ranked).where(or_(place <= constant(worst), *marks)))
        named = (dict(zip(ranked.c.keys(), row, strict=True)) for row in rows)
        if not (by_place := {int(row["place"]): row for row in named}):
            return None
        pairs = int(by_place[1]["pairs"])
        top = by_place[_percent_of(pairs, 1)]
        return Ranking(
            pairs,
            {percent: float(by_place[pairs + 1 - _percent_of(pairs, percent)]["size"]) for percent in PERCENTILES},
            int(top["place"]),
            min(top["running"] / top["total"], 1.0) if top["total"] else None,
            [self._decode(by_place[place]) for place in range(1, min(worst, pairs) + 1)],
        )

    def histogram(self, width: float, reach: int) -> dict[int, int]:
        """Pairs by floor(error / width). The bins `reach` and −`reach` − 1 take all that lies beyond them too."""
        error, limit = self._pairs.pair.e, constant(width * reach)
        # The nudge keeps an error of 0.3 out of the bin below, though 0.3 / 0.1 is a little under 3.
        inside = self._scope.dialect.floor(divide(error, constant(width)) + constant(1e-9))
        number = case((error >= limit, constant(reach)), (error < -limit, constant(-reach - 1)), else_=inside)
        bins = select(number.label("bin")).where(self._is_scored).cte("mm_bins")
        rows = self._selection.run(select(bins.c.bin, func.count()).group_by(bins.c.bin))
        return {int(number): int(count) for number, count in rows}

    def _ranked(self) -> Subquery:
        pairs, rows = self._pairs, self._pairs.rows
        keys = [
            self._scope.time_column(part.p, key).micros().label(key.name) if part.is_time and part.joins_raw else key
            for part, key in zip(self._scope.mapping.key, pairs.numbered("key"), strict=True)
        ]
        shown = [rows.c[name] for name in ("moment", "bucket", "y", "p", "weight") if name in rows.c]
        listed = select(
            *keys, *pairs.numbered("part"), *pairs.numbered("carried"), *shown, ABSOLUTE.value(pairs.pair).label("size")
        )
        errors = listed.where(self._is_scored).cte("mm_errors")
        weights = [errors.c.weight] if "weight" in errors.c else []
        order: Sequence[Sql] = [column.desc() for column in (errors.c.size, *weights, errors.c.moment)]
        held = errors.c.size * weights[0] if weights else errors.c.size
        return select(
            errors,
            func.row_number().over(order_by=order).label("place"),
            func.sum(held).over(order_by=order, rows=(None, 0)).label("running"),
            func.count().over().label("pairs"),
            func.sum(held).over().label("total"),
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
