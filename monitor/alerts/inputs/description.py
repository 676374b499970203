"""What happened to a column, in a sentence and as a histogram with labels."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.alerts.alert import figure
from monitor.alerts.inputs.effects import SIGNALS, InputHistory, angle
from monitor.base.grid import Grid
from monitor.histograms.bins import NULL, ODD, OTHER, PREDICTION_NAME, VOLUME_NAME
from monitor.histograms.table import Places
from monitor.metrics.sums import Bools, Floats

_SPECIAL = {NULL: "NULL", ODD: "of another type", OTHER: "a rare value"}


class Bar(NamedTuple):
    label: str
    now: float  # shares of the rows
    usual: float


@dataclass(frozen=True)
class ColumnView:
    """One column in the window before `end`. Nothing is computed until it is asked for."""

    past: InputHistory
    position: int
    end: int
    window: int = 1  # a day
    is_fine: bool = False

    def bars(self) -> list[Bar]:
        """The bins that hold rows, in order."""
        each = zip(self._bins(), *self._shares().tolist(), strict=True)
        return [Bar(self._label(number), now, usual) for number, now, usual in each if now or usual]

    def sentence(self, signal: str, grid: Grid) -> str:
        """Such as "distance is NULL in 31% of rows, against a usual 0% (over 6h)"."""
        shares, histograms = self._shares(), self.past.histograms
        what, is_odd = self._oddest(signal, shares)
        usual, steps = shares[1, is_odd].sum(), self.past.calendar.windows[self.window]
        newest = self._own(histograms.counts[max(self.end - steps, 0) : self.end][::-1]).cumsum(axis=0)
        rows = newest.sum(axis=1)
        share = newest[:, is_odd].sum(axis=1) / np.fmax(rows, 1e-9)
        # Describe only the time since the fault began. A shape varies by the hour, so it needs the whole window.
        last = len(rows) - 1 if signal == "shape" else int(((angle(share) - angle(usual)) * np.sqrt(rows)).argmax())
        name, span = column_phrase(histograms.watched[self.position][1]), grid.spell((last + 1) * histograms.step)
        return f"{name} is {what} in {_percent(share[last])} of rows, against a usual {_percent(usual)} (over {span})"

    def _oddest(self, signal: str, shares: Floats) -> tuple[str, Bools]:
        """The bins whose share rose most: one, or for numbers all beyond some edge."""
        bins, is_number = np.array(self._bins()), self._places.is_number[self.position]
        values = bins[bins > ODD].tolist()
        if signal == "null" or not values:
            return "NULL", bins == NULL
        if is_number and signal != "spike":
            choices = [(f"below {self._edge(at + 1)}", (bins > ODD) & (bins <= at)) for at in values]
            choices += [(f"at least {self._edge(at)}", bins >= at) for at in values]
        else:
            choices = [("from " * bool(is_number) + self._label(at), bins == at) for at in values]
        return max(choices, key=lambda choice: -np.diff(angle(shares[:, choice[1]].sum(axis=1)))[0])

    @property
    def _places(self) -> Places:
        return self.past.histograms.fine if self.is_fine else self.past.histograms.coarse

    def _bins(self) -> list[int]:
        return list(self._places.bin[self._places.column == self.position].tolist())

    def _own(self, counts: NDArray[Any]) -> Floats:
        counts = counts if self.is_fine else self.past.histograms.coarsen(counts)
        return counts[..., self._places.column == self.position].astype(np.float64)

    def _shares(self) -> Floats:
        """By bin: now, and as usual."""
        now, usual = self.past.compare(np.array([self.end]))
        counts = self._own(np.array([now[self.window, 0], usual[0, self.window, 0]]))
        return np.asarray(counts / np.fmax(counts.sum(axis=1, keepdims=True), 1e-9))

    def _label(self, number: int) -> str:
        if number in _SPECIAL:
            return _SPECIAL[number]
        if self._places.is_number[self.position]:
            return f"{self._edge(number)} to {self._edge(number + 1)}"
        return f'"{self.past.histograms.column_at(self.position).categories[number]}"'

    def _edge(self, number: int) -> str:
        """With as many digits as tell it from the next."""
        column, width = self.past.histograms.column_at(self.position), int(self._places.widths[self.position])
        edge, after = (column.lower_edge(self.past.histograms.model, (number + i) * width) for i in (0, 1))
        digits = 1 - math.floor(math.log10(max(after - edge, abs(edge) * 1e-14)))
        return f"{round(edge, digits) + 0.0:,.15g}"


def column_phrase(column: str) -> str:
    return {PREDICTION_NAME: "the prediction", VOLUME_NAME: "the number of predictions"}.get(column, column)


def describe(grid: Grid, past: InputHistory, end: int, position: int, scores: Floats) -> str:
    """What is odd about a column, given the scores at that end by window, column and signal."""
    own = np.nan_to_num(scores[:, position], nan=-1)
    # Of the signals past their limits, the first says most plainly what happened; of the windows, the shortest.
    is_past = own >= min(own.max(), 1)
    signal = int(is_past.any(axis=0).argmax())
    window = int(is_past[:, signal].argmax())
    if position < len(past.histograms.watched):
        return ColumnView(past, position, end, window, SIGNALS[signal] == "spike").sentence(SIGNALS[signal], grid)
    rows, expected = (float(figures[window, 0]) for figures in past.volumes(np.array([end]))[:2])
    came = "1 prediction came" if rows == 1 else f"{rows:,.0f} predictions came"
    span = grid.spell(past.calendar.windows[window] * past.histograms.step)
    return f"{came} in {span}, against a usual {figure(round(expected, 1 if expected < 10 else 0))}"


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0.0005 < share < 0.01 else f"{share:.0%}"
