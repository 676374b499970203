"""The segment that accounts for most of a rise, for a notification."""

import numpy as np

from monitor.alerts.evaluation import History
from monitor.config import SourceSettings
from monitor.metrics.shares import Shares


def top_segment(settings: SourceSettings, history: History, start: int, end: int) -> str | None:
    """A sentence on the buckets [start, end) against those before them; None if no value stands out."""
    before = max(settings.longest, 4 * (end - start))
    found = []
    for breakdown in settings.breakdowns:
        values, sums = history.over(breakdown, np.array([start, start - before]), np.array([end, start]))
        shares = Shares(breakdown, values, settings.catalog.sums(sums[1]), settings.catalog.sums(sums[0]))
        excess, traffic = shares.worse + shares.moved, shares.traffic
        if excess.sum() > 0:
            share = excess / excess.sum()
            top = int((share - traffic).argmax())
            what = "rise in absolute error" if shares.before["weight"].any() else "absolute error"
            sentence = f"{breakdown} = {values[top]} accounts for {min(share[top], 1):.0%} of the {what}"
            found.append((share[top] - traffic[top], f"{sentence}, with {traffic[top]:.0%} of the pairs."))
    lead, sentence = max(found, default=(0, ""))
    return sentence if lead > 0.1 else None
