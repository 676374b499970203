"""What happened to a column, in a sentence and as a histogram with labels."""

import math
from typing import NamedTuple

import numpy as np

from monitor.alerts.alert import figure
from monitor.alerts.inputs.effects import SIGNALS, Past, angle
from monitor.base.grid import Grid
from monitor.histograms.bins import NULL, ODD, OTHER, PREDICTION_NAME, VOLUME_NAME
from monitor.histograms.table import Histograms
from monitor.metrics.sums import Floats

_SPECIAL = {NULL: "NULL", ODD: "of another type", OTHER: "a rare value"}


class Bar(NamedTuple):
    label: str
    now: float  # shares of the rows
    usual: float


class ColumnView:
    """One column's shares of the rows by bin: in a window, and as usual. Both are given as counts by place."""

    def __init__(
        self, histograms: Histograms, position: int, now: Floats, usual: Floats, *, fine: bool = False
    ) -> None:
        places = histograms.fine if fine else histograms.coarse
        self._histograms, (self._column, name) = histograms, histograms.watched[position]
        self._name = spoken(name)
        self._is_number, self._width = places.is_number[position], int(places.widths[position])
        own = np.flatnonzero(places.column == position)
        self._bins = places.bin[own]
        self._shares = np.array([counts[own] / max(counts[own].sum(), 1e-9) for counts in (now, usual)])

    def bars(self) -> list[Bar]:
        """The bins that hold rows, in order."""
        each = zip(self._bins.tolist(), *self._shares.tolist(), strict=True)
        return [Bar(self._label(number), now, usual) for number, now, usual in each if now or usual]

    def sentence(self, signal: str) -> str:
        """Such as "distance is NULL in 31% of rows, against a usual 0%"."""
        is_value = self._bins > ODD
        bins, shares = self._bins[is_value], self._shares[:, is_value]
        if signal == "null" or not len(bins):
            what, (now, usual) = "NULL", self._shares[:, 0]
        elif self._is_number and signal != "spike":
            below, above = shares.cumsum(axis=1), shares[:, ::-1].cumsum(axis=1)[:, ::-1]
            tails = np.hstack((below, above))
            is_above, at = divmod(best := _most_risen(tails), len(bins))
            what = f"at least {self._edge(bins[at])}" if is_above else f"below {self._edge(bins[at] + 1)}"
            now, usual = tails[:, best]
        else:
            at = _most_risen(shares)
            label = self._label(bins[at])
            what, (now, usual) = f"from {label}" if self._is_number else label, shares[:, at]
        return f"{self._name} is {what} in {_percent(now)} of rows, against a usual {_percent(usual)}"

    def _label(self, number: int) -> str:
        if number in _SPECIAL:
            return _SPECIAL[number]
        if self._is_number:
            return f"{self._edge(number)} to {self._edge(number + 1)}"
        return f'"{self._histograms.bins.columns[self._column].categories[number]}"'

    def _edge(self, number: int) -> str:
        """With as many digits as tell it from the next."""
        histograms = self._histograms
        edge, after = (
            histograms.bins.lower_edge(self._column, histograms.model, (number + i) * self._width) for i in (0, 1)
        )
        digits = 1 - math.floor(math.log10(max(after - edge, abs(edge) * 1e-14)))
        return f"{round(edge, digits) + 0.0:,.15g}"


def spoken(column: str) -> str:
    return {PREDICTION_NAME: "the prediction", VOLUME_NAME: "the number of predictions"}.get(column, column)


def describe(grid: Grid, past: Past, end: int, position: int, scores: Floats) -> str:
    """What is odd about a column, given the scores at that end by window, column and signal."""
    histograms, own, ends = past.histograms, np.nan_to_num(scores[:, position], nan=-1), np.array([end])
    # Of the signals past their limits, the first says most plainly what happened; of the windows, the shortest.
    is_past = own >= min(own.max(), 1)
    signal = int(is_past.any(axis=0).argmax())
    window = int(is_past[:, signal].argmax())
    span = grid.spell(past.calendar.windows[window] * histograms.step)
    if position == len(histograms.watched):
        rows, expected = (float(figures[window, 0]) for figures in past.volumes(ends)[:2])
        came = "1 prediction came" if rows == 1 else f"{rows:,.0f} predictions came"
        return f"{came} in {span}, against a usual {figure(round(expected, 1 if expected < 10 else 0))}"
    compared, fine = past.compare(ends), SIGNALS[signal] == "spike"
    counts = np.array([compared.now[window, 0], compared.usual[0, window, 0]])
    now, usual = counts if fine else histograms.coarsen(counts)
    return f"{ColumnView(histograms, position, now, usual, fine=fine).sentence(SIGNALS[signal])} (over {span})"


def _most_risen(shares: Floats) -> int:
    return int((angle(shares[0]) - angle(shares[1])).argmax())


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0.0005 < share < 0.01 else f"{share:.0%}"
