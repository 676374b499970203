"""Requests take turns at the store, so that one that is slow or hangs cannot hold up a scrape."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from monitor.base.errors import StoreError

MOST_WAITING = 20
_AT_ONCE, _WAIT_SECONDS = 3, 4


class Turns:
    """Holds the places of the requests that read the store, and of those in line for it."""

    def __init__(self) -> None:
        self._line, self._readers = threading.Semaphore(MOST_WAITING), threading.Semaphore(_AT_ONCE)

    @contextmanager
    def take(self) -> Iterator[None]:
        with _place(self._line, 0), _place(self._readers, _WAIT_SECONDS):
            yield


@contextmanager
def _place(places: threading.Semaphore, seconds: float) -> Iterator[None]:
    if not places.acquire(timeout=seconds):
        raise StoreError("the store is busy with other requests. Try again in a moment")
    try:
        yield
    finally:
        places.release()
