"""How far recent windows stand above what was expected, and what that says about an incident."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from monitor.metrics.sums import Bools, Floats, Ints

TOLERANCE = 1.05  # a smaller rise never fires, however certain
SUSPICIOUS = 0.5  # a strength that could be what is left of an incident
NEAR, FADED = 0.35, 0.2  # strengths below which a window looks usual again: after a clear fall, and without one


def rise_of(ratio: Floats) -> Floats:
    """About `ratio` - 1, on a scale where a mean error is about normal."""
    rise: Floats = 3 * (np.cbrt(ratio) - 1)
    return rise


class Strictness(NamedTuple):
    """The standard deviations that a test asks of a window of one day, and how that falls for longer ones."""

    sampling: float
    slope: float  # taken off for each factor of e in length: long windows have fewer chances to fire by luck
    least: float
    wander: float
    decay: float  # wander falls by this power of the days, since bad days come in runs

    def margin(self, days: Floats, pairs: Floats, sampling: Floats, wander: Floats, learnt: float | Floats) -> Floats:
        """The rise that fires in windows of so many days and pairs. `learnt` is the reference's days."""
        of_sampling = np.maximum(self.sampling - self.slope * np.log(days), self.least)
        of_wander = self.wander * np.where(days < 1, 1 - 1.3 * np.log(days), days**-self.decay)
        # A short reference may not have seen a bad day yet, and a handful of pairs is far from normal.
        doubt = (1 + (10 / learnt) ** 2) * (1 + (4 / pairs) ** 2)
        margin: Floats = np.sqrt((of_sampling**2 * sampling + of_wander**2 * wander) * doubt)
        return margin


Figures = tuple[float, float, float]  # a window's pairs, its MAE, and the usual MAE at those times


class Reading(NamedTuple):
    """One window, by its stronger test. The figures from `mae` on are MAEs."""

    length: int
    pairs: float
    mae: float
    usual: float
    expected: float
    limit: float  # the MAE that would fire, if the errors were spread as usual
    threshold: float  # the same, if they were spread as in this window
    fresh: float | None  # the fresh error over the expected one, if that is the stronger test


@dataclass(frozen=True)
class Evidence:
    """Arrays by test, end, value and window, shortest first. The whole model has one value, the empty one."""

    breakdown: str
    values: list[str]
    lengths: Ints  # by end and window
    calm: int  # the first window that can show a recovery
    pairs: Floats  # by end, value and window
    ratio: Floats  # the error over the expected one; NaN where a test does not apply
    excuse: Floats  # the expected error over the usual one
    margin: Floats  # the `rise` that fires
    figures: Callable[[int, int, int], Figures]  # by end, value and window
    frozen: Callable[[int], Any]  # a value's reference, as JSON

    @cached_property
    def rise(self) -> Floats:
        return rise_of(self.ratio / TOLERANCE)

    @cached_property
    def strengths(self) -> Floats:
        """The rise over its margin, so that 1 fires; -inf where a test does not apply."""
        strengths: Floats = np.fmax(self.rise / self.margin, -np.inf)
        return strengths

    @cached_property
    def strength(self) -> Floats:
        """Of the stronger test."""
        strongest: Floats = self.strengths.max(axis=0)
        return strongest

    @cached_property
    def has_fallen(self) -> Bools:
        """By end and value: a later window looks usual, and lies clearly below a longer one."""
        longer = np.fmax.accumulate(self.rise[..., ::-1], axis=-1)[..., ::-1]
        fall = ((longer - self.rise > 1.15 * self.margin) & (self.rise < longer / 2)).any(axis=0)
        shown = (fall & (self.strength < NEAR) & (self.pairs >= 2))[..., self.calm :].any(axis=-1)
        fallen: Bools = shown & (self.strength[..., : self.calm + 1].max(axis=-1) < 1)
        return fallen

    def is_over(self, end: int, value: int, age: int) -> bool:
        """Whether an incident that fired `age` buckets ago is over. It takes more than not firing, or it would flap."""
        strength, lengths = self.strength[end, value], self.lengths[end]
        if self.pairs[end, value, -1] < 2 or not np.isfinite(strength[-1]):
            return False
        has_faded = age >= lengths[-1] and strength[-1] < FADED and strength.max() < 2 * NEAR
        return bool(has_faded or strength.max() < FADED or (age >= lengths[self.calm] and self.has_fallen[end, value]))

    def read(self, end: int, value: int, window: int) -> Reading:
        test = int(self.strengths[:, end, value, window].argmax())
        at, (pairs, mae, usual) = (test, end, value, window), map(float, self.figures(end, value, window))
        excuse, ratio = float(self.excuse[at]), float(self.ratio[at])
        limit = usual * excuse * TOLERANCE * (1 + float(self.margin[at]) / 3) ** 3
        # Tests cap outliers and the MAE keeps them, so the threshold moves with them.
        threshold = limit * mae / (ratio * usual * excuse) if ratio > 0 else limit
        return Reading(
            int(self.lengths[end, window]), pairs, mae, usual, usual * excuse, limit, threshold, ratio if test else None
        )
