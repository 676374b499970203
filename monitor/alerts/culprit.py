"""The segment that accounts for most of a rise, for a notification."""

import numpy as np

from monitor.alerts.evaluation import History
from monitor.config import SourceSettings


def culprit(settings: SourceSettings, history: History, start: int, end: int) -> str | None:
    """A sentence on the buckets [start, end) against those before them; None if no value stands out."""
    before = max(settings.longest, 4 * (end - start))
    found = []
    for breakdown in settings.breakdowns:
        values, sums = history.over(breakdown, np.array([start, start - before]), np.array([end, start]))
        now, usual = settings.catalog.sums(sums[0]), settings.catalog.sums(sums[1])
        if not now["weight"].sum():
            continue
        has_baseline = usual["weight"].sum() > 0
        overall = usual["absolute"].sum() / usual["weight"].sum() if has_baseline else 0
        # A value that is new has no past of its own, so it is held to the model's.
        own = np.divide(usual["absolute"], usual["weight"], np.full(len(values), overall), where=usual["weight"] > 0)
        traffic = now["weight"] / now["weight"].sum()
        mix = (now["weight"] - usual["weight"] * now["weight"].sum() / max(usual["weight"].sum(), 1e-300)) * (
            own - overall
        )
        excess = now["absolute"] - now["weight"] * own + mix
        if excess.sum() > 0:
            share = excess / excess.sum()
            top = int((share - traffic).argmax())
            what = "rise in absolute error" if has_baseline else "absolute error"
            sentence = f"{breakdown} = {values[top]} accounts for {min(share[top], 1):.0%} of the {what}"
            found.append((share[top] - traffic[top], f"{sentence}, with {traffic[top]:.0%} of the pairs."))
    lead, sentence = max(found, default=(0, ""))
    return sentence if lead > 0.1 else None
