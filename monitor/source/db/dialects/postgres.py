import selectors
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from sqlalchemy import (
    ARRAY,
    URL,
    Connection,
    DateTime,
    Double,
    Engine,
    FromClause,
    Select,
    String,
    Subquery,
    cast,
    event,
    false,
    func,
    literal_column,
    select,
)
from sqlalchemy import text as plain_sql

from monitor.base.drivers import CONNECT_TIMEOUT, open_engine, sever
from monitor.base.sql import ONE, ZERO, Sql, constant, only, quoted
from monitor.source.db.dialects.base import NUMBER_PATTERN, SHARED_POOL, SYSTEM_SCHEMAS, Dialect
from monitor.source.db.export import NULL, NUMERIC, Batch

# One cast that fails would fail the whole statement, so this admits only days and times that exist.
_DAY = "(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_LEAP = "(0[48]|[2468][048]|[13579][26])"
_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9](:([0-5][0-9]([.][0-9]{1,12})?|60))?|24:00(:00)?"
_ISO_PATTERN = (
    f"^((000[1-9]|00[1-9][0-9]|0[1-9][0-9]{{2}}|[1-9][0-9]{{3}})-({_DAY})|([0-9]{{2}}{_LEAP}|{_LEAP}00)-02-29)"
    f"([T ]({_CLOCK}) ?(Z|UTC|[-+](0[0-9]|1[0-5])(:?[0-5][0-9])?)?)?$"
)
_LOOSE_TEXT = (
    "SELECT to_regtype('citext') IS NOT NULL OR EXISTS (SELECT FROM pg_collation WHERE NOT collisdeterministic)"
)
_EXPORTED_TYPES = {  # DuckDB's, by the number of PostgreSQL's
    **dict.fromkeys((20, 21, 23), "BIGINT"),
    **dict.fromkeys((700, 701), "DOUBLE"),
    **{16: "BOOLEAN", 17: "BLOB", 1082: "DATE", 1083: "TIME", 1114: "TIMESTAMP", 1184: "TIMESTAMPTZ", 1700: NUMERIC},
}
_BATCH_BYTES = 8 << 20


class Postgres(Dialect):
    gains_from_key_range = True  # else it reads all actuals for each chunk, or descends their index for each row
    _has_loose_text: bool | None = None  # whether the database has a type or collation that takes `Eta` for `eta`
    driver_packages = ("psycopg",)
    row_number = "p.tableoid || '/' || p.ctid"
    # Unlike information_schema, this has materialized views and can leave partitions out.
    columns_query = (
        "SELECT n.nspname, c.relname, a.attname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace "
        "JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped "
        "WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition AND n.nspname !~ '^_timescaledb' "
        f"AND n.nspname NOT IN ({SYSTEM_SCHEMAS}) AND has_schema_privilege(n.oid, 'USAGE') "
        "AND has_table_privilege(c.oid, 'SELECT')"
    )

    def engine(self, url: URL, timeout: float) -> Engine:
        engine = open_engine(
            url,
            # No prepared statements: their generic plans ignore the bounds, and poolers may lose them.
            connect_args={
                "connect_timeout": max(2, int(min(timeout, CONNECT_TIMEOUT))),
                "prepare_threshold": None,
                "fallback_application_name": "model-monitor",
            },
            use_native_hstore=False,
            **SHARED_POOL,
        )
        event.listen(engine, "connect", _prepare)
        event.listen(engine, "do_execute", _execute)
        self._server = engine.dialect
        return engine

    def begin(self, connection: Connection, timeout: float) -> None:
        # LOCAL, so that nothing outlasts the transaction on a connection that a pooler shares.
        connection.exec_driver_sql(
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; "
            f"SET LOCAL statement_timeout = {int(timeout * 1000)}; SET LOCAL TIME ZONE 'UTC'; "
            "SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 1; SET LOCAL jit = off; "
            "SET LOCAL work_mem = '64MB'"
        )
        if self._has_loose_text is None:
            self._has_loose_text = connection.exec_driver_sql(_LOOSE_TEXT).scalar()

    def join_in_bulk(self, connection: Connection) -> None:
        # A fresh range looks empty to the planner, which would then compare every row with every other.
        connection.exec_driver_sql("SET LOCAL enable_nestloop = off")

    def read_serially(self, connection: Connection) -> None:
        # They could share only the join, and would pass each pair on to one process. We use several connections.
        connection.exec_driver_sql("SET LOCAL max_parallel_workers_per_gather = 0")

    def interrupt(self, driver_connection: Any) -> None:
        with suppress(Exception):
            driver_connection.cancel_safe(timeout=1)
        with suppress(Exception):  # it may be closed by now
            sever(driver_connection.fileno())

    def export(self, connection: Connection, statement: Select[Any]) -> Iterator[Batch]:
        """By COPY, which makes no Python object of any value."""
        described: Any = connection.execute(statement.where(false())).cursor.description
        types = [_EXPORTED_TYPES.get(column[1], "VARCHAR") for column in described]
        columns = zip(statement.subquery().c, types, strict=True)
        compiled = select(*(cast(own, String) if kind == "VARCHAR" else own for own, kind in columns)).compile(
            connection
        )
        connection.exec_driver_sql("SET LOCAL bytea_output = hex; SET LOCAL client_encoding = UTF8")
        try:
            for text in _copy_out(connection.connection.driver_connection, str(compiled), compiled.params):
                yield Batch(types, text)
        except BaseException:
            connection.invalidate()  # it may be stuck in the middle of the COPY
            raise

    def is_passing(self, error: BaseException) -> bool:
        # By class: a lost connection, a standby's conflict, no memory or disk, a shutdown, a system error.
        state = getattr(error, "sqlstate", None)
        return state.startswith(("08", "40", "53", "57", "58")) if state else type(error).__name__ == "OperationalError"

    def json_field(self, column: str, path: Sequence[str], *, is_text: bool) -> str:
        if is_text:  # an empty or a cut-off text would fail the cast
            column = f"CAST(CASE WHEN rtrim({column}, E' \\n') LIKE '{{%}}' THEN {column} END AS jsonb)"
        return column + "".join(f" -> '{key}'" for key in path[:-1]) + f" ->> '{path[-1]}'"

    def has_heirs(self, connection: Connection, table: str) -> bool:
        # A partitioned table is of another kind, and its unique indexes do cover its partitions.
        statement = plain_sql("SELECT relhassubclass AND relkind = 'r' FROM pg_class WHERE oid = to_regclass(:name)")
        return bool(connection.scalar(statement, {"name": table}))

    def exact(self, text: Sql) -> Sql:
        # Only where it can matter, as a column's index serves no other collation than its own.
        return cast(text, String).collate("C") if self._has_loose_text else text

    def hex(self, data: Sql) -> Sql:
        return func.encode(data, quoted("hex"))

    def text_number(self, text: Sql) -> Sql:
        return only(text.regexp_match(quoted(NUMBER_PATTERN)), cast(text, Double))

    def epoch(self, time: Sql) -> Sql:
        return func.date_part(quoted("epoch"), time)

    def text_epoch(self, text: Sql, *, fraction: bool) -> Sql:
        return only(text.regexp_match(quoted(_ISO_PATTERN)), self.epoch(cast(text, DateTime(timezone=True))))

    def timestamp(self, seconds: Sql) -> Sql:
        return func.to_timestamp(seconds)

    def round_down(self, time: Sql, origin: datetime, seconds: int) -> Sql | None:
        if (self._server.server_version_info or ()) < (14,):
            return None
        return func.date_bin(quoted(f"{seconds} seconds"), time, quoted(origin.isoformat()))

    def step(self, value: Sql, edges: Sequence[float], levels: Sequence[float]) -> Sql:
        at, to = (literal_column(f"(ARRAY{list(row)}::float8[])", ARRAY(Double)) for row in (edges, levels))
        level: Sql = to[func.width_bucket(value, at) + ONE]
        return level

    def once(self, rows: Select[Any]) -> Select[Any]:
        return rows.offset(ZERO)

    def repeated(self, rows: FromClause, times: int, name: str) -> Subquery:
        # A cross join needs a nested loop. While those are off, its penalty would spoil the rest of the plan.
        return select(rows, func.generate_series(ZERO, constant(times - 1)).label(name)).subquery()


def _copy_out(driver: Any, query: str, values: Any) -> Iterator[bytearray]:
    """On libpq itself, which takes a third of the time that psycopg's loop over the rows does."""
    from psycopg import ClientCursor, errors

    libpq, text, size = driver.pgconn, bytearray(), 0
    command = ClientCursor(driver).mogrify(f"COPY ({query}) TO STDOUT (FORMAT csv, NULL '{NULL}')", values)
    if (started := libpq.exec_(command.encode())).error_message:
        raise errors.error_from_result(started)
    with selectors.DefaultSelector() as socket:
        socket.register(libpq.socket, selectors.EVENT_READ)
        while size >= 0:
            size, row = libpq.get_copy_data(1)
            text += row
            if not size:
                socket.select()
                libpq.consume_input()
            elif size < 0 or len(text) > _BATCH_BYTES:
                yield text
                text = bytearray()
    while result := libpq.get_result():
        if result.error_message:
            raise errors.error_from_result(result)


def _execute(cursor: Any, statement: str, values: Any, context: Any) -> bool:
    if context.execution_options.get("many_numbers"):
        cursor.format = 1  # binary: spelling doubles out and parsing them is most of the cost of a long answer
    if context.compiled is None or ";" not in statement:
        return False
    # A user's SQL might commit our read-only transaction and go on. In a pipeline, the server takes one statement only.
    with cursor.connection.pipeline():
        cursor.execute(statement, values)
    return True


def _prepare(connection: Any, _: Any) -> None:
    from psycopg.adapt import Loader

    class Time(Loader):
        """Gives None for 'infinity' and years before Christ, where psycopg's own loader raises."""

        def load(self, data: Any) -> date | None:
            text = bytes(data).decode()
            try:
                return datetime.fromisoformat(text) if " " in text else date.fromisoformat(text)
            except ValueError:
                return None

    connection.read_only = True
    for name in ("date", "timestamp", "timestamptz"):
        connection.adapters.register_loader(name, Time)


DIALECT = Postgres
