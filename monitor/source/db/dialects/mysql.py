"""MariaDB and MySQL."""

import inspect
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import BINARY, URL, Connection, Double, Engine, case, cast, event, func, literal_column, type_coerce
from sqlalchemy.dialects.mysql import CHAR
from sqlalchemy.types import NullType

from monitor.base.drivers import CONNECT_TIMEOUT, open_engine, sever
from monitor.base.errors import ConfigError, did_you_mean
from monitor.base.sql import ONE, ZERO, Sql, constant, divide, only, quoted
from monitor.source.db.dialects.base import NUMBER_PATTERN, SHARED_POOL, Dialect
from monitor.source.db.dialects.mysql_tls import split_tls

_TIMESTAMP = 7  # the protocol's code for the type that the server converts to the session's zone
_BLOBS = range(249, 253)  # and its codes for the TEXT types
HASH_JOINS = "join_cache_level = 4, join_buffer_size = 64 << 20, join_buffer_space_limit = 256 << 20"
_PASSING_ERRORS = (1021, 1037, 1041, 1047, 1053, 1114, 1205, 1213, 1317)  # no disk or memory, shutdown, locks, killed
_EPOCH = quoted("1970-01-01 00:00:00")


class MySQL(Dialect):
    quote_mark = "`"
    stores_invalid_values = True
    at_clock = "TIMESTAMP({day}, {clock})"
    current_schema, url_names_schema = "database()", True

    def engine(self, url: URL, timeout: float) -> Engine:
        def prepare(connection: Any, _: Any) -> None:
            self._is_mariadb = "MariaDB" in connection.get_server_info()
            with connection.cursor() as cursor:
                cursor.execute("SET SESSION time_zone = '+00:00'")
                cursor.execute("SET SESSION TRANSACTION READ ONLY")

        url, tls = split_tls(url)
        patience = {"read_timeout": timeout + 1, "write_timeout": timeout + 1}
        options = {"connect_timeout": min(timeout, CONNECT_TIMEOUT), **patience, **tls}
        # The flags could allow several statements in one, and so a way out of the read-only transaction.
        engine = open_engine(url.difference_update_query(["client_flag"]), connect_args=options, **SHARED_POOL)
        self._connect = engine.dialect.loaded_dbapi.connect
        self._options = {**engine.dialect.create_connect_args(url)[1], **tls, "connect_timeout": 1, "read_timeout": 1}
        known = inspect.signature(self._connect).parameters
        if unknown := sorted(self._options.keys() - known):
            raise ConfigError(f'the URL has the unknown option "{unknown[0]}". {did_you_mean(unknown[0], known)}')
        event.listen(engine, "connect", prepare)
        return engine

    def begin(self, connection: Connection, timeout: float) -> None:
        if connection.info.get("timeout") != timeout:
            mariadb = f"max_statement_time = {timeout}, " + re.sub("= [^,]+", "= DEFAULT", HASH_JOINS)
            settings = mariadb if self._is_mariadb else f"max_execution_time = {int(timeout * 1000)}"
            connection.exec_driver_sql(f"SET SESSION {settings}")
            connection.info["timeout"] = timeout

    def join_in_bulk(self, connection: Connection) -> None:
        # Not for every source: once allowed, MariaDB prefers a hash join even to a lookup in an index.
        if self._is_mariadb:
            connection.info.pop("timeout", None)  # so that the next transaction, maybe another source's, undoes this
            connection.exec_driver_sql(f"SET SESSION {HASH_JOINS}")

    def interrupt(self, driver_connection: Any) -> None:
        with suppress(Exception), self._connect(**self._options) as other:
            other.query(f"KILL {driver_connection.thread_id()}")
        with suppress(Exception):  # it may be closed by now
            sever(driver_connection._sock.fileno())

    def is_passing(self, error: BaseException) -> bool:
        return bool(error.args) and error.args[0] in _PASSING_ERRORS

    def index_term(self, connection: Connection, table: str, column: str) -> str:
        """Only the beginning of a TEXT column can be indexed. Four prefixes of this length fit in one index."""
        name = self.quote(column)
        nothing = connection.exec_driver_sql(f"SELECT {name} FROM {table} LIMIT 0".replace("%", "%%"))
        return f"{name}(100)" if nothing.cursor.description[0][1] in _BLOBS else name

    def is_instant(self, description: Sequence[Any]) -> bool:
        return bool(description[1] == _TIMESTAMP)

    def number(self, value: Sql) -> Sql:
        return type_coerce(value, Double) + constant(0.0)  # typed, or + on text would concatenate

    def text_number(self, text: Sql) -> Sql:
        return only(text.regexp_match(quoted(NUMBER_PATTERN)), self.number(text))

    def text(self, value: Sql) -> Sql:
        return self.exact(value)

    def exact(self, text: Sql) -> Sql:
        # Even the _bin collations ignore trailing spaces.
        return type_coerce(cast(cast(text, CHAR(charset="utf8mb4")), BINARY), NullType())

    def epoch(self, time: Sql) -> Sql:
        return divide(func.timestampdiff(literal_column("MICROSECOND"), _EPOCH, time), constant(1e6))

    def text_epoch(self, text: Sql, *, fraction: bool) -> Sql:
        clock = func.regexp_substr(text, quoted("^[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9:.]+)?"))
        zone = func.replace(func.substr(text, func.char_length(clock) + ONE), quoted(":"), quoted(""))
        zone = func.ltrim(zone)
        hours, minutes = (self.number(func.substr(zone, constant(at), constant(2))) for at in (2, 4))
        sign = case({"+": ONE, "-": constant(-1)}, value=func.substr(zone, ONE, ONE), else_=ZERO)
        return self.epoch(clock) - sign * (hours * constant(3600) + minutes * constant(60))

    def timestamp(self, seconds: Sql) -> Sql:
        return func.timestampadd(literal_column("SECOND"), func.floor(seconds), _EPOCH)

    def step(self, value: Sql, edges: Sequence[float], levels: Sequence[float]) -> Sql:
        return func.elt(func.interval(value, *map(constant, edges)) + ONE, *map(constant, levels)) + constant(0.0)

    def newest_first(self, stamp: Sql) -> Sql:
        return stamp.desc()


DIALECT = MySQL
