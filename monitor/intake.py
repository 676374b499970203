"""Keeping the stored sums equal to the source: the full read, the changes, the audit, and the losses."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Sequence

from monitor.errors import SourceError
from monitor.ledger import Ledger
from monitor.metrics.sums import Cell, CellKey, Chunk, Label
from monitor.restate import purge_reach, purge_reach_after_remapping, restate
from monitor.source.actuals import season_reach
from monitor.source.changes import Stretch, stretches_of
from monitor.source.fields import Side
from monitor.source.files import Files
from monitor.source.names import refuse_excess
from monitor.source.reader import Source
from monitor.source.sweep import Pace, bundle, gather, sweep, try_read
from monitor.store import alert_log, reports
from monitor.store.buckets import Profile, Restatement, Stored

log = logging.getLogger(__name__)
Progress = Callable[[str, float], None]  # what is being done, and the share of it that is
LOSS_SECONDS = 15 * 60


class Intake:
    def __init__(self, source: Source, ledger: Ledger, progress: Progress) -> None:
        self.source, self.ledger, self.progress = source, ledger, progress
        self.buckets, self.shelf, self.settings = ledger.buckets, ledger.buckets.shelf, source.settings
        self.state, self.grid = self.shelf.state, source.settings.grid
        self.pace = Pace(self.state.seconds_per_bucket, self.state.overhead)
        self.repairs = 0
        self._oldest = self.grid.first  # that we keep
        self._has_read_all = False  # in this cycle
        self._just_read: list[Stretch] = []

    def catch_up(self, now: float, recent: Callable[[], Sequence[Stretch]]) -> None:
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
        budget, state = self.settings.audit.seconds, self.state
        if not budget or self._has_read_all or self.source.files:
            return
        if whole_round:
            everything = Stretch(self._oldest, self.grid.last)
            for part in sweep(self.source, everything, self.pace, self._reporter("auditing")):
                self._count_repairs(self._absorb([part], now), now)
            self._has_read_all = True
            return
        deadline, seconds = time.perf_counter() + budget, 0.0
        start = self._next_held(self._oldest) if state.audit_from is None else max(state.audit_from, self._oldest)
        while start is not None and (not seconds or time.perf_counter() + seconds < deadline):
            began, stop = time.perf_counter(), min(start + state.audit_span, self.grid.last)
            chunk, _ = try_read(self.source, start, stop, None)
            if chunk is None:
                state.audit_span = max(1, state.audit_span // 8)
                continue
            self._count_repairs(self._absorb([chunk], now), now)
            seconds = time.perf_counter() - began
            target = self.pace.target(budget * 0.4, 2)
            # Capped, since a quick read of a sparse stretch says nothing of the next.
            most = self.pace.buckets_in(target) or 1000
            state.audit_span = min(self.pace.next_span(stop - start, chunk, seconds, target), most)
            state.audit_from = start = stop if chunk.cells and stop < self.grid.last else self._next_held(stop)

    def settle_losses(self, now: float, *, at_once: bool) -> None:
        """Keep what the source has purged, and apply any other loss once it has lasted."""
        due = self.buckets.losses(now if at_once or self.state.remapped else now - LOSS_SECONDS)
        look_back = 48
        while due and (real := self._sort_out(due, now)):
            if self._has_read_all or self.state.remapped or not self._finds_more_losses(real, look_back, now):
                cells = {(model, bucket) for model, buckets in real.items() for bucket in buckets}
                for chunk in gather(self.source, stretches_of((bucket, model) for model, bucket in cells), self.pace):
                    change = self._absorb([chunk], now, cells)
                    self.repairs += 0 if self.state.remapped else len({*change.put, *change.drop} & cells)
                break
            due, look_back = real, look_back * 8
        self.state.remapped = False
        self.state.seconds_per_bucket, self.state.overhead = self.pace.seconds_per_bucket, self.pace.overhead

    def _follow_files(self, files: Files, now: float) -> None:
        added = None if self._is_remapped else files.added_since(self.state.files)
        if added:
            self.state.files = {}  # until they are all in, the sums are those of no set of files
        self._finish_full_read(now, anew=added is None)
        self._reread(self.source.watch.reach_of(added or {}), now)
        self.state.files = files.note

    def _follow_stamps(self, now: float, recent: Callable[[], Sequence[Stretch]]) -> None:
        self._finish_full_read(now, anew=self._is_remapped)
        if self._has_read_all:
            return
        changes = self.source.watch.changes(self.state.cursors, now)
        self._refuse_emptied(changes.sides_with_rows)
        self._just_read = [*changes.stretches, *([] if changes.is_complete else recent())]
        self._reread(self._just_read, now)
        self.state.cursors = changes.cursors

    @property
    def _is_remapped(self) -> bool:
        return self.state.mapping != self.settings.mapping_signature

    def _finish_full_read(self, now: float, *, anew: bool) -> None:
        """From the newest bucket with `anew`, else from where one was cut off, if any was."""
        state, source = self.state, self.source
        if (stop := self.grid.last if anew else state.unread_before) is None:
            return
        self._refuse_emptied(())
        if anew:
            state.cursors, state.files = ({}, source.files.note) if source.files else (source.watch.note(now), {})
            state.remapped |= self._is_remapped and bool(self.shelf.model_ids)
            state.mapping, state.unread_before = self.settings.mapping_signature, stop
        self._read_all(now, stop)

    def _read_all(self, now: float, stop: int) -> None:
        if unplaced := self.source.rows_without_time():
            log.warning("source %s: %d rows have no readable time, and fall in no bucket", self.settings.name, unplaced)
        for chunk in sweep(self.source, Stretch(self._oldest, stop), self.pace, self._reporter("reading")):
            self._absorb([chunk], now)
            self.state.unread_before = chunk.start  # saved with the next chunk
        self.state.unread_before, self._has_read_all = None, stop == self.grid.last
        self.shelf.save()

    def _reread(self, stretches: Iterable[Stretch], now: float) -> None:
        kept = [s._replace(start=max(s.start, self._oldest)) for s in stretches if s.stop > self._oldest]
        for chunks in bundle(gather(self.source, kept, self.pace)):
            self._absorb(chunks, now)

    def _absorb(self, chunks: Sequence[Chunk], now: float, accepted: Collection[CellKey] = ()) -> Restatement:
        stored, read, labels = dict[CellKey, Stored](), dict[CellKey, Cell](), dict[int, Label]()
        with self.shelf.store.connect():
            for chunk in chunks:
                stored |= self.buckets.cells(chunk.start, chunk.stop, chunk.models)
                read |= chunk.cells
                labels |= chunk.labels
        change = restate(self.shelf.layout, stored, read, now, accepted)
        if change:
            models = {model for model, _ in change.put}
            if not (models <= self.shelf.model_ids.keys() and labels.keys() <= self.shelf.labels.keys()):
                everything = self.shelf.labels | labels
                refuse_excess(self.settings, list(models | self.shelf.model_ids.keys()), everything.values())
            self.buckets.apply(change, labels, now)
            self.ledger.follow(change)
        return change

    def _count_repairs(self, change: Restatement, now: float) -> None:
        """Rows that arrive during the cycle, in buckets that are busy anyway, are no repair."""
        busy = self.grid.bucket(now)
        self.repairs += sum(
            bucket < busy and not any(s.start <= bucket < s.stop for s in self._just_read[:4])
            for _, bucket in change.put
        )

    def _next_held(self, start: int) -> int | None:
        edges = self.source.edge(start, self.grid.last, newest=False), self.buckets.edge(start)
        return min((edge for edge in edges if edge is not None), default=None)

    def _sort_out(self, due: dict[str, list[int]], now: float) -> dict[str, list[int]]:
        """Settle the losses that are purges, and return the rest."""
        settings, purged, real = self.settings, [], {}
        final = self.grid.bucket(now - settings.final_after.seconds) if settings.final_after else self.grid.first
        oldest = self.source.edge(self.grid.first, self.grid.last, newest=False) if self.state.remapped else None
        for model, buckets in due.items():
            profile = self.buckets.profile(model)
            if oldest is None:
                reach = max(purge_reach(profile), final - 1)
            else:
                reach = purge_reach_after_remapping(profile, oldest)
            kept = {bucket for bucket in buckets if bucket <= reach} | self._looking_into(reach, profile, buckets)
            purged += [(model, bucket) for bucket in kept]
            if rest := sorted(set(buckets) - kept):
                real[model] = rest
        if purged:
            self.buckets.keep_despite_loss(purged)
        return real

    def _looking_into(self, reach: int, profile: Profile, buckets: Sequence[int]) -> set[int]:
        """The buckets that have lost none of their own rows, only earlier actuals that the purge took."""
        if not self.settings.forecast or self.state.remapped:
            return set()
        whole = set(profile.buckets[profile.remaining == profile.stored].tolist()) & set(buckets)
        if self.settings.scale_until is not None:
            return whole
        season = season_reach(self.settings)[1]
        return {bucket for bucket in whole if self.grid.bucket(self.grid.start(bucket) - season) <= reach}

    def _finds_more_losses(self, real: dict[str, list[int]], look_back: int, now: float) -> bool:
        """Re-read what lies before these losses, lest they be the front of a purge that the audit has yet to see."""
        before, touched = self.buckets.losses(now), set()
        for model, lost in real.items():
            buckets = self.buckets.profile(model).buckets
            for row in buckets.searchsorted(lost).tolist():
                touched |= {(bucket, model) for bucket in buckets[max(0, row - look_back) : row].tolist()}
        self._reread(stretches_of(touched), now)
        after = self.buckets.losses(now)
        return any(set(after.get(model, ())) - set(before.get(model, ())) for model in real)

    def _refuse_emptied(self, known_to_have_rows: Collection[Side]) -> None:
        mapping = self.source.mapping
        for side in ("p", "a") if mapping.actuals else ("p",):
            if side in known_to_have_rows or self.source.has_rows(side):
                self.state.held_rows = sorted({*self.state.held_rows, side})
            elif side in self.state.held_rows:
                raise SourceError(f"{mapping.relation(side).title} is empty, though it held rows before")

    def _drop_expired(self, now: float) -> None:
        keep = self.settings.keep
        self._oldest = self.grid.bucket(now - keep.seconds) if keep else self.grid.first
        if keep and self._oldest != self.state.kept_from:
            self.state.kept_from = self._oldest
            with self.shelf.write() as connection:
                self.buckets.drop_before(self._oldest)
                reports.drop_before(connection, self.shelf, self.grid.start(self._oldest))
                alert_log.drop_before(connection, self.shelf, self.grid.start(self._oldest))
            self.ledger.drop_before(self._oldest)

    def _reporter(self, doing: str) -> Callable[[float], None]:
        return lambda share: self.progress(f"{doing} {self.settings.name}", share)
