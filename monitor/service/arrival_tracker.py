"""Watching every model's actuals come, and asking the source for `arrived` times where nothing is known yet."""

import logging
import math
from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from monitor.alerts.evaluation import AlertState
from monitor.alerts.overdue import look_at
from monitor.base.errors import MonitorError
from monitor.history.sums_cache import SumsCache
from monitor.source.queries.arrivals import read_arrivals
from monitor.source.reader import Source
from monitor.store.source_store import SourceStore
from monitor.windows import Windows, actuals_in
from monitor.windows.arrivals import Arrivals, arrivals_since
from monitor.windows.check import ArrivalCheck
from monitor.windows.memory import ArrivalMemory
from monitor.windows.seed import seed_buckets, seeded

log = logging.getLogger(__name__)

_SEED_ROWS = 100_000  # past this many actuals, a sample of the buckets is read
# Each of these steps through the day and the week, so that the sample has every hour and weekday.
_STRIDES = (5, 11, 13, 17, 19, 29)
_FEWEST_SPANS, _MOST_SPANS = 14, 200


class ArrivalTracker:
    """Holds the arrivals that were seen since each model's last look. A look changes what is stored, so it is taken
    only four times a bucket.
    """

    def __init__(self, source: Source, stored: SourceStore, sums: SumsCache) -> None:
        self._source, self._stored, self._sums, self.settings = source, stored, sums, stored.settings
        # Each with the time since the cycle before. Bounded, since a retired model is not looked at.
        self._seen: dict[str, deque[tuple[float, Arrivals]]] = defaultdict(lambda: deque(maxlen=3600))
        self._tick: float | None = None

    def due(self, urgent: Collection[str], now: float) -> Collection[str]:
        """Note what this cycle has brought. Returns the models to look at."""
        then = self._stored.health.last_success
        for name, before in self._sums.take_counts_before().items():
            if then and (arrivals := arrivals_since(self.settings, before, self._sums[name].series, then, now)):
                self._seen[name].append((now - then, arrivals))
        tick, self._tick = self._tick, now // min(self.settings.bucket.seconds / 4, 3600)
        return urgent if tick == self._tick else self._stored.model_ids

    def look(self, models: Mapping[str, tuple[AlertState, Windows | None]], now: float) -> dict[str, ArrivalCheck]:
        if not models:
            return {}
        memories = {name: state.detectors.get("arrivals", ArrivalMemory()) for name, (state, _) in models.items()}
        seeds, looks = self._seed(memories, now), {}
        for name, (state, windows) in models.items():
            memory, watched = seeds.get(name, memories[name]), []
            for pause, arrivals in self._seen.pop(name, ()):
                # After a pause far longer than the one before, we were down, and cannot tell when these came.
                if pause <= max(3 * memory.get("pace", 0), min(self.settings.bucket.seconds, 3600)):
                    watched.append(arrivals)
                memory = {**memory, "pace": math.ceil(pause)}
            state = replace(state, detectors={**state.detectors, "arrivals": memory})
            joined = Arrivals.join(watched) if watched else None
            looks[name] = look_at(
                self.settings, name, state, self._sums[name].series, joined, now, None if name in seeds else windows
            )
        return looks

    def _seed(self, memories: Mapping[str, ArrivalMemory], now: float) -> dict[str, ArrivalMemory]:
        settings, sums = self.settings, self._sums
        if not (settings.actuals.arrived or settings.predictions.arrived) or not settings.predictions.time:
            return {}
        wanted = {name: seed_buckets(settings, memory, sums[name].series, now) for name, memory in memories.items()}
        if not (wanted := {name: buckets for name, buckets in wanted.items() if len(buckets)}):
            return {}
        buckets = np.unique(np.concatenate(list(wanted.values())))
        rows = sum(actuals_in(sums[name].series.between(own[0], own[-1] + 1)).sum() for name, own in wanted.items())
        strides = [
            stride for stride in _STRIDES if _FEWEST_SPANS <= len(buckets) / stride <= _MOST_SPANS and rows > _SEED_ROWS
        ]
        stride = next((stride for stride in strides if rows / stride <= _SEED_ROWS), max(strides, default=1))
        spans = [(bucket, bucket + 1) for bucket in buckets[::-stride][::-1].tolist()]
        spans = spans[-max(_FEWEST_SPANS, int(len(buckets) * 10 * _SEED_ROWS / rows)) :]  # of a vast table, the newest
        try:
            found = read_arrivals(self._source, spans if stride > 1 else [(spans[0][0], spans[-1][1])])
        except MonitorError as error:  # watching will show the same, only later
            log.warning("source %s: the actuals' `arrived` times could not be read: %s", settings.name, error)
            found = {}
        return {
            name: seeded(settings, memories[name], sums[name].series, found.get(name), now, stride) for name in wanted
        }
