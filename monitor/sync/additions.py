"""Adding a first actual's terms to its cell, in place of reading the cell again.

An actual is a first one if its key is among the cell's waiting predictions. These are listed from the source when
first needed, and trusted only if their counts equal the stored ones. Anything else is left to the re-read.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from monitor.metrics.sums import Cell, CellKey, Chunk, Ints, Label
from monitor.source.changes.first_actuals import FirstActuals, NewPairs, can_add
from monitor.source.changes.tracker import BucketRange, Changes, NewActuals, ranges_of
from monitor.source.db.connection import TimedOut
from monitor.source.reader import Source
from monitor.source.schema.names import OTHER, label_number
from monitor.store import bucket_sums
from monitor.store.cells import StoredCell
from monitor.store.source_store import SourceStore

MOST_KEYS = 4_000_000  # 32 MB; past this, the oldest buckets' are let go
_NEARBY, _FEW = 48, 4  # where actuals come for more than a few unlisted buckets, they will come for those nearby too
_LONGEST = 200  # buckets in one listing
_TRIES = 3  # a cell whose counts never agree, such as one with two versions' predictions for a key, is given up


class Addition(NamedTuple):
    terms: dict[CellKey, Cell]
    labels: dict[int, Label]
    rest: list[BucketRange]  # to be read again


class Additions:
    """Holds, in memory only, the hashed keys of the predictions that the stored sums count as having no actual."""

    def __init__(self, source: Source, stored: SourceStore) -> None:
        self._source, self._stored, self._settings = source, stored, source.settings
        self._queries: FirstActuals | None = None
        self._waiting: dict[int, dict[str, Ints]] = {}  # by bucket and model, each sorted
        self._failures: Counter[CellKey] = Counter()
        self._first = self._settings.grid.first  # older buckets' keys have been let go

    def split(self, changes: Changes, oldest: int) -> Addition:
        """The caller must store the addition, since its keys no longer count as waiting."""
        touched, new = changes.touched, changes.new_actuals
        # Without a model column, the tracker names no model.
        cells = {(self._settings.name if m is None else m, b): (b, m) for b, m in touched["a"] - touched["p"]}
        wanted = {key for key in cells if key[1] >= max(oldest, self._first) and self._failures[key] < _TRIES}
        if not (new and wanted and (queries := self._open())):
            return Addition({}, {}, changes.ranges)
        if not any(self._keys(key) is not None for key in wanted) and not self._awaiting(dict.fromkeys(wanted, 0)):
            return Addition({}, {}, changes.ranges)  # revisions
        found = {key: own for key, own in queries.new_pairs(new, {b for _, b in wanted}).items() if key in wanted}
        unknown = self._awaiting({key: len(own.keys) for key, own in found.items() if self._keys(key) is None})
        self._list(queries, new, unknown)
        self._failures.update(key for key in unknown if self._keys(key) is None)
        firsts = {key: own for key, own in found.items() if self._take(key, own)}
        terms, labels = queries.terms([row for own in firsts.values() for row in own.rows])
        return Addition(terms, labels, ranges_of(touched["p"] | {cells[key] for key in cells.keys() - firsts.keys()}))

    def forget(self, chunks: Iterable[Chunk]) -> None:
        """These cells have been read again, maybe with actuals that we have not seen."""
        for chunk in chunks:
            span = range(chunk.start, chunk.stop)
            for bucket in span if len(span) < len(self._waiting) else [b for b in self._waiting if b in span]:
                if models := self._waiting.get(bucket):
                    for model in chunk.models or list(models):
                        models.pop(model, None)

    def _open(self) -> FirstActuals | None:
        """None where a pair's terms do not tell what its cell gains, as once names are merged into `(other)`."""
        source, others = self._source, (label_number(Label(name, OTHER)) for name in self._settings.breakdowns)
        if (
            not can_add(source.tracker.scope)
            or source.may_merge_models
            or not self._stored.labels.keys().isdisjoint(others)
        ):
            return None
        if not self._queries or self._queries.tracker is not source.tracker:
            self._queries, self._waiting = FirstActuals(source.tracker), {}
        return self._queries

    def _keys(self, key: CellKey) -> Ints | None:
        return self._waiting.get(key[1], {}).get(key[0])

    def _take(self, key: CellKey, new: NewPairs) -> bool:
        """If all of a cell's new pairs were waiting, they wait no longer."""
        if (waiting := self._keys(key)) is None or not len(waiting):
            return False
        places = waiting.searchsorted(new.keys)
        if waiting.take(places, mode="clip").tolist() != new.keys:
            return False
        self._waiting[key[1]][key[0]] = np.delete(waiting, places)
        self._failures.pop(key, None)
        return True

    def _awaiting(self, new_pairs: Mapping[CellKey, int]) -> list[CellKey]:
        """The cells in which some prediction would still wait after so many new pairs. Only these are worth listing."""
        counts = self._counts(bucket_sums.cells_at(self._stored, new_pairs))
        return [key for key, (_, unjoined) in counts.items() if unjoined > new_pairs[key]]

    def _counts(self, cells: Mapping[CellKey, StoredCell]) -> dict[CellKey, tuple[float, float]]:
        """Predictions with and without an actual. Not where rows have left the source, as those may be returning."""
        predictions, joined = (self._stored.layout.index[name] for name in ("predictions", "joined"))
        whole = {key: cell.total for key, cell in cells.items() if not cell.departed}
        return {key: (total[joined], total[predictions] - total[joined]) for key, total in whole.items()}

    def _list(self, queries: FirstActuals, new: NewActuals, cells: Sequence[CellKey]) -> None:
        """Ask the source for these cells' waiting keys, and keep those whose counts equal the stored ones."""
        nearby: set[int] = set()
        if len(unlisted := {bucket for _, bucket in cells} - self._waiting.keys()) > _FEW:
            nearby = {near for bucket in unlisted for near in range(bucket - _NEARBY, bucket + _NEARBY + 1)}
            nearby -= self._waiting.keys()
        ranges = ranges_of([*((b, None) for b in nearby), *((b, model) for model, b in cells if b not in nearby)])[::-1]
        while ranges:
            start, stop, models = ranges.pop()  # newest first
            if (start := max(start, self._first)) >= stop:
                continue
            models, found = models if self._source.can_select(models) else None, None
            with suppress(TimedOut):
                found = queries.waiting(new, BucketRange(start, stop, models)) if stop - start < _LONGEST else None
            if found is None and stop - start > 1:
                middle = (start + stop) // 2
                ranges += [BucketRange(start, middle, models), BucketRange(middle, stop, models)]
                continue
            self._waiting = {bucket: {} for bucket in range(start, stop)} | self._waiting
            counts = self._counts(bucket_sums.cells(self._stored, start, stop, models)) if found else {}
            for (model, bucket), cell in (found or {}).items():
                if counts.get((model, bucket)) == (cell.joined, cell.unjoined):
                    self._waiting[bucket][model] = np.array(sorted(cell.keys), dtype=np.int64)
            self._let_go()

    def _let_go(self) -> None:
        held = 0
        for bucket in sorted(self._waiting, reverse=True):
            held += sum(len(keys) + 20 for keys in self._waiting[bucket].values())  # an array takes room even if empty
            if held > MOST_KEYS:
                self._first = max(self._first, bucket + 1)
                del self._waiting[bucket]
