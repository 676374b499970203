"""Enough of a table's rows to guess from: all of a small table, and both ends of a large one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from zoneinfo import ZoneInfo

import pandas as pd
from sqlalchemy import bindparam, literal_column
from sqlalchemy.types import NullType

from monitor.base.sql import ONE, Sql, constant
from monitor.base.times import DAY
from monitor.setup import words
from monitor.source.db.connection import Database, TimedOut
from monitor.source.db.relations import Relation
from monitor.source.schema.fields import NUMBERS, TIMES, Field, Kind, classify, spells_dates

_FIRST_ROWS, _WHOLE_ROWS, _END_ROWS = 500, 60_000, 30_000
_MAX_TEXT = 200
_TIME_WORDS = words.PLAIN_TIME | words.REVISION_TIME | words.WRITE_TIME | {"ds", "created", "issued", "period"}


@dataclass
class Sample:
    """In `rows`, times are seconds since 1970, and all else is as the database gave it."""

    name: str
    relation: Relation
    rows: pd.DataFrame
    kinds: dict[str, Kind]
    times: list[str]
    is_whole: bool
    _texts: dict[str, "pd.Series[Any]"] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return list(self.kinds)

    @property
    def numbers(self) -> list[str]:
        """With the columns that are still empty."""
        return [c for c, kind in self.kinds.items() if kind in (*NUMBERS, Kind.UNKNOWN) and c not in self.times]

    @property
    def labels(self) -> list[str]:
        """The columns that could tell one thing from another."""
        known = [c for c, kind in self.kinds.items() if kind is not Kind.UNKNOWN and c not in self.times]
        return [c for c in known if not self.has_fractions(c)]

    @property
    def unbroken(self) -> pd.DataFrame:
        """Rows that cover one stretch of time in full."""
        return self.rows if self.is_whole else self.rows.tail(_END_ROWS)

    def values(self, column: str) -> "pd.Series[float]":
        return pd.to_numeric(self.rows[column], errors="coerce").astype(float)

    def has_fractions(self, column: str) -> bool:
        return self.kinds[column] is Kind.NUMBER and bool((self.values(column) % 1 > 0).any())

    def keys(self, columns: Sequence[str]) -> pd.DataFrame:
        """These columns in a form that compares between tables, named by position."""
        for column in set(columns) - self._texts.keys():
            cells = self.rows[column]
            self._texts[column] = cells if column in self.times else cells.map(_as_text, na_action="ignore")
        named: dict[int, Any] = {at: self._texts[column] for at, column in enumerate(columns)}
        return pd.DataFrame(named or {0: 0}, index=self.rows.index)

    def distinct(self, *columns: str) -> int:
        return len(self.keys(columns).drop_duplicates())

    def repeats(self, *columns: str) -> int:
        """Rows that share these columns with an earlier row, and are no exact copy of one."""
        return int((self.keys(columns).duplicated() & ~self.copies).sum())

    @property
    def copies(self) -> "pd.Series[bool]":
        if "" not in self._texts:
            self._texts[""] = self.rows.duplicated()
        return self._texts[""]

    def filled(self, column: str) -> float:
        return float(self.rows[column].notna().mean())


def take_sample(database: Database, name: str, relation: Relation, zone: ZoneInfo, time: str | None = None) -> Sample:
    """`time` is a column that the user says is one."""

    def sql_of(column: str) -> Sql:
        return literal_column(f"t.{database.dialect.quote(column)}")

    def read(columns: Sequence[str], limit: int) -> Any:
        return relation.select("t", *map(sql_of, columns)).limit(constant(limit))

    def table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> pd.DataFrame:
        return pd.DataFrame([tuple(row) for row in rows], columns=list(columns), dtype=object)

    first = table(relation.columns, database.rows(read(relation.columns, _FIRST_ROWS)))
    columns = [column for column in relation.columns if _is_usable(first[column])]
    beyond = relation.select("t", ONE).offset(constant(_WHOLE_ROWS)).limit(ONE)
    is_whole = len(first) < _FIRST_ROWS or not database.rows(beyond)
    rows = database.rows(read(columns, _WHOLE_ROWS if is_whole else _END_ROWS)) if columns else []
    if not is_whole and (order := _order_column(relation, first[columns], time)):
        # A table that is sorted by series shows them all only in a slice of time.
        sql = sql_of(order)
        try:
            newest = database.rows(read(columns, _END_ROWS).where(sql.is_not(None)).order_by(sql.desc()))
            edge = bindparam("edge", newest[-1][columns.index(order)], type_=NullType())
            rows = [*database.rows(read(columns, _END_ROWS).where(sql < edge)), *newest]
        except TimedOut:
            pass  # the first rows must do
    frame = table(columns, rows)
    fields = {column: _field(frame[column]) for column in columns}
    times = [column for column in columns if _is_time(column, fields[column], frame[column], time)]
    for column in times:
        frame[column] = _seconds(fields[column], frame[column], zone)
    if times and (is_timeless := frame[times].isna().all(axis=1)).sum() <= min(2, len(frame) / 3):
        frame = frame[~is_timeless]  # a row of units or of totals
    return Sample(name, relation, frame, {column: own.kind for column, own in fields.items()}, times, is_whole)


def _as_text(value: Any) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _is_usable(cells: "pd.Series[Any]") -> bool:
    return not any(
        isinstance(cell, list | dict | bytes | memoryview) or (isinstance(cell, str) and len(cell) > _MAX_TEXT)
        for cell in cells
    )


def _field(cells: "pd.Series[Any]") -> Field:
    return classify(Field("", "p", None, ZoneInfo("UTC")), cells.dropna().head(200).tolist(), is_instant=False)


def _is_time(column: str, own: Field, cells: "pd.Series[Any]", stated: str | None) -> bool:
    if own.kind not in NUMBERS:
        return own.kind in TIMES
    if stated and stated.casefold() == column.casefold():
        return True
    size = float(pd.to_numeric(cells.dropna().head(200), errors="coerce").median()) / own.per_second
    if words.says(column, _TIME_WORDS) and not words.is_identifier(column) and size > 3e8:
        return True
    is_day = words.says_only(column, words.PLAIN_TIME | {"ds"}) or words.says(column, frozenset({"date"}))
    return is_day and (20_000 < size < 80_000 or spells_dates(cells.head(200).tolist()))


def _seconds(own: Field, cells: "pd.Series[Any]", zone: ZoneInfo) -> "pd.Series[float]":
    if own.kind in NUMBERS and not spells_dates(cells.head(200).tolist()):
        numbers = pd.to_numeric(cells, errors="coerce").astype(float)
        is_spreadsheet_day = 20_000 < numbers.median() < 80_000
        return ((numbers - 25_569) * DAY).round() if is_spreadsheet_day else numbers / own.per_second
    if own.kind in NUMBERS:
        digits = cells.map(_as_text, na_action="ignore").str.ljust(14, "0")
        moments = pd.to_datetime(digits, format="%Y%m%d%H%M%S", errors="coerce", utc=True)
    else:
        moments = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
    has_zone = own.kind is Kind.INSTANT or (own.kind is Kind.ISO_TEXT and _has_zone(cells))
    if not has_zone and zone.key != "UTC":
        moments = moments.dt.tz_localize(None).dt.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
    return (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds()


def _has_zone(cells: "pd.Series[Any]") -> bool:
    return any(mark in str(cells.dropna().iloc[0])[11:] for mark in "Z+-U")


def _order_column(relation: Relation, first: pd.DataFrame, stated: str | None) -> str | None:
    times = [c for c in first.columns if _is_time(c, _field(first[c]), first[c], stated) and first[c].notna().all()]
    stamps = words.REVISION_TIME | words.WRITE_TIME
    return max(times, key=lambda c: (relation.leads_index(c), not words.says(c, stamps)), default=None)
