"""Every error that a user can cause or cure. Anything else is a bug and keeps its traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher, get_close_matches


class MonitorError(Exception):
    exit_status = 1


class ConfigError(MonitorError):
    """The configuration is wrong, or does not fit the data."""

    exit_status = 2


class UsageError(MonitorError):
    """A command was called with an argument that cannot work."""

    exit_status = 2


class SourceError(MonitorError):
    """A source could not be read."""


class StoreError(MonitorError):
    """The store could not be opened, read or written."""


class Stopped(MonitorError):
    """Work was cut short because the daemon stops or reloads. Nothing is at fault."""


class NoDataError(MonitorError):
    """There is nothing to answer the question with."""


@contextmanager
def parsing(option: str) -> Iterator[None]:
    """Turns a ValueError into a UsageError that names the option."""
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None


def did_you_mean(wrong: str, names: Iterable[str]) -> str:
    """A sentence with the nearest right names, or with the choices when none is near."""
    by_folded = {name.casefold(): name for name in names}
    if near := get_close_matches(wrong.casefold(), by_folded, n=3):
        # Counting shared letters too puts "mae" before "mse" for "mea".
        matchers = {name: SequenceMatcher(None, wrong.casefold(), name) for name in near}
        scores = {name: matcher.ratio() + matcher.quick_ratio() for name, matcher in matchers.items()}
        best = [
            name for name in sorted(near, key=lambda name: -scores[name]) if scores[name] > max(scores.values()) - 0.15
        ]
        return "Did you mean " + " or ".join(f'"{by_folded[name]}"' for name in best) + "?"
    choices = sorted(by_folded.values())
    if not choices:
        return "There are none."
    return "Choose from: " + ", ".join(choices[:30]) + (", …" if len(choices) > 30 else ".")
