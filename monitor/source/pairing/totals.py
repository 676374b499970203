"""Adding pairs up in the source, and turning the answer into cells."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Select, case, func, select

from monitor.base.sql import Sql, constant, only, quoted
from monitor.config import SourceSettings
from monitor.metrics import Catalog, early
from monitor.metrics.sums import Cell, CellKey, Floats, Ints, Label
from monitor.source.db.connection import Rows
from monitor.source.pairing.join import Scope
from monitor.source.pairing.pairs import Pairs
from monitor.source.schema import names

MAX_ROWS = 300_000  # of one answer, which bounds our memory


@dataclass(frozen=True)
class Aggregates:
    """SQL for a catalog's sums. Without weights many are equal, and each is computed once."""

    columns: list[Sql]
    positions: list[int]  # for each name in the layout: its column, or -1 for a sum that is always 0

    def values(self, columns: Sequence[Sequence[Any]]) -> Floats:
        """One row of sums for each row of the answer, given the answer's aggregate columns."""
        matrix = np.array([*columns, [0] * len(columns[0])], dtype=np.float64)
        matrix[np.isnan(matrix)] = 0  # the sum of no rows
        return np.ascontiguousarray(matrix[self.positions].T)


def aggregates(catalog: Catalog, pairs: Pairs, skipped: Collection[str] = ()) -> Aggregates:
    """The `skipped` sums are not computed, and come out as 0."""
    pair, columns = pairs.pair, pairs.rows.c
    weight, scored = columns.get("weight"), pair.y.is_not(None)
    marks = ("joined", "answered", "conflict", "negative_weight", "reached_back")
    sums: dict[str, Sql] = {name: func.count(columns[name]) for name in marks if name in columns}
    sums |= {"predictions": func.count(), "n": func.count(pair.y)}
    sums |= dict(zip(early.SUMS, (func.count(pair.p), func.sum(pair.p), func.sum(func.abs(pair.p))), strict=True))
    if "lines" in columns:
        sums["lines"] = func.sum(columns.lines)
    if weight is None:
        sums["weight"] = sums["n"]
    else:
        sums |= {"weight": func.sum(only(scored, weight)), "weight_squared": func.sum(only(scored, weight * weight))}
    for term in catalog.terms:
        value = term.value(pair)
        if weight is not None and not term.largest:
            value = weight * value
        if term.when:
            value = only(counts := term.when(pair), value)
            sums[f"{term.name}_n"] = tally = func.count(only(counts))
            sums[f"{term.name}_weight"] = tally if weight is None else func.sum(only(counts, weight))
        sums[term.name] = func.max(value) if term.largest else func.sum(value)
    wanted = [None if name in skipped else sums.get(name) for name in catalog.layout.names]
    distinct = {id(sql): sql for sql in wanted if sql is not None}
    order = list(distinct)
    return Aggregates(list(distinct.values()), [-1 if sql is None else order.index(id(sql)) for sql in wanted])


def by_bucket(scope: Scope, pairs: Pairs, sums: Aggregates, *, lumped: bool = False) -> Select[Any]:
    """Rows of model columns, bucket, then (with breakdowns) which breakdown and its value, and the sums.

    With `lumped`, all values of a breakdown are one.
    """
    cell, parts = [*pairs.numbered("model"), pairs.rows.c.bucket], pairs.numbered("part")
    columns, labels = sums.columns, []
    if parts:
        # The pairs are added up once, by all breakdowns together. That can leave as many rows as there are pairs,
        # so these rows are added up again for each breakdown.
        groups = [*cell, *([] if lumped else parts)]
        named = [scope.dialect.number(column).label(f"sum{i}") for i, column in enumerate(columns)]
        combined = scope.dialect.repeated(select(*groups, *named).group_by(*groups).subquery(), len(parts), "which")
        values = ((combined.c.which == constant(i), combined.c[part.name]) for i, part in enumerate(parts))
        value = scope.dialect.text(quoted("")) if lumped else case(*values)
        spread = select(combined, value.label("label"))
        rows, is_largest = spread.subquery("spread").c, scope.settings.catalog.layout.is_largest
        largest = {position for position, is_so in zip(sums.positions, is_largest, strict=True) if is_so}
        columns = [(func.max if i in largest else func.sum)(rows[f"sum{i}"]) for i in range(len(columns))]
        cell, labels = [rows[column.name] for column in cell], [rows.which, rows.label]
    listed = select(*cell[:-1], pairs.bucket_number(cell[-1]), *labels, *columns).group_by(*cell, *labels)
    return listed.limit(constant(MAX_ROWS + 1)).execution_options(many_numbers=True)


def decode(
    settings: SourceSettings, sums: Aggregates, rows: Rows, *, lumped: bool = False
) -> tuple[dict[CellKey, Cell], dict[int, Label]]:
    if not rows:
        return {}, {}
    columns, width = list(zip(*rows, strict=True)), settings.predictions.name_parts
    values = sums.values(columns[-len(sums.columns) :])
    raw_models, model_codes = _factorize(list(zip(*columns[:width], strict=True)) or [()] * len(rows))
    models = [names.model_name(raw, settings.name) for raw in raw_models]
    buckets = np.array(columns[width], dtype=np.float64).astype(np.int64)
    breakdowns, labels, label_codes = list(settings.breakdowns), [], np.zeros(len(rows), dtype=np.int64)
    if breakdowns:
        raw_labels, label_codes = _factorize(list(zip(*columns[width + 1 : width + 3], strict=True)))
        for i, raw in raw_labels:
            value = names.OTHER if lumped else names.breakdown_value(settings, breakdowns[i], raw)
            labels.append(Label(breakdowns[i], value))
    numbers, layout = [names.label_number(label) for label in labels], settings.catalog.layout
    places = np.column_stack((model_codes, buckets, np.array(numbers or [0])[label_codes]))
    order = np.lexsort(places.T[::-1])
    firsts = _run_starts(places[order])
    places, values = places[order[firsts]], layout.merge_runs(values[order], firsts)
    starts = _run_starts(places[:, :2])
    keys = [(models[code], bucket) for code, bucket in places[starts, :2].tolist()]
    if not breakdowns:
        return dict(zip(keys, map(Cell, values), strict=True)), {}
    # The values of any one breakdown add up to the whole.
    of_first = np.array([label.breakdown == breakdowns[0] for label in labels])[label_codes[order[firsts]]]
    totals, parts = layout.merge_runs(values * of_first[:, None], starts), np.column_stack((places[:, 2], values))
    cells = map(Cell, totals, np.split(parts, starts[1:]))
    return dict(zip(keys, cells, strict=True)), dict(zip(numbers, labels, strict=True))


def _run_starts(rows: Ints) -> Ints:
    return np.flatnonzero(np.r_[True, np.diff(rows, axis=0).any(axis=1)])


def _factorize(values: Sequence[Any]) -> tuple[list[Any], Ints]:
    codes: dict[Any, int] = {}
    positions = [codes.setdefault(value, len(codes)) for value in values]
    return list(codes), np.array(positions, dtype=np.int64)
