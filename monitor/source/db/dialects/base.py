"""The few things that differ between databases. The defaults are standard SQL."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    Double,
    Engine,
    FromClause,
    Select,
    String,
    Subquery,
    case,
    cast,
    func,
    inspect,
    select,
    true,
    union_all,
)
from sqlalchemy import text as plain_sql

from monitor.base.sql import Sql, constant
from monitor.source.db.export import Batch, batch_of

NUMBER_PATTERN = r"^ *[-+]?([0-9]{1,99}[.]?[0-9]{0,99}|[.][0-9]{1,99})([eE][-+]?0?[0-9]{1,2})? *$"
SYSTEM_SCHEMAS = "'information_schema', 'pg_catalog', 'mysql', 'performance_schema', 'sys'"
_BATCH_ROWS = 50_000
MOST_CONNECTIONS = 6  # to one server, for all sources together
SHARED_POOL = {"pool_size": MOST_CONNECTIONS, "max_overflow": -1, "query_cache_size": 5000}


class ReadAgain(Exception):
    """A transaction broke off for a reason that another attempt may not meet."""


class Dialect(ABC):
    quote_mark = '"'
    has_indexes = True
    stores_invalid_values = False  # whether a column can hold what is not of its type: text as a number, a zero date
    instants = (-math.inf, math.inf)  # the range that every type of timestamp can be compared with
    gains_from_key_range = False  # whether a join is quicker when told the range of keys that it needs
    row_number: str | None = None  # an expression that identifies a row of the table `p`
    driver_packages: tuple[str, ...] = ()  # those that raise errors which SQLAlchemy does not wrap
    caveat = ""  # what reading does to the database's other users, where that cannot be helped
    current_schema = "current_schema()"
    json_value = "JSON_VALUE({column}, '{path}')"
    at_clock = "CAST({day} AS DATE) + CAST({clock} AS TIME)"  # a day and a time of day as one time, for `init`
    url_names_schema = False  # if so, the other schemas' tables are not listed
    columns_query = (
        "SELECT table_schema, table_name, column_name FROM information_schema.columns "
        f"WHERE table_schema NOT IN ({SYSTEM_SCHEMAS})"
    )

    @abstractmethod
    def engine(self, url: URL, timeout: float) -> Engine:
        """An engine whose connections cannot write and see times in UTC."""

    @abstractmethod
    def text_number(self, text: Sql) -> Sql:
        """Text as a double; NULL if it is no number."""

    @abstractmethod
    def epoch(self, time: Sql) -> Sql:
        """A timestamp or date as seconds since the epoch, read as UTC if it has no zone."""

    @abstractmethod
    def text_epoch(self, text: Sql, *, fraction: bool) -> Sql:
        """The same for ISO 8601 text; NULL if it is none. Without `fraction`, whole seconds will do."""

    @abstractmethod
    def timestamp(self, seconds: Sql) -> Sql:
        """The inverse of `epoch`."""

    def turn(self) -> AbstractContextManager[None]:
        """Around a whole transaction, from before it connects."""
        return nullcontext()

    def is_passing(self, error: BaseException) -> bool:
        """Whether a driver's error tells of the server's state, and not of the statement."""
        return False

    def begin(self, connection: Connection, timeout: float) -> None:  # noqa: B027
        """Set up one transaction."""

    def join_in_bulk(self, connection: Connection) -> None:  # noqa: B027
        """For this transaction: looking rows up one by one would be slow."""

    def read_serially(self, connection: Connection) -> None:  # noqa: B027
        """For this transaction: the server's own workers would add less than they cost."""

    @abstractmethod
    def interrupt(self, driver_connection: Any) -> None:
        """From another thread, make the server drop the running statement. Never raises."""

    def export(self, connection: Connection, statement: Select[Any]) -> Iterator[Batch]:
        """Any number of rows, without holding them all."""
        with connection.execute(statement, execution_options={"stream_results": True}) as result:
            are_instants = [self.is_instant(column) for column in result.cursor.description]
            for rows in result.partitions(_BATCH_ROWS):
                yield batch_of(rows, are_instants)

    def table_names(self, connection: Connection, schema: str | None) -> list[str]:
        inspector = inspect(connection)
        return inspector.get_table_names(schema) + inspector.get_view_names(schema)

    def columns(self, connection: Connection) -> list[tuple[tuple[str, ...], str]]:
        """Every readable column, after its table's name. That includes the schema unless it is the current one."""
        current, statement = connection.scalar(plain_sql(f"SELECT {self.current_schema}")), self.columns_query
        if current and self.url_names_schema:
            statement += f" AND table_schema = {self.current_schema}"
        rows = connection.execute(plain_sql(statement))
        return [((table,) if schema == current else (schema, table), column) for schema, table, column in rows]

    def index_term(self, connection: Connection, table: str, column: str) -> str:
        """A text column as CREATE INDEX takes it."""
        return self.quote(column)

    def has_heirs(self, connection: Connection, table: str) -> bool:
        """Whether reading the table also gives rows of others, which its unique indexes do not cover."""
        return False

    def is_instant(self, description: Sequence[Any]) -> bool:
        """Whether a result column holds instants although the driver returns them without a zone."""
        return False

    def number(self, value: Sql) -> Sql:
        return cast(value, Double)

    def text(self, value: Sql) -> Sql:
        """Any value as text that equals no other text."""
        return self.exact(cast(value, String))

    def exact(self, text: Sql) -> Sql:
        """Text under a collation that tells every difference."""
        return text

    def hex(self, data: Sql) -> Sql:
        return func.hex(data)

    def floor(self, value: Sql) -> Sql:
        return func.floor(value)

    def round_down(self, time: Sql, origin: datetime, seconds: int) -> Sql | None:
        """A timestamp at the last whole step from `origin`; None where that is no quicker than `epoch`."""
        return None

    def step(self, value: Sql, edges: Sequence[float], levels: Sequence[float]) -> Sql:
        """`levels[i]`, where `value` has reached `i` of the ascending edges."""
        # Newest first, as recent times are the common case.
        passed = [(value >= constant(edge), constant(level)) for edge, level in zip(edges, levels[1:], strict=True)]
        return case(*reversed(passed), else_=constant(levels[0]))

    def newest_first(self, stamp: Sql) -> Sql:
        return stamp.desc().nulls_last()

    def once(self, rows: Select[Any]) -> Select[Any]:
        """Keep the planner from inlining these columns, and so computing them again at each use."""
        return rows

    def repeated(self, rows: FromClause, times: int, name: str) -> Subquery:
        """Each row so many times, with a column of this name that counts its copies from 0."""
        copies = union_all(*(select(constant(i).label(name)) for i in range(times))).subquery()
        return select(rows, copies).select_from(rows.join(copies, true())).subquery()

    def json_field(self, column: str, path: Sequence[str], *, is_text: bool) -> str:
        """For `init`: a single value inside a column of JSON. The keys of `path` hold no quotes."""
        return self.json_value.format(column=column, path="$" + "".join(f'."{key}"' for key in path))

    def quote(self, name: str) -> str:
        return self.quote_mark + name.replace(self.quote_mark, self.quote_mark * 2) + self.quote_mark
