"""SQLite, in which times are text and any column can hold any value."""

import sqlite3
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import (
    NUMERIC,
    REAL,
    URL,
    Engine,
    Integer,
    NullPool,
    Select,
    and_,
    case,
    cast,
    func,
    literal_column,
    or_,
)

from monitor.base.drivers import open_engine
from monitor.base.sql import ONE, ZERO, Sql, constant, only, quoted
from monitor.source.db.dialects.base import Dialect
from monitor.source.db.dialects.sqlite_file import file_at

_PASSING_ERRORS = tuple(
    f"SQLITE_{name}" for name in ("BUSY", "CANTOPEN", "CORRUPT", "FULL", "IOERR", "NOTADB", "PROTOCOL", "READONLY_")
)


class SQLite(Dialect):
    row_number = "p.rowid"
    stores_invalid_values = True
    json_value = "CASE WHEN json_valid({column}) THEN json_extract({column}, '{path}') END"
    at_clock = "substr({day}, 1, 10) || ' ' || substr('0' || {clock}, 1 + (substr({clock}, 3, 1) = ':'))"
    current_schema = "'main'"
    columns_query = (
        "SELECT 'main', t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
        "WHERE t.type IN ('table', 'view') AND t.name NOT LIKE 'sqlite_%'"
    )

    def __init__(self) -> None:
        self._steps: dict[int, tuple[Sequence[float], Sequence[float]]] = {}

    def engine(self, url: URL, timeout: float) -> Engine:
        self._file = file_at(Path(str(url.database)))

        def connect() -> sqlite3.Connection:
            connection = self._file.connect(timeout)
            connection.text_factory = lambda data: data.decode(errors="backslashreplace")
            connection.create_function("monitor_step", 2, self._level, deterministic=True)
            return connection

        # No pool: a file that was replaced must not be read through its old handle.
        return open_engine(url, creator=connect, poolclass=NullPool)

    def turn(self) -> AbstractContextManager[None]:
        return self._file.turn()

    def is_passing(self, error: BaseException) -> bool:
        return str(getattr(error, "sqlite_errorname", "")).startswith(_PASSING_ERRORS)

    def interrupt(self, driver_connection: Any) -> None:
        with suppress(sqlite3.Error):  # it may be closed by now
            driver_connection.interrupt()

    def number(self, value: Sql) -> Sql:
        # Any column may hold text, which casts to 0. Only a true number equals its cast.
        return only(cast(value, NUMERIC) == value, cast(value, REAL))

    def text_number(self, text: Sql) -> Sql:
        return self.number(text)

    def exact(self, text: Sql) -> Sql:
        return text.collate("binary")

    def epoch(self, time: Sql) -> Sql:
        return self.text_epoch(time, fraction=True)

    def text_epoch(self, text: Sql, *, fraction: bool) -> Sql:
        # SQLite rounds to milliseconds, which would carry 59.9996 s into the next bucket.
        clean = func.replace(text, quoted(".999"), quoted(".000"))
        cut = func.length(clean) - constant(2)
        with_colon = func.substr(clean, ONE, cut).concat(quoted(":")).concat(func.substr(clean, constant(-2)))
        seconds: Sql = func.coalesce(
            _whole_seconds(clean),
            _whole_seconds(clean.concat(quoted(":00"))),  # +02
            _whole_seconds(with_colon),  # +0200
            _whole_seconds(func.replace(clean, quoted("UTC"), quoted(""))),
        )
        if fraction:
            tail = func.substr(text, constant(20))
            seconds += case((func.substr(text, constant(20), ONE) == quoted("."), cast(tail, REAL)), else_=ZERO)
        quickly = only(func.length(text) <= constant(20), _whole_seconds(text))  # too short to hold a fraction
        # SQLite would carry February 30 into March, and 24:30 into the next day.
        day, clock = func.substr(text, ONE, constant(10)), func.substr(text, constant(12), constant(5))
        is_real_day = or_(
            func.substr(text, constant(9), constant(2)) < quoted("29"), func.date(day, quoted("+0 days")) == day
        )
        return only(and_(is_real_day, clock <= quoted("24:00")), func.coalesce(quickly, seconds))

    def timestamp(self, seconds: Sql) -> Sql:
        return func.datetime(self.floor(seconds), quoted("unixepoch"))

    def floor(self, value: Sql) -> Sql:
        return -func.ceil(-value)  # SQLAlchemy replaces floor() with a slow Python function

    def step(self, value: Sql, edges: Sequence[float], levels: Sequence[float]) -> Sql:
        # As a CASE, it would parse a text time anew for every edge.
        key = hash((*edges, *levels))
        self._steps[key] = edges, levels
        return func.monitor_step(value, constant(key))

    def _level(self, value: float | None, key: int) -> float | None:
        edges, levels = self._steps[key]
        return None if value is None else levels[bisect_right(edges, value)]

    def newest_first(self, stamp: Sql) -> Sql:
        return stamp.desc()

    def once(self, rows: Select[Any]) -> Select[Any]:
        return rows.limit(literal_column("-1")).offset(ZERO)


def _whole_seconds(text: Sql) -> Sql:
    if sqlite3.sqlite_version_info >= (3, 38):  # quicker, but missing from some supported systems
        return func.unixepoch(text)
    return cast(func.strftime(quoted("%s"), text), Integer)


DIALECT = SQLite
