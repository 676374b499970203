"""Standard error: logs and progress."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)
# Control characters and direction overrides, with which a name could rewrite the terminal.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_PROGRESS_SECONDS = 5


def plain(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        return f"{stamp} {record.levelname.lower():<7} {plain(record.message)}"


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)  # looked up each time: a progress bar replaces it


def start_logging() -> None:
    handler = _Handler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    logging.getLogger("monitor").setLevel(logging.INFO)


def logged_progress() -> Callable[[str, float], None]:
    last: dict[str, float] = {}

    def show(doing: str, share: float) -> None:
        if time.monotonic() - last.setdefault(doing, time.monotonic()) > _PROGRESS_SECONDS:
            last[doing] = time.monotonic()
            log.info("%s: %.0f%%", doing, 100 * share)

    return show


@contextmanager
def progress() -> Iterator[Callable[[str, float], None]]:
    """A bar on a terminal, and log lines elsewhere."""
    if not sys.stderr.isatty():
        yield logged_progress()
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress, TaskID

    tasks: dict[str, TaskID] = {}
    with Progress(console=Console(stderr=True), transient=True) as bars:

        def show(doing: str, share: float) -> None:
            if doing not in tasks:
                tasks[doing] = bars.add_task(escape(plain(doing)), total=1)
            bars.update(tasks[doing], completed=share)

        yield show
