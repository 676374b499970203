"""Keeping the stored sums equal to the source: the full read, the changes, the audit, and the losses."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from monitor.base.errors import SourceError
from monitor.history.sums_cache import SumsCache
from monitor.metrics.sums import Cell, CellKey, Chunk, Label
from monitor.source.changes.tracker import BucketRange, ranges_of
from monitor.source.files.file_sets import Files
from monitor.source.pairing.actuals import season_reach
from monitor.source.reader import Source
from monitor.source.schema.fields import Side
from monitor.source.schema.names import refuse_excess
from monitor.store import alert_log, bucket_sums, reports
from monitor.store.bucket_sums import Profile, Restatement, StoredCell
from monitor.store.signature import mapping_signature
from monitor.store.source_store import SourceStore
from monitor.sync.restate import purge_reach, purge_reach_after_remapping, restate
from monitor.sync.sweep import ReadCost, bundle, gather, sweep, try_read

log = logging.getLogger(__name__)
ShowProgress = Callable[[str, float], None]  # what is being done, and the share of it that is
LOSS_SECONDS = 15 * 60


class Updater:
    """Holds how far the source has been read, and what reading it costs. The only writer of a source's sums."""

    def __init__(self, source: Source, stored: SourceStore, cache: SumsCache, show: ShowProgress) -> None:
        self.source, self._stored, self._cache, self._show = source, stored, cache, show
        self.settings, self.grid, self._signature = (
            source.settings,
            source.settings.grid,
            mapping_signature(source.settings),
        )
        self.progress = replace(stored.progress)
        self.cost = ReadCost(self.progress.seconds_per_bucket, self.progress.overhead)
        self.repairs = 0
        self._oldest = self.grid.first  # older buckets are past `keep`
        self._has_read_all = False  # in this cycle
        self._just_read: list[BucketRange] = []

    def catch_up(self, now: float, recent: Callable[[], Sequence[BucketRange]]) -> None:
        """Read what is new. `recent` gives what to read in any case, where some table has no `arrived`."""
        self._has_read_all, self._just_read = False, []
        self.source.open()
        self._drop_expired(now)
        if self.source.files:
            self._follow_files(self.source.files, now)
        else:
            self._follow_stamps(now, recent)

    def audit(self, now: float, *, whole_round: bool) -> None:
        """Re-check old buckets, oldest first, for the time that the settings allow."""
        budget, progress = self.settings.audit.seconds, self.progress
        if not budget or self._has_read_all or self.source.files:
            return
        if whole_round:
            everything = BucketRange(self._oldest, self.grid.last)
            for part in sweep(self.source, everything, self.cost, self._reporter("auditing")):
                self._count_repairs(self._absorb([part], now), now)
            self._has_read_all = True
            return
        deadline, seconds = time.perf_counter() + budget, 0.0
        start = self._next_held(self._oldest) if progress.audit_from is None else max(progress.audit_from, self._oldest)
        while start is not None and (not seconds or time.perf_counter() + seconds < deadline):
            began, stop = time.perf_counter(), min(start + progress.audit_span, self.grid.last)
            chunk, _ = try_read(self.source, start, stop, None)
            if chunk is None:
                progress.audit_span = max(1, progress.audit_span // 8)
                continue
            self._count_repairs(self._absorb([chunk], now), now)
            seconds = time.perf_counter() - began
            target = self.cost.target(budget * 0.4, 2)
            # Capped, since a quick read of a sparse range says nothing of the next.
            most = self.cost.buckets_in(target) or 1000
            progress.audit_span = min(self.cost.next_span(stop - start, chunk, seconds, target), most)
            progress.audit_from = start = stop if chunk.cells and stop < self.grid.last else self._next_held(stop)

    def settle_losses(self, now: float, *, at_once: bool) -> None:
        """Keep what the source has purged, and apply any other loss once it has lasted."""
        due = bucket_sums.losses(self._stored, now if at_once or self.progress.remapped else now - LOSS_SECONDS)
        look_back = 48
        while due and (real := self._keep_purged(due, now)):
            if self._has_read_all or self.progress.remapped or not self._finds_more_losses(real, look_back, now):
                cells = {(model, bucket) for model, buckets in real.items() for bucket in buckets}
                for chunk in gather(self.source, ranges_of((bucket, model) for model, bucket in cells), self.cost):
                    change = self._absorb([chunk], now, cells)
                    self.repairs += 0 if self.progress.remapped else len({*change.put, *change.drop} & cells)
                break
            due, look_back = real, look_back * 8
        self.progress.remapped = False
        self.progress.seconds_per_bucket, self.progress.overhead = self.cost.seconds_per_bucket, self.cost.overhead

    def _follow_files(self, files: Files, now: float) -> None:
        added = None if self._is_remapped else files.added_since(self.progress.files)
        if added:
            self.progress.files = {}  # so that a kill before all added files are read leads to a full read
        self._finish_full_read(now, anew=added is None)
        self._reread(self.source.tracker.reach_of(added or {}), now)
        self.progress.files = files.note

    def _follow_stamps(self, now: float, recent: Callable[[], Sequence[BucketRange]]) -> None:
        self._finish_full_read(now, anew=self._is_remapped)
        if self._has_read_all:
            return
        changes = self.source.tracker.changes(self.progress.cursors, now)
        self._refuse_emptied(changes.sides_with_rows)
        self._just_read = [*changes.ranges, *([] if changes.is_complete else recent())]
        self._reread(self._just_read, now)
        self.progress.cursors = changes.cursors

    @property
    def _is_remapped(self) -> bool:
        return self.progress.mapping != self._signature

    def _finish_full_read(self, now: float, *, anew: bool) -> None:
        """Start a full read with `anew`; else finish one that was interrupted."""
        progress, source = self.progress, self.source
        if (stop := self.grid.last if anew else progress.unread_before) is None:
            return
        self._refuse_emptied(())
        if anew:
            progress.cursors, progress.files = (
                ({}, source.files.note) if source.files else (source.tracker.note(now), {})
            )
            progress.remapped |= self._is_remapped and bool(self._stored.model_ids)
            progress.mapping, progress.unread_before = self._signature, stop
        self._read_all(now, stop)

    def _read_all(self, now: float, stop: int) -> None:
        if unplaced := self.source.rows_without_time():
            log.warning("source %s: %d rows have no readable time, and fall in no bucket", self.settings.name, unplaced)
        for chunk in sweep(self.source, BucketRange(self._oldest, stop), self.cost, self._reporter("reading")):
            self._absorb([chunk], now)
            self.progress.unread_before = chunk.start  # saved with the next chunk
        self.progress.unread_before, self._has_read_all = None, stop == self.grid.last
        self._stored.save(self.progress)

    def _reread(self, ranges: Iterable[BucketRange], now: float) -> None:
        kept = [s._replace(start=max(s.start, self._oldest)) for s in ranges if s.stop > self._oldest]
        for chunks in bundle(gather(self.source, kept, self.cost)):
            self._absorb(chunks, now)

    def _absorb(self, chunks: Sequence[Chunk], now: float, accepted: Collection[CellKey] = ()) -> Restatement:
        stored, read, labels = dict[CellKey, StoredCell](), dict[CellKey, Cell](), dict[int, Label]()
        with self._stored.store.connect():
            for chunk in chunks:
                stored |= bucket_sums.cells(self._stored, chunk.start, chunk.stop, chunk.models)
                read |= chunk.cells
                labels |= chunk.labels
        change = restate(self._stored.layout, stored, read, now, accepted)
        if change:
            models = {model for model, _ in change.put}
            if not (models <= self._stored.model_ids.keys() and labels.keys() <= self._stored.labels.keys()):
                everything = self._stored.labels | labels
                refuse_excess(self.settings, list(models | self._stored.model_ids.keys()), everything.values())
            bucket_sums.apply(self._stored, change, labels, now, self.progress)
            self._cache.follow(change)
        return change

    def _count_repairs(self, change: Restatement, now: float) -> None:
        """Rows that arrive during the cycle, in buckets that are busy anyway, are no repair."""
        busy = self.grid.bucket(now)
        self.repairs += sum(
            bucket < busy and not any(s.start <= bucket < s.stop for s in self._just_read[:4])
            for _, bucket in change.put
        )

    def _next_held(self, start: int) -> int | None:
        edges = self.source.edge(start, self.grid.last, newest=False), bucket_sums.edge(self._stored, start)
        return min((edge for edge in edges if edge is not None), default=None)

    def _keep_purged(self, due: dict[str, list[int]], now: float) -> dict[str, list[int]]:
        """Settle the losses that are purges, and return the rest."""
        settings, purged, real = self.settings, [], {}
        final = self.grid.bucket(now - settings.final_after.seconds) if settings.final_after else self.grid.first
        oldest = self.source.edge(self.grid.first, self.grid.last, newest=False) if self.progress.remapped else None
        for model, buckets in due.items():
            profile = bucket_sums.profile(self._stored, model)
            if oldest is None:
                reach = max(purge_reach(profile), final - 1)
            else:
                reach = purge_reach_after_remapping(profile, oldest)
            kept = {bucket for bucket in buckets if bucket <= reach} | self._lost_only_look_back(
                reach, profile, buckets
            )
            purged += [(model, bucket) for bucket in kept]
            if rest := sorted(set(buckets) - kept):
                real[model] = rest
        if purged:
            bucket_sums.keep_despite_loss(self._stored, purged)
        return real

    def _lost_only_look_back(self, reach: int, profile: Profile, buckets: Sequence[int]) -> set[int]:
        """The buckets that have lost none of their own rows, only earlier actuals that the purge took."""
        if not self.settings.forecast or self.progress.remapped:
            return set()
        whole = set(profile.buckets[profile.remaining == profile.stored].tolist()) & set(buckets)
        if self.settings.scale_until is not None:
            return whole
        season = season_reach(self.settings)[1]
        return {bucket for bucket in whole if self.grid.bucket(self.grid.start(bucket) - season) <= reach}

    def _finds_more_losses(self, real: dict[str, list[int]], look_back: int, now: float) -> bool:
        """Re-read what lies before these losses, lest they be the front of a purge that the audit has yet to see."""
        before, touched = bucket_sums.losses(self._stored, now), set()
        for model, lost in real.items():
            buckets = bucket_sums.profile(self._stored, model).buckets
            for row in buckets.searchsorted(lost).tolist():
                touched |= {(bucket, model) for bucket in buckets[max(0, row - look_back) : row].tolist()}
        self._reread(ranges_of(touched), now)
        after = bucket_sums.losses(self._stored, now)
        return any(set(after.get(model, ())) - set(before.get(model, ())) for model in real)

    def _refuse_emptied(self, known_to_have_rows: Collection[Side]) -> None:
        mapping = self.source.mapping
        for side in ("p", "a") if mapping.actuals else ("p",):
            if side in known_to_have_rows or self.source.has_rows(side):
                self.progress.held_rows = sorted({*self.progress.held_rows, side})
            elif side in self.progress.held_rows:
                raise SourceError(f"{mapping.relation(side).title} is empty, though it held rows before")

    def _drop_expired(self, now: float) -> None:
        keep = self.settings.keep
        self._oldest = self.grid.bucket(now - keep.seconds) if keep else self.grid.first
        if keep and self._oldest != self.progress.kept_from:
            self.progress.kept_from = self._oldest
            with self._stored.write(self.progress) as connection:
                bucket_sums.drop_before(self._stored, self._oldest)
                reports.drop_before(connection, self._stored, self.grid.start(self._oldest))
                alert_log.drop_before(connection, self._stored, self.grid.start(self._oldest))
            self._cache.drop_before(self._oldest)

    def _reporter(self, doing: str) -> Callable[[float], None]:
        return lambda share: self._show(f"{doing} {self.settings.name}", share)
