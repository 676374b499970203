"""Trino, over its HTTP client."""

import json
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import ARRAY, URL, Connection, Double, Engine, cast, event, func, literal_column, try_cast
from sqlalchemy.types import UserDefinedType

from monitor.base.drivers import CONNECT_TIMEOUT, open_engine
from monitor.base.errors import ConfigError, UsageError
from monitor.base.sql import ONE, Sql, quoted
from monitor.source.db.dialects.base import SHARED_POOL, Dialect

_TLS_PORTS = (443, 8443)
_TLS_KEYS = {"access_token", "cert", "verify", "externalAuthentication"}


class _Instant(UserDefinedType[Any]):
    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return "TIMESTAMP(6) WITH TIME ZONE"


class Trino(Dialect):
    has_indexes = False
    json_value = "json_extract_scalar({column}, '{path}')"
    at_clock = "TRY_CAST(CAST({day} AS VARCHAR) || ' ' || CAST({clock} AS VARCHAR) AS TIMESTAMP)"
    driver_packages = ("trino", "requests", "urllib3")
    current_schema, url_names_schema = "current_schema", True

    def engine(self, url: URL, timeout: float) -> Engine:
        given = str(url.query.get("session_properties", "{}"))
        try:
            properties = {"query_max_run_time": f"{timeout:g}s"} | json.loads(given)
        except (ValueError, TypeError):
            raise ConfigError('the URL\'s session_properties must be a JSON object, as in {"name":"value"}') from None
        options = {
            "http_scheme": _scheme(url),
            "timezone": "UTC",
            "source": url.query.get("source", "model-monitor"),
            "request_timeout": (CONNECT_TIMEOUT, timeout + 5),
            "max_attempts": 2,
            "session_properties": properties,
            "legacy_prepared_statements": True,  # the client would otherwise probe on every connection
        }
        engine = open_engine(url, connect_args=options, **SHARED_POOL)
        event.listen(engine, "before_cursor_execute", _note_cursor)
        self._timeout = timeout
        return engine

    def begin(self, connection: Connection, timeout: float) -> None:
        if connection.info.get("timeout", self._timeout) != timeout:
            connection.exec_driver_sql(f"SET SESSION query_max_run_time = '{timeout:g}s'")
            connection.info["timeout"] = timeout

    def interrupt(self, driver_connection: Any) -> None:
        with suppress(Exception):
            cursor, deadline = driver_connection.last_cursor, time.monotonic() + 1
            while not cursor.query_id and time.monotonic() < deadline:  # only a query with an id can be cancelled
                time.sleep(0.02)
            # In a thread, as the client would wait long for a server that hangs.
            cancelling = threading.Thread(target=_cancel, args=[cursor], daemon=True)
            cancelling.start()
            cancelling.join(1)

    def is_passing(self, error: BaseException) -> bool:
        return getattr(error, "error_type", None) != "USER_ERROR"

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


def _scheme(url: URL) -> str:
    """Credentials imply HTTPS, as Trino takes none without."""
    has_credentials = (url.password or _TLS_KEYS & url.query.keys()) and url.query.get("allow_insecure_auth") != "true"
    scheme = url.query.get("http_scheme", "https" if has_credentials or url.port in _TLS_PORTS else "http")
    if scheme not in ("http", "https"):
        raise ConfigError("the URL's http_scheme must be http or https")
    return scheme


def _note_cursor(connection: Any, cursor: Any, *_: Any) -> None:
    connection.connection.driver_connection.last_cursor = cursor


def _cancel(cursor: Any) -> None:
    with suppress(Exception):
        cursor.cancel()


DIALECT = Trino
