"""One model's histograms over time, as a matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from monitor.config import SourceSettings
from monitor.histograms.bins import COARSE, NULL, ODD, BinnedColumn, Bins
from monitor.histograms.counts import Counts
from monitor.metrics.sums import Bools, Floats, Ints

_COLUMN = 1 << 16  # a place's code is its column's position among the watched ones times this, plus its bin


class Places:
    """Holds what each position on the last axis of some counts stands for: a bin of a column, in ascending order."""

    def __init__(self, codes: Ints, is_number: Bools, widths: Ints) -> None:
        """The last two are by column. A width is how many stored bins make one of these."""
        self.codes, self.is_number, self.widths = codes, is_number, widths
        self.column = (codes + _COLUMN // 2) // _COLUMN
        self.bin = codes - self.column * _COLUMN
        self.starts = np.flatnonzero(self.bin == NULL)  # every column has that bin
        self.is_value = self.bin > ODD
        self._follows = (np.diff(self.bin) == 1) & is_number[self.column[1:]]

    def total(self, values: Floats) -> Floats:
        """By column."""
        return np.add.reduceat(values, self.starts, axis=-1)

    def beside(self, values: Floats) -> Floats:
        """The sum over each bin's two neighbours. A category has none."""
        sums = np.zeros_like(values)
        sums[..., 1:] = values[..., :-1] * self._follows
        sums[..., :-1] += values[..., 1:] * self._follows
        return sums


@dataclass(eq=False)
class Histograms:
    """A row for each step of `step` buckets, and a place for each bin that a watched column has used."""

    model: str
    bins: Bins
    watched: list[tuple[int, str]]
    step: int
    first: int  # the step of row 0
    fine: Places
    counts: NDArray[Any]
    additions: int = 0  # how often `add` has changed the counts

    @classmethod
    def of(cls, settings: SourceSettings, model: str, bins: Bins, counts: Counts, step: int, steps: range) -> Self:
        watched = bins.watched(settings)
        is_inside = (counts["issued"] >= steps.start * step) & (counts["issued"] < steps.stop * step)
        counts, own = _codes(watched, counts if is_inside.all() else counts[is_inside])
        codes = np.union1d(own, np.arange(len(watched)) * _COLUMN + NULL)
        is_number = np.array([model in bins.columns[number].scales for number, _ in watched])
        fine = Places(codes, is_number, np.ones(len(watched), dtype=np.int64))
        matrix = _as_matrix(
            counts, counts["issued"] // step - steps.start, codes.searchsorted(own), (len(steps), len(codes))
        )
        # In as few bytes as leave a busier step some room.
        return cls(
            model, bins, watched, step, steps.start, fine, matrix.astype(np.min_scalar_type(2 * int(matrix.max())))
        )

    def add(self, counts: Counts) -> bool:
        """Returns False, and changes nothing, if some count has no room here."""
        counts, codes = _codes(self.watched, counts)
        rows, places = counts["issued"] // self.step - self.first, self.fine.codes.searchsorted(codes)
        if not len(rows):
            return True
        if (
            rows.min() < 0
            or rows.max() >= len(self.counts)
            or (self.fine.codes.take(places, mode="clip") != codes).any()
        ):
            return False
        touched = self.counts[rows.min() : rows.max() + 1]
        sums = touched + _as_matrix(counts, rows - rows.min(), places, touched.shape)
        if sums.min() < 0 or sums.max() > np.iinfo(touched.dtype).max:
            return False
        touched[:], self.additions = sums, self.additions + 1
        return True

    def column_at(self, position: int) -> BinnedColumn:
        return self.bins.columns[self.watched[position][0]]

    @property
    def coarse(self) -> Places:
        """Bins that are wide enough for a day's rows to show a shape."""
        return self._merging[0]

    def coarsen(self, counts: NDArray[Any]) -> Floats:
        return np.add.reduceat(counts, self._merging[1], axis=-1, dtype=np.float64)

    def rows(self) -> Floats:
        """The predictions in each step."""
        total: Floats = self.counts[:, : (self.fine.column == 0).sum()].sum(axis=1, dtype=np.float64)
        return total

    @cached_property
    def _merging(self) -> tuple[Places, Ints]:
        fine, scales = self.fine, (self.column_at(at).scales.get(self.model) for at in range(len(self.watched)))
        widths = np.array([scale[2] // COARSE if scale else 1 for scale in scales])
        merged = np.where(fine.is_value, fine.bin // widths[fine.column], fine.bin)
        codes, starts = np.unique(fine.column * _COLUMN + merged, return_index=True)
        return Places(codes, fine.is_number, widths), starts


def _codes(watched: list[tuple[int, str]], counts: Counts) -> tuple[Counts, Ints]:
    """The counts of the watched columns, and the codes of their places."""
    numbers = [number for number, _ in watched]
    positions = np.full(max(numbers) + 2, -1)  # the last stands for all other columns
    positions[numbers] = np.arange(len(numbers))
    position = positions[counts["column"].clip(-1, len(positions) - 1)]
    if (position < 0).any():
        counts, position = counts[position >= 0], position[position >= 0]
    return counts, position * _COLUMN + counts["bin"]


def _as_matrix(counts: Counts, rows: Ints, places: Ints, shape: tuple[int, ...]) -> Floats:
    return np.rint(np.bincount(rows * shape[1] + places, counts["amount"], shape[0] * shape[1])).reshape(shape)
