"""One cell's departed sums: how rows depart and return, and which of the sums count. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monitor.base.times import DAY
from monitor.metrics.sums import Cell, Floats
from monitor.store.cells import (
    ACTUALS,
    LOOK_BACK,
    PREDICTIONS,
    Departed,
    Departure,
    Loss,
    StoredCell,
    from_matrix,
    to_matrix,
)
from monitor.sync.cell_math import CellMath, ratio


class RowChange(NamedTuple):
    """What happened to a cell's rows between two reads. Each array counts predictions, actuals and look-back rows."""

    lost: Floats
    new: Floats  # surely never seen before
    back: Floats  # gained with an old stamp: these rows have been here before
    unsure: Floats  # gained, and either new or back
    is_all: bool  # whether nothing else is known to have changed


def departure(cell_math: CellMath, before: Cell, after: Cell, change: RowChange, now: float) -> Departure:
    """The sums of the rows lost between two reads."""
    old, new = to_matrix(*before), to_matrix(*after)
    only_lost = change.is_all and not (change.back + change.unsure).any()
    if only_lost and cell_math.may_be_part_of(before.total, after.total):
        matrix = cell_math.subtract(old, new)
    elif change.lost[:LOOK_BACK].any():  # the difference would cancel whatever else has changed
        matrix = cell_math.share_lost(old, new, change.lost)
    else:  # only the terms that look back keep their stored values
        matrix = cell_math.scale(cell_math.subtract(old, new), np.array([0, 0, 1]))
    return Departure(Loss(now, change.lost.tolist(), [0, 0, 0], change.new.tolist()), matrix)


def after_return(
    cell_math: CellMath, departures: Sequence[Departure], before: Cell, after: Cell, change: RowChange
) -> list[Departure]:
    """Rows that are surely back take their departed sums' place. Those that may be are only noted."""
    found, back, unsure = list(departures), change.back, change.unsure
    if not found[-1].loss.is_settled:  # a reload may give its rows new keys
        unsure = unsure + change.new
    gained = cell_math.subtract(to_matrix(*after), to_matrix(*before))
    # A restore brings back what retention took, and a reload what has just vanished.
    order = sorted(range(len(found)), key=lambda i: (found[i].loss.is_settled, found[i].loss.verdict != "retention"))
    for position in order:
        loss, matrix = found[position]
        rows, regained = np.array(loss.rows), np.array(loss.regained)
        is_all_gained = np.allclose(change.back + change.unsure + change.new, rows)
        if is_all_gained and _same_errors(cell_math, matrix[0, 1:], gained[0, 1:]):
            return found[:position] + found[position + 1 :]
        if (taken := np.minimum(back, rows)).any():
            is_exact = change.is_all and np.array_equal(taken, change.back + change.unsure)
            if is_exact and cell_math.may_be_part_of(matrix[0, 1:], gained[0, 1:]):
                matrix = cell_math.subtract(matrix, gained)
            else:
                matrix = cell_math.scale(matrix, 1 - ratio(taken, rows))
            rows, back = rows - taken, back - taken
        # The last loss is given all remaining rows: a gain far larger than the loss is then not taken for a return.
        noted = unsure * (rows > 0) if position == order[-1] else np.clip(rows - regained, 0, unsure)
        unsure = unsure - noted
        found[position] = Departure(loss._replace(rows=rows.tolist(), regained=(regained + noted).tolist()), matrix)
    return [new for new, old in zip(found, departures, strict=True) if any(new.loss.rows) or not any(old.loss.rows)]


def still_gone(loss: Loss) -> Floats:
    """The share of the lost predictions, actuals and look-back rows that has not returned.

    A few gained rows are stragglers, while half as many as were lost are a reload or a restore. Late actuals are
    common, though, so long after a loss of actuals alone it takes about as many as were lost.
    """
    rows, regained = np.array(loss.rows), np.add(loss.regained, 0 if loss.is_settled else loss.hidden)
    is_return = 2 * regained >= rows
    is_return[LOOK_BACK] = True
    if loss.is_settled:
        is_alike = rows[ACTUALS] >= 5 and abs(regained[ACTUALS] - rows[ACTUALS]) <= rows[ACTUALS] / 10
        is_return[ACTUALS] = is_alike or (rows[PREDICTIONS] > 0 and is_return[PREDICTIONS])
    return 1 - is_return * ratio(regained, rows)


def counts(loss: Loss, final_at: float) -> bool:
    """From `final_at` on, the bucket was past `final_after`."""
    return not loss.is_settled or loss.verdict == "retention" or (loss.at >= final_at and loss.verdict != "remapping")


def counted(
    cell_math: CellMath, live: Cell, departures: Sequence[Departure], filled_at: tuple[float, float], final_at: float
) -> StoredCell:
    """The live sums plus the departed ones that count."""
    if not departures:
        return StoredCell(*live, filled_at)
    cell = live
    if kept := [cell_math.scale(matrix, still_gone(loss)) for loss, matrix in departures if counts(loss, final_at)]:
        gone = cell_math.as_counted(cell_math.add(kept))
        predictions, joined = cell_math.index["predictions"], cell_math.index["joined"]
        # A prediction has one actual at most, so any more are back again or have lost their prediction.
        room = live.total[predictions] + gone[0, 1 + predictions] - live.total[joined]
        if gone[0, 1 + joined] > room:
            share = max(room, 0) / gone[0, 1 + joined]
            gone = cell_math.scale(gone, np.array([1, share, share]))
        cell = from_matrix(cell_math.add([to_matrix(*live), gone]))
    corrected = sum(
        matrix[0, 1 + cell_math.index["n"]] * still_gone(loss)[ACTUALS]
        for loss, matrix in departures
        if loss.verdict != "remapping" and not counts(loss, final_at)
    )
    return StoredCell(*cell, filled_at, Departed(live, tuple(departures), float(corrected)))


def after_verdicts(cell_math: CellMath, departures: Sequence[Departure], losses: Sequence[Loss]) -> list[Departure]:
    """The departures with their losses as now decided. Those that were decided alike are merged, to keep them few."""
    found: list[Departure] = []
    for (was, matrix), loss in zip(departures, losses, strict=True):
        if loss.is_settled and not was.is_settled and loss.verdict != "retention":
            # The rows that seemed to bring older departed ones back are gone again, so the older sums count again.
            found = [
                Departure(old._replace(regained=np.maximum(np.subtract(old.regained, loss.rows), 0).tolist()), sums)
                for old, sums in found
            ]
        alike = next((i for i, (old, _) in enumerate(found) if _are_alike(old, loss)), None)
        if alike is None:
            found.append(Departure(loss, matrix))
            continue
        both = [(*found[alike], still_gone(found[alike].loss)), (loss, matrix, still_gone(loss))]
        rows = sum(np.multiply(one.rows, share) for one, _, share in both)
        merged = loss._replace(rows=np.asarray(rows).tolist(), regained=[0, 0, 0])
        found[alike] = Departure(merged, cell_math.add(cell_math.scale(sums, share) for _, sums, share in both))
    return found


def _are_alike(first: Loss, second: Loss) -> bool:
    if not (first.is_settled and second.is_settled) or first.verdict != second.verdict:
        return False
    return first.verdict == "retention" or first.at // DAY == second.at // DAY


def _same_errors(cell_math: CellMath, first: Floats, second: Floats) -> bool:
    columns = [cell_math.index[name] for name in ("n", "absolute", "squared", "actual_squared")]
    return bool(np.allclose(first[columns], second[columns], rtol=1e-9, atol=0))
