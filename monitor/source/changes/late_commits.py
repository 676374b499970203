"""Narrowing a late commit down to its cell. The cursor only tells that something changed among the recent stamps."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from monitor.source.changes.cursor import Cursor, News, is_below
from monitor.source.changes.stamps import Tally

_NONE = (0.0, 0.0)


class CellTallies(NamedTuple):
    """Of one cell's rows among some news."""

    rows: float
    older: Tally  # those up to the old cursor's top
    recent: Tally  # those from a given floor up to the new cursor's top
    tied: Tally  # those at the old top


class _Batch(NamedTuple):
    start: News
    top: Any
    tallies: Mapping[Hashable, Tally]


class RecentTallies:
    """Holds, in memory only, each cell's tally of the rows that one `arrived` column has shown since its floor."""

    def __init__(self) -> None:
        self._batches: list[_Batch] = []  # oldest first, without a gap
        self._cursor: Cursor | None = None  # up to which they reach

    def follow(
        self, old: Cursor, new: Cursor, news: News | None, ask: Callable[[News, Any], Mapping[Hashable, CellTallies]]
    ) -> tuple[set[Hashable], set[Hashable]]:
        """The cells that have rows above the old top, and those whose rows up to it are not as they were."""
        # After a failed cycle the cursor is an earlier one, and what we have seen since was never stored.
        batches, self._cursor = self._batches if old == self._cursor else [], None
        found: Mapping[Hashable, CellTallies] = {}
        altered: set[Hashable] = set()
        if news and news.strictly:
            found = ask(news, None)
            batches = [*batches, _Batch(news, new.top, {cell: own.recent for cell, own in found.items()})]
        elif news:
            found = ask(batches[0].start if batches and is_below(batches[0].start.low, news.low) else news, new.floor)
            before = _added(batches)
            altered = {cell for cell, own in found.items() if own.older != before.pop(cell, _NONE)}
            altered |= {cell for cell, tally in before.items() if tally != _NONE}
            # Under a coarse stamp, such as a date, a row can be revised and keep its stamp.
            altered |= {cell for cell, own in found.items() if own.tied[0]}
            batches = [_Batch(News(new.floor), new.top, {cell: own.recent for cell, own in found.items()})]
        self._batches, self._cursor = [batch for batch in batches if not is_below(batch.top, new.floor)], new
        return {cell for cell, own in found.items() if own.rows > own.older[0]}, altered


def _added(batches: list[_Batch]) -> dict[Hashable, Tally]:
    total: dict[Hashable, Tally] = {}
    for batch in batches:
        for cell, (rows, checksum) in batch.tallies.items():
            known = total.get(cell, _NONE)
            total[cell] = known[0] + rows, known[1] + checksum
    return total
