"""Adding the terms of new rows to their cells, in place of reading the cells again.

A newly stamped row may also be a revision, so it is added only with a proof. Predictions are new if their bucket's
older rows are all still there. An actual is a first one if its prediction was waiting. All else is read again.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from monitor.base.times import DAY
from monitor.metrics.sums import Cell, CellKey, Chunk, Label
from monitor.source.changes.new_pairs import NewPairs, NewPairsQuery, can_add
from monitor.source.changes.stamps import Tally
from monitor.source.changes.tracker import BucketRange, Changes, Touched, ranges_of
from monitor.source.reader import Source
from monitor.source.schema.names import OTHER, label_number
from monitor.store import bucket_sums
from monitor.store.source_store import SourceStore
from monitor.sync.waiting import WaitingKeys

_MOST_OPEN = 3  # predictions for more buckets at once are a backfill


class OpenBucket(NamedTuple):
    """A bucket's predictions, all of which the stored sums count."""

    predictions: int  # repeats count once
    tally: Tally


@dataclass
class NewRows:
    """What a cycle's first transaction has found."""

    changes: Changes
    proven: dict[int, OpenBucket] = field(default_factory=dict)  # with their new predictions
    predictions: dict[CellKey, NewPairs] = field(default_factory=dict)  # in those buckets
    actuals: dict[CellKey, NewPairs] | None = None  # of older predictions; None if not asked for, or too many
    chunks: list[Chunk] = field(default_factory=list)  # the other open buckets, whole
    tallies: dict[int, Tally | None] = field(default_factory=dict)  # of those


class Addition(NamedTuple):
    terms: dict[CellKey, Cell]
    labels: dict[int, Label]
    rest: list[BucketRange]  # to be read again


class Additions:
    """Holds, in memory only, what the proofs need: the open buckets, and the waiting predictions."""

    def __init__(self, source: Source, stored: SourceStore) -> None:
        self._source, self._stored, self._settings = source, stored, source.settings
        self._query: NewPairsQuery | None = None
        self._waiting: WaitingKeys | None = None
        self._open: dict[int, OpenBucket] = {}

    def read(self, oldest: int, now: float, changes: Changes) -> NewRows:
        """Call it in the transaction that found the changes. A bucket that is read in a later one holds rows that the
        next cycle takes for new, so a busy bucket would never be proven.
        """
        found = NewRows(changes)
        if not self._is_possible():
            return found
        assert self._query and self._waiting
        open_buckets = self._open_buckets(changes, max(oldest, self._settings.grid.bucket(now - DAY)))
        if provable := (open_buckets & self._open.keys()) - {bucket for bucket, _ in changes.altered}:
            self._prove_predictions(found, provable)
        unproven = open_buckets - found.proven.keys()
        answered = self._cells(changes.touched["a"] - self._must_reread(found))
        wanted = {cell for cell in answered if cell[1] >= oldest and cell[1] not in unproven}
        if "a" in changes.appended and self._may_be_first(wanted, found.proven):
            found.actuals = self._query.new_pairs(changes, "a", {bucket for _, bucket in wanted})
        found.chunks = [self._source.read(bucket, bucket + 1) for bucket in sorted(unproven)]
        found.tallies = {bucket: self._query.tallies(changes, bucket)[1] for bucket in unproven}
        return found

    def split(self, found: NewRows) -> Addition:
        """The caller must have stored the chunks, and must store the addition, since memory now counts on it."""
        changes = found.changes
        if not (found.proven or found.actuals or found.chunks):
            return Addition({}, {}, changes.ranges)
        assert self._query and self._waiting
        is_read = {chunk.start for chunk in found.chunks}
        rest = self._cells(self._must_reread(found))
        answered = {cell for cell in self._cells(changes.touched["a"]) - rest if cell[1] not in is_read}
        actuals = {cell: pairs for cell, pairs in (found.actuals or {}).items() if cell in answered}
        self._list_waiting(found, actuals)
        actuals = {cell: pairs for cell, pairs in actuals.items() if self._waiting.take(cell, pairs.keys)}
        if found.actuals is not None:  # new predictions have brought their actuals along
            answered -= found.predictions.keys() - found.actuals.keys()
        rest = {cell for cell in rest | (answered - actuals.keys()) if cell[1] not in is_read}
        predictions = {cell: pairs for cell, pairs in found.predictions.items() if cell not in rest}
        for cell, pairs in predictions.items():
            self._waiting.put(cell, pairs.keys)
        self._open |= found.proven | self._opened(found)
        self._forget_open({bucket for _, bucket in rest})
        rows = ([row for pairs in new.values() for row in pairs.rows] for new in (predictions, actuals))
        is_named = bool(self._settings.predictions.name_parts)
        ranges = ranges_of((bucket, model if is_named else None) for model, bucket in rest)
        return Addition(*(self._query.terms(*rows) if predictions or actuals else ({}, {})), ranges)

    def forget(self, chunks: Iterable[Chunk]) -> None:
        """These have been read again, maybe with rows that we have not seen."""
        for chunk in chunks:
            if self._waiting:
                self._waiting.forget(chunk)
            self._forget_open(range(chunk.start, chunk.stop))

    def _prove_predictions(self, found: NewRows, buckets: Collection[int]) -> None:
        """The tallies come last, so that they also show a row which has come meanwhile."""
        assert self._query
        if not (new := self._query.new_pairs(found.changes, "p", buckets)):
            return
        for bucket in buckets:
            before, own = self._open[bucket], {cell: pairs for cell, pairs in new.items() if cell[1] == bucket}
            size = before.predictions + sum(pairs.predictions for pairs in own.values())
            repeats_none = self._source.mapping.predictions_are_unique or self._source.count(bucket) == size
            older, whole = self._query.tallies(found.changes, bucket)
            if repeats_none and whole and older == before.tally:
                found.proven[bucket] = OpenBucket(size, whole)
                found.predictions |= own

    def _opened(self, found: NewRows) -> dict[int, OpenBucket]:
        """The buckets that were read whole. Not where rows have left the source, as those may be returning."""
        opened, predictions = {}, self._stored.layout.index["predictions"]
        for bucket, tally in found.tallies.items():
            if tally is None:
                continue
            cells = bucket_sums.cells(self._stored, bucket, bucket + 1, None).values()
            if not any(cell.departed for cell in cells):
                opened[bucket] = OpenBucket(int(sum(cell.total[predictions] for cell in cells)), tally)
        return opened

    def _is_possible(self) -> bool:
        """Not where a pair's terms do not tell what its cell gains, as once names are merged into `(other)`."""
        source, others = self._source, (label_number(Label(name, OTHER)) for name in self._settings.breakdowns)
        has_others = source.may_merge_models or not self._stored.labels.keys().isdisjoint(others)
        if has_others or not can_add(source.tracker.scope):
            return False
        if not self._query or self._query.tracker is not source.tracker:
            self._query, self._open = NewPairsQuery(source.tracker), {}
            self._waiting = WaitingKeys(source, self._stored, self._query)
        return True

    def _open_buckets(self, changes: Changes, start: int) -> set[int]:
        """The buckets that predictions are coming to. None where no index helps, as a count then costs a whole scan."""
        database, buckets = self._source.database, {bucket for bucket, _ in changes.touched["p"] if bucket >= start}
        is_indexed = database.dialect.has_indexes and not database.hash_joins
        is_followed = changes.is_complete and "p" in changes.appended
        return buckets if is_indexed and is_followed and len(buckets) <= _MOST_OPEN else set()

    def _must_reread(self, found: NewRows) -> Touched:
        unproven = {(bucket, model) for bucket, model in found.changes.touched["p"] if bucket not in found.proven}
        return found.changes.altered | unproven

    def _may_be_first(self, cells: Collection[CellKey], open_buckets: Collection[int]) -> bool:
        """Where no prediction waits, new actuals are revisions, and not worth a query."""
        assert self._waiting
        if any(cell in self._waiting or cell[1] in open_buckets for cell in cells):
            return True
        return bool(self._waiting.outlasting({cell: 0 for cell in cells if self._waiting.can_list(cell)}))

    def _list_waiting(self, found: NewRows, actuals: dict[CellKey, NewPairs]) -> None:
        """Listing costs more than reading again, so it pays only where more actuals are to come."""
        assert self._waiting
        waiting = self._waiting
        unknown = {
            cell: len(new.keys) for cell, new in actuals.items() if cell not in waiting and waiting.can_list(cell)
        }
        if unknown:
            growing = {cell for cell in unknown if cell[1] in found.proven}
            waiting.list_cells(found.changes, [*growing.union(waiting.outlasting(unknown))])

    def _forget_open(self, buckets: Collection[int]) -> None:
        """These, and the oldest of the others."""
        kept = sorted(self._open.items())[-4 * _MOST_OPEN :]
        self._open = {bucket: state for bucket, state in kept if bucket not in buckets}

    def _cells(self, touched: Touched) -> set[CellKey]:
        """Without a model column, the tracker names no model."""
        return {(self._settings.name if model is None else model, bucket) for bucket, model in touched}
