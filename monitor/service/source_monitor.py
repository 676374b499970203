"""Running one source's cycles, and starting over from the store after one that broke off."""

import logging
import time
import traceback
from contextlib import suppress
from dataclasses import replace

from monitor.base.drivers import describe
from monitor.base.errors import MonitorError, Stopped, StoreError
from monitor.config import SourceSettings
from monitor.export.gauges import FIRING, firing_lines
from monitor.export.snapshot import Snapshot
from monitor.notify.delivery import Notifier
from monitor.service.cycle import Pipeline
from monitor.service.health import HealthTracker
from monitor.source.reader import Source
from monitor.store import alert_log, last_gauges
from monitor.store.database import Store
from monitor.store.last_gauges import SavedGauges
from monitor.store.source_store import SourceStore
from monitor.sync.updater import ShowProgress

log = logging.getLogger(__name__)
_SAVING_SHARE, _MOST_UNSAVED_SECONDS = 0.005, 600


class Monitor:
    """Holds one source's connection, pipeline and latest snapshot. Only `snapshot` may be read from other threads."""

    def __init__(
        self,
        settings: SourceSettings,
        store: Store,
        *,
        interval: float = 60,
        notifier: Notifier | None = None,
        progress: ShowProgress = lambda doing, share: None,
    ) -> None:
        self.settings, self.store, self._notifier, self._show = settings, store, notifier or Notifier(), progress
        self.source = Source(settings)
        self.snapshot = Snapshot(settings, interval)
        self._health = HealthTracker(settings, self._notifier)
        self._pipeline: Pipeline | None = None  # None where memory may differ from the store
        self.has_worked = False  # with this mapping, in this process or an earlier one
        self._next_saving = 0.0  # of the gauges, by the monotonic clock

    def cycle(self, now: float | None = None, *, once: bool = False) -> None:
        """With `once`, the audit goes all the way round and losses apply at once. Raises what made it fail."""
        began, result = time.perf_counter(), "failure"
        now = time.time() if now is None else now
        snapshot, repairs = self.snapshot, 0
        try:
            pipeline, self._pipeline = self._pipeline or self._load(now), None
            failure = pipeline.cycle(now, self._health.resolution(now), once=once)
            self._pipeline, snapshot, repairs = pipeline, pipeline.show(snapshot), pipeline.updater.repairs
            if failure:
                raise failure
            result = "success"
            self._health.succeeded(pipeline.stored.health)
            for problem in [] if snapshot.cycles[result] else self.settings.unknown_models(list(snapshot.models)):
                log.warning("source %s: %s", self.settings.name, problem)
        except Stopped:
            raise
        except Exception as error:
            known = self._explained(error)
            self._health.failed(str(known), now, None if isinstance(known, StoreError) else self._stored())
            raise known from (None if known is error else error)
        finally:
            self.snapshot = replace(
                self._health.show(snapshot),
                cycles={**snapshot.cycles, result: snapshot.cycles[result] + 1},
                repairs=snapshot.repairs + repairs,
                cycle_seconds=time.perf_counter() - began,
            )

    def follow(self, now: float | None = None) -> None:
        """Serve what the store holds, without reading the source or writing."""
        now = time.time() if now is None else now
        pipeline, self._pipeline = self._pipeline, None
        pipeline = pipeline or self._new_pipeline()
        pipeline.follow(now)
        self._pipeline = pipeline
        self._health.defer_to_store(now)
        self._health.load(pipeline.stored)
        self.snapshot = replace(
            self._health.show(pipeline.show(self.snapshot)), cycle_seconds=self._health.health.seconds or None
        )

    def resume(self) -> None:
        """Serve saved gauges with the time of their cycle, and leave the loading to `follow`. Without any, load now."""
        stored = SourceStore(self.store, self.settings)
        if not (saved := last_gauges.load(stored)):
            self.follow()
            return
        self._health.load(stored)
        # Alerts come from the log: one that had changed since the saving would be notified twice.
        firing = firing_lines(self.settings, saved.lines[FIRING], alert_log.read(stored, only_open=True))
        snapshot = replace(self.snapshot, gauges={**saved.lines, FIRING: [firing]}, last_success=saved.last_success)
        self.snapshot = self._health.show(replace(snapshot, is_loading=True, cycle_seconds=stored.health.seconds))

    def save_gauges(self, *, if_due: bool = False) -> None:
        """For `resume`, between cycles. It is due when that keeps it to a small share of the time."""
        began, snapshot = time.monotonic(), self.snapshot
        if self._pipeline and snapshot.last_success and not (if_due and began < self._next_saving):
            with suppress(StoreError):  # the next start then serves older ones, or is slower
                last_gauges.save(self._pipeline.stored, SavedGauges(snapshot.gauges, snapshot.last_success))
            self._next_saving = began + min((time.monotonic() - began) / _SAVING_SHARE, _MOST_UNSAVED_SECONDS)

    def miss_cycle(self, error: Exception, *, decide: bool) -> MonitorError:
        """Count a cycle that could not even begin, as when the store's lock cannot be asked for."""
        known = self._explained(error)
        self._health.failed(str(known), time.time(), None, decide=decide)
        self.snapshot = self._health.show(self.snapshot)
        return known

    def inherit(self, other: "Monitor") -> None:
        """Show what the monitor of an earlier configuration showed, until the first cycle."""
        self.snapshot = replace(other.snapshot, interval=self.snapshot.interval)

    def close(self) -> None:
        self.source.close()

    def _explained(self, error: Exception) -> MonitorError:
        if isinstance(error, MonitorError):
            return error
        # Only the error's kind and place are shown: its text could hold anything, a credential too.
        place = traceback.extract_tb(error.__traceback__)[-1]
        known = MonitorError(
            f"unexpected {type(error).__name__} in {place.name}, a fault in model-monitor: see its log"
        )
        if str(known) != self._health.health.error:
            log.error("source %s: %s", self.settings.name, describe(error, self.settings.url or self.store.url))
            for line in "".join(traceback.format_tb(error.__traceback__)).splitlines():
                log.error("%s", line)
        return known

    def _stored(self) -> SourceStore | None:
        try:
            return self._pipeline.stored if self._pipeline else SourceStore(self.store, self.settings)
        except MonitorError:
            return None

    def _new_pipeline(self) -> Pipeline:
        stored = SourceStore(self.store, self.settings)
        self.has_worked |= stored.is_read
        return Pipeline(self.source, stored, self._notifier, self._show)

    def _load(self, now: float) -> Pipeline:
        pipeline = self._new_pipeline()
        self._health.load(pipeline.stored)
        pipeline.follow(now)
        return pipeline
