"""The store's database: connections, errors and the schema's version."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Table, column, event, false, inspect, select, table
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import SQLAlchemyError

from monitor.base.drivers import CONNECT_TIMEOUT, describe, open_engine
from monitor.base.errors import NoDataError, StoreError
from monitor.store.tables import VERSION_TABLE, sources

_IN_WHEEL = Path(__file__).parent / "migrations"
MIGRATIONS = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[2] / "migrations"
_BUSY_SECONDS = 20


class Store:
    """The connection pool of the store, and the transaction that each thread has open."""

    def __init__(self, url: URL) -> None:
        # When a server goes away in mid-write, the pool logs a traceback of the error that we report anyway.
        logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)
        self.url = url
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.title = str(url.database) if self.is_sqlite else f"{url.host or ''}/{url.database or ''}"
        if self.is_sqlite:
            self.engine = open_engine(url, connect_args={"timeout": _BUSY_SECONDS}, max_overflow=-1)
            event.listen(self.engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous=NORMAL"))
        else:
            options = {"connect_timeout": CONNECT_TIMEOUT, "keepalives_idle": 10, "tcp_user_timeout": 60_000}
            unprepared = {"prepare_threshold": None}  # a pooler may lose prepared statements
            self.engine = open_engine(url, connect_args=options | unprepared, pool_pre_ping=True, max_overflow=20)
        self._held = threading.local()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.dispose()

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """A transaction, committed when the outermost of this thread's nested uses ends."""
        if held := getattr(self._held, "connection", None):
            yield held
            return
        try:
            with self.engine.begin() as connection:
                self._held.connection = connection
                yield connection
        except SQLAlchemyError as error:
            self.engine.dispose()  # the file or the server may have been replaced
            raise self.fault(describe(error, self.url)) from None
        finally:
            self._held.connection = None

    def fault(self, message: str) -> StoreError:
        return StoreError(f"store {self.title}: {message}")

    def insert(self, into: Table) -> Any:
        """An INSERT that can take an ON CONFLICT clause."""
        return sqlite.insert(into) if self.is_sqlite else postgresql.insert(into)

    @cache  # noqa: B019 (a store lasts as long as the process)
    def upsert_text(self, into: Table) -> str:
        """`upsert` for the driver itself, of tuples in the order of the columns: twice as quick for many rows."""
        dialect = type(self.engine.dialect)(paramstyle="qmark" if self.is_sqlite else "format")  # type: ignore[call-arg]
        return str(self.upsert(into).compile(dialect=dialect))

    def upsert(self, into: Table) -> Any:
        insert = self.insert(into)
        changes = {column.name: insert.excluded[column.name] for column in into.c if not column.primary_key}
        return insert.on_conflict_do_update(index_elements=list(into.primary_key), set_=changes)

    def version(self) -> str | None:
        """None where there is no store yet. One that a newer release wrote is refused."""
        if self.is_sqlite and not Path(str(self.url.database)).exists():
            return None
        with self.connect() as connection:
            if not inspect(connection).has_table(VERSION_TABLE):
                return None
            found: str | None = connection.scalar(select(table(VERSION_TABLE, column("version_num"))))
        if found is not None and found not in versions():
            raise self.fault(f"was written by a newer version of model-monitor (format {found}). Upgrade to open it")
        return found

    def require_current(self) -> None:
        version = self.version()
        if version is None:
            raise NoDataError(f"store {self.title}: holds nothing yet. Fill it with `model-monitor run --once`")
        if version != versions()[-1]:
            raise self.fault("is in an older format. Upgrade it with `model-monitor migrate`")

    def require_writable(self) -> None:
        with self.connect() as connection:
            connection.execute(sources.update().where(false()).values(revision=0))

    def migrate(self) -> bool:
        """Bring the schema up to date, all or nothing. Returns whether there was anything to do."""
        version = self.version()
        if self.is_sqlite:
            with self.connect() as connection:  # so that readers never block the writer; a restored backup lacks it
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        if version == versions()[-1]:
            return False
        from alembic import command
        from alembic.config import Config

        with self.connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # the driver would run DDL outside a transaction
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")
        return True


def versions() -> list[str]:
    return sorted(path.name.split("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
