"""Asking a table's `arrived` column for the figures that a cursor needs."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

from sqlalchemy import Executable, FromClause, Select, and_, bindparam, func, or_, select
from sqlalchemy.types import NullType

from monitor.base.sql import ZERO, Sql, constant, divide, only, quoted
from monitor.base.times import EARLIEST, LATEST, to_datetime, to_instant
from monitor.source.changes.cursor import MARK_ROWS, Cursor, News, is_below, marks_with, news_since
from monitor.source.db.connection import Database, Rejected
from monitor.source.db.relations import Relation
from monitor.source.pairing.join import stamp_of
from monitor.source.schema.fields import NUMBERS, Kind
from monitor.source.schema.time_column import MICRO, TimeColumn
from monitor.source.schema.zones import UTC_ZONE, is_repeated

_MODULUS, _LARGEST = constant(1_000_003.0), constant(1e308)
_TIMESTAMPS = (Kind.INSTANT, Kind.LOCAL, Kind.DATE)
Tally = tuple[float, float]  # rows, and a checksum of their stamps
StampRange = tuple[Any, Any]  # a floor or None, and a top; both included


class StampColumn:
    """One table's `arrived` column. Holds only its statements: the caller keeps the cursor.

    With `strays`, it follows the values that are not of the column's kind, such as empty text, zero dates, or text
    among numbers. They have no place in the order of the others, and so get a cursor of their own.
    """

    def __init__(self, database: Database, relation: Relation, time: TimeColumn, *, strays: bool = False) -> None:
        self.database, self.dialect, self._relation = database, time.dialect, relation
        self.field = field = time.field
        # A cursor is worth nothing once its column or the column's type has changed.
        self.name = f"{field.code} {field.kind.name}" + " strays" * strays
        self.has_strays, self.kind = strays, Kind.OTHER if strays else field.kind
        self._time = replace(time, field=replace(field, zone=UTC_ZONE))
        self.sql = field.sql if strays else stamp_of(self._time)
        self._is_followed = self._is_stray() if strays else self._is_regular()
        self._statements: dict[Any, Executable] = {}

    def advance(self, old: Cursor, now: float, *, fresh: bool = False) -> tuple[Cursor, News | None]:
        """The next cursor, and where the news since `old` lies. With `fresh`, the rows below the mark are no news."""
        top, mark = self._newest(old.floor)
        if top is None:
            return Cursor(), None
        is_time = self.kind in _TIMESTAMPS
        if self.kind is not Kind.OTHER and (isinstance(top, str) or isinstance(top, date) != is_time):
            raise Rejected(f"the type of {self.field.code} has changed")
        marks = marks_with(old.marks, mark, now)
        floor = self._before_repeated_hour(marks[0][1])
        lowest = floor if fresh or is_below(floor, old.floor) else old.floor
        before, after = self._tallies(lowest, (old.floor, top if old.top is None else old.top), (floor, top))
        return Cursor(top, floor, marks, after), news_since(old, top, lowest, before)

    def condition(self, news: News) -> Sql:
        """The rows of `news`, or of any other with the same `shape`, once `values` are bound."""
        low, high, low_date = (_parameter(f"{self.field.side}_{name}") for name in ("low", "high", "low_date"))
        conditions = [self._is_followed]
        if news.low is not None:
            conditions.append(self.sql > low if news.strictly else self.sql >= low)
            if self.kind is Kind.ISO_TEXT:  # text is not in the order of its instants, but its date is within a day
                conditions.insert(0, self.field.sql >= low_date)
        return and_(*conditions, *([] if news.high is None else [self.sql < high]))

    def shape(self, news: News) -> tuple[str, bool, bool, bool]:
        return self.name, news.low is None, news.strictly, news.high is None

    def values(self, news: News) -> dict[str, Any]:
        values = {"low": news.low, "high": news.high}
        if news.low is not None and self.kind is Kind.ISO_TEXT:
            values["low_date"] = to_datetime(max(news.low / MICRO - 15 * 3600, EARLIEST)).date().isoformat()
        return {f"{self.field.side}_{name}": value for name, value in values.items()}

    def stamps(self, news: News) -> Select[Any]:
        return self._relation.select(self.field.side, self.sql.label("stamp")).where(self.condition(news))

    def tallied(self, raw: Sql) -> list[Sql]:
        """What `tally_columns` needs of each row: its stamp, and the same as a whole number."""
        if self.kind is Kind.OTHER:
            return [raw.label("stamp"), ZERO.label("whole")]
        time = replace(self._time, sql=raw)
        number = self.dialect.floor(self.dialect.number(stamp_of(time)) * constant(1e3))
        return [stamp_of(time).label("stamp"), (number if self.kind in NUMBERS else time.micros()).label("whole")]

    def tally_columns(self, rows: FromClause, ranges: Sequence[StampRange]) -> list[Sql]:
        """For each range, its rows and a checksum of their stamps. They serve all ranges with the same floors None."""
        stamp, whole = rows.c.stamp, rows.c.whole
        residue = whole - self.dialect.floor(divide(whole, _MODULUS)) * _MODULUS
        columns: list[Sql] = []
        for i, (floor, _) in enumerate(ranges):
            inside = stamp <= _parameter(f"top{i}")
            inside = inside if floor is None else and_(inside, stamp >= _parameter(f"floor{i}"))
            columns += [func.count(only(inside)), func.sum(only(inside, residue))]
        return columns

    def _is_regular(self) -> Sql:
        if self.kind in _TIMESTAMPS:  # PostgreSQL has 'infinity'
            return and_(self.sql >= self._instant(EARLIEST), self.sql < self._instant(LATEST))
        if self.kind is Kind.NUMBER and self.dialect.stores_invalid_values:
            return self.sql < _LARGEST
        return self.sql.is_not(None)

    def _is_stray(self) -> Sql:
        """In a form that an index can serve."""
        kind, raw = self.field.kind, self.field.sql
        if kind is Kind.NUMBER_TEXT:
            return and_(raw.is_not(None), stamp_of(self._time).is_(None))
        if kind is Kind.ISO_TEXT:
            return or_(raw < quoted("1970-01-01"), raw >= quoted("9001-01-01"))
        return raw >= _LARGEST if kind is Kind.NUMBER else raw < self._instant(EARLIEST)

    def _instant(self, instant: float) -> Sql:
        return bindparam(None, self._time.raw(instant, upper=True), type_=NullType())

    def _newest(self, floor: Any) -> tuple[Any, Any]:
        # Where no index has the order, a bound spares reading every row's stamp.
        above = News(floor if self.kind is Kind.ISO_TEXT or not self.dialect.has_indexes else None)
        if (shape := self.shape(above)) not in self._statements:
            newest = self.stamps(above).order_by(self.sql.desc()).limit(constant(MARK_ROWS)).subquery().c.stamp
            self._statements[shape] = select(func.max(newest), func.min(newest), func.count())
        top, mark, count = self.database.rows(self._statements[shape], self.values(above))[0]
        if isinstance(top, bytes):  # SQLite lets any column hold a blob, which sorts last
            top, mark = "", None
        if count < MARK_ROWS:
            return (top, None) if above.low is None else self._newest(None)
        return top, mark

    def _tallies(self, lowest: Any, *ranges: StampRange) -> list[Tally]:
        """From one snapshot. The checksum shows a row that got another stamp inside its range."""
        shape = (lowest is not None, *(floor is not None for floor, _ in ranges))
        if shape not in self._statements:
            listed = self._relation.select(self.field.side, *self.tallied(self.field.sql))
            rows = self.dialect.once(listed.where(self.condition(News(lowest)))).subquery()
            self._statements[shape] = select(*self.tally_columns(rows, ranges))
        (row,) = self.database.rows(self._statements[shape], self.values(News(lowest)) | tally_values(ranges))
        return tallies_in(row)

    def _before_repeated_hour(self, floor: Any) -> Any:
        """Stamps in local time run through one hour twice when the clocks go back."""
        if floor is None or self.kind not in (Kind.LOCAL, Kind.ISO_TEXT):
            return floor
        if self.kind is Kind.LOCAL:
            return floor - timedelta(hours=1) if is_repeated(to_instant(floor), self.field.zone) else floor
        return (
            floor - 3600 * MICRO if is_repeated(min(max(floor / MICRO, EARLIEST), LATEST), self.field.zone) else floor
        )


def stamp_columns(database: Database, relation: Relation, time: TimeColumn) -> list[StampColumn]:
    """For the column's regular values, and for strays if it can hold any."""
    may_stray = time.dialect.stores_invalid_values or time.field.kind in (Kind.ISO_TEXT, Kind.NUMBER_TEXT)
    return [StampColumn(database, relation, time, strays=strays) for strays in (False, True)[: 1 + may_stray]]


def tally_values(ranges: Sequence[StampRange]) -> dict[str, Any]:
    return {
        f"{end}{i}": stamp for i, own in enumerate(ranges) for end, stamp in zip(("floor", "top"), own, strict=True)
    }


def tallies_in(columns: Sequence[Any]) -> list[Tally]:
    return [(float(rows), float(checksum or 0)) for rows, checksum in zip(columns[::2], columns[1::2], strict=True)]


def _parameter(name: str) -> Sql:
    return bindparam(name, type_=NullType())
