"""Telling retention from corrections, by where in a model's history one table has lost rows. Pure.

Retention takes rows from the old end up to some age, and none after it. Every array has an entry for each bucket in
which the table had rows, oldest first. A "hit" is a bucket that has lost rows, a "gap" is a run of buckets between
hits, and the "front" is the newest bucket that retention has reached before.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from monitor.metrics.sums import Bools, Floats, Ints

EMPTIED = 0.75  # a bucket that has lost this share holds only stragglers
_PATTERN = 6  # so many gaps of about one length show a sparse tenant; half as many do, if each is one bucket


@dataclass(frozen=True)
class RowCounts:
    """One table's rows of one model, by bucket."""

    live: Floats
    kept: Floats  # taken by retention earlier, and not back since
    lost: Floats  # to be decided
    was_purged: Bools  # ever, though its rows may be back
    spared: int  # how many of the newest buckets a loss must leave whole, to have stopped at some age
    has_ended: bool = False  # the source has gone on to later buckets than these

    @property
    def had(self) -> Floats:
        return np.maximum(self.live + self.kept + self.lost, 1e-9)


def purged(rows: RowCounts) -> Bools:
    """The buckets whose loss is retention."""
    if not rows.lost.any():
        return rows.lost > 0
    share, reach = rows.lost / rows.had, _reach_from_front(rows, rows.lost > 0)
    # Rows that went from all of history are a correction, and only what stands out from them can be retention.
    is_lost = share > _share_lost_everywhere(rows, share, reach)
    positions = np.arange(len(share))
    found = is_lost & (positions <= _reach_from_front(rows, is_lost))
    # Behind what one tenant's retention has reached, another's must again have started from the old end.
    if (behind := found & (positions < _front(rows))).any():
        level = min((rows.kept[behind].sum() + EMPTIED * rows.lost[behind].sum()) / rows.had[behind].sum(), EMPTIED)
        found &= ~behind | (positions <= _reach(rows, is_lost | (rows.live <= (1 - level) * rows.had), -1))
    return found


def purged_after_all(rows: RowCounts, found: Bools, corrected: Floats, is_recent: Bools) -> Bools:
    """The buckets in which this loss, or an earlier correction, proves to be retention when the two are seen together.

    A purge may start at its new end, or go on behind some buckets that it spares, and look like a correction at first.
    """
    whole = rows.had + corrected
    is_usual = whole <= 2 * np.median(whole)  # as against a load test
    is_candidate = is_recent if found.any() else is_recent | (rows.live <= (1 - EMPTIED) * whole)
    together = purged(replace(rows, lost=rows.lost + corrected * (is_candidate & is_usual)))
    if not (together & (rows.lost > 0)).any():
        return np.zeros_like(found)
    return together & (np.arange(len(found)) > max(np.flatnonzero(found).max(initial=-1), _front(rows)))


def is_undone_backfill(rows: RowCounts, found: Bools, came_late: Bools) -> bool:
    """Whether all that looks like retention came late: within the last day, and after the rows that now follow it."""
    is_backfill = came_late & (rows.lost >= rows.live)
    if not (found & is_backfill).any():
        return False
    # Its last rows may have shared a bucket with older ones.
    is_shared = np.roll(found & is_backfill, 1) & (rows.live > 0) & (rows.lost <= np.roll(rows.lost, 1))
    return bool((is_backfill | is_shared)[found].all())


def _front(rows: RowCounts) -> int:
    return int(np.flatnonzero(rows.was_purged).max(initial=-1))


def _reach_from_front(rows: RowCounts, is_lost: Bools) -> int:
    return _reach(rows, is_lost | rows.was_purged, _front(rows))


def _reach(rows: RowCounts, is_hit: Bools, known: int) -> int:
    """The last of the hit buckets that follow one another from the old end, or from the bucket `known`. Else -1."""
    at = np.flatnonzero(is_hit)
    gaps = np.diff(at, prepend=-1, append=len(is_hit)) - 1  # before each hit, and after the last
    if (last := _end_of_pattern(gaps)) is not None and at[last] >= known:
        return int(at[last])
    if _is_share_of_old_rows(rows, at):
        return int(at[-1])
    usual = np.median(rows.had)
    # Where a purge takes only some rows of each bucket, it can miss a bucket by chance.
    is_thinned = np.concatenate(([False, False], rows.live[at] > (1 - EMPTIED) * rows.had[at]))
    is_chance = (gaps == 1) & is_thinned[1:] & is_thinned[:-1]
    breaks = [i for i in np.flatnonzero((gaps > 0) & ~is_chance).tolist() if i < len(at) and at[i] > known]
    for i, following in pairwise([*breaks, len(at)]):
        spared = rows.live[at[i] - gaps[i] : at[i]].sum() / usual
        if spared >= 0.5 and 10 * spared > following - i:  # too many for stragglers
            return int(at[i - 1]) if i else -1
    return int(at[-1]) if len(at) else -1


def _end_of_pattern(gaps: Ints) -> int | None:
    """The hit after which losses with recurring gaps all but stop, if there is one."""
    longest = int(gaps.argmax())
    sparse = longest - int((gaps > 0).argmax())  # the hits before the first gap may be an earlier, whole purge
    if longest < _PATTERN or 5 * (len(gaps) - 1 - longest) > sparse:
        return None
    before = np.sort(gaps[:longest])
    recurs = 0 < before[-1] <= max(5 * before[-_PATTERN], 2 * min(before[-_PATTERN // 2], 1))
    # Random gaps vary widely, and one may be twice as long as all others by chance.
    return longest - 1 if recurs and gaps[longest] > max(2 * before[-1], before.mean() + 9 * before.std()) else None


def _is_share_of_old_rows(rows: RowCounts, at: Ints) -> bool:
    """Whether a purge of some of the old rows explains the hits `at`, having missed the other old buckets by chance.

    Each gap before a hit must be likely. It must be unlikely that a delete from all of history spared the new end.
    """
    start = int((rows.live > 0).argmax())
    if len(at := at[at >= start]) < 3:
        return False
    before, gone = np.concatenate(([0], rows.had.cumsum())), (rows.had - rows.live)[at].sum()
    old_rows = before[at[-1] + 1] - before[start]
    chances = (1 - gone / old_rows) ** (before[at] - before[[start, *(at[:-1] + 1)]])  # of each gap
    is_even = chances.min() > 0.02 / len(at) and chances[0] >= min(chances[1:].min(), 0.1) and chances[0] > 0.02
    old_share = old_rows / (before[-1] - before[start])
    return bool(gone >= old_rows / 30 and is_even and old_share ** (gone - 1) < (1 - old_share) ** 2 / 2)


def _share_lost_everywhere(rows: RowCounts, share: Floats, reach: int) -> float:
    """Where losses go on to the new end, the most that this delete may have taken of one bucket. Else 0."""
    at, count = np.flatnonzero(share), len(share)
    tail, is_emptied = count - 1 - reach, rows.live[reach] <= (1 - EMPTIED) * rows.had[reach]
    if reach >= 0 and tail < rows.spared and not (is_emptied and (tail or rows.has_ended)):
        sample = at[-(len(at) // 10 + 1) :]
    elif not _could_go_on(at, reach, count):
        return 0
    else:
        sample = at[at > reach]
    most = float(share[sample].max())
    return min(2 * most, (1 + most) / 2)


def _could_go_on(at: Ints, reach: int, count: int) -> bool:
    """Whether hits go on after `reach` to the new end, so densely that those before may be part of the same delete."""
    later = at[at > reach]
    if len(later) < 3:
        return 2 * len(later) >= max(count - 1 - reach, 1)
    steps, density = np.diff(later, prepend=reach, append=count), len(later) / (count - 1 - reach)
    is_scattered = max(steps[0], steps[-1]) <= 2 * steps[1:-1].max() + 2
    return bool(is_scattered and min(2 * density, 1) ** (len(at) - len(later)) > 1e-3)
