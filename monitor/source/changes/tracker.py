"""From new rows to the buckets that they touch."""

import logging
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Select

from monitor.base.sql import Sql
from monitor.source.changes.cursor import News
from monitor.source.changes.restart import advance, restart_watches
from monitor.source.changes.stamps import StampColumn, stamp_columns
from monitor.source.db.connection import Database, Rows
from monitor.source.pairing.join import Scope
from monitor.source.pairing.periods import gaps_beside
from monitor.source.pairing.seasons import season_reach
from monitor.source.schema.fields import Kind, Side
from monitor.source.schema.names import model_name

log = logging.getLogger(__name__)
Touched = set[tuple[int, str | None]]  # buckets, each with a model or None for all


class BucketRange(NamedTuple):
    """The buckets [start, stop) of some models, or of all."""

    start: int
    stop: int
    models: frozenset[str] | None = None


class NewActuals(NamedTuple):
    """The rows of the actuals' table that have news, where one range of stamps holds them all."""

    stamps: StampColumn
    news: News


@dataclass(frozen=True)
class Changes:
    ranges: list[BucketRange]
    predicted: list[BucketRange]  # those that new rows of the predictions' table touch
    cursors: dict[str, Any]  # to be saved once the ranges are stored
    is_complete: bool  # else some table has no stamps, and only reading it again shows its changes
    sides_with_rows: set[Side]
    touched: Mapping[Side, Touched]
    new_actuals: NewActuals | None


class ChangeTracker:
    """Holds a source's `arrived` columns, and the statements that find the buckets of new rows."""

    def __init__(self, database: Database, scope: Scope) -> None:
        self.database, self.scope, mapping = database, scope, scope.mapping
        stamps = [mapping.prediction_stamp, mapping.actual_stamp]
        usable = [field for field in stamps if field and field.kind is not Kind.UNKNOWN]
        self._columns = [
            column
            for field in dict.fromkeys(usable)
            for column in stamp_columns(database, mapping.relation(field.side), scope.time_column(field))
        ]
        self.is_complete = stamps[0] in usable and (stamps[1] in usable or not mapping.actuals)
        self._restarts = restart_watches(self._columns, scope.settings.name)
        self._statements: dict[Hashable, Select[Any]] = {}

    def note(self, now: float, earlier: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Cursors at the tables' present state. `earlier` ones can make that quicker."""
        saved = earlier or {}
        return {own.name: self._advance(own, saved.get(own.name), now, fresh=True)[0] for own in self._columns}

    def changes(self, saved: dict[str, Any], now: float) -> Changes:
        return self.database.run(lambda _: self._changes(saved, now))  # opening a transaction costs as much as a query

    def _changes(self, saved: dict[str, Any], now: float) -> Changes:
        cursors: dict[str, Any] = {}
        touched: dict[Side, Touched] = {"p": set(), "a": set()}
        sides: set[Side] = set()
        actuals: list[NewActuals] = []
        for stamps in self._columns:
            side = stamps.field.side
            cursors[stamps.name], found = self._advance(stamps, saved.get(stamps.name), now)
            if cursors[stamps.name]["top"] is not None:
                sides.add(side)
            for news in found:
                touched[side] |= self._touched(side, self._buckets_with(news, stamps))
                actuals += [NewActuals(stamps, news)] if side == "a" else []
        ranges, predicted = self._stretches(touched["p"] | touched["a"]), ranges_of(touched["p"])
        new_actuals = actuals[0] if len(actuals) == 1 else None
        return Changes(ranges, predicted, cursors, self.is_complete, sides, touched, new_actuals)

    def _advance(
        self, stamps: StampColumn, saved: dict[str, Any] | None, now: float, *, fresh: bool = False
    ) -> tuple[dict[str, Any], list[News]]:
        return advance(stamps, self._restarts.get(stamps.name), saved, now, fresh=fresh)

    def reach_of(self, new_rows: Mapping[Side, Sql]) -> list[BucketRange]:
        """What the rows that pass these filters bear on."""
        touched: Touched = set()
        for side, condition in new_rows.items():
            if side == "p" or self.scope.mapping.actuals:
                touched |= self._touched(side, self.database.rows(self._statement(side, condition)))
        return self._stretches(touched)

    def _stretches(self, touched: Touched) -> list[BucketRange]:
        grid, until = self.scope.settings.grid, self.scope.settings.scale_until
        if until is not None and any(grid.start(bucket) < until for bucket, _ in touched):
            return [BucketRange(grid.first, grid.last)]  # every bucket's MASE depends on the rows before that time
        return ranges_of(touched)

    def _buckets_with(self, news: News, stamps: StampColumn) -> Rows:
        if (shape := stamps.shape(news)) not in self._statements:
            self._statements[shape] = self._statement(stamps.field.side, stamps.condition(news))
        return self.database.rows(self._statements[shape], stamps.values(news))

    def _touched(self, side: Side, rows: Rows) -> Touched:
        settings, grid = self.scope.settings, self.scope.settings.grid
        if any(row[0] is None for row in rows):
            log.warning("source %s: new rows have no readable time, and fall in no bucket", settings.name)
        touched = {
            (int(bucket), model_name(tuple(model), settings.name) if model else None)
            for bucket, *model in rows
            if bucket is not None and grid.first <= bucket < grid.last
        }
        holds_actuals = side == "a" or not self.scope.mapping.actuals
        if touched and holds_actuals and settings.actuals.missing is not None:
            touched |= {(bucket, None) for bucket in gaps_beside(self.database, self.scope, {b for b, _ in touched})}
        if not settings.forecast or not holds_actuals or settings.scale_until is not None:
            return touched
        least, most = season_reach(settings)
        for bucket, _ in list(touched):
            first, last = grid.bucket(grid.start(bucket) + least), grid.bucket(grid.start(bucket + 1) + most - 1e-3)
            touched |= {(later, None) for later in range(first, last + 1)}
        return touched

    def _statement(self, side: Side, condition: Sql) -> Select[Any]:
        scope, mapping, where = self.scope, self.scope.mapping, [condition]
        time, position = mapping.time, scope.settings.time_in_key
        if mapping.actuals and position is not None:
            time = mapping.key[position].a if side == "a" else mapping.key[position].p
        if time.side == side and (side == "p" or position is not None):
            rows = scope.alone(side, where)
        elif time.side == side and not mapping.actuals_are_unique:
            rows = scope.with_rivals([], where)  # a new actual takes the pair from the bucket of the old one
        else:
            rows = scope.join(*((where, []) if side == "p" else ([], where)), outer=False)
        # With `missing` or `forecast`, one model's rows bear on the others' sums.
        is_separable = not scope.settings.forecast and scope.settings.actuals.missing is None
        models = rows.models if is_separable and (rows.p is not rows.a or side == "p") else {}
        return rows.select({"bucket": rows.time_column(time).bucket(scope.settings.grid), **models}).distinct()


def ranges_of(touched: Iterable[tuple[int, str | None]]) -> list[BucketRange]:
    """Runs of adjacent buckets, newest first. Neighbours with no model in common stay apart, or the run would read
    every model in every bucket.
    """
    models: dict[int, set[str | None]] = {}
    for bucket, model in touched:
        models.setdefault(bucket, set()).add(model)
    runs: list[tuple[int, int, set[str | None]]] = []
    for bucket in sorted(models, reverse=True):
        if not models[bucket].isdisjoint(models.get(bucket + 1, ())):
            runs[-1][2].update(models[bucket])
            runs[-1] = (bucket, *runs[-1][1:])
        else:
            runs.append((bucket, bucket + 1, models[bucket]))
    return [
        BucketRange(start, stop, None if None in names else frozenset(map(str, names))) for start, stop, names in runs
    ]
