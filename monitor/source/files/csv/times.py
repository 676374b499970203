"""Times as people write them: ISO 8601, 31/01/2024, Jan 31, 2024 2:00 PM, epoch numbers."""

import logging
import re
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from itertools import product

from monitor.base.errors import ConfigError, SourceError
from monitor.source.files.csv.cells import CELLS, Ambiguous, Cells
from monitor.source.files.local_sql import literal
from monitor.source.schema.fields import DAY_DIGITS, MONTH_DIGITS, SMALLEST_EPOCH, is_spreadsheet_day, units_per_second

log = logging.getLogger(__name__)
EPOCH, SPREADSHEET = "epoch", "spreadsheet"  # values of `date_format` for times that are numbers
ISO_DATE = r"\d{4}-\d\d-\d\d"
_CLOCK = r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
_ISO_LOCAL, _ISO_INSTANT = f"{ISO_DATE}({_CLOCK})?", rf"{ISO_DATE}{_CLOCK}(Z|[-+]\d\d(:?\d\d)?)"
ISO_TIME = f"{_ISO_LOCAL}|{_ISO_INSTANT}"
_NUMERIC = r"-?\d+([.,]\d+)?([eE]\+?\d+)?"
_DIGIT_FORMATS = {
    MONTH_DIGITS: "%Y%m",
    DAY_DIGITS: "%Y%m%d",
    DAY_DIGITS + r"([01]\d|2[0-3])": "%Y%m%d%H",
    DAY_DIGITS + r"\d{4}": "%Y%m%d%H%M",
    DAY_DIGITS + r"\d{6}": "%Y%m%d%H%M%S",
}
_SHORT_DATE = r"\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4}\b.*"
_DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}"
_SPAN = rf"(.*\d:\d\d\S*(?: [AP]M)?)(?: \(\w+\))? [-–] .*\d.*|({_DATE}) [-–] {_DATE}|({ISO_DATE}[^/]*)/{ISO_DATE}.*"
_WEEK = r"(\d{4})-?W(\d\d)"

_MONTHS = ("%b", "%B")
_PLAIN_DATES = (
    *("%d.%m.%y", "%d.%m.%Y", "%d-%b-%y", "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%Y-%m", "%Y/%m"),
    *(form.format(month) for month in _MONTHS for form in ("%d {} %Y", "%d-{}-%Y", "{} %d, %Y", "{} %d %Y", "{} %Y")),
)
_ORDERED_DATES = {
    "day first": ("%d/%m/%y", "%d-%m-%y", "%d/%m/%Y", "%d-%m-%Y"),
    "month first": ("%m/%d/%y", "%m-%d-%y", "%m/%d/%Y", "%m-%d-%Y"),
    "year first": ("%y/%m/%d", "%y-%m-%d"),
}
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%H", "%H%M%S")
_TAILS = ("", *map("".join, product((" ", "T", ", "), _CLOCKS, ("", "%z", " %z"))))
_MAX_SHAPES = 30


@dataclass(frozen=True)
class Times:
    """SQL for the cells without a zone and for those with one; None where there are none."""

    local: str | None = None
    instant: str | None = None
    order: str | None = None  # of day and month, where the cells prove it

    @property
    def is_unread(self) -> str:
        return " AND ".join(f"{sql} IS NULL" for sql in (self.local, self.instant) if sql) or "true"


def read_times(cells: Cells, given: str | None, known_order: str | None) -> Times:
    """`given` is the table's `date_format`, and `known_order` the order of day and month in other columns."""
    if given not in (None, EPOCH, SPREADSHEET):
        _validate(cells, str(given))
    elif cells.all_match(_ISO_LOCAL):
        return Times(local=f"TRY_CAST({cells.sql} AS TIMESTAMP)")
    elif cells.all_match(_ISO_INSTANT):
        return Times(instant=f"TRY_CAST({cells.sql} AS TIMESTAMPTZ)")
    cells = _starts(cells)
    if cells.first(cells.matches(_NUMERIC)) and cells.all_match(_NUMERIC + r"|\D*"):
        return _from_numbers(cells, given)
    return _from_text(cells, given if given and "%" in given else None, known_order)


def report_unread(cells: Cells, times: Times) -> None:
    """Warn of a few unreadable cells. Refuse a file with many, or one that puts the order of day and month in doubt."""
    unread = f"CASE WHEN {times.is_unread} THEN NOT {cells.is_null} END"
    found = cells.by_file(unread, f"NOT {cells.is_null}")
    doubtful = cells.first(f"CASE WHEN {cells.matches(_SHORT_DATE)} THEN {unread} END") if found else None
    for title, cell, count, filled in found:
        if doubtful or count == filled or count > max(2, filled / 10):
            raise ConfigError(
                f"{title}: {cells.quote(doubtful or cell)} cannot be read as a time. "
                'Beside `file`, set `date_format` to its spelling, as in `date_format: "%d/%m/%Y %H:%M"`'
            )
    for title, cell, count, _ in found:
        log.warning("%s: %d cell(s) such as %s are not times", title, count, cells.quote(cell))


def _starts(cells: Cells) -> Cells:
    """The same, with a span such as `14.03.2026 00:00 - 14.03.2026 01:00` or an ISO week cut to its start."""
    if cells.first(f"CASE WHEN contains({cells.sql}, 'W') THEN {cells.matches(_WEEK)} END"):
        week = f"regexp_replace({cells.sql}, '^{_WEEK}$', '\\1-W\\2')"
        monday = f"try_strptime({week} || '-1', '%G-W%V-%u')::DATE"
        # DuckDB takes week 53 of a year that has 52 for the next year's first.
        is_valid = f"strftime({monday}, '%G-W%V') = {week}"
        return replace(cells, sql=f"CASE WHEN {is_valid} THEN {monday}::VARCHAR ELSE {cells.sql} END")
    if cells.first(f"CASE WHEN length({cells.sql}) > 17 THEN {cells.matches(_SPAN)} END") is None:
        return cells
    return replace(cells, sql=f"regexp_replace({cells.sql}, {literal(f'^(?:{_SPAN})$')}, '\\1\\2\\3')")


def looks_like_times(cells: Cells, given: str | None) -> bool:
    """Judged by most of the first cells."""
    head = _starts(cells.head(20))
    first = [cell for (cell,) in head.ask(f"SELECT {head.sql} FROM {head.rows}")]
    texts = [cell for cell in first if not re.fullmatch(_NUMERIC, cell)]
    times = [cell for cell in texts if (given and _fits(cell, given)) or _formats_for(_neutral(cell))]
    return 2 * len(times) > len(first)


def _validate(cells: Cells, given: str) -> None:
    if not re.search("%[Yyc]", given) or re.search("%[^-aAbBcdfgHIjmMnpSTyYzZ%]|%$", given):
        raise ConfigError(
            f'{cells.path}: `date_format: "{given}"` is not a date format. '
            f'Write it as "%d/%m/%Y %H:%M", or as "{EPOCH}" or "{SPREADSHEET}" for numbers'
        )


def _from_numbers(cells: Cells, given: str | None) -> Times:
    number = f"TRY_CAST(replace({cells.sql}, ',', '.') AS DOUBLE)"
    number = f"CASE WHEN isfinite({number}) THEN {number} END"
    if given and "%" in given and cells.first(f"try_strptime({cells.sql}, {literal(given)}) IS NOT NULL"):
        return _by_formats(cells, [given])
    for pattern, form in _DIGIT_FORMATS.items() if given != EPOCH else ():
        is_week = form == "%Y%m" and re.search("week|wk", cells.name, re.IGNORECASE)  # 202403 is then no March
        if not is_week and cells.all_match(pattern + r"|\D*"):
            return _by_formats(cells, [form])
    sizes = f"SELECT median(abs({number})) AS size FROM {CELLS} GROUP BY file"
    ((size, largest),) = cells.ask(f"SELECT min(size), max(size) FROM ({sizes})")
    if largest > 5 * size:
        raise SourceError(f'{cells.path}: the files count the column "{cells.name}" in different units')
    if given == SPREADSHEET and size < 1e6:
        return Times(local=f"try(TIMESTAMP '1899-12-30' + to_seconds(round({number} * 86400)))")
    if given != EPOCH and (is_spreadsheet_day(size) or 1900 < size < 2100):
        likely = {"%Y": "a year"} if size < 2100 else {SPREADSHEET: "days since 1900"}
        doubt = f"{cells.quote(cells.first(f'{number} IS NOT NULL'))} is a number that can be read as two times"
        raise Ambiguous(cells.path, doubt, "date_format", likely | {EPOCH: "seconds since 1970"})
    if given != EPOCH and size < SMALLEST_EPOCH:
        example = cells.quote(cells.first(f"{number} IS NOT NULL"))
        advice = "Set `date_format`, or convert it with {sql: …}"
        raise ConfigError(f"{cells.path}: {example} is too small for an epoch time. {advice}")
    return Times(instant=f"try(make_timestamptz(CAST({number} * {1e6 / units_per_second(size)} AS BIGINT)))")


def _from_text(cells: Cells, given: str | None, known_order: str | None) -> Times:
    shape = f"regexp_replace(translate({cells.sql}, '123456789', '000000000'), '[A-Za-z]{{4,}}', 'a', 'g')"
    examples = cells.ask(
        f"SELECT min({cells.sql}) FROM {CELLS} WHERE NOT {cells.matches(ISO_TIME)} "
        f"GROUP BY {shape} ORDER BY count(*) DESC, 1 LIMIT {_MAX_SHAPES}"
    )
    fitting = dict.fromkeys(found for (cell,) in examples for found in _formats_for(_neutral(cell)))
    plain = [form for order, form in fitting if order is None]
    # Two-digit years first, as %Y would take 24 for the year 24.
    orders = {
        order: sorted((form for own, form in fitting if own == order), key=lambda form: "%Y" in form)
        for order in _ORDERED_DATES
        if any(own == order for own, _ in fitting)
    }
    if given:
        order = _order_of(given)
        others = [form for form in (*orders.get(order, ()), *plain) if order == "day first" or "%d." not in form]
        return _by_formats(cells, [given, *others])
    if not orders:
        return _by_formats(cells, plain)

    parsed = {order: _parse(cells, forms) for order, forms in orders.items()}
    is_short = " OR ".join(f"{sql} IS NOT NULL" for sql in parsed.values())
    failures = {order: cells.first(f"CASE WHEN {sql} IS NULL THEN {is_short} END") for order, sql in parsed.items()}
    possible = [order for order, failure in failures.items() if failure is None]
    if not possible:
        one, other = list(failures.values())[:2]
        raise SourceError(f'{cells.path}: {cells.quote(one)} and "{other}" differ in the order of day and month')
    chosen = known_order if known_order in possible else possible[0]
    if len(possible) > 1 and known_order not in possible:
        differs = " OR ".join(f"{parsed[possible[0]]} != {parsed[other]}" for other in possible[1:])
        if cell := cells.first(differs):
            choices = {orders[order][0]: order for order in possible}
            raise Ambiguous(cells.path, f"{cells.quote(cell)} can be read as different days", "date_format", choices)
    return replace(_by_formats(cells, [*orders[str(chosen)], *plain]), order=chosen if len(possible) == 1 else None)


def _order_of(form: str) -> str:
    first = min("dmy", key=lambda code: (form.lower().replace("%-", "%") + f"%{code}").index(f"%{code}"))
    return {"d": "day first", "m": "month first", "y": "year first"}[first]


def _parse(cells: Cells, forms: list[str]) -> str:
    text = cells.sql
    if any("%z" in form for form in forms):
        text = f"regexp_replace({text}, '(Z|UTC|GMT)$', '+00:00')"
    each = (f"try_strptime({text}, {literal(form)})" for form in forms)
    return f"coalesce({', '.join(f'CASE WHEN year({sql}) > 999 THEN {sql} END' for sql in each)})"


def _by_formats(cells: Cells, forms: list[str]) -> Times:
    def reading(iso: str, kind: str, own: list[str]) -> str | None:
        ways = [_parse(cells, own)] if own else []
        if cells.first(cells.matches(iso)):
            ways.append(f"CASE WHEN {cells.matches(iso)} THEN TRY_CAST({cells.sql} AS {kind}) END")
        return f"coalesce({', '.join(ways)})" if ways else None

    zoned = [form for form in forms if "%z" in form.lower()]
    local = reading(_ISO_LOCAL, "TIMESTAMP", [form for form in forms if form not in zoned])
    return Times(local, reading(_ISO_INSTANT, "TIMESTAMPTZ", zoned))


def _neutral(cell: str) -> str:
    """The same spelling with numbers that are valid as day, month and hour."""
    return re.sub(r"(?<![\d.])\d{1,2}(?!\d)|(?<=\.)\d{1,2}(?=\.)", "01", re.sub("(Z|UTC|GMT)$", "+00:00", cell[:60]))


@lru_cache(maxsize=1024)
def _formats_for(cell: str) -> tuple[tuple[str | None, str], ...]:
    """The formats that fit, each with the order that it assumes."""
    if not re.search(r"\d", cell):
        return ()
    dates = [(None, date) for date in _PLAIN_DATES] + [(o, d) for o, listed in _ORDERED_DATES.items() for d in listed]
    parts = [(cell[: gap.start()], gap[0]) for gap in re.finditer("[ T,]|$", cell)]  # a date, and what follows it
    return tuple(
        (order, date + tail)
        for order, date in dates
        for beginning, gap in parts
        if _fits(beginning, date)
        for tail in (_TAILS if "%d" in date else ("",))
        if tail[:1] == gap and _fits(cell, date + tail)  # each format costs the compiling of a pattern
    )


def _fits(cell: str, form: str) -> bool:
    try:
        datetime.strptime(cell, form)
    except (ValueError, re.error):
        return False
    return True
