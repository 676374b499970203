"""Limits the requests that read the store, so that slow ones cannot take all the threads that scrapes need."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from monitor.base.errors import StoreError

MOST_WAITING = 20
_AT_ONCE, _WAIT_SECONDS = 3, 4


class StoreLimiter:
    """Holds the slots of the requests that read the store, and of those that wait to."""

    def __init__(self) -> None:
        self._waiting, self._readers = threading.Semaphore(MOST_WAITING), threading.Semaphore(_AT_ONCE)

    @contextmanager
    def slot(self) -> Iterator[None]:
        with _slot(self._waiting, 0), _slot(self._readers, _WAIT_SECONDS):
            yield


@contextmanager
def _slot(slots: threading.Semaphore, seconds: float) -> Iterator[None]:
    if not slots.acquire(timeout=seconds):
        raise StoreError("the store is busy with other requests. Try again in a moment")
    try:
        yield
    finally:
        slots.release()
