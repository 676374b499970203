"""Recognising actuals that are lines to add up, such as sales."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from monitor.base.errors import UsageError
from monitor.setup import words
from monitor.setup.checks.repeated import sum_fits_better
from monitor.setup.guess import timing
from monitor.setup.guess.join import FEW_REPEATS, KeyFinder, Link

_SALES = words.QUANTITY | words.SALE | {"amount", "revenue"}


def key_of_lines(finder: KeyFinder) -> list[Link] | None:
    """The key by which the actuals add up. None unless that is stated, or clearly suits the predictions."""
    p, a, time, stated = finder.p, finder.a, finder.time, finder.choices.given.get("aggregate")
    if not time or stated == "":
        return None
    links = finder.links()
    timed = [link for link in links if link[0] == time]
    links = [link for link in links if link not in timed]
    ours = [own for own, _ in links]
    if not timed and timing.is_regular(p, time) and p.distinct(*ours, time) > p.distinct(*ours):
        timed = [(time, other) for other in timing.likely_times(a)[:1]]
    key = [*links, *timed]
    if not key or not (stated or _add_up(finder, links, timed)):
        return None
    if p.distinct(time) == 1 and timing.is_regular(p, time) and a.times and "key" not in finder.choices.given:
        raise UsageError(
            f"{p.name} has only one {time}, which does not tell over what period the rows of {a.name} add up. "
            "Run init once it has a second, or write the source as in docs/shapes.md"
        )
    return key


def _add_up(finder: KeyFinder, links: Sequence[Link], timed: Sequence[Link]) -> bool:
    a, totals = finder.a, _totals(finder, links, timed)
    are_events = bool(timed) and not timing.is_regular(a, timed[0][1])
    has_ids = any(words.is_identifier(column) and not a.repeats(column) for column in a.labels)
    may_be_revised = any(words.says(column, words.REVISION_TIME) for column in a.times) and not has_ids
    if totals.empty or (may_be_revised and not are_events):
        return False
    if totals["lines"].mean() < 1.5:  # too few for their sum to differ much from one of them
        ids = [c for c in a.labels if words.is_identifier(c) and c not in [other for _, other in links]]
        names_sales = bool(timed) and any(words.says(column, words.SALE) for column in ids)
        are_lines = are_events or names_sales or (bool(timed) and _repeat_as_rare_sales(finder, totals))
        return are_lines and any(words.says(name, _SALES) for name in (a.name, finder.actual))

    predicted, total, single = (own.sum() for own in (totals["p"], totals["total"], totals["total"] / totals["lines"]))
    return bool(predicted and 1 / 3 < total / predicted < 3) and sum_fits_better(predicted, single, total / single)


def _repeat_as_rare_sales(finder: KeyFinder, totals: pd.DataFrame) -> bool:
    """Without an id or a clock, two sales of one unit look like a row and its copy.

    Totals that are so small would often be 0, and a load that ran twice would repeat whole periods.
    """
    units, is_repeated = finder.a.values(finder.actual), totals["lines"] > 1
    are_small = units.median() <= 2 and not (units == 0).any()
    by_period = is_repeated.groupby(level=0)
    is_scattered = by_period.any().sum() > 2 * by_period.all().sum()
    return bool(are_small and is_scattered and is_repeated.mean() > FEW_REPEATS and len(finder.a.times) == 1)


def _totals(finder: KeyFinder, links: Sequence[Link], timed: Sequence[Link]) -> pd.DataFrame:
    """For each key that both samples hold: the prediction `p`, and the `total` and the count of its `lines`.

    The index is the key's last column, which is the time if it has one.
    """
    p, a = finder.p, finder.a
    ours, theirs = (table.keys([link[side] for link in (*links, *timed)]) for side, table in enumerate((p, a)))
    on = list(ours.columns)
    if timed:
        starts = np.unique(ours[on[-1]].dropna().to_numpy(float))
        times = theirs[on[-1]].to_numpy(float)
        start = starts[np.maximum(starts.searchsorted(times, side="right") - 1, 0)]
        step = np.diff(starts).min() if starts[1:].size else math.inf
        theirs[on[-1]] = np.where((times >= start) & (times - start < 1.11 * step), start, np.nan)
    predicted = ours.astype(object).assign(p=p.values(finder.prediction)).groupby(on)["p"].mean()
    lines = theirs.astype(object).assign(y=a.values(finder.actual)).groupby(on)["y"].agg(total="sum", lines="count")
    totals = predicted.reset_index().merge(lines.reset_index(), on=on).dropna().query("lines > 0")
    return totals.set_index(on[-1])
