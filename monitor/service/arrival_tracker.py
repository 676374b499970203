"""Noting when each model's actuals come, and asking the source for `arrived` times where nothing is known yet."""

import logging
import math
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from monitor.alerts.arrival_check import ArrivalCheck, check_arrivals
from monitor.alerts.evaluation import AlertState
from monitor.base.errors import MonitorError
from monitor.history.sums_cache import SumsCache
from monitor.source.queries.arrivals import read_arrivals
from monitor.source.reader import Source
from monitor.store.source_store import SourceStore
from monitor.windows import Windows, actuals_in
from monitor.windows.arrivals import Arrivals, arrivals_since
from monitor.windows.memory import ArrivalMemory
from monitor.windows.seed import buckets_to_seed_from, seeded

log = logging.getLogger(__name__)

_SEED_ROWS, _SEED_ROWS_A_MODEL = 100_000, 500  # past the first, only a sample of the actuals is read
# A sample has every nth bucket. Each of these steps through the day and the week, and so meets every hour and weekday.
_STRIDES = (5, 11, 13, 17, 19, 29)
_FEWEST_SAMPLED, _MOST_SAMPLED = 14, 200  # buckets


class _Batch(NamedTuple):
    """What one cycle found."""

    arrivals: Arrivals
    pause: float  # the seconds since the cycle before


class ArrivalTracker:
    """Holds the actuals that have come since each model's last check."""

    def __init__(self, source: Source, stored: SourceStore, sums: SumsCache) -> None:
        self._source, self._stored, self._sums, self._settings = source, stored, sums, stored.settings
        # Bounded, since a retired model is never checked.
        self._batches: dict[str, deque[_Batch]] = defaultdict(lambda: deque(maxlen=3600))
        self._round: float | None = None

    def collect(self, now: float) -> None:
        """Note the actuals that this cycle has brought."""
        then = self._stored.health.last_success
        for name, before in self._sums.take_counts_before().items():
            if then and (arrivals := arrivals_since(self._settings, before, self._sums[name].series, then, now)):
                self._batches[name].append(_Batch(arrivals, now - then))

    def begins_round(self, now: float) -> bool:
        """Whether to check all models. A check changes what is stored, so that is done only four times a bucket."""
        last, self._round = self._round, now // min(self._settings.bucket.seconds / 4, 3600)
        return last != self._round

    def check(self, models: Mapping[str, tuple[AlertState, Windows]], now: float) -> dict[str, ArrivalCheck]:
        memories = {name: state.detectors.get("arrivals", ArrivalMemory()) for name, (state, _) in models.items()}
        seeds, checks = self._seed(memories, now), {}
        for name, (state, windows) in models.items():
            memory, arrivals = self._take_arrivals(name, seeds.get(name, memories[name]))
            shown = windows if "arrivals" in state.detectors and name not in seeds else None
            updated = AlertState(state.open, {"arrivals": memory})
            checks[name] = check_arrivals(self._settings, name, updated, self._sums[name].series, arrivals, now, shown)
        return checks

    def _take_arrivals(self, name: str, memory: ArrivalMemory) -> tuple[ArrivalMemory, Arrivals | None]:
        timed = []
        for arrivals, pause in self._batches.pop(name, ()):
            # After a pause far longer than the one before, we were down, and cannot tell when these came.
            if pause <= max(3 * memory.get("pace", 0), min(self._settings.bucket.seconds, 3600)):
                timed.append(arrivals)
            memory = {**memory, "pace": math.ceil(pause)}
        return memory, Arrivals.join(timed) if timed else None

    def _seed(self, memories: Mapping[str, ArrivalMemory], now: float) -> dict[str, ArrivalMemory]:
        """A first memory for the models that have history but no known delay, from one query."""
        settings = self._settings
        if not (settings.actuals.arrived or settings.predictions.arrived) or not settings.predictions.time:
            return {}
        wanted = {
            name: past
            for name, memory in memories.items()
            if len((past := buckets_to_seed_from(settings, memory, self._sums[name].series, now)).buckets)
        }
        if not wanted:
            return {}
        buckets = np.unique(np.concatenate([past.buckets for past in wanted.values()])).tolist()
        spans, stride, share = _sample(buckets, [float(actuals_in(past).sum()) for past in wanted.values()])
        try:
            found = read_arrivals(self._source, spans, share)
        except MonitorError as error:  # watching will show the same, only later
            log.warning("source %s: the actuals' `arrived` times could not be read: %s", settings.name, error)
            found = {}
        return {
            name: seeded(settings, memories[name], self._sums[name].series, found.get(name), now, stride)
            for name in wanted
        }


def _sample(buckets: list[int], actuals_by_model: list[float]) -> tuple[list[tuple[int, int]], int, float]:
    """The ranges of buckets to read, the stride between them, and the share of their predictions to read."""
    rows = sum(actuals_by_model)
    if rows <= _SEED_ROWS:
        return [(buckets[0], buckets[-1] + 1)], 1, 1
    strides = [stride for stride in _STRIDES if _FEWEST_SAMPLED <= len(buckets) / stride <= _MOST_SAMPLED]
    stride = next((stride for stride in strides if rows / stride <= _SEED_ROWS), max(strides, default=1))
    # Of a vast table, only the newest.
    chosen = buckets[::-stride][: max(_FEWEST_SAMPLED, int(len(buckets) * 10 * _SEED_ROWS / rows))][::-1]
    spans = [(bucket, bucket + 1) for bucket in chosen] if stride > 1 else [(chosen[0], chosen[-1] + 1)]
    # Enough for the smallest model, as far as the limit allows.
    wanted = min(max(_SEED_ROWS_A_MODEL * rows / min(actuals_by_model), _SEED_ROWS / 5), _SEED_ROWS)
    return spans, stride, min(wanted / (rows * len(chosen) / len(buckets)), 1)
