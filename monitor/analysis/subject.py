"""The models and the span of buckets that a question is about."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monitor.base.errors import NoDataError, UsageError, did_you_mean, parsing
from monitor.base.grid import Grid
from monitor.base.times import iso, parse_instant
from monitor.config import SourceSettings
from monitor.history.sums_cache import ModelSums
from monitor.metrics.sums import Label, Series
from monitor.source.schema.names import label_number
from monitor.store import bucket_sums
from monitor.store.source_store import SourceStore
from monitor.windows import eligible_before


class Span(NamedTuple):
    """The buckets [start, stop)."""

    start: int
    stop: int

    @property
    def length(self) -> int:
        return self.stop - self.start

    def instants(self, grid: Grid) -> tuple[float, float]:
        return grid.start(self.start), grid.start(self.stop)

    def times(self, grid: Grid) -> dict[str, str]:
        return {"start": iso(grid.start(self.start)), "end": iso(grid.start(self.stop))}

    def words(self, grid: Grid) -> str:
        return "from {start} to {end}".format_map(self.times(grid))


def split_version(stored: SourceStore, name: str) -> tuple[str, str | None] | None:
    """`MODEL` or `MODEL@VERSION` as the two; None if there is no such model. Either may itself hold an `@`."""
    if name in stored.model_ids:
        return name, None
    cuts = [at for at, letter in enumerate(name) if letter == "@" and name[:at] in stored.model_ids]
    return (name[: cuts[-1]], name[cuts[-1] + 1 :]) if cuts else None


def source_of(sources: Sequence[SourceStore], names: Sequence[str]) -> SourceStore:
    """The one source that has all these models."""
    known = [model for stored in sources for model in stored.model_ids]
    if not known:
        raise NoDataError("the store holds no model yet: run `model-monitor run --once` first")
    for name in names:
        if not any(split_version(stored, name) for stored in sources):
            raise UsageError(f'there is no model "{name}". {did_you_mean(name, known)}')
    fitting = [stored for stored in sources if all(split_version(stored, name) for name in names)]
    listed = ", ".join(f'"{name}"' for name in names)
    if not fitting:
        raise UsageError(f"{listed} are in different sources, and so share no pair")
    if len(fitting) > 1:
        choices = ", ".join(stored.name for stored in fitting)
        raise UsageError(f"more than one source has {listed}. Choose one with --source: {choices}")
    return fitting[0]


def window_of(stored: SourceStore, model: str, size: int | None, stop: int) -> Span:
    """The model's window as `report` has it; without a size, all its buckets before `stop`."""
    grid = stored.settings.grid
    is_past = stop < eligible_before(stored.settings, stored.health.last_success or 0)  # as with `--at`
    if size is None:
        series = bucket_sums.series(stored, model, grid.first, stop)
        if series["n"].any():
            return Span(int(series.buckets[0]), int(series.buckets[-1]) + 1)
    elif (found := ModelSums(stored, model, size).stored_windows(stop, waits=not is_past)) and found.is_scored:
        return Span(max(found.end - size, grid.first), found.end)
    raise NoDataError(f'no data: "{model}" has no prediction with an actual before {iso(grid.start(stop))}')


def series_of_value(stored: SourceStore, model: str, label: Label, start: int, stop: int) -> Series:
    """One breakdown value's buckets, without holding all the other values' in memory."""
    layout = stored.layout
    at, sums = [np.empty(0, dtype=np.int64)], [np.empty((0, len(layout.names)))]
    for batch, rows in bucket_sums.parts(stored, model, start, stop):
        own = rows[:, 0] == label_number(label)
        at.append(batch[own])
        sums.append(rows[own, 1:])
    return Series(layout, np.concatenate(at), np.concatenate(sums))


def stop_bucket(settings: SourceSettings, at: str | None) -> int:
    """The first bucket that `at`, or else the present, leaves out."""
    stop = eligible_before(settings, time.time())
    with parsing("--at"):
        return stop if at is None else min(stop, settings.grid.bucket(parse_instant(at, settings.timezone)))
