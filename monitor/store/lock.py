"""One process writes a store at a time. The lock goes with the process, however that ends."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from monitor.base.drivers import describe
from monitor.base.errors import StoreError
from monitor.store.database import Store

_ADVISORY_KEY = "hashtext('model-monitor'), hashtext(current_schema())"


class StoreLocked(StoreError):
    """Another process writes the store."""


class Lock:
    """Holds the connection whose end releases the lock."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._holder: sqlite3.Connection | Connection | None = None

    def hold(self) -> bool:
        """Take the lock, or make sure that it is still ours."""
        if isinstance(self._holder, Connection):
            try:
                self._holder.exec_driver_sql("SELECT 1")
            except SQLAlchemyError:
                self.release()
        if self._holder is None:
            self._holder = self._lock_file() if self.store.is_sqlite else self._lock_transaction()
        return self._holder is not None

    def release(self) -> None:
        holder, self._holder = self._holder, None
        if holder is not None:
            with suppress(SQLAlchemyError):
                holder.close()

    def _lock_file(self) -> sqlite3.Connection | None:
        """SQLite's own locking of an empty file beside the store works on every system."""
        path = Path(f"{Path(str(self.store.url.database)).resolve()}.lock")
        connection = None
        try:
            connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
            connection.execute("PRAGMA journal_mode=OFF")
            connection.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            if connection:
                connection.close()
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                return None
            raise self.store.fault(f"cannot write in {path.parent}: is it there, and writable? ({error})") from None
        return connection

    def _lock_transaction(self) -> Connection | None:
        """In a transaction that stays open, since a pooler may hand a session, and its locks, to another daemon.

        It reads and writes nothing, so it does not hold back the server's vacuum.
        """
        try:
            connection = self.store.engine.connect().execution_options(isolation_level="READ COMMITTED")
            if not connection.exec_driver_sql(f"SELECT pg_try_advisory_xact_lock({_ADVISORY_KEY})").scalar():
                connection.close()
                return None
            connection.detach()  # closing it must end the session, not return it to the pool
            # The keepalives let the server notice a host that vanished.
            connection.exec_driver_sql(
                "SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL tcp_keepalives_idle = 10; "
                "SET LOCAL tcp_keepalives_interval = 5; SET LOCAL tcp_keepalives_count = 3"
            )
        except SQLAlchemyError as error:
            raise self.store.fault(describe(error, self.store.url)) from None
        return connection


@contextmanager
def writing(store: Store) -> Iterator[Store]:
    """The store, locked and up to date, for a command that does not wait its turn."""
    lock = Lock(store)
    with store:
        store.version()  # refuses a newer one before anything is created beside it
        if not lock.hold():
            raise StoreLocked(f"store {store.title}: another model-monitor is writing to it. Stop that one first")
        try:
            store.migrate()
            yield store
        finally:
            lock.release()
