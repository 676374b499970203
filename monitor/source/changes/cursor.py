"""Where the new rows of a table lie, judged from a few figures about its `arrived` column. Pure.

Each cycle notes the top stamp and a mark, the stamp of the 1000th newest row. The floor is the lowest mark of
the last ten minutes. If the rows from floor to top tally as they did, all news lies above the old top;
otherwise it may lie anywhere from the floor up. So late commits and tied stamps are found, and an idle cycle
reads no bucket.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any

MARK_ROWS, FLOOR_SECONDS = 1000, 600
_PARSERS = {"datetime": datetime.fromisoformat, "date": date.fromisoformat, "Decimal": Decimal}
Marks = tuple[tuple[float, Any], ...]  # when each was noted, and the mark; ascending in both


@dataclass(frozen=True)
class Cursor:
    """A stamp of None lies below all others."""

    top: Any = None
    floor: Any = None
    marks: Marks = ()
    tally: tuple[float, ...] = (0, 0)

    def to_json(self) -> dict[str, Any]:
        marks = [[noted, _dump(mark)] for noted, mark in self.marks]
        return {"top": _dump(self.top), "floor": _dump(self.floor), "marks": marks, "tally": list(self.tally)}

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Cursor":
        marks = tuple((noted, load_stamp(mark)) for noted, mark in data["marks"])
        return Cursor(load_stamp(data["top"]), load_stamp(data["floor"]), marks, tuple(data["tally"]))


@dataclass(frozen=True)
class News:
    """The rows with a stamp from `low` on, or above it if `strictly`; and below `high`. None is no bound."""

    low: Any
    strictly: bool = False
    high: Any = None


def marks_with(old: Marks, mark: Any, now: float) -> Marks:
    """The marks that may yet be the floor, which is the first of them."""
    return (*((at, kept) for at, kept in old if 0 <= now - at < FLOOR_SECONDS and is_below(kept, mark)), (now, mark))


def news_since(old: Cursor, top: Any, lowest: Any, tally: Sequence[float]) -> News | None:
    """`tally` is that of the old cursor's range today, and `lowest` the lower of the old floor and the new."""
    if old.top is None or tuple(tally) != old.tally:
        return News(lowest)
    return News(old.top, strictly=True) if top != old.top else None


def is_below(first: Any, second: Any) -> bool:
    """Where one column holds both, numbers lie below text, as SQLite sorts them."""
    if first is None or second is None:
        return second is not None
    return (isinstance(first, str), first) < (isinstance(second, str), second)


def _dump(stamp: Any) -> Any:
    kind = type(stamp).__name__
    return [kind, str(stamp)] if kind in _PARSERS else stamp


def load_stamp(data: Any) -> Any:
    return _PARSERS[data[0]](data[1]) if isinstance(data, list) else data  # type: ignore[operator]
