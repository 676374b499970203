from collections.abc import Sequence
from typing import Any

from sqlalchemy import ARRAY, URL, Double, Engine, cast, func, literal_column, try_cast
from sqlalchemy.types import UserDefinedType

from monitor.databases import CONNECT_TIMEOUT, open_engine
from monitor.source.dialects.base import Dialect
from monitor.sql import ONE, Sql, quoted


class _Instant(UserDefinedType[Any]):
    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return "TIMESTAMP(6) WITH TIME ZONE"


class Trino(Dialect):
    has_indexes = False

    def engine(self, url: URL, timeout: float) -> Engine:
        options = {
            "timezone": "UTC",
            "source": "model-monitor",
            "request_timeout": (CONNECT_TIMEOUT, timeout + 5),
            "max_attempts": 2,
            "session_properties": {"query_max_run_time": f"{timeout:g}s"},
            "legacy_prepared_statements": True,  # the client would otherwise probe on every connection
        }
        return open_engine(url, connect_args=options)

    def text_number(self, text: Sql) -> Sql:
        return try_cast(func.trim(text), Double)

    def epoch(self, time: Sql) -> Sql:
        return func.to_unixtime(cast(time, _Instant()))

    def text_epoch(self, text: Sql, *, fraction: bool) -> Sql:
        spaced = func.regexp_replace(text, quoted("^(.{10})T"), quoted("$1 "))
        return func.to_unixtime(try_cast(spaced, _Instant()))

    def step(self, value: Sql, edges: Sequence[float], levels: Sequence[float]) -> Sql:
        # A CASE that repeats the value for each edge is more than Trino can compile.
        at, to = (
            literal_column(f"CAST(JSON '{list(row)}' AS ARRAY(DOUBLE))", ARRAY(Double)) for row in (edges, levels)
        )
        return func.element_at(to, func.width_bucket(value, at) + ONE)

    def timestamp(self, seconds: Sql) -> Sql:
        return func.from_unixtime(func.floor(seconds))
