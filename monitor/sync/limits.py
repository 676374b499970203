"""Merging models and breakdown values into `(other)` once there are too many, so that the totals go on."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from monitor.metrics.cells import add_cells, group_rows, merge_labelled
from monitor.metrics.sums import Cell, CellKey, Label
from monitor.source.reader import Source
from monitor.source.schema.names import MODEL, OTHER, label_number, limit_of
from monitor.store import bucket_sums
from monitor.store.source_store import SourceStore

log = logging.getLogger(__name__)
Cells = dict[CellKey, Cell]
Labels = dict[int, Label]


class NameLimits:
    """Holds the first and last bucket of each stored name, once some column has had more names than its limit.

    A stored name stays. A new one is let in while fewer than the limit are in use within the longest window of its
    bucket, those with the most predictions first.
    """

    def __init__(self, source: Source, stored: SourceStore) -> None:
        self._source, self._stored, self._settings = source, stored, source.settings
        self._spans: dict[str, dict[str, tuple[int, int]]] = {}  # by breakdown, or MODEL, and name
        self._warned: set[str] = set()
        self._note_crowd()

    def fit(self, cells: Cells, labels: Labels) -> tuple[Cells, Labels]:
        stored = self._stored
        self._note_crowd()
        models = {model for model, _ in cells} - stored.model_ids.keys()
        if len(models) + len(stored.model_ids) > limit_of(self._settings, MODEL).most:
            cells = self._merge_models(cells, self._left_out(MODEL, cells, labels))
        crowded = set(self._spans) - {MODEL}
        if not labels.keys() <= stored.labels.keys():
            counts = Counter(label.breakdown for label in (stored.labels | labels).values())
            crowded |= {
                name for name in self._settings.breakdowns if counts[name] > limit_of(self._settings, name).most
            }
        for breakdown in crowded:
            if values := self._left_out(breakdown, cells, labels):
                other = Label(breakdown, OTHER)
                gone = {label_number(Label(breakdown, value)) for value in values}
                labels = {n: label for n, label in labels.items() if n not in gone} | {label_number(other): other}
                cells = {key: self._merge_values(cell, gone, label_number(other)) for key, cell in cells.items()}
        return cells, labels

    def _note_crowd(self) -> None:
        """Only a read of all models gives the sums of `(other)`, so ask for such reads well before the limit."""
        self._source.may_merge_models = len(self._stored.model_ids) > limit_of(self._settings, MODEL).most // 2

    def _left_out(self, breakdown: str, cells: Cells, labels: Labels) -> set[str]:
        """The names in these cells for which there is no room."""
        if breakdown not in self._spans:
            self._spans[breakdown] = self._stored_spans(breakdown)
        spans, limit, reach = self._spans[breakdown], limit_of(self._settings, breakdown), self._settings.longest
        oldest, left_out = self._stored.progress.kept_from or self._settings.grid.first, set[str]()
        for bucket, sizes in sorted(self._sizes(breakdown, cells, labels).items()):
            if new := [name for name, _ in sizes.most_common() if name not in spans and name != OTHER]:
                since = max(bucket - reach, oldest)
                room = limit.most - sum(last >= since and first <= bucket + reach for first, last in spans.values())
                spans |= dict.fromkeys([name for name in new if name not in left_out][: max(room, 0)], (bucket, bucket))
                left_out.update(name for name in new if name not in spans)
            for name in sizes.keys() & spans.keys():
                spans[name] = min(spans[name][0], bucket), max(spans[name][1], bucket)
        if left_out and breakdown not in self._warned:
            self._warned.add(breakdown)
            log.warning("source %s: %s. The new ones are merged into %s", self._settings.name, limit.excess, OTHER)
        return left_out

    def _sizes(self, breakdown: str, cells: Cells, labels: Mapping[int, Label]) -> dict[int, Counter[str]]:
        """The predictions by bucket and name."""
        sizes, column = defaultdict[int, Counter[str]](Counter), self._stored.layout.index["predictions"]
        for (model, bucket), cell in cells.items():
            if breakdown == MODEL:
                sizes[bucket][model] += int(cell.total[column])
            elif cell.parts is not None:
                for number, count in cell.parts[:, [0, column + 1]].astype(np.int64).tolist():
                    if labels[number].breakdown == breakdown:
                        sizes[bucket][labels[number].value] += count
        return sizes

    def _stored_spans(self, breakdown: str) -> dict[str, tuple[int, int]]:
        stored, grid, spans = self._stored, self._settings.grid, dict[str, tuple[int, int]]()
        for model in stored.model_ids:
            if breakdown == MODEL:
                buckets = bucket_sums.series(stored, model, grid.first, grid.last).buckets.tolist() or [grid.first - 1]
                spans[model] = buckets[0], buckets[-1]
                continue
            for at, rows in bucket_sums.parts(stored, model, grid.first, grid.last):
                order, starts = group_rows(rows[:, 0])
                for first, last in zip(order[starts], order[np.append(starts[1:], len(order)) - 1], strict=True):
                    if (label := stored.labels[int(rows[first, 0])]).breakdown == breakdown:
                        known = spans.get(label.value, (at[first], at[last]))
                        spans[label.value] = min(known[0], at[first]), max(known[1], at[last])
        return {name: span for name, span in spans.items() if name != OTHER}

    def _merge_models(self, cells: Cells, gone: set[str]) -> Cells:
        merged: Cells = {}
        for (model, bucket), cell in cells.items():
            key = OTHER if model in gone else model, bucket
            merged[key] = add_cells(self._stored.layout, merged[key], cell) if key in merged else cell
        return merged

    def _merge_values(self, cell: Cell, gone: set[int], other: int) -> Cell:
        assert cell.parts is not None
        parts = cell.parts.copy()
        parts[[int(number) in gone for number in parts[:, 0]], 0] = other
        return Cell(cell.total, merge_labelled(self._stored.layout, parts))
