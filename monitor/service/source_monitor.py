"""Running one source's cycles, and starting over from the store after one that broke off."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

from monitor.config import SourceSettings
from monitor.export.snapshot import Snapshot
from monitor.service.cycle import Pipeline
from monitor.source.reader import Source
from monitor.store.database import Store
from monitor.store.source_store import SourceStore
from monitor.sync.updater import ShowProgress

log = logging.getLogger(__name__)


class Monitor:
    """Holds one source's connection, pipeline and latest snapshot. Only `snapshot` may be read from other threads."""

    def __init__(
        self,
        settings: SourceSettings,
        store: Store,
        *,
        interval: float = 60,
        destinations: Sequence[str] = (),
        progress: ShowProgress = lambda doing, share: None,
    ) -> None:
        self.settings, self.store, self.destinations, self._show = settings, store, destinations, progress
        self.source = Source(settings)
        self.snapshot = Snapshot(settings, interval)
        self._pipeline: Pipeline | None = None  # None where memory may differ from the store
        self.has_worked = False  # with this mapping, in this process or an earlier one

    def cycle(self, now: float | None = None, *, once: bool = False) -> None:
        """With `once`, the audit goes all the way round and losses apply at once. Raises what made it fail."""
        began, result = time.perf_counter(), "failure"
        now = time.time() if now is None else now
        snapshot, repairs = self.snapshot, 0
        try:
            pipeline, self._pipeline = self._pipeline or self._load(now), None
            failure = pipeline.cycle(now, self.destinations, once=once)
            self._pipeline, snapshot, repairs = pipeline, pipeline.snapshot(snapshot), pipeline.updater.repairs
            if failure:
                raise failure
            result = "success"
            for problem in [] if snapshot.cycles[result] else self.settings.unknown_models(list(snapshot.models)):
                log.warning("source %s: %s", self.settings.name, problem)
        finally:
            self.snapshot = replace(
                snapshot,
                cycles={**snapshot.cycles, result: snapshot.cycles[result] + 1},
                repairs=snapshot.repairs + repairs,
                cycle_seconds=time.perf_counter() - began,
            )

    def follow(self, now: float | None = None) -> None:
        """Serve what the store holds, without reading the source or writing."""
        now = time.time() if now is None else now
        pipeline, self._pipeline = self._pipeline, None
        if pipeline:
            pipeline.follow(now)
        self._pipeline = pipeline or self._load(now)
        self.snapshot = self._pipeline.snapshot(self.snapshot)

    def succeed(self, other: "Monitor") -> None:
        """Show what the monitor of an earlier configuration showed, until the first cycle."""
        self.snapshot = replace(other.snapshot, interval=self.snapshot.interval)

    def close(self) -> None:
        self.source.close()

    def _load(self, now: float) -> Pipeline:
        stored = SourceStore(self.store, self.settings)
        self.has_worked |= stored.is_read
        pipeline = Pipeline(self.source, stored, self._show)
        pipeline.follow(now)
        return pipeline
