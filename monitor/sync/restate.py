"""What a re-read means for the stored sums: a restatement, a loss to wait on, or a purge to ignore. Pure."""

from collections.abc import Collection, Mapping

import numpy as np

from monitor.metrics.sums import Cell, CellKey, Floats, Layout
from monitor.store.bucket_sums import Profile, Restatement, StoredCell


def restate(
    layout: Layout,
    stored: Mapping[CellKey, StoredCell],
    read: Mapping[CellKey, Cell],
    now: float,
    accepted: Collection[CellKey] = (),
) -> Restatement:
    """A cell that has lost rows keeps its sums and is only marked, unless its loss is among the `accepted`."""
    change = Restatement(put={key: StoredCell(*cell) for key, cell in read.items() if key not in stored})
    if not stored:
        return change
    nothing = Cell(np.zeros(len(layout.names)))
    cells = [read.get(key, nothing) for key in stored]
    before, after = np.array([old.total for old in stored.values()]), np.array([cell.total for cell in cells])
    predictions, counts = layout.index["predictions"], [layout.index[name] for name in layout.row_counts]
    shares = np.where(after[:, counts] < before[:, counts], after[:, counts] / np.fmax(before[:, counts], 1), 1)
    remaining = np.minimum(after[:, predictions], before[:, predictions] * shares.min(axis=1))
    shrank = remaining < before[:, predictions]
    reached = layout.index.get("reached_back")
    lost_sight = after[:, reached] < before[:, reached] if reached else np.zeros(len(cells), dtype=bool)
    facts = zip(
        remaining.tolist(), shrank.tolist(), lost_sight.tolist(), layout.agree(before, after).tolist(), strict=True
    )

    for (key, old), cell, (left, is_smaller, has_lost_sight, agrees) in zip(stored.items(), cells, facts, strict=True):
        mark: tuple[float | None, float | None] = None, None
        if key in accepted:
            if cell is nothing:
                change.drop.append(key)
                continue
        elif is_smaller:
            cell, agrees, mark = Cell(old.total, old.parts), True, _mark(old, left, now)
        elif has_lost_sight:
            cell = _with_look_back(layout, cell, old)
            agrees, mark = bool(layout.agree(old.total, cell.total)), _mark(old, cell.total.item(predictions), now)
        if old.remaining is not None and old.lost_at is None and mark[0] is None:
            change.reopen.add(key[0])
        if not agrees or not _same_parts(layout, old.parts, cell.parts):
            change.put[key] = StoredCell(*cell, *mark)
        elif mark != (old.remaining, old.lost_at):
            change.marks[key] = mark
    return change


def purge_reach(profile: Profile) -> int:
    """The newest bucket whose losses are the source's own retention.

    From the oldest bucket on, add up what is lost minus what is still there. The purge reaches to where that total
    peaks above zero, and on through the unbroken run of buckets that lost rows; with no peak, to the oldest only.
    """
    peak = _peak(profile)
    return int(profile.buckets[0 if peak is None else _end_of_run(profile, peak)])


def purge_reach_after_remapping(profile: Profile, oldest_in_source: int) -> int:
    """The same where a new mapping may itself have taken rows from every bucket, which must not pass for a purge."""
    peak = _peak(profile)
    if peak is not None:
        left_before, left_after = profile.remaining[: peak + 1].sum(), profile.remaining[peak + 1 :].sum()
        if left_before < min(left_after, profile.stored[: peak + 1].sum() / 5):
            run = _end_of_run(profile, peak)
            return int(profile.buckets[run if run + 1 < len(profile.buckets) else peak])
    return oldest_in_source - 1


def _peak(profile: Profile) -> int | None:
    total = (profile.stored - 2 * profile.remaining).cumsum()
    return int(total.argmax()) if total.max() > 0 else None


def _end_of_run(profile: Profile, start: int) -> int:
    intact = np.flatnonzero(profile.remaining[start + 1 :] >= profile.stored[start + 1 :])
    return start + int(intact[0]) if len(intact) else len(profile.buckets) - 1


def _mark(old: StoredCell, remaining: float, now: float) -> tuple[float, float | None]:
    return remaining, old.lost_at if remaining == old.remaining or old.lost_at is not None else now


def _with_look_back(layout: Layout, cell: Cell, old: StoredCell) -> Cell:
    """The new sums, but the old ones where these rest on earlier actuals that the source no longer has."""
    columns = np.array([layout.index[name] for name in layout.looks_back])
    total, parts = cell.total.copy(), cell.parts
    total[columns] = old.total[columns]
    if parts is not None and old.parts is not None:
        parts = parts.copy()
        _, mine, theirs = np.intersect1d(parts[:, 0], old.parts[:, 0], return_indices=True)
        parts[np.ix_(mine, columns + 1)] = old.parts[np.ix_(theirs, columns + 1)]
    return Cell(total, parts)


def _same_parts(layout: Layout, first: Floats | None, second: Floats | None) -> bool:
    if first is None or second is None or first is second:
        return first is second
    return np.array_equal(first[:, 0], second[:, 0]) and bool(layout.agree(first[:, 1:], second[:, 1:]).all())
