"""Runs of buckets in which clearly fewer actuals have come than were expected."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from monitor.metrics.sums import Floats
from monitor.windows.delay import Delay, age_at

_EVIDENCE = 10.5  # the log-likelihood ratio from which a shortfall is no chance: about 11 actuals expected, none come
LOW = 0.7  # a bucket adds to a run while it has less than this share of what was expected
_RECOVERY = 8  # a run ends where this many actuals more than that share have come in a row
_CHANCE = 6  # so many actuals can lack just before a run by chance
_NEWEST = 20  # expected actuals that stand for the present, however many buckets that takes


class LackingRun(NamedTuple):
    """Buckets in a row that lack actuals. Ages are seconds since a bucket's end."""

    oldest: float  # the age of its oldest bucket
    ended: float  # how long ago it ended; 0 while its newest bucket is still filling
    certain: float  # its length without the first few lacking actuals, so that chance does not lengthen it
    expected: float
    come: float

    @property
    def length(self) -> float:
        return self.oldest - self.ended


class Filling(NamedTuple):
    """How many actuals each of one model's buckets has at some time, and usually has at its age."""

    ages: Floats
    expected: Floats
    come: Floats
    basis: float  # the number of earlier actuals that the expectation rests on
    fills_until: float  # the age at which a bucket usually has nine tenths of its actuals, and a bucket more

    @classmethod
    def of(cls, delay: Delay, bucket: float, ages: Floats, final: Floats, come: Floats, basis: float) -> Self:
        """`final` is how many actuals each bucket should get in the end."""
        shares = np.array([0, *delay["shares"]])[np.searchsorted(delay["ages"], ages, side="right")]
        return cls(ages, final * shares, come, basis, age_at(delay, 0.9) + bucket)

    def at_present(self) -> "Shortfall":
        """The present is the buckets that are still filling, and enough of the others to tell."""
        enough = len(self.ages) - 1 - int(self.expected[::-1].cumsum().searchsorted(_NEWEST))
        first = max(min(int(np.count_nonzero(self.ages > self.fills_until)), enough), 0)
        expected, come = float(self.expected[first:].sum()), float(self.come[first:].sum())
        return Shortfall(next(self.runs(first), None), come / expected if expected else math.nan)

    def runs(self, oldest_last: int = 0) -> Iterator[LackingRun]:
        """Newest first, those whose newest bucket is in the row `oldest_last` or later."""
        lacks = LOW * self.expected - self.come
        first = len(lacks)
        for last in (np.flatnonzero(lacks[oldest_last:] > 0)[::-1] + oldest_last).tolist():
            if last >= first:
                continue
            lacking = lacks[last::-1].cumsum()
            is_over = (np.maximum.accumulate(lacking) - lacking > _RECOVERY) | (lacking <= 0)
            lacking = lacking[: lacking[: is_over.argmax() or None].argmax() + 1]
            first = last + 1 - len(lacking)
            expected, come = (float(counts[first : last + 1].sum()) for counts in (self.expected, self.come))
            evidence = expected - come + (come * math.log(come / expected) if come else 0)
            if evidence >= _EVIDENCE * (1 + min(expected / max(self.basis, 1), 1)):
                ended = max(float(self.ages[last]) - self.fills_until, 0)
                certain = float(self.ages[last - (lacking > lacking[-1] - _CHANCE).argmax()]) - ended
                yield LackingRun(float(self.ages[first]), ended, certain, expected, come)


class Shortfall(NamedTuple):
    run: LackingRun | None  # the one that reaches the present
    ratio: float  # of the newest actuals, come over expected; NaN if none are expected
