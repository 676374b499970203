"""Running read-only statements against a deadline."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Executable
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from monitor.base.drivers import describe
from monitor.base.errors import SourceError, Stopped
from monitor.source.db.dialects import dialect_for

Result = TypeVar("Result")
Rows = Sequence[Sequence[Any]]
_GRACE = 0.5  # lets the server's own time-out, which leaves the connection usable, come first


class Rejected(SourceError):
    """The database is up, and refused the statement."""


class TimedOut(SourceError):
    """No answer came within the source's `timeout`."""


class Database:
    """Holds a source's connection pool, and the statements that run now, so that closing can abort them."""

    def __init__(self, url: URL, timeout: float) -> None:
        self.url, self.timeout = url, timeout
        self.dialect = dialect_for(url)
        self.engine = self.dialect.engine(url, timeout)
        self.hash_joins = False  # where no index can serve the join
        self._running: set[Any] = set()
        self._current = threading.local()
        self._closed = False

    def rows(self, statement: Executable, values: Mapping[str, Any] | None = None) -> Rows:
        return self.run(lambda connection: connection.execute(statement, values).all())

    def run(self, work: Callable[[Connection], Result]) -> Result:
        """Do `work` in a short transaction, so that no lock is held for long. What it runs itself joins that one."""
        if connection := getattr(self._current, "connection", None):
            return work(connection)
        try:
            return self._attempt(work)
        except _Stale:  # the server restarted, or closed an idle connection
            try:
                return self._attempt(work)
            except _Stale as error:
                raise SourceError(str(error)) from None

    def _attempt(self, work: Callable[[Connection], Result]) -> Result:
        if self._closed:
            raise Stopped("the source was closed")
        started, connected = time.monotonic(), False
        try:
            with self.engine.connect() as connection:
                connected, driver = True, connection.connection.driver_connection
                watchdog = threading.Timer(self.timeout + _GRACE, self.dialect.interrupt, [driver])
                watchdog.daemon = True
                watchdog.start()
                self._running.add(driver)
                try:
                    self.dialect.begin(connection, self.timeout)
                    if self.hash_joins:
                        self.dialect.join_in_bulk(connection)
                    self._current.connection = connection
                    result = work(connection)
                    connection.rollback()
                finally:
                    self._current.connection = None
                    self._running.discard(driver)
                    watchdog.cancel()
                    watchdog.join()  # it holds the driver, and DuckDB's file stays locked until that is let go
                return result
        except Exception as error:
            package = type(error).__module__.lstrip("_").split(".")[0]
            if not isinstance(error, SQLAlchemyError) and package not in self.dialect.driver_packages:
                raise
            if self._closed:
                raise Stopped("the source was closed") from None
            message = describe(error, self.url)
            if not connected:
                raise SourceError(f"cannot connect: {message}") from None
            if time.monotonic() - started >= self.timeout:
                raise TimedOut(f"timed out after {self.timeout:g}s. Add an index, or raise `timeout`") from None
            if isinstance(error, DBAPIError) and error.connection_invalidated:
                raise _Stale(f"the connection was lost: {message}") from None
            if any(words in message.lower() for words in self.dialect.passing_errors):
                raise SourceError(message) from None
            raise Rejected(message) from None

    def close(self) -> None:
        """Also aborts what other threads are running."""
        self._closed = True
        for driver in list(self._running):
            self.dialect.interrupt(driver)
        self.engine.dispose()


class _Stale(Exception):
    pass
