"""How far windows of a model's histograms are from the usual ones, beyond what sampling explains.

Shares are compared as arcsin √share, on which scale the sampling error is ½ √(1/n + 1/m), whatever the share.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.alerts.inputs.calendar import GAP, USUAL_DAYS, Calendar
from monitor.histograms.bins import OTHER
from monitor.histograms.table import Histograms, Places
from monitor.metrics.sums import Bools, Floats, Ints

SIGNALS = ("null", "unseen", "spike", "shape", "volume")
# The sampling errors to discount, by window and signal.
_DISCOUNTS = np.array([[4, 4, 4, 4, 4], [1, 1, 2, 1, 2], [1, 1, 2, 1, 2]])[:, None, None]
_OUTAGE = 10  # usual predictions, which two or more empty steps in a row do not miss by chance


class Comparison(NamedTuple):
    """Counts by window, end and place. The usual ones are totals over many earlier windows."""

    now: Floats
    usual: Floats  # by reference first: the same hours of every day, and of the same weekdays


class Volumes(NamedTuple):
    """The predictions that came, and those expected: NaN until a whole week has been seen."""

    rows: Floats  # by window and end
    expected: Floats
    last_rows: Floats  # by end, in the step before it
    last_expected: Floats


class InputHistory:
    """One model's histograms, and which of their steps may be learnt from. An end is the row after a window."""

    def __init__(self, histograms: Histograms, calendar: Calendar, is_learnt: Bools, *, in_batches: bool) -> None:
        self.histograms, self.calendar, self.is_learnt, self._in_batches = histograms, calendar, is_learnt, in_batches
        self.windows, self.rows = np.array(calendar.windows)[:, None], histograms.rows()

    def compare(self, ends: Ints, counts: NDArray[Any] | None = None) -> Comparison:
        """Of the histograms, or of other `counts` by step."""
        counts = self.histograms.counts if counts is None else counts
        day, week = self.calendar.day, self.calendar.week
        first, stop = max(int(ends.min()) // day - GAP, 0), int(ends.max()) // day + 1  # the days of the windows
        oldest = max(first - GAP - USUAL_DAYS, 0)
        own, learnt = counts[oldest * day : stop * day], np.zeros(((stop - oldest) * day, counts.shape[1]))
        learnt[: len(own)] = own * self.is_learnt[oldest * day : stop * day, None]
        ago = np.arange(first, stop)[:, None] - np.arange(oldest, stop)
        weeks_ago = (ago - max(week, GAP)) / week
        is_usual = (ago >= GAP) & (ago < GAP + USUAL_DAYS), (weeks_ago % 1 == 0) & (weeks_ago >= 0) & (weeks_ago < 4)
        # By step, after a row of 0: its own counts, and those of the same step on each reference's days.
        steps, newest = np.zeros((3, 1 + (stop - first) * day, counts.shape[1])), own[(first - oldest) * day :]
        steps[0, 1 : 1 + len(newest)] = newest
        steps[1:, 1:] = (np.vstack(is_usual) @ learnt.reshape(stop - oldest, -1)).reshape(2, -1, counts.shape[1])
        running, rows = steps.cumsum(axis=1), ends - first * day
        totals = running[:, None, rows] - running[:, np.maximum(rows - self.windows, 0)]
        return Comparison(totals[0], totals[1:])

    def volumes(self, ends: Ints) -> Volumes:
        counted, usual = self.compare(np.r_[ends, ends - 1], np.column_stack((self.rows, np.ones(len(self.rows)))))
        with np.errstate(all="ignore"):
            expected = np.fmin(*(usual[..., 0] / usual[..., 1])) * self.windows
        expected[usual[1, ..., 1] < self.windows] = np.nan
        both = np.array([counted[..., 0], expected])
        latest, earlier = both[..., : len(ends)], both[..., len(ends) :]
        # A short window leaves out its last step, which is whole for sure only once a later one has begun.
        rows, expected = np.where((self.windows <= GAP) & (not self._in_batches), earlier, latest)
        return Volumes(rows, expected, *latest[:, 0])

    def lost(self, ends: Ints) -> Floats:
        """By window and end, the usual predictions of the last outage that ended in it or just before; else 0."""
        starts, held = ends - self.windows - 1, np.flatnonzero(self.rows[: ends.max()])
        gaps = np.flatnonzero((np.diff(held) > 2) & (held[1:] >= starts.min()) & (not self._in_batches))
        lost, stopped, resumed = np.zeros(starts.shape), held[gaps], held[gaps + 1]
        if len(gaps):
            usual = np.nancumsum(self.volumes(np.arange(stopped[0], resumed[-1]) + 1).last_expected)
            sizes = usual[resumed - 1 - stopped[0]] - usual[stopped - stopped[0]]
            for at, size in zip(resumed[sizes >= _OUTAGE], sizes[sizes >= _OUTAGE], strict=True):
                lost[(starts <= at) & (at < ends)] = size
        return lost

    def effects(self, ends: Ints, volumes: Volumes) -> Floats:
        """By window, end, column and signal; NaN where it cannot be told. The volume is the last column."""
        effects = np.full((len(self.windows), len(ends), len(self.histograms.watched) + 1, len(SIGNALS)), np.nan)
        with np.errstate(all="ignore"):
            if (has_past := np.isfinite(volumes.expected).any(axis=0)).any():
                sizes, errors = _signals(self.histograms, *self.compare(ends[has_past]))
                # The smaller of both references' effects, so that neither a weekend nor one odd week is enough.
                effects[:, has_past, :-1, :-1] = np.fmin(*(sizes - _DISCOUNTS[..., :-1] * errors))
            shortfall = 1 - (np.sqrt(volumes.rows) + _DISCOUNTS[..., 0, -1] / 2) / np.sqrt(volumes.expected)
        effects[:, :, -1, -1] = shortfall
        effects[0, :, 1:-1] = np.nan  # one step of a feature is too noisy: think of the weather
        effects[np.isnan(volumes.expected)] = np.nan
        return effects


def _signals(histograms: Histograms, now: Floats, usual: Floats) -> tuple[Floats, Floats]:
    """The sizes of the first four signals and their sampling errors, by reference, window, end and column."""
    fine, coarse = histograms.fine, histograms.coarse
    # Natural shifts lift neighbouring bins together, while a default or a frozen value lifts one.
    # These are the largest arrays by far, and in single precision they take half the time.
    rise = angle(_shares(fine, now.astype(np.float32))) - angle(_shares(fine, usual.astype(np.float32)))
    rise = (rise - np.maximum(fine.beside(rise) / 2, 0)) * (fine.bin != OTHER)
    spike = np.maximum.reduceat(rise, fine.starts, axis=-1)

    now, usual = histograms.coarsen(now), histograms.coarsen(usual)
    (rows, nulls), (usual_rows, usual_nulls) = ((coarse.total(own), own[..., coarse.starts]) for own in (now, usual))
    null = angle(nulls / rows) - angle(usual_nulls / usual_rows)
    share, usual_share = _shares(coarse, now), _shares(coarse, usual)
    unseen = angle(coarse.total(share * ((usual + coarse.beside(usual) == 0) & (coarse.bin != OTHER))))
    shape = np.arccos(np.minimum(coarse.total(np.sqrt(share * usual_share)), 1))
    error = np.sqrt(1 / coarse.total(now * coarse.is_value) + 1 / coarse.total(usual * coarse.is_value)) / 2
    error[np.isinf(error)] = np.nan
    errors = np.sqrt(1 / rows + 1 / usual_rows) / 2, error, error, error
    return np.stack((null, unseen, spike, shape), axis=-1), np.stack(errors, axis=-1)


def _shares(places: Places, counts: NDArray[Any]) -> Floats:
    """Among the rows that have a value."""
    counts = counts * places.is_value
    shares: Floats = counts / places.total(counts)[..., places.column]
    return shares


def angle(share: Floats) -> Floats:
    return np.asarray(np.arcsin(np.sqrt(share.clip(0, 1))))
