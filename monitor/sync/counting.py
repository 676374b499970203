"""Counting one stretch of buckets in the source."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from monitor.histograms.bins import PREDICTION, UNSCALED, Bins, detail_of, scale_of
from monitor.histograms.counts import NOTHING, Counts, joined, rows_by_bucket
from monitor.metrics.sums import CellKey
from monitor.source.db.connection import Rows, TimedOut
from monitor.source.queries.binning import Binning, ErrorBinning
from monitor.source.queries.predictions import PredictionRows
from monitor.source.reader import Source
from monitor.sync.scales import fit_scales
from monitor.sync.uncounted import Part

_MOST_MODELS = 1000  # in one statement
ByModel = dict[str, Counts]


class CountedRange(NamedTuple):
    """The buckets [start, stop) of some models."""

    start: int
    stop: int
    models: set[str]
    cells: Mapping[CellKey, float]  # the rows that each cell's sums rest on


class Counting:
    """Holds the statements for some cells. Only `read` may run in another thread, as the rest changes the bins."""

    def __init__(
        self, source: Source, bins: Bins, part: Part, cells: Mapping[CellKey, float], *, merged: bool = False
    ) -> None:
        self._source, self._bins, self._part, self._cells, self._merged = source, bins, part, cells, merged
        models, self._buckets = sorted({model for model, _ in cells}), sorted({bucket for _, bucket in cells})
        self._binnings: list[Binning | ErrorBinning] = []
        if not cells:
            return
        span = self._buckets[0], self._buckets[-1] + 1
        if part == "errors":
            self._binnings.append(ErrorBinning(source, *span, set(models)))
            return
        if new := {cell: rows for cell, rows in cells.items() if cell[0] not in bins.columns[PREDICTION].scales}:
            fit_scales(source, bins, new)
        columns = [bins.columns[number] for number, _ in bins.watched(source.settings)]
        for some in (models[at : at + _MOST_MODELS] for at in range(0, len(models), _MOST_MODELS)):
            self._binnings.append(Binning(PredictionRows(source, columns, *span, some, merged=merged), bins, some))

    def read(self) -> list[Rows]:
        return [binning.read() for binning in self._binnings]

    def counts(self, read: Callable[[], list[Rows]]) -> ByModel:
        """From what `read` gives. It counts again if that took too long, lacked a scale, or met repeated rows."""
        try:
            answers = zip(self._binnings, read(), strict=True)
        except TimedOut:
            if len(self._buckets) < 2:
                raise
            middle = self._buckets[len(self._buckets) // 2]
            old = self._again({cell: rows for cell, rows in self._cells.items() if cell[1] < middle}, self._merged)
            new = self._again({cell: rows for cell, rows in self._cells.items() if cell[1] >= middle}, self._merged)
            return {model: joined([old.get(model, NOTHING), new.get(model, NOTHING)]) for model in old | new}
        counts = {model: own for binning, rows in answers for model, own in binning.decode(rows).items()}
        must_merge = self._part == "inputs" and not self._merged and self._has_repeats(counts)
        if self._fit_lacking_scales(counts) or must_merge:
            return self._again(self._cells, self._merged or must_merge)
        return counts

    def _again(self, cells: Mapping[CellKey, float], merged: bool) -> ByModel:
        counting = Counting(self._source, self._bins, self._part, cells, merged=merged)
        return counting.counts(counting.read)

    def _has_repeats(self, counts: ByModel) -> bool:
        """A bucket may also have grown since its sums were read; merging is then only slower."""
        return not self._source.mapping.pairs_are_unique and any(
            rows > self._cells.get((model, bucket), 0)
            for model, own in counts.items()
            for bucket, rows in rows_by_bucket(own).items()
        )

    def _fit_lacking_scales(self, counts: ByModel) -> bool:
        """Returns whether some column has shown its first numbers."""
        unscaled = [(model, entry) for model, own in counts.items() for entry in own[own["bin"] == UNSCALED]]
        if unscaled:
            fit_scales(
                self._source, self._bins, {(model, int(own["bucket"])): own["amount"] for model, own in unscaled}
            )
        for model, column in {(model, int(own["column"])) for model, own in unscaled}:  # too rare for the sample
            self._bins.columns[column].scales.setdefault(model, scale_of(np.zeros(1), detail_of(column, 0)))
        return bool(unscaled)
