"""Copying sums from the source to the store: what the updater, the audit and the losses all do."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from monitor.history.sums_cache import SumsCache
from monitor.metrics.sums import Cell, CellKey, Chunk, Label
from monitor.source.changes.tracker import BucketRange
from monitor.source.reader import Source
from monitor.store import bucket_sums
from monitor.store.bucket_sums import Restatement, StoredCell
from monitor.store.source_store import SourceStore
from monitor.sync.limits import NameLimits
from monitor.sync.restate import restate
from monitor.sync.sweep import ReadCost, bundle, gather

ShowProgress = Callable[[str, float], None]  # what is being done, and the share of it that is


class Copier:
    """Holds how far the source has been read, and what reading it costs. The only writer of a source's sums."""

    def __init__(self, source: Source, stored: SourceStore, cache: SumsCache, show: ShowProgress) -> None:
        self.source, self.stored, self.cache, self._show = source, stored, cache, show
        self.settings, self.grid = source.settings, source.settings.grid
        self.progress = replace(stored.progress)
        self.cost = ReadCost(self.progress.seconds_per_bucket, self.progress.overhead)
        self.limits = NameLimits(source, stored)
        self.oldest = self.grid.first  # older buckets are past `keep`

    def reread(self, ranges: Iterable[BucketRange], now: float) -> None:
        kept = [s._replace(start=max(s.start, self.oldest)) for s in ranges if s.stop > self.oldest]
        for chunks in bundle(gather(self.source, kept, self.cost)):
            self.absorb(chunks, now)

    def absorb(self, chunks: Sequence[Chunk], now: float, accepted: Collection[CellKey] = ()) -> Restatement:
        stored, read, labels = dict[CellKey, StoredCell](), dict[CellKey, Cell](), dict[int, Label]()
        with self.stored.store.connect():
            for chunk in chunks:
                stored |= bucket_sums.cells(self.stored, chunk.start, chunk.stop, chunk.models)
                read |= chunk.cells
                labels |= chunk.labels
        read, labels = self.limits.fit(read, labels)
        change = restate(self.stored.layout, stored, read, now, accepted)
        if change:
            bucket_sums.apply(self.stored, change, labels, now, self.progress)
            self.cache.follow(change)
        return change

    def reporter(self, doing: str) -> Callable[[float], None]:
        return lambda share: self._show(f"{doing} {self.settings.name}", share)
