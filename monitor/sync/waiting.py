"""Which predictions still wait for an actual. An actual for one of these is a first one, and not a revision."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np

from monitor.metrics.sums import CellKey, Chunk, Ints
from monitor.source.changes.new_pairs import NewPairsQuery, Waiting
from monitor.source.changes.tracker import BucketRange, Changes, ranges_of
from monitor.source.db.connection import TimedOut
from monitor.source.reader import Source
from monitor.store import bucket_sums
from monitor.store.cells import StoredCell
from monitor.store.source_store import SourceStore
from monitor.sync.sweep import CONNECTIONS

MOST_KEYS = 4_000_000  # 32 MB; past this, the oldest buckets' are dropped
_NEARBY, _FEW = 48, 4  # where actuals come for more than a few unlisted buckets, they will come for those nearby too
_LONGEST = 250  # buckets in one listing
_TRIES = 3  # a cell whose counts never agree is given up


class WaitingKeys:
    """Holds, in memory only, the hashed keys of the predictions that the stored sums count as having no actual.

    A cell's keys are listed from the source when first needed, and trusted only if their counts equal the stored ones.
    """

    def __init__(self, source: Source, stored: SourceStore, query: NewPairsQuery) -> None:
        self._source, self._stored, self._query = source, stored, query
        self._keys: dict[int, dict[str, Ints]] = {}  # by bucket and model, each sorted
        self._failures: Counter[CellKey] = Counter()
        self._first = source.settings.grid.first  # older buckets' keys have been dropped

    def __contains__(self, cell: CellKey) -> bool:
        return cell[0] in self._keys.get(cell[1], ())

    def can_list(self, cell: CellKey) -> bool:
        return cell[1] >= self._first and self._failures[cell] < _TRIES

    def outlasting(self, actuals: Mapping[CellKey, int]) -> list[CellKey]:
        """The cells in which some prediction would still wait after so many more actuals."""
        counts = self._counts(bucket_sums.cells_at(self._stored, actuals))
        return [cell for cell, (_, unjoined) in counts.items() if unjoined > actuals[cell]]

    def take(self, cell: CellKey, keys: list[int]) -> bool:
        """If all these keys were waiting, they wait no longer."""
        if cell not in self or not len(waiting := self._keys[cell[1]][cell[0]]):
            return False
        places = waiting.searchsorted(keys)
        if waiting.take(places, mode="clip").tolist() != keys:
            return False
        stays = np.ones(len(waiting), dtype=bool)
        stays[places] = False
        self._keys[cell[1]][cell[0]] = waiting[stays]
        self._failures.pop(cell, None)
        return True

    def put(self, cell: CellKey, keys: list[int]) -> None:
        if keys and cell in self:
            self._keys[cell[1]][cell[0]] = np.union1d(self._keys[cell[1]][cell[0]], keys)

    def forget(self, chunk: Chunk) -> None:
        """These cells have been read again, maybe with actuals that we have not seen."""
        span = range(chunk.start, chunk.stop)
        for bucket in span if len(span) < len(self._keys) else [b for b in self._keys if b in span]:
            if models := self._keys.get(bucket):
                for model in chunk.models or list(models):
                    models.pop(model, None)

    def list_cells(self, changes: Changes, cells: Sequence[CellKey]) -> None:
        """Ask the source for the keys that were waiting before these changes."""
        ranges = self._ranges_for(cells)
        with ThreadPoolExecutor(CONNECTIONS, "list") as pool:
            while ranges := [
                own._replace(start=max(own.start, self._first)) for own in ranges if own.stop > self._first
            ]:
                some, ranges = ranges[:CONNECTIONS], ranges[CONNECTIONS:]
                for wanted, found in zip(some, pool.map(partial(self._ask, changes), some), strict=True):
                    if found is None and (middle := (wanted.start + wanted.stop) // 2) > wanted.start:
                        ranges = [wanted._replace(start=middle), wanted._replace(stop=middle), *ranges]
                    else:
                        self._keep(wanted, found or {})
        self._failures.update(cell for cell in cells if cell not in self)

    def _ranges_for(self, cells: Collection[CellKey]) -> list[BucketRange]:
        """Newest first."""
        nearby: set[int] = set()
        if len(unlisted := {bucket for _, bucket in cells} - self._keys.keys()) > _FEW:
            nearby = {near for bucket in unlisted for near in range(bucket - _NEARBY, bucket + _NEARBY + 1)}
            nearby -= self._keys.keys()
        ranges = ranges_of([*((b, None) for b in nearby), *((b, model) for model, b in cells if b not in nearby)])
        return [own if self._source.can_select(own.models) else own._replace(models=None) for own in ranges]

    def _ask(self, changes: Changes, wanted: BucketRange) -> dict[CellKey, Waiting] | None:
        """None if the range is too long for one answer."""
        with suppress(TimedOut):
            return self._query.waiting(changes, wanted) if wanted.stop - wanted.start < _LONGEST else None
        return None

    def _keep(self, listed: BucketRange, found: Mapping[CellKey, Waiting]) -> None:
        self._keys = {bucket: {} for bucket in range(listed.start, listed.stop)} | self._keys
        counts = self._counts(bucket_sums.cells(self._stored, *listed)) if found else {}
        for (model, bucket), cell in found.items():
            if counts.get((model, bucket)) == (cell.joined, cell.unjoined):
                self._keys[bucket][model] = np.array(sorted(cell.keys), dtype=np.int64)
        held = 0
        for bucket in sorted(self._keys, reverse=True):
            held += sum(len(keys) + 20 for keys in self._keys[bucket].values())  # an array takes room even if empty
            if held > MOST_KEYS:
                self._first = max(self._first, bucket + 1)
                del self._keys[bucket]

    def _counts(self, cells: Mapping[CellKey, StoredCell]) -> dict[CellKey, tuple[float, float]]:
        """Predictions with and without an actual. Not where rows have left the source, as those may be returning."""
        predictions, joined = (self._stored.layout.index[name] for name in ("predictions", "joined"))
        whole = {key: cell.total for key, cell in cells.items() if not cell.departed}
        return {key: (total[joined], total[predictions] - total[joined]) for key, total in whole.items()}
