"""Reading a SQLite file without keeping its writer out.

With a rollback journal, a writer must wait until nobody reads. So once one waits, no further read begins, and a long
one gives way and runs again on a private copy.

In WAL mode, a reader creates the -wal and -shm files if they are absent, and another user cannot write to those. So
while they are, the database is read without locks, and read again if it changed meanwhile.
"""

import sqlite3
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from monitor.base.errors import SourceError
from monitor.source.db.dialects.base import ReadAgain

_PATIENCE_SECONDS = 0.2
_COPIED_BYTES_A_SECOND = 500e6
_STEPS_BETWEEN_LOOKS = 500_000
_READERS_BYTES = (510, 0x4000_0002)  # the length and start of the range that SQLite's readers lock


class _Read(threading.local):
    """Holds what one thread's transaction must know at its end, or in its next attempt."""

    unlocked_at: tuple[int, int] | None = None  # the file's size and time, if it is read without locks
    gave_way = False


class SqliteFile:
    """Holds this process's readers of one file. They share one lock, so a writer cannot get in between them."""

    _handle: BinaryIO

    def __init__(self, path: Path) -> None:
        self.path, self._readers, self._is_wal = path, 0, False
        self._changed, self._read = threading.Condition(), _Read()

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._readers or not _state(self.path, "-journal")[0])
            if not self._readers:
                self._open()
            self._readers += 1
        try:
            yield
        except SourceError:
            self._refuse_disturbed()
            raise
        else:
            self._refuse_disturbed()
        finally:
            with self._changed:
                self._readers -= 1
                if not self._readers:  # not sooner: closing any handle drops all of the process's locks on the file
                    self._handle.close()
                self._changed.notify_all()

    def connect(self, timeout: float) -> sqlite3.Connection:
        read, began = self._read, time.time()
        wants_copy, read.gave_way, read.unlocked_at = read.gave_way, False, None
        if self._is_wal:
            self._keep_wal_file(timeout)
            state = _state(self.path)
            (size, has_wal), (_, has_shm) = _state(self.path, "-wal"), _state(self.path, "-shm")
            read.unlocked_at = None if size or (has_wal and has_shm) else state
        uri = f"{self.path.as_uri()}?mode=ro" + ("&immutable=1" if read.unlocked_at else "")
        connection = sqlite3.connect(uri, timeout=timeout, uri=True, check_same_thread=False)
        if wants_copy:
            with closing(connection):
                connection.executescript("BEGIN; SELECT count(*) FROM sqlite_master")  # `backup` would wait for ever
                connection.backup(copy := sqlite3.connect("", check_same_thread=False))  # a file without a name
            return copy
        patience = _PATIENCE_SECONDS + _state(self.path)[0] / _COPIED_BYTES_A_SECOND

        def give_way() -> bool:
            size, written = _state(self.path, "-journal")
            read.gave_way = bool(size) and time.time() - max(began, written / 1e9) > patience
            return read.gave_way

        if not self._is_wal:
            connection.set_progress_handler(give_way, _STEPS_BETWEEN_LOOKS)
        return connection

    def _open(self) -> None:
        try:
            self._handle = self.path.open("rb")
        except OSError as error:
            cause = "no such file" if isinstance(error, FileNotFoundError) else error.strerror
            raise SourceError(f"{self.path}: {cause}") from None
        self._is_wal = self._handle.read(19)[18:] == b"\x02"

    def _keep_wal_file(self, timeout: float) -> None:
        """Take a reader's lock, without which a writer that closes would delete the -wal file."""
        if sys.platform != "win32":
            import fcntl

            deadline = time.monotonic() + timeout
            while time.monotonic() < deadline:
                try:
                    fcntl.lockf(self._handle, fcntl.LOCK_SH | fcntl.LOCK_NB, *_READERS_BYTES)
                    return
                except (BlockingIOError, PermissionError):
                    time.sleep(0.005)
            raise SourceError(f"{self.path}: database is locked")

    def _refuse_disturbed(self) -> None:
        if self._read.gave_way or self._read.unlocked_at not in (None, _state(self.path)):
            raise ReadAgain(f"{self.path}: kept changing while it was read") from None


@cache
def file_at(path: Path) -> SqliteFile:
    return SqliteFile(path)


def _state(path: Path, suffix: str = "") -> tuple[int, int]:
    """The size and the time of the last write; zeros if there is no such file."""
    with suppress(OSError):
        stat = Path(f"{path}{suffix}").stat()
        return stat.st_size, stat.st_mtime_ns
    return 0, 0
