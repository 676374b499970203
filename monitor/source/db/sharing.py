"""The connections that all sources on one database server share, so that its applications keep theirs."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import URL, Engine, QueuePool

from monitor.base.drivers import backend_of
from monitor.source.db.dialects import Dialect, dialect_for
from monitor.source.db.dialects.base import MOST_CONNECTIONS


@dataclass
class Login:
    """Holds the pool of one URL, and the number of sources that use it."""

    dialect: Dialect
    engine: Engine
    users: int = 0

    @property
    def idle(self) -> int:
        return self.engine.pool.checkedin() if isinstance(self.engine.pool, QueuePool) else 0


class SharedServer:
    """Holds a server's logins, and the queue of those who wait for a connection."""

    def __init__(self) -> None:
        self._logins: dict[tuple[URL, float], Login] = {}
        self._queue: deque[object] = deque()  # the first few have a connection
        self._changed = threading.Condition()

    def join(self, url: URL, timeout: float) -> Login:
        with self._changed:
            if (url, timeout) not in self._logins:
                dialect = dialect_for(url)
                self._logins[url, timeout] = Login(dialect, dialect.engine(url, timeout))
            self._logins[url, timeout].users += 1
            return self._logins[url, timeout]

    def leave(self, login: Login) -> None:
        with self._changed:
            login.users -= 1
            self._logins = {key: own for key, own in self._logins.items() if own.users}
        if not login.users:
            login.engine.dispose()

    @contextmanager
    def turn(self, login: Login) -> Iterator[None]:
        """Wait for one of the few connections. Other logins close idle ones to make room."""
        ticket = object()
        try:
            with self._changed:
                self._queue.append(ticket)
                self._changed.wait_for(lambda: self._queue.index(ticket) < MOST_CONNECTIONS)
                others = [other for other in self._logins.values() if other is not login and other.idle]
                while others and len(self._queue) + sum(other.idle for other in others) > MOST_CONNECTIONS:
                    others.pop().engine.pool.dispose()
            yield
        finally:
            with self._changed:
                self._queue.remove(ticket)
                self._changed.notify_all()


_servers: dict[object, SharedServer] = {}


def server_of(url: URL) -> SharedServer:
    if backend_of(url).file_mark:
        return SharedServer()
    address = url.drivername, url.host or url.query.get("host"), url.port
    return _servers.setdefault(address, SharedServer())
