from collections.abc import Sequence
from typing import Any

from sqlalchemy import BINARY, URL, Connection, Double, Engine, case, cast, event, func, literal_column, type_coerce
from sqlalchemy.dialects.mysql import CHAR
from sqlalchemy.types import NullType

from monitor.base.drivers import CONNECT_TIMEOUT, open_engine
from monitor.base.sql import ONE, ZERO, Sql, constant, divide, only, quoted
from monitor.source.db.dialects.base import NUMBER_PATTERN, Dialect

_TIMESTAMP = 7  # the protocol's code for the type that the server converts to the session's zone
_BLOBS = range(249, 253)  # and its codes for the TEXT types
HASH_JOINS = "join_cache_level = 4, join_buffer_size = 64 << 20, join_buffer_space_limit = 256 << 20"
_EPOCH = quoted("1970-01-01 00:00:00")


class MySQL(Dialect):
    quote_mark = "`"
    current_schema, url_names_schema = "database()", True

    def engine(self, url: URL, timeout: float) -> Engine:
        def prepare(connection: Any, _: Any) -> None:
            self._is_mariadb = "MariaDB" in connection.get_server_info()
            if self._is_mariadb:
                limits = f"max_statement_time = {timeout}"
            else:
                limits = f"max_execution_time = {int(timeout * 1000)}"
            with connection.cursor() as cursor:
                cursor.execute(f"SET SESSION time_zone = '+00:00', {limits}")
                cursor.execute("SET SESSION TRANSACTION READ ONLY")

        patience = {"read_timeout": timeout + 1, "write_timeout": timeout + 1}
        engine = open_engine(url, connect_args={"connect_timeout": min(timeout, CONNECT_TIMEOUT), **patience})
        event.listen(engine, "connect", prepare)
        return engine

    def join_in_bulk(self, connection: Connection) -> None:
        # Not for every source: once allowed, MariaDB prefers a hash join even to a lookup in an index.
        if self._is_mariadb:
            connection.exec_driver_sql(f"SET SESSION {HASH_JOINS}")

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
