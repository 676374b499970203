"""From new rows to the buckets that they touch."""

import logging
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import Select, func, select

from monitor.base.sql import Sql
from monitor.source.changes.cursor import News
from monitor.source.changes.late_commits import CellTallies, RecentTallies
from monitor.source.changes.restart import advance, restart_watches
from monitor.source.changes.stamps import StampColumn, stamp_columns, tallies_in, tally_values
from monitor.source.db.connection import Database
from monitor.source.pairing.join import JoinedRows, Scope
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


class Appended(NamedTuple):
    """A table's rows above its old top stamp."""

    stamps: StampColumn
    news: News
    top: Any

    @property
    def condition(self) -> Sql:
        return self.stamps.condition(self.news)


@dataclass
class Changes:
    is_complete: bool  # else some table has no stamps, and only reading it again shows its changes
    cursors: dict[str, Any] = field(default_factory=dict)  # to be saved once the ranges are stored
    sides_with_rows: set[Side] = field(default_factory=set)
    touched: dict[Side, Touched] = field(default_factory=lambda: {"p": set(), "a": set()})
    ranges: list[BucketRange] = field(default_factory=list)  # all that those cells bear on
    appended: dict[Side, Appended] = field(default_factory=dict)
    altered: Touched = field(default_factory=set)  # by other rows than the appended ones, such as late commits

    @property
    def predicted(self) -> list[BucketRange]:
        return ranges_of(self.touched["p"])


class ChangeTracker:
    """Holds a source's `arrived` columns, and the statements that find the buckets of new rows."""

    def __init__(self, database: Database, scope: Scope) -> None:
        self.database, self.scope, mapping = database, scope, scope.mapping
        stamps = [mapping.prediction_stamp, mapping.actual_stamp]
        usable = [own for own in stamps if own and own.kind is not Kind.UNKNOWN]
        self._columns = [
            column
            for own in dict.fromkeys(usable)
            for column in stamp_columns(database, mapping.relation(own.side), scope.time_column(own))
        ]
        self.is_complete = stamps[0] in usable and (stamps[1] in usable or not mapping.actuals)
        self._restarts = restart_watches(self._columns, scope.settings.name)
        self._recent = {own: RecentTallies() for own in self._columns}
        self._statements: dict[Hashable, Select[Any]] = {}

    def note(self, now: float, earlier: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Cursors at the tables' present state. `earlier` ones can make that quicker."""
        saved = earlier or {}
        return {
            own.name: advance(own, self._restarts.get(own.name), saved.get(own.name), now, fresh=True).state
            for own in self._columns
        }

    def changes(self, saved: Mapping[str, Any], now: float) -> Changes:
        changes = Changes(self.is_complete)
        for stamps in self._columns:
            self._follow(stamps, saved.get(stamps.name), now, changes)
        changes.ranges = self.reach_of(changes.touched["p"] | changes.touched["a"])
        return changes

    def _follow(self, stamps: StampColumn, saved: dict[str, Any] | None, now: float, changes: Changes) -> None:
        """Add one column's news to the changes."""
        side = stamps.field.side
        old, new, state, news, below = advance(stamps, self._restarts.get(stamps.name), saved, now)
        changes.cursors[stamps.name] = state
        changes.sides_with_rows |= set() if new.top is None else {side}
        above: set[Hashable] = set()
        altered = {cell for own in below for cell in self._cells_with(side, stamps.condition(own), stamps.values(own))}
        if old.top is None or self._has_rivals(side):
            altered |= self._cells_with(side, stamps.condition(news), stamps.values(news)) if news else set()
        else:
            above, late = self._recent[stamps].follow(old, new, news, partial(self._tallies, stamps, old.top, new.top))
            altered |= late
        if above and not stamps.has_strays:
            changes.appended[side] = Appended(stamps, News(old.top, strictly=True), new.top)
        others = self._touched(side, altered | above if stamps.has_strays else altered)
        changes.altered |= others
        changes.touched[side] |= others | self._touched(side, above)

    def touched_by(self, new_rows: Mapping[Side, Sql]) -> dict[Side, Touched]:
        """The cells of the rows that pass these filters."""
        touched: dict[Side, Touched] = {"p": set(), "a": set()}
        for side, condition in new_rows.items():
            if side == "p" or self.scope.mapping.actuals:
                touched[side] = self._touched(side, self._cells_with(side, condition))
        return touched

    def reach_of(self, touched: Touched) -> list[BucketRange]:
        """All that a change in these cells bears on."""
        grid, until = self.scope.settings.grid, self.scope.settings.scale_until
        if until is not None and any(grid.start(bucket) < until for bucket, _ in touched):
            return [BucketRange(grid.first, grid.last)]  # every bucket's MASE depends on the rows before that time
        return ranges_of(touched)

    def _cells_with(self, side: Side, condition: Sql, values: Mapping[str, Any] | None = None) -> set[Hashable]:
        rows, cell = self._rows(side, condition)
        return set(map(tuple, self.database.rows(rows.select(cell).distinct(), values)))

    def _tallies(
        self, stamps: StampColumn, old_top: Any, top: Any, news: News, floor: Any
    ) -> dict[Hashable, CellTallies]:
        ranges = (None, old_top), (floor, top), (old_top, old_top)
        if (shape := (stamps.shape(news), floor is None)) not in self._statements:
            rows, cell = self._rows(stamps.field.side, stamps.condition(news))
            listed = self.scope.layer(rows.select(cell).add_columns(*stamps.tallied(rows.raw(stamps.field))))
            groups = [listed.c[name] for name in cell]
            self._statements[shape] = select(*groups, func.count(), *stamps.tally_columns(listed, ranges)).group_by(
                *groups
            )
        found = map(tuple, self.database.rows(self._statements[shape], stamps.values(news) | tally_values(ranges)))
        return {row[:-7]: CellTallies(row[-7], *tallies_in(row[-6:])) for row in found}

    def _touched(self, side: Side, rows: Collection[Any]) -> Touched:
        settings, grid = self.scope.settings, self.scope.settings.grid
        if any(row[0] is None for row in rows):
            log.warning("source %s: new rows have no readable time, and fall in no bucket", settings.name)
        touched = {
            (int(bucket), model_name(tuple(model), settings.name) if model else None)
            for bucket, *model in rows
            if bucket is not None and grid.first <= bucket < grid.last
        }
        holds_actuals = side == "a" or not self.scope.mapping.actuals
        if not settings.forecast or not holds_actuals or settings.scale_until is not None:
            return touched
        least, most = season_reach(settings)
        for bucket, _ in list(touched):
            first, last = grid.bucket(grid.start(bucket) + least), grid.bucket(grid.start(bucket + 1) + most - 1e-3)
            touched |= {(later, None) for later in range(first, last + 1)}
        return touched

    def _has_rivals(self, side: Side) -> bool:
        """Whether a new actual can take its pair from the bucket of an older one."""
        mapping = self.scope.mapping
        is_timed_by_actual = mapping.time.side == side == "a" and self.scope.settings.time_in_key is None
        return is_timed_by_actual and not mapping.actuals_are_unique

    def _rows(self, side: Side, condition: Sql) -> tuple[JoinedRows, dict[str, Sql]]:
        """The rows that meet the condition, and the columns that name their cells."""
        scope, mapping, where = self.scope, self.scope.mapping, [condition]
        time, position = mapping.time, scope.settings.time_in_key
        if mapping.actuals and position is not None:
            time = mapping.key[position].a if side == "a" else mapping.key[position].p
        if time.side == side and (side == "p" or position is not None):
            rows = scope.alone(side, where)
        elif self._has_rivals(side):
            rows = scope.with_rivals([], where)
        else:
            rows = scope.join(*((where, []) if side == "p" else ([], where)), outer=False)
        # With `missing` or `forecast`, one model's rows bear on the others' sums.
        is_separable = not scope.settings.forecast and scope.settings.actuals.missing is None
        models = rows.models if is_separable and (rows.p is not rows.a or side == "p") else {}
        return rows, {"bucket": rows.time_column(time).bucket(scope.settings.grid), **models}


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
