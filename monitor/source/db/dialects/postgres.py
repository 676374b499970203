from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

from sqlalchemy import ARRAY, URL, Connection, DateTime, Double, Engine, Select, cast, event, func, literal_column

from monitor.base.drivers import CONNECT_TIMEOUT, open_engine, sever
from monitor.base.sql import ONE, ZERO, Sql, only, quoted
from monitor.source.db.dialects.base import NUMBER_PATTERN, SYSTEM_SCHEMAS, Dialect

_ISO_PATTERN = (
    "^[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
    "([T ]([01][0-9]|2[0-4]):[0-5][0-9](:[0-6][0-9]([.][0-9]+)?)? ?(Z|UTC|[-+][01][0-9](:?[0-5][0-9])?)?)?$"
)


class Postgres(Dialect):
    gains_from_key_range = True  # else it reads all actuals for each chunk, or descends their index for each row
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
        )
        event.listen(engine, "connect", _prepare)
        event.listen(engine, "do_execute", _choose_format)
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

    def join_in_bulk(self, connection: Connection) -> None:
        # A fresh range looks empty to the planner, which would then compare every row with every other.
        connection.exec_driver_sql("SET LOCAL enable_nestloop = off")

    def join_in_key_order(self, connection: Connection) -> None:
        # Walking the two indexes side by side needs no memory. Parallel workers would each walk one of them whole.
        connection.exec_driver_sql(
            "SET LOCAL enable_nestloop = off; SET LOCAL enable_hashjoin = off; SET LOCAL enable_sort = off; "
            "SET LOCAL max_parallel_workers_per_gather = 0"
        )

    def read_at_length(self, connection: Connection) -> None:
        # Where the server allows it. Plain compiling saves a tenth; optimizing would cost more than it saves.
        connection.exec_driver_sql(
            "SET LOCAL jit TO DEFAULT; SET LOCAL jit_above_cost = 0; "
            "SET LOCAL jit_inline_above_cost = -1; SET LOCAL jit_optimize_above_cost = -1"
        )

    def interrupt(self, driver_connection: Any) -> None:
        sever(driver_connection.fileno())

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


def _choose_format(cursor: Any, _statement: str, _values: Any, context: Any) -> None:
    if context.execution_options.get("many_numbers"):
        cursor.format = 1  # binary: spelling doubles out and parsing them is most of the cost of a long answer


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
