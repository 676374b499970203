"""The statements behind sync/additions.py: the terms of new pairs, and the predictions that were waiting."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Select, bindparam, func, not_, or_, select
from sqlalchemy.types import NullType

from monitor.base.sql import Sql, constant, only
from monitor.metrics.sums import Cell, CellKey, Label
from monitor.source.changes.stamps import Tally, tallies_in, tally_values
from monitor.source.changes.tracker import BucketRange, Changes, ChangeTracker
from monitor.source.db.connection import Rows
from monitor.source.pairing import totals
from monitor.source.pairing.join import Scope
from monitor.source.pairing.pairs import pairs
from monitor.source.schema.fields import Kind, Side
from monitor.source.schema.names import model_name
from monitor.source.schema.time_column import Bounds

_MOST_ROWS, _MOST_BUCKETS = 50_000, 10_000  # more are a bulk load, whose buckets are cheaper to read again


@dataclass
class Waiting:
    """One cell's predictions before the new rows came."""

    joined: int = 0  # those that had an actual
    unjoined: int = 0
    keys: list[int] = field(default_factory=list)  # of the latter, hashed


@dataclass
class NewPairs:
    """What one table's new rows give one cell."""

    keys: list[int] = field(default_factory=list)  # hashed: of the new actuals, or of the new predictions without one
    rows: list[Sequence[Any]] = field(default_factory=list)  # for `NewPairsQuery.terms`
    predictions: int = 0


def can_add(scope: Scope) -> bool:
    """Whether a new row does nothing but add its own pair's terms to the cell of its prediction."""
    settings, mapping = scope.settings, scope.mapping
    is_placed = all(column.side == "p" for column in (mapping.time, *mapping.breakdowns))
    stands_alone = not (
        settings.forecast or settings.actuals.missing is not None or mapping.adds_lines or mapping.level
    )
    return bool(mapping.actuals) and is_placed and stands_alone and settings.time_in_key is None


class NewPairsQuery:
    """Holds the statements for one mapping."""

    def __init__(self, tracker: ChangeTracker) -> None:
        self.tracker, self._database, self._scope = tracker, tracker.database, tracker.scope
        self._settings, self._models = tracker.scope.settings, len(tracker.scope.mapping.model)
        self._waiting: dict[Hashable, tuple[Select[Any], Bounds]] = {}
        self._pairs: dict[Hashable, Select[Any]] = {}
        self._tallies: tuple[Select[Any], Bounds] | None = None

    def waiting(self, changes: Changes, wanted: BucketRange) -> dict[CellKey, Waiting] | None:
        """None if they are more than one answer may hold."""
        if (shape := (*changes.appended, not wanted.models)) not in self._waiting:
            self._waiting[shape] = self._waiting_statement(changes, some_models=bool(wanted.models))
        statement, bounds = self._waiting[shape]
        span = self._settings.grid.start(wanted.start), self._settings.grid.start(wanted.stop)
        values = bounds.values({"pairs": span}) | _stamp_values(changes) | {"models": sorted(wanted.models or ())}
        rows = self._database.rows_serially(statement, values)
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

    def new_pairs(self, changes: Changes, side: Side, buckets: Collection[int]) -> dict[CellKey, NewPairs] | None:
        """Of the new predictions, or of the older predictions' new actuals. None after a bulk load.

        Keys and terms come from one statement, so that they are of the same rows.
        """
        if len(buckets) > _MOST_BUCKETS:
            return None
        if (shape := (side, *changes.appended)) not in self._pairs:
            self._pairs[shape] = self._pairs_statement(changes, side)
        rows = self._database.rows(self._pairs[shape], _stamp_values(changes) | {"buckets": sorted(buckets)})
        if len(rows) > _MOST_ROWS:
            return None
        found, width = defaultdict[CellKey, NewPairs](NewPairs), len(self._scope.mapping.key) + 1
        for row in map(tuple, rows):
            cell = found[self._cell(row[width:])]
            cell.predictions += row[0]
            cell.keys += [] if row[1] is None else [_hashed(row[1:width])]
            cell.rows.append(row[width:])
        return dict(found)

    def tallies(self, changes: Changes, bucket: int) -> tuple[Tally, Tally | None]:
        """Of a bucket's predictions up to the old top stamp, and up to the new one unless that leaves some out."""
        new, grid = changes.appended["p"], self._settings.grid
        ranges = (None, new.news.low), (None, new.top)
        if not self._tallies:
            scope = replace(self._scope, bounds=Bounds())
            rows = scope.alone("p", [scope.within(scope.mapping.time, "pairs")])
            listed = scope.layer(select(*new.stamps.tallied(rows.raw(new.stamps.field))))
            columns: list[Sql] = [func.count(), *new.stamps.tally_columns(listed, ranges)]
            self._tallies = select(*columns), scope.bounds
        statement, bounds = self._tallies
        values = bounds.values({"pairs": (grid.start(bucket), grid.start(bucket + 1))}) | tally_values(ranges)
        ((rows_in_all, *found),) = self._database.rows(statement, values)
        older, whole = tallies_in(found)
        return older, whole if whole[0] == rows_in_all else None

    def terms(self, new_predictions: Rows, new_actuals: Rows) -> tuple[dict[CellKey, Cell], dict[int, Label]]:
        """What these pairs add to their cells."""
        width, parts = self._models + 1, len(self._settings.breakdowns)
        # An older prediction has been counted, so its actual adds nothing to the sums of the predictions alone.
        own = [width + parts + position for position in self._of_predictions]
        rows = [*new_predictions, *([0 if i in own else value for i, value in enumerate(row)] for row in new_actuals)]
        if parts:
            rows = [(*row[:width], i, row[width + i], *row[width + parts :]) for row in rows for i in range(parts)]
        return totals.decode(self._settings, self._sums, rows)

    def _cell(self, row: Sequence[Any]) -> CellKey:
        return model_name(tuple(row[: self._models]), self._settings.name), int(row[self._models])

    def _listed_keys(self, keys: Sequence[Sql], where: Sql) -> list[Sql]:
        """UUIDs as text, which the drivers take far less time over."""
        parts, text = self._scope.mapping.key, self._scope.dialect.text
        spelt = (text(key) if part.p.kind is Kind.UUID else key for part, key in zip(parts, keys, strict=True))
        return [only(where, key).label(f"listed{i}") for i, key in enumerate(spelt)]

    def _waiting_statement(self, changes: Changes, *, some_models: bool) -> tuple[Select[Any], Bounds]:
        """For each cell, a row that counts the joined predictions, and one for each key of the others."""
        scope, mapping = replace(self._scope, bounds=Bounds()), self._scope.mapping
        chosen = [scope.within(mapping.time, "pairs"), *([scope.of_models()] if some_models else [])]
        joined = scope.join([*chosen, *_older_rows(changes, "p")], _older_rows(changes, "a"), outer=True)
        cell = joined.models | {"bucket": joined.time_column(mapping.time).bucket(scope.settings.grid)}
        rows = scope.layer(joined.select(cell | joined.keys | {"waits": only(not_(joined.has_actual_row))})).c
        if not mapping.pairs_are_unique:  # repeated rows count once, as in the stored sums
            rows = select(*rows).distinct().subquery().c
        keys = self._listed_keys([rows[name] for name in joined.keys], rows.waits.is_not(None))
        listed = select(*(rows[name] for name in cell), *keys, rows.waits).subquery().c
        return select(*listed, func.count()).group_by(*listed).limit(constant(totals.MAX_ROWS + 1)), scope.bounds

    def _pairs_statement(self, changes: Changes, side: Side) -> Select[Any]:
        """Rows of: how many predictions, the key, the models, the bucket, the breakdowns, and the sums."""
        is_new = [changes.appended[side].condition]
        where = (is_new, []) if side == "p" else (_older_rows(changes, "p"), is_new)
        found = pairs(replace(self._scope, bounds=Bounds(), only_rows=where), detail=True)
        catalog = self._settings.catalog
        self._sums, columns = totals.aggregates(catalog, found), found.rows.c
        names = zip(catalog.layout.names, self._sums.positions, strict=True)
        self._of_predictions = [position for name, position in names if name.startswith("prediction")]
        keys = self._listed_keys(
            found.numbered("key"), columns.joined.is_(None) if side == "p" else columns.joined.is_not(None)
        )
        groups = [*keys, *found.numbered("model"), columns.bucket, *found.numbered("part")]
        wanted = columns.bucket.in_(bindparam("buckets", expanding=True, type_=NullType()))
        listed = select(func.count(), *groups, *self._sums.columns).where(wanted).group_by(*groups)
        return listed.limit(constant(_MOST_ROWS + 1))


def _older_rows(changes: Changes, side: Side) -> list[Sql]:
    new = changes.appended.get(side)
    return [or_(not_(new.condition), new.stamps.sql.is_(None))] if new else []


def _stamp_values(changes: Changes) -> dict[str, Any]:
    return {name: value for new in changes.appended.values() for name, value in new.stamps.values(new.news).items()}


def _hashed(key: tuple[Any, ...]) -> int:
    return hash(repr(key))  # of the text, since numbers' own hashes collide
