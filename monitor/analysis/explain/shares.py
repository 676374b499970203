"""A change in MAE, split among the values of a breakdown. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from monitor.analysis.explain.change import CLEAR, effective_pairs, mae, sampling_variance, variance
from monitor.breakdowns import Parts, natural_order, values_of
from monitor.metrics.sums import Bools, Floats, Label, Layout, Sums


@dataclass(frozen=True)
class Shares:
    """A row for each value. Over all of them, `worse` and `moved` add up to the change in MAE."""

    breakdown: str
    values: list[str]
    before: Sums
    after: Sums

    @classmethod
    def of(cls, breakdown: str, layout: Layout, labels: Mapping[int, Label], before: Parts, after: Parts) -> "Shares":
        rows = [values_of(parts, labels, breakdown) for parts in (before, after)]
        values = sorted(rows[0].keys() | rows[1].keys(), key=natural_order)
        sums = np.zeros((2, len(values), len(layout.names)))
        for target, parts, own in zip(sums, (before, after), rows, strict=True):
            held = [i for i, value in enumerate(values) if value in own]
            target[held] = parts.sums[[own[values[i]] for i in held]]
        scored = np.flatnonzero(sums[:, :, layout.index["weight"]].any(axis=0))
        return cls(breakdown, [values[i] for i in scored], *(Sums(layout, own[scored]) for own in sums))

    @cached_property
    def traffic_before(self) -> Floats:
        return _shares(self.before["weight"])

    @cached_property
    def traffic(self) -> Floats:
        return _shares(self.after["weight"])

    @cached_property
    def error_share(self) -> Floats:
        return _shares(self.after["absolute"])

    @cached_property
    def overall_before(self) -> float:
        return float(np.nansum(self.traffic_before * mae(self.before)))

    @cached_property
    def usual(self) -> Floats:
        """A value that is new has no past of its own, so it is held to the model's."""
        return np.where(self.before["weight"] > 0, mae(self.before), self.overall_before)

    @cached_property
    def worse(self) -> Floats:
        """What comes from the value's own error having changed."""
        return np.nan_to_num(self.traffic * (mae(self.after) - self.usual))

    @cached_property
    def moved(self) -> Floats:
        """What comes from traffic moving to, or from, a value that was harder or easier than the rest."""
        return (self.traffic - self.traffic_before) * (self.usual - self.overall_before)

    @cached_property
    def is_new(self) -> Bools:
        """Also where a trial, or the first hour of a rollout, lies in the baseline."""
        return self.traffic_before < self.traffic / 10

    @property
    def clear(self) -> float:
        """The score that chance gives one of these values as rarely as it gives `CLEAR` to a single one."""
        return -NormalDist().inv_cdf(NormalDist().cdf(-CLEAR) / max(len(self.values), 1))

    def standing_out(self, sign: float) -> list[tuple[int, float]]:
        """Up to three values that changed clearly more than the others, each with a score; the clearest first."""
        found: list[tuple[int, float]] = []
        among = self.traffic > 0
        for _ in range(3):
            scores = {row: self._contrast(row, among, sign) for row in self._suspects(among, sign)}
            row = max(scores, key=scores.__getitem__, default=None)
            if row is None or scores[row] <= self.clear:
                break
            found.append((row, scores[row]))
            among[row] = False
        return found

    def _suspects(self, among: Bools, sign: float) -> list[int]:
        if among.sum() < 2:
            return []
        surprise = sign * self.worse / np.sqrt(np.fmax(self.traffic, 1e-300)) / np.fmax(self.usual, 1e-300)
        order = np.argsort(-surprise)
        return [int(row) for row in order[among[order] & (surprise[order] > 0)][:20]]

    def _contrast(self, row: int, among: Bools, sign: float) -> float:
        """How far the value's MAE is from where it would be, had it changed by the same factor as the others."""
        others = among & (np.arange(len(among)) != row)
        rest = Sums(self.after.layout, self.after.layout.merge_all(self.after.values[others]))
        expected = float(self.traffic[others] @ self.usual[others] / self.traffic[others].sum())
        factor = float(mae(rest)) / expected if expected else 1.0
        before, after = (Sums(sums.layout, sums.values[row]) for sums in (self.before, self.after))
        if before["n"] < 5 or not before["weight"]:
            before = Sums(before.layout, before.layout.merge_all(self.before.values))
        own = sampling_variance(before, after) * max(factor, 1) ** 2
        of_factor = variance(rest) / effective_pairs(rest) * (self.usual[row] / expected) ** 2 if expected else 0
        gap, noise = sign * float(mae(after) - factor * self.usual[row]), float(np.sqrt(own + of_factor))
        if gap <= 0.05 * factor * self.usual[row]:
            return 0
        # The mean of a few absolute errors is skewed: it strays further up than a normal one.
        skew = 1 + 1 / np.sqrt(float(effective_pairs(after)))
        return gap / noise / skew if noise else np.inf


def _shares(amounts: Floats) -> Floats:
    return amounts / amounts.sum() if amounts.sum() else np.zeros_like(amounts)
