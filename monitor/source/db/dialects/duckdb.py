"""DuckDB: a database file, or our own database in memory for files and copies."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, DateTime, Double, Engine, NullPool, event, func, try_cast
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.postgresql.base import PGCompiler, PGTypeCompiler
from sqlalchemy.engine.default import DefaultDialect

from monitor.base.drivers import open_engine
from monitor.base.errors import SourceError
from monitor.base.sql import Sql
from monitor.source.db.dialects.base import Dialect


class _Compiler(PGCompiler):
    def visit_try_cast(self, cast: Any, **options: Any) -> str:
        return f"TRY_CAST({self.process(cast.clause, **options)} AS {self.process(cast.typeclause, **options)})"


class Driver(DefaultDialect):
    """As much of a SQLAlchemy dialect as SELECT needs: DuckDB reads PostgreSQL's grammar."""

    name = "duckdb"
    statement_compiler = _Compiler
    type_compiler_cls = PGTypeCompiler
    supports_statement_cache = supports_native_boolean = supports_native_decimal = True

    @classmethod
    def import_dbapi(cls) -> Any:
        return import_module("duckdb")

    def do_rollback(self, dbapi_connection: Any) -> None:
        pass  # no transaction is ever opened


registry.register("duckdb", __name__, Driver.__name__)


class _Session:
    """A DuckDB cursor is a new connection. This runs statements on the one that `interrupt` reaches."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    def cursor(self) -> "_Cursor":
        return _Cursor(self.connection)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.connection, name)


class _Cursor(_Session):
    def execute(self, statement: str, values: Any = ()) -> None:
        # Even a read-only connection can COPY over a file.
        if ";" in statement and len(self.connection.extract_statements(statement)) > 1:
            raise import_module("duckdb").ParserException("only one statement is allowed")
        self.connection.execute(statement, values)

    def close(self) -> None:
        pass  # the session closes the connection


class DuckDB(Dialect):
    """Holds the database in memory, once one is asked for."""

    has_indexes = False
    json_value = "json_extract_string(TRY_CAST({column} AS JSON), '{path}')"
    at_clock = (
        "CAST({day} AS DATE) + coalesce("
        "CAST(try_strptime(CAST({clock} AS TEXT), ['%I:%M %p', '%I:%M:%S %p']) AS TIME), "
        "TRY_CAST(trim(split_part(CAST({clock} AS TEXT), '-', 1)) AS TIME))"
    )
    row_number = "p.rowid"
    driver_packages = ("duckdb",)
    instants = (-9.2e9, 9.2e9)  # 1678 to 2261, for the nanosecond timestamps that pandas writes

    def __init__(self) -> None:
        self._memory: Any = None

    def engine(self, url: URL, timeout: float) -> Engine:
        if url.database:
            self.caveat = (
                "DuckDB lets no other process open this file to write while a cycle reads it, and a cycle fails while "
                "one does. Have the writer try again, or export to Parquet"
            )
        engine = open_engine(url, creator=lambda: _Session(self.connect(url.database)), poolclass=NullPool)
        # Its memory is freed once no statement uses it. Closing it would have to wait for those.
        event.listen(engine, "engine_disposed", lambda _: setattr(self, "_memory", None))
        return engine

    def connect(self, path: str | None = None) -> Any:
        """A connection to a database file, or else to this source's own database in memory."""
        if path is None:
            self._memory = self._memory or _open(":memory:")
            return self._memory.cursor()
        if not Path(path).is_file():
            raise SourceError(f"{path}: no such file")
        return _open(path, read_only=True)

    def table_names(self, connection: Connection, schema: str | None) -> list[str]:
        return list(connection.exec_driver_sql("SHOW TABLES").scalars())

    def interrupt(self, driver_connection: Any) -> None:
        with suppress(Exception):  # it may be closed by now
            driver_connection.interrupt()

    def is_passing(self, error: BaseException) -> bool:
        return type(error).__name__ in ("IOException", "OutOfMemoryException")

    def text_number(self, text: Sql) -> Sql:
        return try_cast(text, Double)

    def epoch(self, time: Sql) -> Sql:
        return func.epoch(time)

    def text_epoch(self, text: Sql, *, fraction: bool) -> Sql:
        return func.epoch(try_cast(text, DateTime(timezone=True)))

    def timestamp(self, seconds: Sql) -> Sql:
        return func.to_timestamp(seconds)


def _open(path: str, *, read_only: bool = False) -> Any:
    # No spill folder beside the user's data, and no extension fetched from the network.
    options = {"temp_directory": "", "autoinstall_known_extensions": False}
    options["enable_external_file_cache"] = False  # it would hold on to Parquet files, even rewritten ones
    connection = import_module("duckdb").connect(path, read_only=read_only, config=options)
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


DIALECT = DuckDB
