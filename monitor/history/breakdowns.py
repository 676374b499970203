"""A model's sums by breakdown value, over any range of buckets."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from monitor.config import SourceSettings
from monitor.metrics.sums import Floats, Ints, Label, Layout, Series
from monitor.source.schema.names import OTHER
from monitor.store import bucket_sums
from monitor.store.source_store import SourceStore

_BLOCK, _MOST_BLOCKS = 24, 400


class Parts(NamedTuple):
    """A row for each label of any breakdown, ascending by the label's number."""

    numbers: Floats
    sums: Floats
    newest: Ints  # the last bucket that holds the label


def merge_parts(layout: Layout, pieces: Sequence[Parts]) -> Parts:
    if not (pieces := [piece for piece in pieces if len(piece.numbers)]):
        return Parts(np.empty(0), np.empty((0, len(layout.names))), np.empty(0, dtype=np.int64))
    numbers, sums, newest = (np.concatenate(column) for column in zip(*pieces, strict=True))
    order = numbers.argsort(kind="stable")
    numbers = numbers[order]
    starts = np.flatnonzero(np.concatenate(([True], numbers[1:] != numbers[:-1])))
    return Parts(numbers[starts], layout.merge_runs(sums[order], starts), np.maximum.reduceat(newest[order], starts))


class BreakdownCache:
    """One model's breakdowns, kept as sums of blocks of buckets: the buckets themselves would fill the memory."""

    def __init__(self, stored: SourceStore, model: str) -> None:
        self._stored, self._model, self._layout = stored, model, stored.layout
        self._pieces: dict[tuple[int, int], Parts] = {}

    def over(self, start: int, stop: int) -> Parts:
        if start % _BLOCK == 0 and stop - start == _BLOCK:
            return self._piece(start, stop)
        # The last bucket apart, since it is the one that changes from cycle to cycle.
        return merge_parts(self._layout, [self._piece(start, stop - 1), self._piece(stop - 1, stop)])

    def restate(self, bucket: int, parts: Floats | None) -> None:
        was_kept = (bucket, bucket + 1) in self._pieces
        self._pieces = {span: piece for span, piece in self._pieces.items() if not span[0] <= bucket < span[1]}
        if was_kept and parts is not None:
            parts = parts.copy()  # a view would keep its whole chunk alive
            self._pieces[bucket, bucket + 1] = Parts(parts[:, 0], parts[:, 1:], np.full(len(parts), bucket))

    def add(self, bucket: int, terms: Floats) -> None:
        """The bucket has only gained these, so the blocks that hold it need not be loaded again."""
        gain = Parts(terms[:, 0], terms[:, 1:], np.full(len(terms), bucket))
        for span, piece in self._pieces.items():
            if span[0] <= bucket < span[1]:
                self._pieces[span] = merge_parts(self._layout, [piece, gain])

    def prune(self, oldest: int) -> None:
        """Keep only the whole blocks from `oldest` on: the windows have moved."""
        whole = {span for span in self._pieces if span[0] % _BLOCK == 0 and span[1] - span[0] == _BLOCK}
        self._pieces = {span: self._pieces[span] for span in whole if span[0] >= oldest}

    def _piece(self, start: int, stop: int) -> Parts:
        if (start, stop) not in self._pieces:
            cuts = range((start // _BLOCK + 1) * _BLOCK, stop, _BLOCK)
            if 0 < len(cuts) <= _MOST_BLOCKS:
                pieces = [self._piece(*span) for span in zip([start, *cuts], [*cuts, stop], strict=True)]
            else:
                pieces = [
                    merge_parts(self._layout, [Parts(rows[:, 0], rows[:, 1:], buckets)])
                    for buckets, rows in bucket_sums.parts(self._stored, self._model, start, stop)
                ]
            self._pieces[start, stop] = pieces[0] if len(pieces) == 1 else merge_parts(self._layout, pieces)
        return self._pieces[start, stop]


def values_of(parts: Parts, labels: Mapping[int, Label], breakdown: str) -> dict[str, int]:
    """Each value of one breakdown, with its row in `parts`."""
    listed = enumerate(labels[number] for number in parts.numbers.astype(np.int64).tolist())
    return {label.value: row for row, label in listed if label.breakdown == breakdown}


def series_by_value(stored: SourceStore, model: str, breakdown: str, start: int, stop: int) -> dict[str, Series]:
    """Every bucket of every value, in natural order."""
    wanted = {number: label.value for number, label in stored.labels.items() if label.breakdown == breakdown}
    batches = []
    for at, rows in bucket_sums.parts(stored, model, start, stop):
        chosen = np.isin(rows[:, 0], list(wanted))
        batches.append((at[chosen], rows[chosen]))
    if not batches:
        return {}
    at, rows = (np.concatenate(column) for column in zip(*batches, strict=True))
    order = rows[:, 0].argsort(kind="stable")
    numbers, starts = np.unique(rows[order, 0], return_index=True)
    groups = zip(numbers.tolist(), np.split(order, starts[1:]), strict=False)
    found = {wanted[int(number)]: Series(stored.layout, at[own], rows[own, 1:]) for number, own in groups}
    return {value: found[value] for value in sorted(found, key=natural_order)}


def gauge_values(
    settings: SourceSettings, by_window: Sequence[Parts], labels: Mapping[int, Label], breakdown: str
) -> list[tuple[list[str], Floats]]:
    """For each window, at most `max_values` values and `(other)`, with their sums. All windows keep the same values."""
    layout, longest = settings.catalog.layout, by_window[-1]
    everything = values_of(longest, labels, breakdown)
    kept = everything.keys() - {OTHER}  # which the store has too, once a breakdown is past its limit
    if len(kept) > settings.max_values:
        ranked = sorted(kept, key=natural_order)
        if breakdown == "version" and settings.predictions.version:
            ranked.sort(key=lambda value: longest.newest[everything[value]])
            ranked.reverse()
        elif breakdown != "horizon" or not settings.predictions.issued:
            size = longest.sums[:, layout.index["predictions"]].tolist()
            ranked.sort(key=lambda value: -size[everything[value]])
        kept = set(ranked[: settings.max_values])
    result = []
    for parts in by_window:
        rows = values_of(parts, labels, breakdown)
        names = [value for value in rows if value in kept]
        sums = parts.sums[[rows[value] for value in names]]
        if others := [row for value, row in rows.items() if value not in kept]:
            names, sums = [*names, OTHER], np.vstack((sums, layout.merge_all(parts.sums[others])))
        result.append((names, sums))
    return result


def natural_order(value: str) -> list[tuple[int, float, str]]:
    """Sorts `-1d` before `7d` before `14d`, and `v9` before `v10`."""
    pieces = re.findall(r"(^-\d{1,15}|\d{1,15})|(\D+)", value)
    return [(0, int(number), number) if number else (1, 0, text) for number, text in pieces]
