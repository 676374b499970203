"""Collecting reference cycles at safe moments.

Python 3.11 collects in the middle of an allocation. If another thread gets its turn there, both can build one object's
`__dict__`, and a later collection crashes the process. From 3.12 on it collects between instructions, as this does.
"""

import atexit
import gc
import sys
import threading
import time
from itertools import count

_PAUSE_SECONDS = 0.5
_NEW_OBJECTS = 700  # that make a collection worth its while, as in Python itself
_FULL_EVERY = 30


def collect_safely() -> None:
    """For the rest of the process."""
    if sys.version_info < (3, 12) and gc.isenabled():
        gc.disable()
        busy = threading.Lock()
        threading.Thread(target=_keep_collecting, args=[busy], name="garbage", daemon=True).start()
        atexit.register(busy.acquire)  # the exit must not cut a driver's destructor short


def _keep_collecting(busy: threading.Lock) -> None:
    for turn in count(1):
        time.sleep(_PAUSE_SECONDS)
        while gc.get_count()[0] < _NEW_OBJECTS:
            time.sleep(_PAUSE_SECONDS)
        with busy:
            gc.collect(1 if turn % _FULL_EVERY else 2)
