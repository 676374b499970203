"""Which values of a breakdown changed clearly more than the others. Pure."""

from collections.abc import Mapping
from statistics import NormalDist

import numpy as np

from monitor.analysis.explain.change import CLEAR, effective_pairs, sampling_variance, variance
from monitor.history.breakdowns import Parts, natural_order, values_of
from monitor.metrics.shares import Shares, mae
from monitor.metrics.sums import Bools, Label, Layout, Sums


def shares_of(breakdown: str, layout: Layout, labels: Mapping[int, Label], before: Parts, after: Parts) -> Shares:
    rows = [values_of(parts, labels, breakdown) for parts in (before, after)]
    values = sorted(rows[0].keys() | rows[1].keys(), key=natural_order)
    sums = np.zeros((2, len(values), len(layout.names)))
    for target, parts, own in zip(sums, (before, after), rows, strict=True):
        held = [i for i, value in enumerate(values) if value in own]
        target[held] = parts.sums[[own[values[i]] for i in held]]
    scored = np.flatnonzero(sums[:, :, layout.index["weight"]].any(axis=0))
    return Shares(breakdown, [values[i] for i in scored], *(Sums(layout, own[scored]) for own in sums))


def clear_score(shares: Shares) -> float:
    """The score that chance gives one of these values as rarely as it gives `CLEAR` to a single one."""
    return -NormalDist().inv_cdf(NormalDist().cdf(-CLEAR) / max(len(shares.values), 1))


def standing_out(shares: Shares, sign: float) -> list[tuple[int, float]]:
    """Up to three values that changed clearly more than the others, each with a score; the clearest first."""
    found: list[tuple[int, float]] = []
    among = shares.traffic > 0
    for _ in range(3):
        scores = {row: _contrast(shares, row, among, sign) for row in _suspects(shares, among, sign)}
        row = max(scores, key=scores.__getitem__, default=None)
        if row is None or scores[row] <= clear_score(shares):
            break
        found.append((row, scores[row]))
        among[row] = False
    return found


def _suspects(shares: Shares, among: Bools, sign: float) -> list[int]:
    if among.sum() < 2:
        return []
    surprise = sign * shares.worse / np.sqrt(np.fmax(shares.traffic, 1e-300)) / np.fmax(shares.usual, 1e-300)
    order = np.argsort(-surprise)
    return [int(row) for row in order[among[order] & (surprise[order] > 0)][:20]]


def _contrast(shares: Shares, row: int, among: Bools, sign: float) -> float:
    """How far the value's MAE is from where it would be, had it changed by the same factor as the others."""
    others = among & (np.arange(len(among)) != row)
    rest = Sums(shares.after.layout, shares.after.layout.merge_all(shares.after.values[others]))
    expected = float(shares.traffic[others] @ shares.usual[others] / shares.traffic[others].sum())
    factor = float(mae(rest)) / expected if expected else 1.0
    before, after = (Sums(sums.layout, sums.values[row]) for sums in (shares.before, shares.after))
    if before["n"] < 5 or not before["weight"]:
        before = Sums(before.layout, before.layout.merge_all(shares.before.values))
    own = sampling_variance(before, after) * max(factor, 1) ** 2
    of_factor = variance(rest) / effective_pairs(rest) * (shares.usual[row] / expected) ** 2 if expected else 0
    gap, noise = sign * float(mae(after) - factor * shares.usual[row]), float(np.sqrt(own + of_factor))
    if gap <= 0.05 * factor * shares.usual[row]:
        return 0
    # The mean of a few absolute errors is skewed: it strays further up than a normal one.
    skew = 1 + 1 / np.sqrt(float(effective_pairs(after)))
    return gap / noise / skew if noise else np.inf
