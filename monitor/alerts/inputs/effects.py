"""How far windows of a model's histograms are from the usual ones, beyond what sampling explains.

Shares are compared as arcsin √share, on which scale the sampling error is ½ √(1/n + 1/m), whatever the share.
"""

from typing import NamedTuple

import numpy as np

from monitor.alerts.inputs.calendar import GAP, USUAL_DAYS, Calendar
from monitor.histograms.bins import ODD, OTHER
from monitor.histograms.table import Histograms
from monitor.metrics.sums import Bools, Floats, Ints

SIGNALS = ("null", "unseen", "spike", "shape", "volume")
# The sampling errors to discount, by window and signal.
_DISCOUNTS = np.array([[4, 4, 4, 4, 4], [1, 1, 2, 1, 2], [1, 1, 2, 1, 2]])[:, None, None]


class Comparison(NamedTuple):
    """Counts by window, end and place. The usual ones are totals over many earlier windows."""

    now: Floats
    usual: Floats  # by reference first: the same hours of every day, and of the same weekdays


class Past:
    """Holds running totals of a model's histograms: of all steps, and of those that may be learnt from."""

    def __init__(self, histograms: Histograms, calendar: Calendar, is_learnt: Bools, *, in_batches: bool) -> None:
        self._histograms, self._calendar, self._in_batches = histograms, calendar, in_batches
        self._windows = np.array(calendar.windows)[:, None]
        counts, day = histograms.counts, calendar.day
        # Two more places hold the predictions and the steps, for the volume. Row i is the total before step i.
        totals = np.zeros((len(counts) // day * day + day, counts.shape[1] + 2))
        own = totals[1 : len(counts) + 1]
        own[:, :-2], own[:, -2], own[:, -1] = counts, histograms.rows(), 1
        self._all = totals.cumsum(axis=0)
        own[~is_learnt] = 0
        self._learnt = totals.cumsum(axis=0)
        self._daily = self._learnt.reshape(-1, day, totals.shape[1]).cumsum(axis=0).reshape(totals.shape)

    def compare(self, ends: Ints) -> Comparison:
        day, week = self._calendar.day, self._calendar.week
        edges = np.vstack((ends, ends - self._windows))

        def before(totals: Floats, days: int) -> Floats:
            return totals[np.maximum(edges - days * day, 0)]

        every_day = before(self._daily, GAP) - before(self._daily, GAP + USUAL_DAYS)
        weekdays = sum(before(self._learnt, max(week, GAP) + week * weeks) for weeks in range(4))
        now, usual = before(self._all, 0), np.array([every_day, weekdays])
        return Comparison(now[0] - now[1:], usual[:, :1] - usual[:, 1:])

    def volumes(self, ends: Ints) -> tuple[Floats, Floats]:
        """The predictions that came and that were expected, by window and end."""
        return self._volumes(self.compare(ends))

    def closed_volumes(self, ends: Ints) -> tuple[Floats, Floats]:
        """The same, but short windows leave out their last step: it is whole only once a later one has begun."""
        rows, expected = self.volumes(np.r_[ends, ends - 1])
        is_short = (self._windows <= GAP) & (not self._in_batches)
        (rows, earlier_rows), (expected, earlier_expected) = np.split(rows, 2, axis=1), np.split(expected, 2, axis=1)
        return np.where(is_short, earlier_rows, rows), np.where(is_short, earlier_expected, expected)

    def effects(self, ends: Ints) -> Floats:
        """By window, end, column and signal; NaN where it cannot be told. The volume is the last column."""
        now, usual = self.compare(ends)
        effects = np.full((len(self._windows), len(ends), len(self._histograms.watched) + 1, len(SIGNALS)), np.nan)
        with np.errstate(all="ignore"):
            sizes, errors = self._signals(now[..., :-2], usual[..., :-2])
            # Odd against both references, so that neither a weekend nor one odd week is enough.
            effects[:, :, :-1, :-1] = np.fmin(*(sizes - _DISCOUNTS[..., :-1] * errors))
            rows, expected = self.closed_volumes(ends)
            effects[:, :, -1, -1] = 1 - (np.sqrt(rows) + _DISCOUNTS[..., 0, -1] / 2) / np.sqrt(expected)
        effects[0, :, 1:-1] = np.nan  # one step of a feature is too noisy: think of the weather
        effects[usual[1, ..., -1] < self._windows] = np.nan  # until a whole week has been seen
        return effects

    def _volumes(self, comparison: Comparison) -> tuple[Floats, Floats]:
        with np.errstate(all="ignore"):
            expected = np.fmin(*(comparison.usual[..., -2] / comparison.usual[..., -1])) * self._windows
        return comparison.now[..., -2], expected

    def _signals(self, now: Floats, usual: Floats) -> tuple[Floats, Floats]:
        """The sizes of the first four signals and their sampling errors, by reference, window, end and column."""
        histograms = self._histograms
        starts, column, is_value = histograms.starts, histograms.column, histograms.bin > ODD
        is_number = np.array([histograms.is_number(position) for position in range(len(starts))])
        follows = (np.diff(histograms.bin) == 1) & is_number[column[1:]]

        def total(values: Floats) -> Floats:
            return np.add.reduceat(values, starts, axis=-1)

        def beside(values: Floats) -> Floats:
            """The sum over each bin's two neighbours."""
            sums = np.zeros_like(values)
            sums[..., 1:] = values[..., :-1] * follows
            sums[..., :-1] += values[..., 1:] * follows
            return sums

        rows, usual_rows = total(now), total(usual)
        null = angle(now[..., starts] / rows) - angle(usual[..., starts] / usual_rows)
        now, usual = now * is_value, usual * is_value
        values, usual_values = total(now), total(usual)
        share, usual_share = now / values[..., column], usual / usual_values[..., column]
        is_own = histograms.bin != OTHER
        unseen = angle(total(share * ((usual + beside(usual) == 0) & is_own)))
        # Natural shifts lift neighbouring bins together, while a default or a frozen value lifts one.
        rise = angle(share) - angle(usual_share)
        spike = np.maximum.reduceat((rise - np.maximum(beside(rise) / 2, 0)) * is_own, starts, axis=-1)
        shape = np.arccos(np.minimum(total(np.sqrt(share * usual_share)), 1))
        error, null_error = np.sqrt(1 / values + 1 / usual_values) / 2, np.sqrt(1 / rows + 1 / usual_rows) / 2
        error[np.isinf(error)] = np.nan
        return np.stack((null, unseen, spike, shape), axis=-1), np.stack((null_error, error, error, error), axis=-1)


def angle(share: Floats) -> Floats:
    return np.arcsin(np.sqrt(share.clip(0, 1)))
