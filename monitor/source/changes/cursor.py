"""Following an `arrived` column, so that late commits and tied stamps are found and an idle cycle reads nothing.

Each cycle notes the top stamp and a mark, the stamp of the 1000th newest row. The floor is the lowest mark of
the last ten minutes. If the rows from floor to top tally as they did, all news lies above the old top;
otherwise it may lie anywhere from the floor up.
"""

from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from sqlalchemy import Executable, and_, bindparam, func, select
from sqlalchemy.types import NullType

from monitor.base.sql import Sql, constant, divide, only
from monitor.base.times import EARLIEST, LATEST, to_datetime, to_instant
from monitor.source.db.connection import Database
from monitor.source.pairing.join import Scope, stamp_of
from monitor.source.schema.fields import NUMBERS, Field, Kind
from monitor.source.schema.time_column import MICRO
from monitor.source.schema.zones import UTC_ZONE, is_repeated

MARK_ROWS, FLOOR_SECONDS = 1000, 600
_MODULUS = constant(1_000_003.0)
_PARSERS = {"datetime": datetime.fromisoformat, "date": date.fromisoformat, "Decimal": Decimal}


@dataclass(frozen=True)
class Cursor:
    """A stamp of None lies below all others."""

    top: Any = None
    floor: Any = None
    marks: tuple[tuple[float, Any], ...] = ()  # when each was noted, and the mark; ascending in both
    tally: tuple[float, ...] = (0, 0)

    def to_json(self) -> dict[str, Any]:
        marks = [[noted, _dump(mark)] for noted, mark in self.marks]
        return {"top": _dump(self.top), "floor": _dump(self.floor), "marks": marks, "tally": list(self.tally)}

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Cursor":
        marks = tuple((noted, _load(mark)) for noted, mark in data["marks"])
        return Cursor(_load(data["top"]), _load(data["floor"]), marks, tuple(data["tally"]))


@dataclass(frozen=True)
class News:
    """The rows with a stamp from `low` on; or above it, if `strictly`."""

    low: Any
    strictly: bool


class StampColumn:
    """One table's `arrived` column. Holds only its statements: the caller keeps the cursor."""

    def __init__(self, database: Database, scope: Scope, field: Field) -> None:
        self.database, self.field = database, field
        self.time = scope.time_column(replace(field, zone=UTC_ZONE))
        self.sql = stamp_of(self.time)
        self._dialect, self._relation = scope.dialect, scope.mapping.relation(field.side)
        self._statements: dict[Any, Executable] = {}

    def advance(self, old: Cursor, now: float, *, fresh: bool = False) -> tuple[Cursor, News | None]:
        """The next cursor, and where the news since `old` lies. With `fresh`, the rows below the mark are no news."""
        top, mark = self._newest(old.floor)
        if top is None:
            return Cursor(), None
        # A mark that is no lower than a later one can never be the floor.
        marks = [(at, kept) for at, kept in old.marks if 0 <= now - at < FLOOR_SECONDS and _below(kept, mark)]
        marks.append((now, mark))
        floor = self._before_repeated_hour(marks[0][1])
        lowest = floor if fresh or _below(floor, old.floor) else old.floor
        before, after = self._tallies(lowest, (old.floor, top if old.top is None else old.top), (floor, top))
        cursor = Cursor(top, floor, tuple(marks), after)
        if old.top is None or before != old.tally:
            return cursor, News(lowest, strictly=False)
        return cursor, News(old.top, strictly=True) if top != old.top else None

    def condition(self, *, bounded: bool, strictly: bool = False) -> Sql:
        """The rows from the stamp that `values` binds."""
        if not bounded:
            return self.sql.is_not(None)
        low = _parameter("low")
        exact = self.sql > low if strictly else self.sql >= low
        # Text is not in the order of its instants, but its date is never more than a day off.
        return and_(self.field.sql >= _parameter("low_date"), exact) if self.field.kind is Kind.ISO_TEXT else exact

    def values(self, low: Any) -> dict[str, Any]:
        if low is None or self.field.kind is not Kind.ISO_TEXT:
            return {"low": low}
        return {"low": low, "low_date": to_datetime(max(low / MICRO - 15 * 3600, EARLIEST)).date().isoformat()}

    def _newest(self, floor: Any) -> tuple[Any, Any]:
        bounded = floor is not None and self.field.kind is Kind.ISO_TEXT  # spares computing every row's instant
        if ("newest", bounded) not in self._statements:
            stamps = self._relation.select(self.field.side, self.sql.label("stamp"))
            stamps = stamps.where(self.condition(bounded=bounded))
            if self.field.kind in (Kind.INSTANT, Kind.LOCAL, Kind.DATE):  # PostgreSQL has 'infinity'
                end = self.time.raw(LATEST, upper=True)
                stamps = stamps.where(self.sql < bindparam("end", end, type_=NullType()))
            newest = stamps.order_by(self.sql.desc()).limit(constant(MARK_ROWS)).subquery().c.stamp
            self._statements["newest", bounded] = select(func.max(newest), func.min(newest), func.count())
        top, mark, count = self.database.rows(self._statements["newest", bounded], self.values(floor))[0]
        if count < MARK_ROWS:
            return self._newest(None) if bounded else (top, None)
        return top, mark

    def _tallies(self, lowest: Any, *ranges: tuple[Any, Any]) -> list[tuple[float, ...]]:
        """For each range of stamps, ends included, its rows and a checksum of their stamps, all from one snapshot.

        The checksum shows a row that got a new stamp inside the range, as under a top stamp from the future.
        """
        shape = (lowest is not None, *(floor is not None for floor, _ in ranges))
        if shape not in self._statements:
            whole = self._dialect.floor(self._dialect.number(self.sql) * constant(1e3))
            whole = whole if self.field.kind in NUMBERS else self.time.micros()
            listed = self._relation.select(self.field.side, self.sql.label("stamp"), whole.label("whole"))
            rows = self._dialect.once(listed.where(self.condition(bounded=shape[0]))).subquery().c
            residue = rows.whole - self._dialect.floor(divide(rows.whole, _MODULUS)) * _MODULUS
            columns: list[Sql] = []
            for i, has_floor in enumerate(shape[1:]):
                inside = rows.stamp <= _parameter(f"top{i}")
                inside = and_(inside, rows.stamp >= _parameter(f"floor{i}")) if has_floor else inside
                columns += [func.count(only(inside)), func.sum(only(inside, residue))]
            self._statements[shape] = select(*columns)
        values = self.values(lowest)
        for i, (floor, top) in enumerate(ranges):
            values |= {f"floor{i}": floor, f"top{i}": top}
        row = [float(value or 0) for value in self.database.rows(self._statements[shape], values)[0]]
        return [tuple(row[i : i + 2]) for i in range(0, len(row), 2)]

    def _before_repeated_hour(self, floor: Any) -> Any:
        """StampColumn in local time run through one hour twice when the clocks go back."""
        if floor is None or self.field.kind not in (Kind.LOCAL, Kind.ISO_TEXT):
            return floor
        if self.field.kind is Kind.LOCAL:
            return floor - timedelta(hours=1) if is_repeated(to_instant(floor), self.field.zone) else floor
        return (
            floor - 3600 * MICRO if is_repeated(min(max(floor / MICRO, EARLIEST), LATEST), self.field.zone) else floor
        )


def _parameter(name: str) -> Sql:
    return bindparam(name, type_=NullType())


def _below(first: Any, second: Any) -> bool:
    return second is not None and (first is None or first < second)


def _dump(stamp: Any) -> Any:
    kind = type(stamp).__name__
    return [kind, str(stamp)] if kind in _PARSERS else stamp


def _load(data: Any) -> Any:
    return _PARSERS[data[0]](data[1]) if isinstance(data, list) else data  # type: ignore[operator]
