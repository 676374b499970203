"""From cells to typed values."""

from collections.abc import Collection
from dataclasses import dataclass, field

from monitor.source.files.csv import numbers, times
from monitor.source.files.csv.cells import Ambiguous, Cells
from monitor.source.files.usage import Role, Usage

TEXT, WHOLE, NUMBER, DATE, LOCAL, INSTANT = "VARCHAR", "BIGINT", "DOUBLE", "DATE", "TIMESTAMP", "TIMESTAMPTZ"
Readings = dict[str, str]  # SQL by the type that it gives
_CODE = r"[-+]?0\d+|\d{19,}"  # digits that a number would not keep


@dataclass
class Spelling:
    """The decimal marks, and the orders of day and month, that some cell has proved."""

    marks: set[str] = field(default_factory=set)
    orders: set[str] = field(default_factory=set)


class ColumnReader:
    """Holds the spelling that these files have proved, and that of the other files.

    An ambiguous column follows the former, or else the latter.
    """

    def __init__(self, usage: Usage, separator: str, others: Collection[Spelling]) -> None:
        self.usage, self.separator, self.proved = usage, separator, Spelling()
        self.others = Spelling({m for own in others for m in own.marks}, {o for own in others for o in own.orders})

    def read(self, columns: dict[str, Cells]) -> dict[str, Readings]:
        found, doubtful = {}, []
        for name, cells in columns.items():
            try:
                found[name] = self._column(cells, self.usage.role(name), None, None)
            except Ambiguous:
                doubtful.append(name)
        mark, order = _only(self.proved.marks or self.others.marks), _only(self.proved.orders or self.others.orders)
        return found | {name: self._column(columns[name], self.usage.role(name), mark, order) for name in doubtful}

    def _column(self, cells: Cells, role: Role | None, mark: str | None, order: str | None) -> Readings:
        text = {TEXT: f"CASE WHEN {cells.sql} NOT IN ('NULL', '\\N') THEN {cells.sql} END"}
        if role is Role.KEY:  # pandas writes the id 106 as 106.0 if its column has a gap
            whole = f"regexp_replace({cells.sql}, '^(-?\\d+)\\.0$', '\\1')"
            return {TEXT: f"CASE WHEN suffix({cells.sql}, '.0') THEN {whole} ELSE {text[TEXT]} END"}
        if role is Role.LABEL:
            return text
        if cells.first(f"NOT {cells.is_null}") is None:
            return {}
        if role is Role.NUMBER:
            return self._numbers(cells, mark)
        if role is Role.TIME:
            return self._times(cells, order)
        if role is Role.STAMP:
            return self._numbers(cells, mark) if cells.all_match(numbers.ANY_NUMBER) else self._times(cells, order)
        # Another file may hold text in this column, so the text is kept too.
        if cells.all_match(r"0|-?[1-9]\d{0,17}"):
            return text | {WHOLE: f"TRY_CAST({cells.sql} AS BIGINT)"}
        if cells.all_match(numbers.ANY_NUMBER) or (role is Role.UNKNOWN and _has_mostly_numbers(cells)):
            return text if cells.first(cells.matches(_CODE)) else text | self._numbers(cells, mark)
        if cells.all_match(times.ISO_DATE):
            return text | {DATE: f"TRY_CAST({cells.sql} AS DATE)"}
        is_likely_time = role is Role.UNKNOWN and times.looks_like_times(cells, self.usage.date_format)
        return text | self._times(cells, order) if is_likely_time or cells.all_match(times.ISO_TIME) else text

    def _numbers(self, cells: Cells, known_mark: str | None) -> Readings:
        if shown := numbers.shown_mark(cells, self.usage.decimal):
            self.proved.marks.add(shown)
        mark = self.usage.decimal or shown or known_mark or numbers.assumed_mark(cells, self.separator)
        sql = numbers.number_sql(cells, mark)
        numbers.report_strays(cells, sql)
        return {NUMBER: sql}

    def _times(self, cells: Cells, known_order: str | None) -> Readings:
        found = times.read_times(cells, self.usage.date_format, known_order)
        times.report_unread(cells, found)
        if found.order:
            self.proved.orders.add(found.order)
        return {kind: sql for kind, sql in ((LOCAL, found.local), (INSTANT, found.instant)) if sql}


def _has_mostly_numbers(cells: Cells) -> bool:
    share = f"avg({cells.matches(numbers.ANY_NUMBER)}::INT)"
    return bool(cells.ask(f"SELECT {share} > 0.7 FROM {cells.head(10_000).rows}")[0][0])


def _only(values: set[str]) -> str | None:
    return next(iter(values)) if len(values) == 1 else None
