"""One model's histograms over time, as a matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from monitor.config import SourceSettings
from monitor.histograms.bins import NULL, Bins
from monitor.histograms.counts import Counts
from monitor.metrics.sums import Floats, Ints

_COLUMN = 1 << 16  # a place is its column's position times this, plus the bin


@dataclass(eq=False)
class Histograms:
    """A row for each step of `step` buckets, and a place for each bin that a watched column has used."""

    model: str
    bins: Bins
    watched: list[tuple[int, str]]
    step: int
    first: int  # the step of row 0
    places: Ints  # ascending, so each column's begin with its NULL bin
    counts: NDArray[np.float32]
    additions: int = 0  # how often `add` has changed the counts

    @classmethod
    def of(cls, settings: SourceSettings, model: str, bins: Bins, counts: Counts, step: int, steps: range) -> Self:
        watched = bins.watched(settings)
        counts = counts[(counts["issued"] >= steps.start * step) & (counts["issued"] < steps.stop * step)]
        places = np.union1d(_places(watched, counts)[1], np.arange(len(watched)) * _COLUMN + NULL)
        made = cls(model, bins, watched, step, steps.start, places, np.zeros((len(steps), len(places)), np.float32))
        made.add(counts, steps.start * step)
        return made

    def add(self, counts: Counts, oldest: int) -> bool:
        """Returns False, and changes nothing, if some count lies before the bucket `oldest` or has no room here."""
        counts, places = _places(self.watched, counts)
        rows, at = counts["issued"] // self.step - self.first, self.places.searchsorted(places)
        is_outside = (rows < 0) | (rows >= len(self.counts)) | (counts["issued"] < oldest)
        if (is_outside | (self.places.take(at, mode="clip") != places)).any():
            return False
        np.add.at(self.counts.reshape(-1), rows * len(self.places) + at, counts["amount"].astype(np.float32))
        self.additions += 1
        return True

    @cached_property
    def column(self) -> Ints:
        """Each place's position among the watched columns."""
        return (self.places + _COLUMN // 2) // _COLUMN

    @cached_property
    def bin(self) -> Ints:
        return self.places - self.column * _COLUMN

    @cached_property
    def starts(self) -> Ints:
        """Each column's first place, which is its NULL bin."""
        return np.flatnonzero(self.bin == NULL)

    def is_number(self, position: int) -> bool:
        return bool(self.bins.columns[self.watched[position][0]].is_number)

    def rows(self) -> Floats:
        """The predictions in each step."""
        total: Floats = self.counts[:, : (self.column == 0).sum()].sum(axis=1, dtype=np.float64)
        return total


def _places(watched: list[tuple[int, str]], counts: Counts) -> tuple[Counts, Ints]:
    numbers = [number for number, _ in watched]
    positions = np.full(max(numbers) + 2, -1)  # the last stands for all columns that are not watched
    positions[numbers] = np.arange(len(numbers))
    position = positions[counts["column"].clip(-1, len(positions) - 1)]
    if (position < 0).any():
        counts, position = counts[position >= 0], position[position >= 0]
    return counts, position * _COLUMN + counts["bin"]
