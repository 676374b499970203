"""Reading a table's sample, and telling its times from its other columns."""

import re
from collections.abc import Collection, Sequence
from typing import Any
from zoneinfo import ZoneInfo

import pandas as pd
from sqlalchemy import Select, bindparam, literal_column
from sqlalchemy.types import NullType

from monitor.base.errors import UsageError
from monitor.base.sql import ONE, Sql, constant
from monitor.base.times import DAY
from monitor.setup import derived, words
from monitor.setup.choices import Choices
from monitor.setup.sample import END_ROWS, Sample, as_text
from monitor.source.db.connection import Database, Rejected, TimedOut
from monitor.source.db.relations import Relation
from monitor.source.schema.fields import NUMBERS, TIMES, Field, Kind, classify, spells_dates, type_words
from monitor.source.schema.shapes import is_level, level_of_row

_FIRST_ROWS, _WHOLE_ROWS = 500, 60_000
_MAX_TEXT = 200
_TIME_WORDS = words.PLAIN_TIME | words.REVISION_TIME | words.WRITE_TIME | {"ds", "created", "issued", "period"}
_MONTH_WORDS = frozenset({"month", "yearmonth", "yyyymm", "period", "date", "ds"})
_NEVER, _ALWAYS = 7e9, -2.2e9  # times past 2190 or before 1900 stand for these


class Sampler:
    """Holds one table's first rows, and what they showed: the columns to derive, and those of no use."""

    def __init__(
        self, database: Database, name: str, relation: Relation, partitions: Collection[str], choices: Choices
    ) -> None:
        self.database, self.name, self.relation, self.partitions = database, name, relation, partitions
        self.zone, self.time = ZoneInfo(choices.given.get("timezone", "UTC")), choices.given.get("time")
        self.derived: dict[str, derived.Derived] = {}
        self.unusable: dict[str, str] = {}
        first, columns = self._read(relation.columns, _FIRST_ROWS), []
        for column, cells in first.items():
            if (fields := derived.json_fields(str(column), cells)) is not None:
                self.derived |= {title: own for title, own in fields.items() if title not in first}
            if not (odd := [cell for cell in cells.dropna() if _is_odd(cell)]) and fields is None:
                columns.append(str(column))
            elif fields is None:
                self.unusable[str(column)] = type_words(odd[0])
        columns = self._with_clock(first, columns)
        stated = derived.expressions_in(list(choices.given.values()))
        self.derived |= stated
        for title in list(self.derived):
            try:
                first[title] = self._read([title], _FIRST_ROWS)[title]
            except Rejected as error:  # it may be meant for the other table
                choices.rejected[title] = str(error)
                del self.derived[title]
        self.first = first[list(dict.fromkeys([*columns, *self.derived]))]

    def take(self, *where: Sql) -> Sample:
        columns = list(self.first.columns)
        beyond = self.relation.select("t", ONE).where(*where).offset(constant(_WHOLE_ROWS)).limit(ONE)
        is_whole = len(self.first) < _FIRST_ROWS or not self.database.rows(beyond)
        frame = None if is_whole else self._both_ends(columns, where)
        if frame is None:
            frame = self._read(columns, _WHOLE_ROWS if is_whole else END_ROWS, *where)
        for column in self.derived:  # a JSON field comes as text, whatever it holds
            if _field(frame[column]).kind is Kind.NUMBER_TEXT and frame[column].str.contains(".", regex=False).any():
                frame[column] = pd.to_numeric(frame[column], errors="coerce").astype(object)
        fields = {column: _field(frame[column]) for column in columns}
        times = [column for column in columns if _is_time(column, fields[column], frame[column], self.time)]
        times = times or [c for c in columns if words.says(c, _MONTH_WORDS) and _spells_months(frame[c])]
        for column in times:
            frame[column] = _seconds(fields[column], frame[column], self.zone)
        if times and (is_timeless := frame[times].isna().all(axis=1)).sum() <= min(2, len(frame) / 3):
            frame = frame[~is_timeless]  # a row of units or of totals
        kinds = {column: own.kind for column, own in fields.items()}
        sample = Sample(self.name, self.relation, frame, kinds, times, is_whole, dict(self.derived), self.unusable)
        sample.drop(*(column for column in times if column != self.time and self._says_nothing(sample, column)))
        return sample

    def take_medians(self, sample: Sample, level: str) -> Sample:
        """With a row for each quantile, those of the median look like any table of predictions."""
        field = Field(level, "p", None, self.zone, sample.kinds[level], computed=self._sql(level))
        medians = self.take(is_level(level_of_row(self.database.dialect, field).sql, 0.5))
        if medians.rows.empty:
            raise UsageError(f"--quantile-level: {level} is never 0.5, and the median is the prediction")
        medians.drop(level, "output_type")
        return medians

    def _says_nothing(self, sample: Sample, column: str) -> bool:
        """As `9999-12-31` does, or a folder that only names the day of a finer time."""
        times = sample.rows[column]
        finer = (sample.rows[other] for other in sample.times if sample.distinct(other) > 3 * sample.distinct(column))
        is_folder = column in self.partitions and any((other - times).abs().median() < DAY for other in finer)
        return is_folder or not _ALWAYS < times.median() < _NEVER

    def _with_clock(self, first: pd.DataFrame, columns: list[str]) -> list[str]:
        """A day and a column of clock times become one time, under the day's name."""
        days = [c for c in columns if _field(first[c]).kind in TIMES and not _has_clock(first[c])]
        clocks = [column for column in first.columns if derived.holds_clock_times(first[column])]
        clocks.sort(key=lambda column: words.says(column, words.END))
        for day in days:
            if own := [clock for clock in clocks if _is_clock_of(first, clock, day)]:
                self.derived[day] = derived.day_and_clock(day, own[0])
                return [column for column in columns if column not in own]
        return columns

    def _both_ends(self, columns: list[str], where: Sequence[Sql]) -> pd.DataFrame | None:
        """A table that is sorted by series shows them all only in a slice of time."""
        if not (order := _order_column(self.relation, self.first, self.time)):
            return None
        sql = self._sql(order)
        try:
            newest = self._read(columns, END_ROWS, *where, sql.is_not(None), order=sql.desc())
            edge = bindparam("edge", newest[order].iloc[-1], type_=NullType())
            return pd.concat([self._read(columns, END_ROWS, *where, sql < edge), newest], ignore_index=True)
        except TimedOut:
            return None  # the first rows must do

    def _sql(self, column: str) -> Sql:
        dialect = self.database.dialect
        if column not in self.derived:
            return literal_column(f"t.{dialect.quote(column)}")
        sql = re.sub(r"""('[^']*')|(?<![\w."`])[pa]\.""", lambda m: m[1] or "t.", self.derived[column].sql(dialect))
        return literal_column(f"({sql}\n)")

    def _read(self, columns: Sequence[str], limit: int, *where: Sql, order: Sql | None = None) -> pd.DataFrame:
        listed = (self._sql(column).label(f"c{position}") for position, column in enumerate(columns))
        statement: Select[Any] = self.relation.select("t", *listed).where(*where).order_by(order)
        rows = self.database.rows(statement.limit(constant(limit))) if columns else []
        return pd.DataFrame([tuple(row) for row in rows], columns=list(columns), dtype=object)


def _is_odd(cell: Any) -> bool:
    if isinstance(cell, str | bytes | memoryview):
        return len(cell) > _MAX_TEXT or type_words(cell) == "money"
    return classify(Field("", "p", None, ZoneInfo("UTC")), [cell], is_instant=False).kind is Kind.OTHER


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


def _spells_months(cells: "pd.Series[Any]") -> bool:
    """As 202401 does."""
    known = cells.dropna().drop_duplicates().head(200)
    return all(isinstance(cell, int) and cell < 1e6 for cell in known) and spells_dates([f"{cell}01" for cell in known])


def _seconds(own: Field, cells: "pd.Series[Any]", zone: ZoneInfo) -> "pd.Series[float]":
    if own.kind in NUMBERS and _spells_months(cells):
        cells = cells.map("{}01".format, na_action="ignore")
    if own.kind in NUMBERS and not spells_dates(cells.head(200).tolist()):
        numbers = pd.to_numeric(cells, errors="coerce").astype(float)
        is_spreadsheet_day = 20_000 < numbers.median() < 80_000
        return ((numbers - 25_569) * DAY).round() if is_spreadsheet_day else numbers / own.per_second
    if own.kind in NUMBERS:
        digits = cells.map(as_text, na_action="ignore").str.ljust(14, "0")
        moments = pd.to_datetime(digits, format="%Y%m%d%H%M%S", errors="coerce", utc=True)
    else:
        moments = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
    has_zone = own.kind is Kind.INSTANT or (own.kind is Kind.ISO_TEXT and _has_zone(cells))
    if not has_zone and zone.key != "UTC":
        clock = moments.dt.tz_localize(None).where(moments.dt.year.between(1700, 2250))  # the zones' rules end
        moments = clock.dt.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
    return (moments - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds()


def _is_clock_of(first: pd.DataFrame, clock: str, day: str) -> bool:
    """By its name; or else it varies within a day, and is not named as a length or as the time of something else."""
    if words.says_only(clock, words.CLOCK | words.words(day)):
        return True
    others = words.LENGTH | words.ISSUE_TIME | words.REVISION_TIME | words.WRITE_TIME
    return not words.says(clock, others) and len(first[[day, clock]].drop_duplicates()) > first[day].nunique()


def _has_clock(cells: "pd.Series[Any]") -> bool:
    return any(re.search("[1-9]", str(cell)[10:19]) for cell in cells.dropna())


def _has_zone(cells: "pd.Series[Any]") -> bool:
    return any(mark in str(cells.dropna().iloc[0])[11:] for mark in "Z+-U")


def _order_column(relation: Relation, first: pd.DataFrame, stated: str | None) -> str | None:
    times = [c for c in first.columns if _is_time(c, _field(first[c]), first[c], stated) and first[c].notna().all()]
    times = [column for column in times if first[column].nunique() > 1 or str(first[column].iloc[0]) < "2190"]
    stamps = words.REVISION_TIME | words.WRITE_TIME
    return max(times, key=lambda c: (relation.leads_index(c), not words.says(c, stamps)), default=None)
