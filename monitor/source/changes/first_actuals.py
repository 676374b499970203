"""What tells a first actual from a revised one: the predictions that were waiting, and the terms of the new pairs."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from sqlalchemy import Select, bindparam, func, not_, or_, select
from sqlalchemy.types import NullType

from monitor.base.sql import constant, only
from monitor.metrics.sums import Cell, CellKey, Label
from monitor.source.changes.tracker import BucketRange, ChangeTracker, NewActuals
from monitor.source.db.connection import Rows
from monitor.source.pairing import totals
from monitor.source.pairing.join import Scope
from monitor.source.pairing.pairs import pairs
from monitor.source.schema.names import model_name
from monitor.source.schema.time_column import Bounds

_MOST_NEW_PAIRS = 50_000  # more are a bulk load, whose buckets are cheaper to read again


@dataclass
class Waiting:
    """One cell's predictions before the new actuals came. Keys are hashed."""

    joined: int = 0  # those that had an actual
    unjoined: int = 0
    keys: list[int] = field(default_factory=list)  # of the latter


class NewPairs(NamedTuple):
    keys: list[int]
    rows: list[Sequence[Any]]  # for `FirstActuals.terms`


def can_add(scope: Scope) -> bool:
    """Whether a first actual does nothing but add its own pair's terms to the cell of its prediction."""
    settings, mapping = scope.settings, scope.mapping
    is_placed = all(column.side == "p" for column in (mapping.time, *mapping.breakdowns))
    stands_alone = not (
        settings.forecast or settings.actuals.missing is not None or mapping.adds_lines or mapping.level
    )
    return bool(mapping.actuals) and is_placed and stands_alone and settings.time_in_key is None


class FirstActuals:
    """Holds the statements for one mapping."""

    def __init__(self, tracker: ChangeTracker) -> None:
        self.tracker, self._database, self._scope = tracker, tracker.database, tracker.scope
        self._settings, self._models = tracker.scope.settings, len(tracker.scope.mapping.model)
        self._waiting: dict[Hashable, tuple[Select[Any], Bounds]] = {}
        self._pairs: dict[Hashable, Select[Any]] = {}

    def waiting(self, new: NewActuals, wanted: BucketRange) -> dict[CellKey, Waiting] | None:
        """None if they are more than one answer may hold."""
        if (shape := (new.stamps.shape(new.news), not wanted.models)) not in self._waiting:
            self._waiting[shape] = self._waiting_statement(new, some_models=bool(wanted.models))
        statement, bounds = self._waiting[shape]
        span = self._settings.grid.start(wanted.start), self._settings.grid.start(wanted.stop)
        values = bounds.values({"pairs": span}) | new.stamps.values(new.news) | {"models": sorted(wanted.models or ())}
        rows = self._database.rows(statement, values)
        if len(rows) > totals.MAX_ROWS:
            return None
        found, width = defaultdict[tuple[Any, ...], Waiting](Waiting), self._models + 1
        for row in map(tuple, rows):
            cell = found[row[:width]]
            if row[-2]:
                cell.unjoined += row[-1]
                cell.keys.append(_hashed(row[width:-2]))
            else:
                cell.joined = row[-1]
        return {self._cell(raw): cell for raw, cell in found.items()}

    def new_pairs(self, new: NewActuals, buckets: Collection[int]) -> dict[CellKey, NewPairs]:
        """Keys and terms come from one statement, so that they are of the same rows. Nothing after a bulk load."""
        if (shape := new.stamps.shape(new.news)) not in self._pairs:
            self._pairs[shape] = self._pairs_statement(new)
        rows = self._database.rows(self._pairs[shape], new.stamps.values(new.news) | {"buckets": sorted(buckets)})
        found, width = defaultdict[CellKey, NewPairs](lambda: NewPairs([], [])), len(self._scope.mapping.key)
        for row in map(tuple, rows if len(rows) <= _MOST_NEW_PAIRS else ()):
            cell = found[self._cell(row[width:])]
            cell.keys.append(_hashed(row[:width]))
            cell.rows.append(row[width:])
        return dict(found)

    def terms(self, rows: Rows) -> tuple[dict[CellKey, Cell], dict[int, Label]]:
        """What these pairs add to their cells."""
        width, parts = self._models + 1, len(self._settings.breakdowns)
        if parts:
            rows = [(*row[:width], i, row[width + i], *row[width + parts :]) for row in rows for i in range(parts)]
        return totals.decode(self._settings, self._sums, rows)

    def _cell(self, row: Sequence[Any]) -> CellKey:
        return model_name(tuple(row[: self._models]), self._settings.name), int(row[self._models])

    def _waiting_statement(self, new: NewActuals, *, some_models: bool) -> tuple[Select[Any], Bounds]:
        """For each cell, a row that counts the joined predictions, and one for each key of the others."""
        scope, mapping = replace(self._scope, bounds=Bounds()), self._scope.mapping
        is_old = or_(not_(new.stamps.condition(new.news)), new.stamps.sql.is_(None))
        chosen = [scope.of_models()] if some_models else []
        joined = scope.join([scope.within(mapping.time, "pairs"), *chosen], [is_old], outer=True)
        cell = joined.models | {"bucket": joined.time_column(mapping.time).bucket(scope.settings.grid)}
        rows = scope.layer(joined.select(cell | joined.keys | {"waits": only(not_(joined.has_actual_row))})).c
        if not mapping.pairs_are_unique:  # repeated rows count once, as in the stored sums
            rows = select(*rows).distinct().subquery().c
        shown = [only(rows.waits.is_not(None), rows[name]).label(name) for name in joined.keys]
        listed = select(*(rows[name] for name in cell), *shown, rows.waits).subquery().c
        return select(*listed, func.count()).group_by(*listed).limit(constant(totals.MAX_ROWS + 1)), scope.bounds

    def _pairs_statement(self, new: NewActuals) -> Select[Any]:
        scope = replace(self._scope, bounds=Bounds(), only_actuals=new.stamps.condition(new.news))
        found, catalog = pairs(scope, detail=True), self._settings.catalog
        self._sums = totals.aggregates(catalog, found, [n for n in catalog.layout.names if n.startswith("prediction")])
        groups = [*found.numbered("key"), *found.numbered("model"), found.rows.c.bucket, *found.numbered("part")]
        wanted = found.rows.c.bucket.in_(bindparam("buckets", expanding=True, type_=NullType()))
        listed = select(*groups, *self._sums.columns).where(wanted).group_by(*groups)
        return listed.limit(constant(_MOST_NEW_PAIRS + 1))


def _hashed(key: tuple[Any, ...]) -> int:
    return hash(repr(key))  # of the text, since numbers' own hashes collide
