"""Keeping the stored sums equal to the source: the full read and the changes, then the audit and the losses."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from monitor.base.errors import SourceError
from monitor.base.sql import Sql
from monitor.history.sums_cache import SumsCache
from monitor.source.changes.tracker import BucketRange
from monitor.source.files.local_tables import LocalTables
from monitor.source.reader import Source
from monitor.source.schema.fields import Side
from monitor.store import alert_log, bucket_sums, reports
from monitor.store.signature import mapping_signature
from monitor.store.source_store import SourceStore
from monitor.sync.audit import Audit
from monitor.sync.copier import Copier, tops
from monitor.sync.copier import ShowProgress as ShowProgress
from monitor.sync.losses import Losses
from monitor.sync.sweep import sweep
from monitor.sync.uncounted import note_written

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

    def catch_up(self, now: float, recent: Callable[[], Sequence[BucketRange]], window_end: int | None = None) -> None:
        """Read what is new. `recent` gives what to read in any case, where some table has no `arrived`."""
        self._has_read_all, self._just_read = False, []
        self.source.open()
        self._copier.begin_cycle()
        self._losses.check_training(is_remapped=self._is_remapped)
        self._reach_back(window_end)
        if self.source.files:
            self._follow_files(self.source.files, now)
        else:
            self._follow_stamps(now, recent)
        self._finish_full_read(now, anew=not set(self._stored.layout.names) <= set(self.progress.sums))

    def audit(self, now: float, *, whole_round: bool) -> None:
        if self._has_read_all:
            self._audit.pass_turn()
        else:
            self._audit.repairs = 0
            self._audit.run(now, self._just_read, whole_round=whole_round)
            self.repairs += self._audit.repairs
            self._has_read_all = whole_round and bool(self.settings.audit.seconds) and not self.source.files

    def settle_losses(self, now: float, *, at_once: bool) -> None:
        self.repairs += self._losses.settle(now, at_once=at_once, has_read_all=self._has_read_all)
        self._copier.end_cycle(now)

    def drop_expired(self, window_end: int | None) -> None:
        """Drop what lies more than `keep` before the earliest end of a model's windows."""
        if not self.settings.keep or window_end is None or self._kept_from(window_end) <= self._copier.oldest:
            return
        self.progress.kept_from = oldest = self._kept_from(window_end)
        with self._stored.write(self.progress) as connection:
            bucket_sums.drop_before(self._stored, oldest)
            reports.drop_before(connection, self._stored, self.grid.start(oldest))
            alert_log.drop_before(connection, self._stored, self.grid.start(oldest))
        self._cache.drop_before(oldest)

    def _follow_files(self, files: LocalTables, now: float) -> None:
        reach = None if self._is_remapped else files.changes_since(self.progress.files, self._reach_of)
        ranges, predicted = reach or ([], [])
        if ranges:
            self.progress.files = {}  # so that a kill before all added files are read leads to a full read
        self._finish_full_read(now, anew=reach is None)
        note_written(self.progress, self.settings, ranges, predicted)
        before = tops(self.progress.cursors)
        if self.progress.files != files.note:  # the cursors only tell a purge from the rows that come with it
            self.progress.cursors = self.source.tracker.note(now, self.progress.cursors)
        self._copier.reread(ranges, now, predicted if tops(self.progress.cursors) != before else None)
        self.progress.files = files.note

    def _reach_of(self, changed_rows: Mapping[Side, Sql]) -> tuple[list[BucketRange], list[BucketRange]]:
        """Of all of them, and of those that are predictions."""
        touched = self.source.tracker.touched_by(changed_rows)
        return self.source.tracker.reach_of(touched["p"] | touched["a"]), self.source.tracker.reach_of(touched["p"])

    def _follow_stamps(self, now: float, recent: Callable[[], Sequence[BucketRange]]) -> None:
        self._finish_full_read(now, anew=self._is_remapped)
        if self._has_read_all:
            return
        copier = self._copier
        found = self.source.changes(self.progress.cursors, now, partial(copier.additions.read, copier.oldest, now))
        changes, predicted = found.changes, found.changes.predicted
        self._refuse_emptied(changes.sides_with_rows)
        note_written(self.progress, self.settings, changes.ranges, predicted)
        # A delete among the newest stamps also makes the tracker look again, though nothing has come.
        news = predicted if tops(changes.cursors) != tops(self.progress.cursors) else None
        if found.chunks:
            copier.absorb(found.chunks, now, news)
        terms, labels, rest = copier.additions.split(found)
        if terms:
            copier.add(terms, labels, now)
        recent_ranges = [] if changes.is_complete else recent()
        self._just_read = [*changes.ranges, *recent_ranges]
        copier.reread([*rest, *recent_ranges], now, news)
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
        is_backlog = not (anew and source.files and self._stored.is_read)
        if anew:
            progress.cursors, progress.files = source.tracker.note(now), source.files.note if source.files else {}
            progress.remapped |= self._is_remapped and bool(self._stored.model_ids)
            progress.mapping, progress.unread_before = self._signature, stop
            progress.sums = list(self._stored.layout.names)
            everything = [BucketRange(self.grid.first, stop)]
            note_written(progress, self.settings, everything, everything)
        self._read_all(now, stop, is_backlog)

    def _read_all(self, now: float, stop: int, is_backlog: bool) -> None:
        if unplaced := self.source.rows_without_time():
            log.warning("source %s: %d rows have no readable time, and fall in no bucket", self.settings.name, unplaced)
        copier, progress, pairs = self._copier, self.progress, self._stored.layout.index["n"]
        is_unbounded = self.settings.keep is not None and not self._stored.model_ids
        whole = BucketRange(copier.oldest, stop)
        # A rewritten file may have new predictions anywhere. With `scale_until`, passing that on would recompute MASE.
        has_news = not is_backlog and tops(progress.cursors) != progress.seen and self.settings.scale_until is None
        for chunk in sweep(self.source, whole, copier.cost, copier.reporter("reading")):
            copier.absorb([chunk], now, [whole] if has_news else None, is_backlog=is_backlog)
            progress.unread_before = chunk.start  # saved with the next chunk
            if is_unbounded:
                # The windows are not known yet, but twice `keep` before the newest pair will be enough.
                scored = (b for (_, b), cell in chunk.cells.items() if cell.total[pairs] and b <= self.grid.bucket(now))
                if (newest := max(scored, default=None)) is not None:
                    progress.kept_from, is_unbounded = self._kept_from(self._kept_from(newest)), False
            if chunk.start <= copier.oldest:
                break
        progress.unread_before, self._has_read_all = None, stop == self.grid.last
        self._stored.save(progress)

    def _refuse_emptied(self, known_to_have_rows: Collection[Side]) -> None:
        mapping = self.source.mapping
        for side in ("p", "a") if mapping.actuals else ("p",):
            if side in known_to_have_rows or self.source.has_rows(side):
                self.progress.held_rows = sorted({*self.progress.held_rows, side})
            elif side in self.progress.held_rows:
                raise SourceError(f"{mapping.relation(side).title} is empty, though it held rows before")

    def _kept_from(self, window_end: int) -> int:
        assert self.settings.keep
        return self.grid.bucket(self.grid.start(window_end) - self.settings.keep.seconds)

    def _reach_back(self, window_end: int | None) -> None:
        """Where `keep` has grown or the windows have moved back, have the older rows read."""
        progress = self.progress
        if progress.kept_from is None or (self.settings.keep and window_end is None):
            return
        kept_from = self._kept_from(window_end) if self.settings.keep and window_end is not None else self.grid.first
        if kept_from < progress.kept_from:
            progress.unread_before = max(progress.kept_from, progress.unread_before or self.grid.first)
            progress.kept_from = kept_from
