"""What a `drift` alert says."""

import numpy as np

from monitor.alerts.alert import Subject, figure, pairs_text
from monitor.alerts.drift.evidence import Reading
from monitor.base.grid import Grid
from monitor.metrics.shares import Shares, mae


def describe(grid: Grid, subject: Subject, at: Reading, *, is_bound: bool = False) -> str:
    """The error, what was expected and why. `is_bound` where actuals are still to come."""
    where = f" for {subject.segment} = {subject.value}" if subject.segment else ""
    pairs = pairs_text(at.pairs) + (", once all actuals are in" if is_bound else "")
    why = "its usual level at these times"
    if not at.usual / 1.1 <= at.expected <= at.usual * 1.1:
        is_more = at.expected > at.usual
        if subject.segment:
            cause = "its target or the other values' errors are higher" if is_more else "the other values do better"
        elif at.fresh:
            cause = f"the target is {'harder' if is_more else 'easier'} to forecast"
        else:
            cause = "the target is larger"
        why = f"{figure(at.usual)} is usual, and {cause}"
    if at.fresh and at.fresh * at.expected > 1.2 * at.mae:
        why += f"; the part of the error that is new in each bucket is {at.fresh:.2g} times the expected"
    return (
        f"mae over {grid.spell(at.length)}{where} is {'at least ' * is_bound}{figure(at.mae)} ({pairs}), "
        f"against {figure(at.expected)} expected for days like these: {why}"
    )


def still_worse(grid: Grid, subject: Subject, at: Reading) -> str:
    by = f"{at.mae / at.expected - 1:.0%} " if 1 < at.mae / at.expected < 1000 else ""
    return f"the model is still {by}worse, as {describe(grid, subject, at)}"


def moved_traffic(shares: Shares) -> str | None:
    """None unless that explains most of the rise."""
    moved, rise = shares.moved.sum(), (shares.moved + shares.worse).sum()
    if not 0 < rise * 0.7 < moved:
        return None
    top = int(np.where(shares.traffic > shares.traffic_before, shares.moved, -np.inf).argmax())
    return (
        f"Traffic moved to a harder segment, which explains {min(moved / rise, 1):.0%} of the rise: "
        f"{shares.breakdown} = {shares.values[top]} has {shares.traffic[top]:.0%} of the pairs in place of "
        f"{shares.traffic_before[top]:.0%}, and an mae of {figure(mae(shares.after)[top])} "
        f"against its usual {figure(shares.usual[top])}"
    )
