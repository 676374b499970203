"""Reading a table's sample."""

from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd
from sqlalchemy import Select, bindparam, literal_column
from sqlalchemy.types import NullType

from monitor.base.errors import UsageError
from monitor.base.sql import ONE, Sql, constant
from monitor.base.times import DAY
from monitor.setup import words
from monitor.setup.guess import derived, time_cells
from monitor.setup.guess.choices import Choices
from monitor.setup.guess.sample import END_ROWS, Sample
from monitor.setup.guess.time_cells import field_of
from monitor.source.db.connection import Database, Rejected, TimedOut
from monitor.source.db.relations import Relation
from monitor.source.schema.fields import TIMES, Field, Kind, kind_of, type_words, with_alias
from monitor.source.schema.shapes import is_level, level_of_row

_FIRST_ROWS, _WHOLE_ROWS = 500, 60_000
_MAX_TEXT = 200
_MONTH_WORDS = frozenset({"month", "yearmonth", "yyyymm", "period", "date", "ds"})
_EARLIEST, _LATEST = -2.2e9, 7e9  # 1900 and 2190. Times beyond them stand for "always" and "never"


class Sampler:
    """Holds one table's first rows, and what they showed: the columns to derive, and those of no use."""

    def __init__(
        self, database: Database, name: str, relation: Relation, partitions: Collection[str], choices: Choices
    ) -> None:
        self.database, self.name, self.relation, self.partitions = database, name, relation, partitions
        self.zone, self.time = choices.zone, choices.given.get("time")
        self.derived: dict[str, derived.DerivedColumn] = {}
        self.unusable: dict[str, str] = {}
        first, columns = self._read(relation.columns, _FIRST_ROWS), []
        for column, cells in first.items():
            if (fields := derived.json_fields(str(column), cells)) is not None:
                self.derived |= {title: own for title, own in fields.items() if title not in first}
            if not (odd := [cell for cell in cells.dropna() if _is_unusable(cell)]) and fields is None:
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
            if field_of(frame[column]).kind is Kind.NUMBER_TEXT and frame[column].str.contains(".", regex=False).any():
                frame[column] = pd.to_numeric(frame[column], errors="coerce").astype(object)
        fields = {column: field_of(frame[column]) for column in columns}
        times = [column for column in columns if time_cells.is_time(column, fields[column], frame[column], self.time)]
        times = times or [c for c in columns if words.says(c, _MONTH_WORDS) and time_cells.spells_months(frame[c])]
        for column in times:
            frame[column] = time_cells.as_seconds(fields[column], frame[column], self.zone)
        if times and (is_timeless := frame[times].isna().all(axis=1)).sum() <= min(2, len(frame) / 3):
            frame = frame[~is_timeless]  # a row of units or of totals
        kinds = {column: own.kind for column, own in fields.items()}
        sample = Sample(self.name, self.relation, frame, kinds, times, is_whole, dict(self.derived), self.unusable)
        sample.drop(*(column for column in times if column != self.time and self._is_useless_time(sample, column)))
        return sample

    def take_medians(self, sample: Sample, level: str) -> Sample:
        """With a row for each quantile, those of the median look like any table of predictions."""
        field = Field(level, "p", None, self.zone, sample.kinds[level], computed=self._sql(level))
        medians = self.take(is_level(level_of_row(self.database.dialect, field).sql, 0.5))
        if medians.rows.empty:
            raise UsageError(f"--quantile-level: {level} is never 0.5, and the median is the prediction")
        medians.drop(level, "output_type")
        return medians

    def _is_useless_time(self, sample: Sample, column: str) -> bool:
        """Such as `9999-12-31`, or a folder that only names the day of a finer time."""
        times = sample.rows[column]
        finer = (sample.rows[other] for other in sample.times if sample.distinct(other) > 3 * sample.distinct(column))
        is_folder = column in self.partitions and any((other - times).abs().median() < DAY for other in finer)
        return is_folder or not _EARLIEST < times.median() < _LATEST

    def _with_clock(self, first: pd.DataFrame, columns: list[str]) -> list[str]:
        """A day and a column of clock times become one time, under the day's name."""
        days = [c for c in columns if field_of(first[c]).kind in TIMES and not time_cells.has_clock(first[c])]
        clocks = [column for column in first.columns if derived.holds_clock_times(first[column])]
        clocks.sort(key=lambda column: words.says(column, words.END))
        for day in days:
            if own := [clock for clock in clocks if time_cells.is_clock_of(first, clock, day)]:
                self.derived[day] = derived.day_and_clock(day, own[0])
                return [column for column in columns if column not in own]
        return columns

    def _both_ends(self, columns: list[str], where: Sequence[Sql]) -> pd.DataFrame | None:
        """The first rows and the newest. In a table that is sorted by series, only the newest show all series."""
        if not (order := time_cells.order_column(self.relation, self.first, self.time)):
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
        sql = with_alias(self.derived[column].sql(dialect), "pa", "t")
        return literal_column(f"({sql}\n)")

    def _read(self, columns: Sequence[str], limit: int, *where: Sql, order: Sql | None = None) -> pd.DataFrame:
        listed = (self._sql(column).label(f"c{position}") for position, column in enumerate(columns))
        statement: Select[Any] = self.relation.select("t", *listed).where(*where).order_by(order)
        rows = self.database.rows(statement.limit(constant(limit))) if columns else []
        return pd.DataFrame([tuple(row) for row in rows], columns=list(columns), dtype=object)


def _is_unusable(cell: Any) -> bool:
    if isinstance(cell, str | bytes | memoryview):
        return len(cell) > _MAX_TEXT or type_words(cell) == "money"
    return kind_of(cell) is Kind.OTHER
