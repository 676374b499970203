"""Where copies of a source's rows are kept: a folder that only this user can enter, and anyone may delete."""

import getpass
import os
import shutil
import stat
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from monitor.base.errors import SourceError
from monitor.base.times import DAY

_UNUSED_SECONDS = 3 * DAY


def cache_folder(name: str) -> Path:
    """Made if it is not there. Folders that nobody has asked for in days are deleted."""
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    root = Path(tempfile.gettempdir(), f"model-monitor-{user}")
    root.mkdir(0o700, exist_ok=True)
    found = root.lstat()
    if isinstance(user, int) and (found.st_uid != user or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077):
        raise SourceError(f"{root}: others can get into this cache folder. Delete it, or set TMPDIR to another place")
    (root / name).mkdir(0o700, exist_ok=True)
    os.utime(root / name)
    for other in root.iterdir():
        with suppress(OSError):  # another process may be deleting it
            if other.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                shutil.rmtree(other)
    return root / name
