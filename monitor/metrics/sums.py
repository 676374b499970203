"""Sums in memory: arrays whose last axis follows a `Layout`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

# Adding the same terms in another order moves a sum by less than this share.
ROUNDING = 1e-11


@dataclass(frozen=True)
class Layout:
    names: tuple[str, ...]
    largest: frozenset[str] = frozenset()
    looks_back: frozenset[str] = frozenset()
    signed_by: Mapping[str, str] = field(default_factory=dict)
    row_counts: tuple[str, ...] = ()  # beside `predictions`, the tallies that fall only when the source loses rows

    @cached_property
    def index(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    @cached_property
    def is_largest(self) -> Bools:
        return np.array([name in self.largest for name in self.names])

    @cached_property
    def _largest(self) -> list[int]:
        return [self.index[name] for name in self.largest]

    @cached_property
    def _scale(self) -> list[int]:
        return [self.index[self.signed_by.get(name, name)] for name in self.names]

    def merge(self, first: Floats, second: Floats) -> Floats:
        merged: Floats = first + second
        for column in self._largest:
            merged[..., column] = np.maximum(first[..., column], second[..., column])
        return merged

    def merge_runs(self, rows: Floats, starts: Ints) -> Floats:
        """One row for each run of rows, from one start to the next; no run may be empty."""
        merged: Floats = np.add.reduceat(rows, starts)
        for column in self._largest:
            merged[:, column] = np.maximum.reduceat(rows[:, column], starts)
        return merged

    def merge_all(self, rows: Floats) -> Floats:
        merged: Floats = np.einsum("ij->j", rows)
        for column in self._largest:
            merged[column] = rows[:, column].max(initial=0)
        return merged

    def agree(self, first: Floats, second: Floats) -> Bools:
        """Per row, whether the two differ by no more than rounding."""
        return np.asarray((np.abs(first - second) <= ROUNDING * np.abs(first[..., self._scale])).all(axis=-1))


@dataclass(frozen=True)
class Sums:
    layout: Layout
    values: Floats

    def __getitem__(self, name: str) -> Floats:
        return self.values[..., self.layout.index[name]]

    def mean(self, term: str) -> Floats:
        """A term's weighted mean over the pairs that have it."""
        tally = f"{term}_weight"
        return self[term] / self[tally if tally in self.layout.index else "weight"]

    @property
    def effective_pairs(self) -> Floats:
        """How many pairs of equal weight would be as informative."""
        if "weight_squared" not in self.layout.index:
            return self["n"]
        return np.fmin(self["weight"] / self["weight_squared"] * self["weight"], self["n"])


class Cell(NamedTuple):
    """One model's sums in one bucket. Each row of `parts` is a label's number and then its sums, by number."""

    total: Floats
    parts: Floats | None = None


class Label(NamedTuple):
    """One value of one breakdown."""

    breakdown: str
    value: str


CellKey = tuple[str, int]  # model and bucket


@dataclass(frozen=True)
class Chunk:
    """All that a source holds in the buckets [start, stop), for `models` or else for every model."""

    start: int
    stop: int
    models: frozenset[str] | None
    cells: dict[CellKey, Cell]
    labels: dict[int, Label]

    @property
    def rows(self) -> int:
        """That the source sent."""
        return sum(1 if cell.parts is None else len(cell.parts) for cell in self.cells.values())


@dataclass(frozen=True)
class Series:
    """Sums by bucket, ascending. Buckets with no row are absent."""

    layout: Layout
    buckets: Ints
    values: Floats

    def __getitem__(self, name: str) -> Floats:
        return self.values[:, self.layout.index[name]]

    def between(self, start: int, stop: int) -> "Series":
        low, high = self.buckets.searchsorted((start, stop)).tolist()
        return Series(self.layout, self.buckets[low:high], self.values[low:high])

    def over(self, starts: Ints, stops: Ints) -> Floats:
        """The sums of each range of buckets [start, stop).

        Nothing is ever subtracted: a running sum would keep a huge value's rounding error for good.
        """
        lows, highs = self.buckets.searchsorted(starts), self.buckets.searchsorted(stops)
        if 0 < len(lows) <= 16:
            spans = zip(lows.tolist(), highs.tolist(), strict=True)
            return np.array([self.layout.merge_all(self.values[low:high]) for low, high in spans])
        if len(lows) > (step := (highs - lows).max(initial=2000)):  # in pieces that fit the processor's cache
            pieces = ((starts[at : at + step], stops[at : at + step]) for at in range(0, len(lows), step))
            return np.concatenate([self.between(low.min(), high.max()).over(low, high) for low, high in pieces])
        sums = np.zeros((len(lows), len(self.layout.names)))
        lengths, runs, width = highs - lows, self.values, 1
        while width <= lengths.max(initial=0):  # runs[i] holds `width` rows from row i on
            take = np.flatnonzero(lengths & width)
            sums[take] = self.layout.merge(sums[take], runs[lows[take]])
            lows[take] += width
            runs, width = self.layout.merge(runs[:-width], runs[width:]), width * 2
        return sums
