from collections.abc import Sequence
from typing import Any

from sqlalchemy import ARRAY, URL, Connection, Double, Engine, cast, func, literal_column, try_cast
from sqlalchemy.types import UserDefinedType

from monitor.base.drivers import CONNECT_TIMEOUT, open_engine
from monitor.base.errors import UsageError
from monitor.base.sql import ONE, Sql, quoted
from monitor.source.db.dialects.base import Dialect


class _Instant(UserDefinedType[Any]):
    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return "TIMESTAMP(6) WITH TIME ZONE"


class Trino(Dialect):
    has_indexes = False
    driver_packages = ("trino", "requests", "urllib3")
    passing_errors = ("failed to execute", "still initializing")
    current_schema, url_names_schema = "current_schema", True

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

    def table_names(self, connection: Connection, schema: str | None) -> list[str]:
        where = " FROM " + ".".join(map(self.quote, schema.split("."))) if schema else ""
        return list(connection.exec_driver_sql(f"SHOW TABLES{where}").scalars())

    def columns(self, connection: Connection) -> list[tuple[tuple[str, ...], str]]:
        if not connection.engine.url.database:
            raise UsageError("the URL needs a catalog, as in trino://user@host:8080/catalog/schema")
        return super().columns(connection)

    def text_number(self, text: Sql) -> Sql:
        return try_cast(func.trim(text), Double)

    def hex(self, data: Sql) -> Sql:
        return func.to_hex(data)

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


DIALECT = Trino
