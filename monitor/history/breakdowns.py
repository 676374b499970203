"""A model's sums by breakdown value, over any range of buckets."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from monitor.config import SourceSettings
from monitor.metrics.cells import group_rows
from monitor.metrics.sums import Floats, Ints, Label, Layout, Series
from monitor.source.schema.names import OTHER, label_number
from monitor.store import bucket_sums
from monitor.store.packing import pack, unpack
from monitor.store.source_store import SourceStore

_BLOCK, _MOST_BLOCKS = 24, 400  # buckets in a block; a range of more blocks is loaded whole
_MOST_TERMS = 16  # of one range, before they are merged
Span = tuple[int, int]  # the buckets [start, stop)


class Parts(NamedTuple):
    """A row for each label of any breakdown, ascending by the label's number."""

    numbers: Floats
    sums: Floats
    newest: Ints  # the last bucket that holds the label


def merge_parts(layout: Layout, pieces: Sequence[Parts]) -> Parts:
    if not (pieces := [piece for piece in pieces if len(piece.numbers)]):
        return Parts(np.empty(0), np.empty((0, len(layout.names))), np.empty(0, dtype=np.int64))
    numbers, sums, newest = (np.concatenate(column) for column in zip(*pieces, strict=True))
    order, starts = group_rows(numbers)
    newest = np.maximum.reduceat(newest[order], starts)
    return Parts(numbers[order[starts]], layout.merge_runs(sums[order], starts), newest)


class BreakdownCache:
    """Holds one model's breakdowns as sums over ranges of buckets, since single buckets would fill the memory.

    A range is a list of terms that add up to it. Those loaded from the store are kept packed, in half the room.
    """

    def __init__(self, stored: SourceStore, model: str) -> None:
        self._stored, self._model, self._layout = stored, model, stored.layout
        self._terms: dict[Span, list[Parts | bytes]] = {}

    def over(self, start: int, stop: int) -> Parts:
        return self.over_each([(start, stop)])[0]

    def over_each(self, spans: Sequence[Span]) -> list[Parts]:
        # The last bucket is kept apart, since it is the one that changes from cycle to cycle.
        split = [[span] if _is_block(span) else _cut(span, [span[1] - 1]) for span in spans]
        missing = {piece: _blocks_of(piece) for pieces in split for piece in pieces if piece not in self._terms}
        self._load({block for blocks in missing.values() for block in blocks} - self._terms.keys())
        self._terms |= {piece: [self._sum(blocks)] for piece, blocks in missing.items() if len(blocks) > 1}
        return [self._sum(pieces) for pieces in split]

    def restate(self, bucket: int, parts: Floats | None) -> None:
        was_kept = (bucket, bucket + 1) in self._terms
        self._terms = {span: terms for span, terms in self._terms.items() if not span[0] <= bucket < span[1]}
        if was_kept and parts is not None:
            self._terms[bucket, bucket + 1] = [_of_bucket(bucket, parts)]

    def add(self, bucket: int, parts: Floats) -> None:
        """The bucket has only gained these, so the ranges that hold it need not be loaded again."""
        gain = _of_bucket(bucket, parts)
        for span, terms in self._terms.items():
            if span[0] <= bucket < span[1]:
                terms.append(gain)
                if len(terms) > _MOST_TERMS:
                    terms[:] = _packed([self._sum([span])]) if _is_block(span) else [self._sum([span])]

    def prune(self, oldest: int) -> None:
        """Keep only the whole blocks from `oldest` on: the windows have moved."""
        self._terms = {span: terms for span, terms in self._terms.items() if _is_block(span) and span[0] >= oldest}

    def _sum(self, spans: Sequence[Span]) -> Parts:
        terms = [term for span in spans for term in self._terms[span]]
        pieces = [term for term in terms if isinstance(term, Parts)]
        if blobs := [term for term in terms if isinstance(term, bytes)]:
            rows = unpack(blobs, 2 + len(self._layout.names))[0]
            pieces.append(Parts(rows[:, 0], rows[:, 2:], rows[:, 1].astype(np.int64)))
        return pieces[0] if len(terms) == 1 else merge_parts(self._layout, pieces)

    def _load(self, spans: set[Span]) -> None:
        """With one query for each run of spans that touch."""
        runs: list[list[Span]] = []
        reached = 0
        for span in sorted(spans):
            if not runs or span[0] > reached:
                runs.append([])
                reached = span[1]
            runs[-1].append(span)
            reached = max(reached, span[1])
        found: dict[Span, list[Parts]] = defaultdict(list)
        for run in runs:
            for buckets, rows in bucket_sums.parts(self._stored, self._model, run[0][0], max(s[1] for s in run)):
                for span, (low, high) in zip(run, buckets.searchsorted(run).tolist(), strict=True):
                    if low < high:
                        piece = Parts(rows[low:high, 0], rows[low:high, 1:], buckets[low:high])
                        found[span] = [merge_parts(self._layout, [*found[span], piece])]
        self._terms |= {span: [] for span in spans}
        for span, blob in zip(found, _packed([merged for (merged,) in found.values()]), strict=True):
            self._terms[span].append(blob)


def _of_bucket(bucket: int, rows: Floats) -> Parts:
    rows = rows.copy()  # a view would keep its whole chunk alive
    return Parts(rows[:, 0], rows[:, 1:], np.full(len(rows), bucket))


def _packed(pieces: Sequence[Parts]) -> list[bytes]:
    return pack([np.column_stack((piece.numbers, piece.newest, piece.sums)) for piece in pieces])


def _is_block(span: Span) -> bool:
    return span[0] % _BLOCK == 0 and span[1] - span[0] == _BLOCK


def _blocks_of(span: Span) -> list[Span]:
    cuts = range((span[0] // _BLOCK + 1) * _BLOCK, span[1], _BLOCK)
    return _cut(span, cuts if len(cuts) <= _MOST_BLOCKS else ())


def _cut(span: Span, cuts: Sequence[int]) -> list[Span]:
    """Its pieces, less those that are empty."""
    return [(start, stop) for start, stop in pairwise([span[0], *cuts, span[1]]) if span[0] <= start < stop]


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
    order, starts = group_rows(rows[:, 0])
    groups = zip(rows[order[starts], 0].tolist(), np.split(order, starts[1:]), strict=False)
    found = {wanted[int(number)]: Series(stored.layout, at[own], rows[own, 1:]) for number, own in groups}
    return {value: found[value] for value in sorted(found, key=natural_order)}


def within_max_values(settings: SourceSettings, by_window: Sequence[Parts], labels: Mapping[int, Label]) -> list[Parts]:
    """With each breakdown's values past `max_values` merged into `(other)`. All windows keep the same values."""
    layout, longest, merged = settings.catalog.layout, by_window[-1], dict[float, float]()
    counts = Counter(labels[number].breakdown for number in longest.numbers.astype(np.int64).tolist())
    for breakdown in (name for name, count in counts.items() if count > settings.max_values):
        rows = values_of(longest, labels, breakdown)
        ranked = sorted(rows.keys() - {OTHER}, key=natural_order)  # the store has `(other)` too, past its own limit
        if breakdown == "version" and settings.predictions.version:
            ranked = sorted(ranked, key=lambda value: longest.newest[rows[value]])[::-1]
        elif breakdown != "horizon" or not settings.predictions.issued:
            ranked.sort(key=lambda value: -longest.sums[rows[value], layout.index["predictions"]])
        other = float(label_number(Label(breakdown, OTHER)))
        merged |= {longest.numbers[rows[value]]: other for value in ranked[settings.max_values :]}
    if not merged:
        return list(by_window)
    renamed = (
        parts._replace(numbers=np.array([merged.get(n, n) for n in parts.numbers.tolist()])) for parts in by_window
    )
    return [merge_parts(layout, [parts]) for parts in renamed]


def natural_order(value: str) -> list[tuple[int, float, str]]:
    """Sorts `-1d` before `7d` before `14d`, and `v9` before `v10`."""
    pieces = re.findall(r"(^-\d{1,15}|\d{1,15})|(\D+)", value)
    return [(0, int(number), number) if number else (1, 0, text) for number, text in pieces]
