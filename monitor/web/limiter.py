"""Limits the requests that read the store, so that slow ones cannot take all the threads that scrapes need."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, TypeVar

from monitor.base.errors import StoreError

MOST_WAITING = 20
_AT_ONCE, _WAIT_SECONDS = 3, 4
_BUSY = "the store is busy with other requests. Try again in a moment"
Answer = TypeVar("Answer")


class StoreLimiter:
    """Holds the threads that read the store for requests: few, as each keeps the memory of its largest read."""

    def __init__(self) -> None:
        self._waiting = threading.Semaphore(MOST_WAITING)
        self._reads: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        for _ in range(_AT_ONCE):  # an executor's threads would keep the process from ending while the store hangs
            threading.Thread(target=self._keep_reading, name="page", daemon=True).start()

    def run(self, read: Callable[[], Answer]) -> Answer:
        if not self._waiting.acquire(blocking=False):
            raise StoreError(_BUSY)
        try:
            future: Future[Answer] = Future()
            self._reads.put((future, read))
            wait([future], _WAIT_SECONDS)
            if future.cancel():  # it had not even begun
                raise StoreError(_BUSY)
            return future.result()
        finally:
            self._waiting.release()

    def _keep_reading(self) -> None:
        while True:
            future, read = self._reads.get()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(read())
                except Exception as error:
                    future.set_exception(error)
