"""Giving each of a model's undecided losses a verdict, from what each table has lost. Pure."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from monitor.base.times import DAY
from monitor.metrics.sums import Bools, Floats
from monitor.store.cells import ACTUALS, LOOK_BACK, PREDICTIONS, Loss, Verdict
from monitor.store.losses import CellRun
from monitor.sync import retention
from monitor.sync.cell_math import CellMath
from monitor.sync.departures import still_gone


@dataclass(frozen=True)
class SourceFacts:
    """What is known of the source as a whole."""

    now: float
    spared: int  # buckets: retention keeps at least so many
    present: int  # a model that has rows in this bucket or later is in use
    purged_to: int | None  # the newest bucket that retention has reached in any model
    is_remapping: bool  # rows have vanished because the settings changed


def decide(cell_math: CellMath, cells: CellRun, facts: SourceFacts) -> tuple[dict[int, list[Loss]], int | None]:
    """The losses of each bucket that has something to settle, and the newest bucket that retention has now reached.

    A loss of nothing but rows that the cell looks back to gets no verdict here.
    """
    by_table = [_judge(cell_math, cells, facts, table) for table in (PREDICTIONS, ACTUALS)]
    is_purged, is_backfill, is_revived = (first | second for first, second in zip(*by_table, strict=True))
    is_purged |= is_backfill & is_purged.any()  # a backfill that goes with older rows was purged like them
    otherwise: Verdict = "remapping" if facts.is_remapping else "correction"

    def judged(loss: Loss, row: int) -> Loss:
        if loss.verdict == "correction" and is_revived[row]:
            return loss._replace(verdict="retention")
        if loss.verdict or not any(loss.rows[:LOOK_BACK]):
            return loss
        return loss._replace(verdict="retention" if is_purged[row] else "backfill" if is_backfill[row] else otherwise)

    decided = {
        int(cells.buckets[row]): [judged(loss, row) for loss in own]
        for row, own in enumerate(cells.losses)
        if is_revived[row] or not all(loss.is_settled for loss in own)
    }
    return decided, int(cells.buckets[is_purged][-1]) if is_purged.any() else None


def _judge(cell_math: CellMath, cells: CellRun, facts: SourceFacts, table: int) -> tuple[Bools, Bools, Bools]:
    """Per cell: whether this table's loss is retention, or an undone backfill, and whether corrections count now."""

    def rows_of(wanted: Callable[[Loss], object], *, net: bool = True) -> Floats:
        """Per cell, the rows of these losses; with `net`, less those that are back."""
        return np.array(
            [
                sum(loss.rows[table] * (still_gone(loss)[table] if net else 1) for loss in own if wanted(loss))
                for own in cells.losses
            ],
            dtype=np.float64,
        )

    nothing = np.zeros(len(cells.buckets), dtype=bool)
    lost = rows_of(lambda loss: not loss.verdict, net=False)
    if not lost.any():
        return nothing, nothing, nothing
    kept = rows_of(lambda loss: loss.verdict == "retention")
    corrected = rows_of(lambda loss: loss.verdict == "correction")
    live, filled_at = cell_math.rows(cells.live)[:, table], cells.filled_at[:, table]
    if table == ACTUALS:  # those that `missing` fills in are no rows that a purge could have taken
        filled = live * (cells.live[:, cell_math.index["joined"]] == 0)
        live, lost = live - filled, lost + filled * (lost > 0)
    # A bucket that has been filled only since the loss says nothing of how far the loss went.
    since = min(loss.at for own in cells.losses for loss in own if not loss.verdict)
    last = np.flatnonzero((lost > 0) | ((live > 0) & (filled_at < since))).max()
    has_ended = cells.buckets[last] < facts.present or live[last + 1 :].any()
    is_overtaken = facts.purged_to is not None and cells.buckets[last] <= facts.purged_to
    was_purged = rows_of(lambda loss: loss.verdict == "retention", net=False) > 0

    def among(held: Bools) -> tuple[retention.RowCounts, Bools]:
        held = held & (np.arange(len(held)) <= last)
        spared = 0 if is_overtaken else max(2, min(facts.spared, held.sum() // 10))
        return retention.RowCounts(live[held], kept[held], lost[held], was_purged[held], spared, bool(has_ended)), held

    found, revived = nothing.copy(), nothing.copy()
    rows, held = among(live + kept + lost > 0)
    found[held] = retention.purged(rows)
    if found.any():
        following = filled_at[(live > 0) & (cells.buckets > cells.buckets[found][-1])]
        start = max(since - DAY, following[0] if len(following) else 0)
        if retention.is_undone_backfill(rows, found[held], filled_at[held] > start):
            return nothing, found, nothing
    if corrected.any():
        last = max(last, np.flatnonzero(corrected).max())
        rows, held = among(live + kept + lost + corrected > 0)
        is_recent = rows_of(lambda loss: loss.verdict == "correction" and loss.at > facts.now - DAY) >= corrected
        revived[held] = retention.purged_after_all(rows, found[held], corrected[held], is_recent[held])
    return found | revived, nothing, revived
