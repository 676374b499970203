"""Keeping the stored sums equal to the source: the full read and the changes, then the audit and the losses."""

import logging
from collections.abc import Callable, Collection, Sequence

from monitor.base.errors import SourceError
from monitor.history.sums_cache import SumsCache
from monitor.source.changes.tracker import BucketRange
from monitor.source.files.file_sets import Files
from monitor.source.reader import Source
from monitor.source.schema.fields import Side
from monitor.store import alert_log, bucket_sums, reports
from monitor.store.signature import mapping_signature
from monitor.store.source_store import SourceStore
from monitor.sync.audit import Audit
from monitor.sync.copier import Copier
from monitor.sync.copier import ShowProgress as ShowProgress
from monitor.sync.losses import Losses
from monitor.sync.sweep import sweep

log = logging.getLogger(__name__)


class Updater:
    """Holds what has been read in this cycle, and how many buckets the cycle has repaired."""

    def __init__(self, source: Source, stored: SourceStore, cache: SumsCache, show: ShowProgress) -> None:
        self.source, self._stored, self._cache = source, stored, cache
        self.settings, self.grid = source.settings, source.settings.grid
        self._signature = mapping_signature(source.settings)
        self._copier = Copier(source, stored, cache, show)
        self._audit, self._losses = Audit(self._copier), Losses(self._copier)
        self.progress = self._copier.progress
        self.repairs = 0
        self._has_read_all = False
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
        self._finish_full_read(now, anew=not set(self._stored.layout.names) <= set(self.progress.sums))

    def audit(self, now: float, *, whole_round: bool) -> None:
        if not self._has_read_all:
            self._audit.repairs = 0
            self._audit.run(now, self._just_read, whole_round=whole_round)
            self.repairs += self._audit.repairs
            self._has_read_all = whole_round and bool(self.settings.audit.seconds) and not self.source.files

    def settle_losses(self, now: float, *, at_once: bool) -> None:
        self._losses.repairs = 0
        self._losses.settle(now, at_once=at_once, has_read_all=self._has_read_all)
        self.repairs += self._losses.repairs

    def _follow_files(self, files: Files, now: float) -> None:
        added = None if self._is_remapped else files.added_since(self.progress.files)
        if added:
            self.progress.files = {}  # so that a kill before all added files are read leads to a full read
        self._finish_full_read(now, anew=added is None)
        self._copier.reread(self.source.tracker.reach_of(added or {}), now)
        self.progress.files = files.note

    def _follow_stamps(self, now: float, recent: Callable[[], Sequence[BucketRange]]) -> None:
        self._finish_full_read(now, anew=self._is_remapped)
        if self._has_read_all:
            return
        changes = self.source.changes(self.progress.cursors, now)
        self._refuse_emptied(changes.sides_with_rows)
        self._just_read = [*changes.ranges, *([] if changes.is_complete else recent())]
        self._copier.reread(self._just_read, now)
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
            progress.sums = list(self._stored.layout.names)
        self._read_all(now, stop)

    def _read_all(self, now: float, stop: int) -> None:
        if unplaced := self.source.rows_without_time():
            log.warning("source %s: %d rows have no readable time, and fall in no bucket", self.settings.name, unplaced)
        for chunk in sweep(
            self.source, BucketRange(self._copier.oldest, stop), self._copier.cost, self._copier.reporter("reading")
        ):
            self._copier.absorb([chunk], now)
            self.progress.unread_before = chunk.start  # saved with the next chunk
        self.progress.unread_before, self._has_read_all = None, stop == self.grid.last
        self._stored.save(self.progress)

    def _refuse_emptied(self, known_to_have_rows: Collection[Side]) -> None:
        mapping = self.source.mapping
        for side in ("p", "a") if mapping.actuals else ("p",):
            if side in known_to_have_rows or self.source.has_rows(side):
                self.progress.held_rows = sorted({*self.progress.held_rows, side})
            elif side in self.progress.held_rows:
                raise SourceError(f"{mapping.relation(side).title} is empty, though it held rows before")

    def _drop_expired(self, now: float) -> None:
        keep = self.settings.keep
        self._copier.oldest = self.grid.bucket(now - keep.seconds) if keep else self.grid.first
        if keep and self._copier.oldest != self.progress.kept_from:
            self.progress.kept_from = self._copier.oldest
            with self._stored.write(self.progress) as connection:
                bucket_sums.drop_before(self._stored, self._copier.oldest)
                reports.drop_before(connection, self._stored, self.grid.start(self._copier.oldest))
                alert_log.drop_before(connection, self._stored, self.grid.start(self._copier.oldest))
            self._cache.drop_before(self._copier.oldest)
