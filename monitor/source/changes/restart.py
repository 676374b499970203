"""Following a sequence that has started again from the bottom, so that its new rows lie among the old ones.

Such a row shows among the 1000 lowest stamps. From then on, until the top rises again, each cycle tallies the whole
column in blocks of stamps, and the blocks that have changed are the news.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import func, select

from monitor.base.sql import constant, divide
from monitor.source.changes.cursor import MARK_ROWS, Cursor, News, is_below
from monitor.source.changes.stamps import StampColumn
from monitor.source.schema.fields import NUMBERS

log = logging.getLogger(__name__)
_BLOCKS = 500
_EVERYTHING = News(None)
Blocks = Mapping[str, Sequence[float]]  # by the block's number as JSON keeps it: its rows, and the sum of their stamps


class RestartWatch:
    """For one column of numbers. Holds only its statements: the caller keeps the state, as JSON."""

    def __init__(self, stamps: StampColumn, source: str) -> None:
        self._stamps, self._source = stamps, source
        lowest = stamps.stamps(_EVERYTHING).order_by(stamps.sql).limit(constant(MARK_ROWS)).subquery()
        self._bottom = select(func.sum(stamps.dialect.number(lowest.c.stamp)))

    def advance(self, state: Mapping[str, Any], old: Cursor, new: Cursor) -> tuple[dict[str, Any], list[News]]:
        """The next state, and the news that the cursors do not show."""
        if new.top is None:
            return {}, []
        bottom = float(self._stamps.database.rows(self._bottom)[0][0])
        if is_below(new.top, old.top):  # the table may have been emptied, and filled again from 1
            return {"bottom": bottom}, [_EVERYTHING]
        width, before = state.get("width"), state.get("bottom", -math.inf)
        if width is None:
            # Without a floor, the cursor sees the whole table.
            if old.floor is None or bottom >= before or math.isclose(bottom, before, rel_tol=1e-12):
                return {"bottom": bottom}, []
            message = "source %s: %s has started again below its old values. Until it passes them, cycles count it all"
            log.warning(message, self._source, self._stamps.field.code)
            width = max(1, math.ceil(abs(new.top) / _BLOCKS))
            return {"bottom": bottom, "width": width, "blocks": self._blocks(width)}, [_EVERYTHING]
        blocks = self._blocks(width)
        following = {"width": width, "blocks": blocks} if new.top == old.top else {}
        return {"bottom": bottom, **following}, changed_blocks(state["blocks"], blocks, width)

    def _blocks(self, width: int) -> Blocks:
        dialect = self._stamps.dialect
        stamp = dialect.number(self._stamps.stamps(_EVERYTHING).subquery().c.stamp)
        block = dialect.floor(divide(stamp, constant(float(width))))
        rows = select(block.label("block"), (stamp - block * constant(width)).label("rest")).subquery().c
        found = self._stamps.database.rows(select(rows.block, func.count(), func.sum(rows.rest)).group_by(rows.block))
        return {str(int(number)): [int(count), float(rest)] for number, count, rest in found}


def restart_watches(columns: Sequence[StampColumn], source: str) -> dict[str, RestartWatch]:
    return {stamps.name: RestartWatch(stamps, source) for stamps in columns if stamps.kind in NUMBERS}


class Step(NamedTuple):
    """From one cycle's cursor to the next."""

    old: Cursor
    new: Cursor
    state: dict[str, Any]  # to be saved
    news: News | None
    below: list[News]  # of a sequence that has started again


def advance(
    stamps: StampColumn, watch: RestartWatch | None, saved: dict[str, Any] | None, now: float, *, fresh: bool = False
) -> Step:
    old = Cursor.from_json(saved) if saved else Cursor()
    new, news = stamps.advance(old, now, fresh=fresh)
    state, below = watch.advance(saved or {}, old, new) if watch else ({}, [])
    return Step(old, new, new.to_json() | state, news, below)


def changed_blocks(before: Blocks, after: Blocks, width: int) -> list[News]:
    changed = (int(number) for number, tally in after.items() if tally != before.get(number))
    return [News(number * width, high=(number + 1) * width) for number in changed]
