"""Runs of buckets in which clearly fewer actuals have come than were expected."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from monitor.metrics.sums import Floats
from monitor.windows.delay import Delay, age_at

_EVIDENCE = 10.5  # the log-likelihood ratio from which a shortfall is no chance: about 11 actuals expected, none come
LOW = 0.7  # a bucket adds to a run while it has less than this share of what was expected
_RECOVERY = 8  # a run ends where this many actuals more than that share have come in a row
_NEWEST = 20  # expected actuals that stand for the present, however many buckets that takes


class Run(NamedTuple):
    first: int  # the rows of its oldest and its newest bucket
    last: int
    expected: float
    come: float


class Shortfall(NamedTuple):
    """How a model's newest buckets are filled."""

    run: Run | None  # the one that reaches the present
    age: float  # of its oldest bucket, or 0
    ratio: float  # of the newest actuals, come over expected; NaN if none are expected


def expected_by(delay: Delay, ages: Floats, final: Floats) -> Floats:
    shares: Floats = np.array([0, *delay["shares"]])[np.searchsorted(delay["ages"], ages, side="right")]
    return final * shares


def shortfall(delay: Delay, ages: Floats, final: Floats, come: Floats, basis: float) -> Shortfall:
    """`final` is how many actuals each bucket should get in the end, as judged from `basis` earlier ones."""
    expected = expected_by(delay, ages, final)
    # The present is the buckets that are still filling, and enough of the others to tell.
    filling = int(np.count_nonzero(ages > age_at(delay, 0.9))) - 1
    present = max(min(filling, len(ages) - 1 - int(expected[::-1].cumsum().searchsorted(_NEWEST))), 0)
    run = next(runs(expected, come, basis, present), None)
    total = expected[present:].sum()
    return Shortfall(run, float(ages[run.first]) if run else 0, come[present:].sum() / total if total else math.nan)


def runs(expected: Floats, come: Floats, basis: float, oldest_last: int = 0) -> Iterator[Run]:
    """Newest first, those whose newest bucket is in the row `oldest_last` or later."""
    lacks = LOW * expected - come
    row = len(lacks)
    for last in (np.flatnonzero(lacks[oldest_last:] > 0)[::-1] + oldest_last).tolist():
        if last >= row:
            continue
        lacking = lacks[last::-1].cumsum()
        is_over = (np.maximum.accumulate(lacking) - lacking > _RECOVERY) | (lacking <= 0)
        row = last - int(lacking[: is_over.argmax() or None].argmax())
        run = Run(row, last, float(expected[row : last + 1].sum()), float(come[row : last + 1].sum()))
        evidence = run.expected - run.come + (run.come * math.log(run.come / run.expected) if run.come else 0)
        if evidence >= _EVIDENCE * (1 + min(run.expected / max(basis, 1), 1)):
            yield run
