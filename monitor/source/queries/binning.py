"""Counting predictions, features and errors by model, bucket and bin, in the source."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from sqlalchemy import CTE, and_, bindparam, case, column, func, select, text, true
from sqlalchemy.types import NullType

from monitor.base.sql import ONE, ZERO, Sql, constant, divide
from monitor.histograms.bins import (
    ERROR,
    ERROR_DETAIL,
    NULL,
    ODD,
    OTHER,
    PREDICTED,
    PREDICTION,
    UNSCALED,
    Bins,
    Scale,
)
from monitor.histograms.counts import ENTRY, Counts, joined
from monitor.metrics.sums import Ints
from monitor.source.db.connection import Rows
from monitor.source.pairing.pairs import pairs, spans_for
from monitor.source.queries.predictions import PredictionRows
from monitor.source.reader import Source
from monitor.source.schema.names import model_name, model_parts, value_name

_BINS = 1 << 16
_NO_NAME = "\x01"  # stands in for NULL in a model's column, which would join nothing


class Binning:
    """Holds one statement, which counts the watched columns of some models, and decodes its answer.

    The answer can be as long as the table, so model, column and bin travel as one number.
    """

    def __init__(self, found: PredictionRows, bins: Bins, models: Sequence[str]) -> None:
        self._found, self._bins, self._models = found, bins, models
        self._columns = [number for number, _ in bins.watched(found.scope.settings)]
        rows, scales = found.rows, self._scales()
        same = (func.coalesce(own, bindparam(None, _NO_NAME, NullType())) == scales.c[own.name] for own in found.models)
        source, which = rows.join(scales, and_(true(), *same)), scales.c.which
        numbers = [self._bin(i, scales) + constant(i * _BINS + _BINS // 2) for i in range(len(self._columns))]
        number, self._categorical = numbers[0], [i for i in range(len(numbers)) if self._is_categorical(i)]
        if len(numbers) > 1:
            number = case({constant(i): own for i, own in enumerate(numbers)}, value=which)
        listed = {"bucket": rows.c.bucket, "code": scales.c.number * constant(len(numbers) * _BINS) + number}
        if self._categorical:
            listed["category"] = case({constant(i): rows.c[f"value{i}"] for i in self._categorical}, value=which)
        if "issued" in rows.c:
            listed |= {"issued": func.coalesce(rows.c.issued, found.bucket_number(rows.c.bucket)), "p": rows.c.value0}
        binned = select(*(sql.label(name) for name, sql in listed.items())).select_from(source).subquery("binned").c
        self._keys = [name for name in listed if name != "p"]
        keys, sums = [binned[name] for name in self._keys], [func.sum(binned.p)] if "p" in listed else []
        self._statement = select(found.bucket_number(keys[0]), *keys[1:], func.count(), *sums).group_by(*keys)

    def read(self) -> Rows:
        return self._found.run(self._statement)

    def decode(self, rows: Rows) -> dict[str, Counts]:
        """By model. New categories get their bins here. A bin can have several entries."""
        if not rows:
            return {}
        names = [*self._keys, "rows", "sum"][: len(rows[0])]
        answer = {name: list(map(itemgetter(i), rows)) for i, name in enumerate(names)}
        entries = np.zeros(len(rows), ENTRY)
        codes, numbers = np.divmod(_whole(answer["code"]), _BINS)
        models, positions = np.divmod(codes, len(self._columns))
        entries["column"], entries["bin"] = np.array(self._columns)[positions], numbers - _BINS // 2
        entries["amount"], entries["bucket"] = _whole(answer["rows"]), _whole(answer["bucket"])
        entries["issued"] = _whole(answer["issued"]) if "issued" in answer else entries["bucket"]
        for i in self._categorical:
            at = np.flatnonzero((positions == i) & (entries["bin"] != NULL)).tolist()
            raw, totals = [answer["category"][row] for row in at], Counter[Any]()
            for category, row in zip(raw, at, strict=True):
                totals[category] += answer["rows"][row]
            texts = {category: value_name(category) for category in totals}
            oldest = {texts[raw[row]] for row in entries["bucket"][at].argsort()[: len(at) // 10].tolist()}
            places = self._bins.columns[self._columns[i]].admit({texts[c]: n for c, n in totals.items()}, oldest)
            entries["bin"][at] = [places[texts[category]] for category in raw]
        if "sum" in answer:
            has_sum = (entries["column"] == PREDICTION) & (entries["bin"] != NULL)
            sums = entries[has_sum]
            sums["column"], sums["bin"], sums["amount"] = PREDICTED, 0, np.array(answer["sum"], np.float64)[has_sum]
            entries, models = joined([entries, sums]), np.r_[models, models[has_sum]]
        order = models.argsort(kind="stable")
        held, starts = np.unique(models[order], return_index=True)
        return dict(zip((self._models[i] for i in held), np.split(entries.take(order), starts[1:]), strict=True))

    def _is_categorical(self, position: int) -> bool:
        own = self._bins.columns[self._columns[position]]
        return own.is_number is False and not own.is_identifier

    def _bin(self, position: int, scales: CTE) -> Sql:
        rows, number = self._found.rows.c, self._columns[position]
        value, own = rows[f"value{position}"], self._bins.columns[number]
        if not own.is_number:
            return case((value.is_(None), constant(NULL)), else_=constant(ODD if own.is_number is None else OTHER))
        distance = value - scales.c[f"centre{position}"]
        size = func.ln(ONE + divide(func.abs(distance), scales.c[f"spread{position}"]))
        inside = self._found.scope.dialect.floor(scales.c[f"detail{position}"] * func.sign(distance) * size)
        odd = [(rows[f"odd{position}"].is_not(None), constant(ODD))] if position else []
        return case(
            *odd,
            (value.is_(None), constant(NULL)),
            (scales.c[f"spread{position}"] == ZERO, constant(UNSCALED)),
            else_=inside,
        )

    def _scales(self) -> CTE:
        """A row for each model and watched column, so that the join gives each prediction once per column."""
        dialect, width = self._found.scope.dialect, len(self._found.models)
        scaled = {i: own for i, n in enumerate(self._columns) if (own := self._bins.columns[n]).is_number}
        names = [own.name for own in self._found.models] + ["number"]
        names += [f"{part}{i}" for i in scaled for part in Scale._fields]
        rows, values = [], []
        for number, model in enumerate(self._models):
            parts = model_parts(model, width) or [None] * width
            values += [
                bindparam(f"name{number}_{i}", _NO_NAME if part is None else part, NullType())
                for i, part in enumerate(parts)
            ]
            scales = (f"{figure:.17e}" for own in scaled.values() for figure in own.scales.get(model, (0, 0, 0)))
            cells = zip([*(f":name{number}_{i}" for i in range(width)), number, *scales], names, strict=True)
            rows.append("SELECT " + ", ".join(f"{cell} AS {name}" for cell, name in cells))
        # As text, which compiles many times faster. In groups, as SQLite allows no union of more than 500.
        groups = (" UNION ALL ".join(rows[at : at + 50]) for at in range(0, len(rows), 50))
        table = " UNION ALL ".join(f"SELECT * FROM ({group}) AS some_models" for group in groups)
        listed = text(table).bindparams(*values).columns(*map(column, names)).subquery("listed")
        *columns, which = dialect.repeated(listed, len(self._columns), "which").c
        typed = [dialect.exact(sql) if i < width else dialect.number(sql) for i, sql in enumerate(columns)]
        return self._found.scope.layer(
            select(*(sql.label(name) for name, sql in zip(names, typed, strict=True)), which)
        )


class ErrorBinning:
    """Holds the statement that counts some models' scored pairs by the size of their error. 0 goes in the bin NULL."""

    def __init__(self, source: Source, start: int, stop: int, models: set[str]) -> None:
        self._source, self._models, grid = source, models, source.settings.grid
        span = grid.start(start), grid.start(stop)
        scope = source.scope(*span, looks_back=False)
        found = pairs(scope, some_models=source.can_select(frozenset(models)))
        size = func.abs(found.pair.e)
        number = case((size > ZERO, scope.dialect.floor(constant(ERROR_DETAIL) * func.ln(size))), else_=constant(NULL))
        binned = select(found.rows.c.bucket, number.label("bin"), *found.numbered("model"))
        keys = binned.where(found.pair.y.is_not(None)).subquery("binned_errors").c
        self._statement = select(func.count(), found.bucket_number(keys.bucket), *keys[1:]).group_by(*keys)
        self._values = scope.bounds.values(spans_for(source.settings, *span)) | {"models": sorted(models)}

    def read(self) -> Rows:
        return self._source.database.rows(self._statement, self._values)

    def decode(self, rows: Rows) -> dict[str, Counts]:
        entries, source = defaultdict(list), self._source.settings.name
        for amount, bucket, number, *model in rows:
            entries[model_name(tuple(model), source)].append((amount, bucket, bucket, ERROR, number, False))
        return {model: np.array(own, ENTRY) for model, own in entries.items() if model in self._models}


def _whole(values: Sequence[Any]) -> Ints:
    return np.fromiter(values, np.float64, len(values)).astype(np.int64)
