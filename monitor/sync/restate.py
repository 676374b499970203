"""What a re-read means for the stored sums: other sums, rows that have departed, or rows that are back. Pure."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from monitor.metrics.sums import Cell, CellKey, Floats, Layout
from monitor.source.queries.newcomers import Newcomers
from monitor.store.cells import ACTUALS, LOOK_BACK, PREDICTIONS, Restatement, StoredCell
from monitor.sync import departures
from monitor.sync.cell_math import CellMath
from monitor.sync.departures import RowChange

Counts = tuple[list[float], list[float]]  # a cell's live rows before a read and after it


@dataclass(frozen=True)
class ReadContext:
    """What is known of a read, beside its sums."""

    now: float
    final_at: Callable[[int], float]  # when a bucket passes `final_after`
    is_backlog: bool = False  # a first read, or one with other settings: its rows may have come long ago
    is_remapping: bool = False
    holds_scales: bool = False  # a change of a series' scale is due to lost rows, so stored MASE terms stay


def changed(
    cell_math: CellMath, stored: Mapping[CellKey, StoredCell], read: Mapping[CellKey, Cell]
) -> dict[CellKey, Counts]:
    """The stored cells whose live sums differ from those read."""
    if not stored:
        return {}
    layout, nothing = cell_math.layout, cell_math.nothing
    old, new = [cell.live for cell in stored.values()], [read.get(key, nothing) for key in stored]
    before, after = np.array([cell.total for cell in old]), np.array([cell.total for cell in new])
    counts = zip(cell_math.rows(before).tolist(), cell_math.rows(after).tolist(), strict=True)
    return {
        key: rows
        for key, was, cell, rows, agrees in zip(stored, old, new, counts, layout.agree(before, after), strict=True)
        if not agrees or not _same_parts(layout, was.parts, cell.parts)
    }


def has_lost(counts: Counts) -> bool:
    return any(after < before for before, after in zip(*counts, strict=True))


def restate(
    cell_math: CellMath,
    stored: Mapping[CellKey, StoredCell],
    read: Mapping[CellKey, Cell],
    differing: Mapping[CellKey, Counts],
    newcomers: Mapping[CellKey, Newcomers],
    context: ReadContext,
) -> Restatement:
    """`differing` is from `changed`, and `newcomers` has those of its cells for which stamps tell what has come."""
    filled = 0 if context.is_backlog else context.now
    added = {key: StoredCell(*cell, (filled, filled)) for key, cell in read.items() if key not in stored}
    change = Restatement(added, before=stored)
    for key, counts in differing.items():
        old, live, (had, has) = stored[key], read.get(key, cell_math.nothing), counts
        filled_at = (
            filled if has[PREDICTIONS] > 2 * had[PREDICTIONS] else old.filled_at[PREDICTIONS],
            filled if has[ACTUALS] > 2 * had[ACTUALS] else old.filled_at[ACTUALS],
        )
        if not (old.departed or has_lost(counts) or key in newcomers or context.holds_scales):
            change.put[key] = StoredCell(*live, filled_at)
            continue
        rows = _row_change(cell_math, old.live.total, live.total, newcomers.get(key), context)
        found = list(old.departures)
        if found and (rows.back + rows.unsure + rows.new).any():
            found = departures.after_return(cell_math, found, old.live, live, rows)
            if rows.back.any() or len(found) < len(old.departures):
                filled_at = old.filled_at
        if rows.lost.any() or (context.holds_scales and had == has and _only_scales_differ(cell_math, old.live, live)):
            found.append(departures.departure(cell_math, old.live, live, rows, context.now))
        new = departures.counted(cell_math, live, found, filled_at, context.final_at(key[1]))
        enter(cell_math.layout, change, key, old, new)
    return change


def enter(layout: Layout, change: Restatement, key: CellKey, old: StoredCell, new: StoredCell) -> None:
    """Add a cell to a restatement, under what it does to the figures."""
    predictions = layout.index["predictions"]
    if not new.total[predictions]:
        change.drop += [key] if old.total[predictions] or not new.departed else []
        change.noted |= {key: new} if new.departed else {}
    elif layout.agree(old.total, new.total) and _same_parts(layout, old.parts, new.parts):
        change.noted[key] = new
    else:
        change.put[key] = new


def _row_change(
    cell_math: CellMath, before: Floats, after: Floats, newcomers: Newcomers | None, context: ReadContext
) -> RowChange:
    had, has = cell_math.rows(before), cell_math.rows(after)
    new, stamped = np.zeros(3), np.full(3, np.inf)  # where stamps tell nothing, any row may have a new one
    if newcomers:
        new, stamped[:LOOK_BACK] = _surely_new(had, has, newcomers), newcomers.stamped
        stamped[LOOK_BACK] = np.inf if any(newcomers.stamped) else 0
    lost, gained = np.maximum(had - has + new, 0), np.maximum(has - new - had, 0)
    if cell_math.shared:  # a pair that is no longer scored shares nothing with the benchmark either
        unscored = before[cell_math.index["n"]] - after[cell_math.index["n"]] - lost[ACTUALS]
        lost[LOOK_BACK] = max(lost[LOOK_BACK] - max(unscored, 0), 0)
    unsure = np.minimum(gained, np.maximum(stamped - new, 0))
    is_all = not context.is_remapping and not (newcomers and any(newcomers.stamped))
    return RowChange(lost, new, gained - unsure, unsure, is_all)


def _surely_new(had: Floats, has: Floats, newcomers: Newcomers) -> Floats:
    """A row with a new stamp may be new, revised or back, so it is taken for new only where that is clear."""
    before, after, stamped = had[:LOOK_BACK], has[:LOOK_BACK], np.array(newcomers.stamped)
    new = np.minimum(newcomers.new or 0, after)
    # A revision stamps only one table, and a reload brings back most of what it takes. So these are new pairs.
    if newcomers.new is None and newcomers.has_own_actuals and stamped.min() < (before - after).max():
        new = np.minimum(stamped.min(), after)
    # Where no older row is left, about as many rows as before are a reload, and a few are late ones.
    is_all_stamped, are_few = (stamped >= after) & (before > 0), 2 * after < before
    are_late = is_all_stamped & are_few & [newcomers.new is None, newcomers.has_own_actuals]
    new = np.where(is_all_stamped & ~are_few, 0, np.where(are_late, after, new))
    return np.append(new, has[LOOK_BACK] * new[ACTUALS] // max(has[ACTUALS], 1))


def _only_scales_differ(cell_math: CellMath, before: Cell, after: Cell) -> bool:
    own = np.where(cell_math.place == LOOK_BACK, before.total, after.total)
    return _agree(cell_math.layout, before.total, own) and not _agree(cell_math.layout, before.total, after.total)


def _agree(layout: Layout, first: Floats, second: Floats) -> bool:
    return bool(layout.agree(np.nan_to_num(first), np.nan_to_num(second)).all())


def _same_parts(layout: Layout, first: Floats | None, second: Floats | None) -> bool:
    if first is None or second is None or first is second:
        return first is second
    return np.array_equal(first[:, 0], second[:, 0]) and bool(layout.agree(first[:, 1:], second[:, 1:]).all())
