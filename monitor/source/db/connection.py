"""Running read-only statements against a deadline."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Executable
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from monitor.base.drivers import describe
from monitor.base.errors import SourceError, Stopped
from monitor.base.times import DAY
from monitor.source.db.dialects.base import ReadAgain
from monitor.source.db.sharing import server_of

Result = TypeVar("Result")
Rows = Sequence[Sequence[Any]]
_ATTEMPTS = 3
_GRACE = 0.5  # lets the server's own time-out, which leaves the connection usable, come first


class Rejected(SourceError):
    """The database is up, and refused the statement."""


class TimedOut(SourceError):
    """No answer came within the source's `timeout`."""


class _Watchdog(threading.Thread):
    """Holds the time of a transaction's last sign of life, and aborts it once that is too long ago."""

    def __init__(self, patience: float, abort: Callable[[], None]) -> None:
        super().__init__(name="watchdog", daemon=True)
        self.patience, self.abort, self.fed, self.done = patience, abort, time.monotonic(), threading.Event()
        self.has_fired = False

    def run(self) -> None:
        while (left := self.fed + self.patience - time.monotonic()) > 0:
            if self.done.wait(left):
                return
        self.has_fired = True
        self.abort()


class Database:
    """Holds a source's share of its server's connections, and the ways to abort what runs now."""

    def __init__(self, url: URL, timeout: float) -> None:
        self.url, self.timeout = url, timeout
        self._server = server_of(url)
        self._login = self._server.join(url, timeout)
        self.dialect, self.engine = self._login.dialect, self._login.engine
        self.hash_joins = False  # where no index can serve the join
        self._aborts: list[Callable[[], None]] = []
        self._aborting = threading.Lock()  # keeps a connection from going to another source while it is aborted
        self._current = threading.local()
        self._closed = False

    def rows(self, statement: Executable, values: Mapping[str, Any] | None = None) -> Rows:
        return self.run(lambda connection: connection.execute(statement, values).all())

    def rows_serially(self, statement: Executable, values: Mapping[str, Any]) -> Rows:
        """Without the server's parallel workers, for work that we spread over connections ourselves."""

        def ask(connection: Connection) -> Rows:
            self.dialect.read_serially(connection)
            return connection.execute(statement, values).all()

        return self.run(ask)

    def run(self, work: Callable[[Connection], Result], *, streams: bool = False) -> Result:
        """Do `work` in a short transaction, so that no lock is held for long. What it runs itself joins that one.

        It may be called again after a failure. Work that `streams` has the time-out between calls of `keep_alive`.
        """
        if connection := getattr(self._current, "connection", None):
            self.keep_alive()
            return work(connection)
        for _ in range(_ATTEMPTS):
            try:
                with self._server.turn(self._login), self.dialect.turn():
                    return self._attempt(work, DAY if streams else self.timeout)
            except ReadAgain as error:
                cause = str(error)
        raise SourceError(cause)

    def keep_alive(self) -> None:
        self._current.watchdog.fed = time.monotonic()

    @contextmanager
    def abortable(self, abort: Callable[[], None]) -> Iterator[None]:
        """Closing calls `abort`, and whatever then fails in here counts as stopped."""
        self._aborts.append(abort)
        try:
            self.refuse_closed()
            yield
            self.refuse_closed()  # some drivers end an aborted statement as if it had no more rows
        except (KeyboardInterrupt, SystemExit):
            abort()
            raise
        except Exception:
            self.refuse_closed()
            raise
        finally:
            with self._aborting:
                self._aborts.remove(abort)

    def refuse_closed(self) -> None:
        if self._closed:
            raise Stopped("the source was closed") from None

    def _attempt(self, work: Callable[[Connection], Result], limit: float) -> Result:
        self.refuse_closed()
        watchdog = None
        try:
            with self.engine.connect() as connection:
                abort = partial(self.dialect.interrupt, connection.connection.driver_connection)
                watchdog = self._current.watchdog = _Watchdog(self.timeout + _GRACE, abort)
                watchdog.start()
                try:
                    with self.abortable(abort):
                        self.dialect.begin(connection, limit)
                        if self.hash_joins:
                            self.dialect.join_in_bulk(connection)
                        self._current.connection = connection
                        result = work(connection)
                        if watchdog.has_fired:
                            raise self._timed_out()
                        connection.rollback()
                finally:
                    self._current.connection = self._current.watchdog = None
                    watchdog.done.set()
                    watchdog.join()
                return result
        except Exception as error:
            package = type(error).__module__.lstrip("_").split(".")[0]
            if not isinstance(error, SQLAlchemyError) and package not in self.dialect.driver_packages:
                raise
            self.refuse_closed()
            message = describe(error, self.url)
            if not watchdog:
                raise SourceError(f"cannot connect: {message}") from None
            if watchdog.has_fired or time.monotonic() - watchdog.fed >= self.timeout:
                raise self._timed_out() from None
            if isinstance(error, DBAPIError) and error.connection_invalidated:
                # The server restarted, or closed an idle connection.
                raise ReadAgain(f"the connection was lost: {message}") from None
            if self.dialect.is_passing(getattr(error, "orig", None) or error):
                raise SourceError(message) from None
            raise Rejected(message) from None

    def _timed_out(self) -> TimedOut:
        return TimedOut(f"timed out after {self.timeout:g}s. Add an index, or raise `timeout`")

    def close(self) -> None:
        """Also aborts what other threads are running."""
        with self._aborting:
            was_closed, self._closed = self._closed, True
            for abort in self._aborts:
                abort()
        if not was_closed:
            self._server.leave(self._login)
