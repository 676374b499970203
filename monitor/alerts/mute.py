"""Muted spans of time: in the clock's time, or as buckets that an alert skips."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from monitor.base.grid import Grid
from monitor.config import SourceSettings
from monitor.metrics.sums import Bools, Ints, Series

MUTED = "Closed: it is muted."


def is_muted_at(settings: SourceSettings, alert: str, model: str, now: float) -> bool:
    return any(start <= now < stop for start, stop in settings.muted(alert, model))


@dataclass(frozen=True)
class MutedBuckets:
    """Ranges of buckets [start, stop), ascending and apart. False if there are none."""

    spans: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, grid: Grid, instants: Iterable[tuple[float, float]]) -> Self:
        """Every bucket that these spans of time touch."""
        spans: list[tuple[int, int]] = []
        for start, stop in sorted((grid.bucket(start), grid.bucket(stop - 1e-3) + 1) for start, stop in instants):
            if spans and start <= spans[-1][1]:
                spans[-1] = spans[-1][0], max(stop, spans[-1][1])
            else:
                spans.append((start, stop))
        return cls(tuple(spans))

    def __bool__(self) -> bool:
        return bool(self.spans)

    def covers(self, buckets: Ints) -> Bools:
        inside: Bools = np.searchsorted(np.ravel(self.spans), buckets, side="right") % 2 == 1
        return inside

    def without(self, series: Series) -> Series:
        if not self.spans:
            return series
        kept = ~self.covers(series.buckets)
        return Series(series.layout, series.buckets[kept], series.values[kept])

    def count(self, starts: Ints, stops: Ints) -> Ints:
        """How many buckets of each range are not muted."""
        count = stops - starts
        for start, stop in self.spans:
            count = count - (stops.clip(start, stop) - starts.clip(start, stop))
        return count

    def back(self, stops: Ints, length: int) -> Ints:
        """Where ranges must start in order to hold `length` buckets that are not muted."""
        starts = stops - length
        for start, stop in reversed(self.spans):
            starts = starts - np.where(starts < stop, stops.clip(start, stop) - start, 0)
        return starts

    def gaps(self, start: int, stop: int) -> list[tuple[int, int]]:
        """The parts of a range that are not muted."""
        edges = np.clip([start, *np.ravel(self.spans), stop], start, stop).astype(np.int64).tolist()
        return [(low, high) for low, high in zip(edges[::2], edges[1::2], strict=True) if low < high]
