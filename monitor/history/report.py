"""Metrics from the store: now, at a past time, or at each bucket's end."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from monitor.base.errors import UsageError, did_you_mean, parsing
from monitor.base.times import Duration
from monitor.config import SourceSettings
from monitor.history.breakdowns import series_by_value
from monitor.history.percentiles import with_stored_percentiles
from monitor.history.sums_cache import ModelSums, timing_of
from monitor.metrics import KEYS, Catalog
from monitor.metrics.sums import Floats, Ints, Label, Series
from monitor.store import bucket_sums, reports
from monitor.store.source_store import SourceStore
from monitor.windows import window_ends

Row = dict[str, Any]
Columns = dict[str, list[Any]]
ALL = "all"
_BATCH = 5000


@dataclass(frozen=True)
class Block:
    """Windows of one model, or of one value of one of its breakdowns."""

    settings: SourceSettings
    model: str
    windows: Sequence[str]
    starts: Sequence[float]
    ends: Sequence[float]
    sums: Floats
    part: Label | None = None
    reported_at: Sequence[float] | None = None

    def batches(self) -> Iterator[Columns]:
        """Its rows as columns, some thousands at a time."""
        head = {"source": self.settings.name, "model": self.model}
        head |= {"segment": self.part.breakdown, "value": self.part.value} if self.part else {}
        for own in (slice(at, at + _BATCH) for at in range(0, len(self.sums), _BATCH)):
            windows = list(self.windows[own])
            columns: Columns = {key: [value] * len(windows) for key, value in head.items()}
            columns |= {"window": windows, "start": _iso(self.starts[own]), "end": _iso(self.ends[own])}
            columns |= _figure_columns(self.settings.catalog, self.sums[own])
            yield columns if self.reported_at is None else columns | {"reported_at": _iso(self.reported_at[own])}


def rows_in(columns: Columns) -> Iterator[Row]:
    return (dict(zip(columns, own, strict=True)) for own in zip(*columns.values(), strict=True))


def figures(catalog: Catalog, values: Floats) -> Iterator[Row]:
    """For each row of sums, every metric by its key (None where it is undefined) and what was left out."""
    return rows_in(_figure_columns(catalog, values))


def _figure_columns(catalog: Catalog, values: Floats) -> Columns:
    sums = catalog.sums(values)
    columns: Columns = {key: [None] * len(values) for key in KEYS}
    columns["excluded"] = [{} for _ in range(len(values))]
    for metric in catalog.metrics:
        figure = metric(sums)
        if metric.interval:
            for row in np.flatnonzero(~np.isnan(figure)).tolist():
                columns[metric.key][row] = (columns[metric.key][row] or {}) | {metric.interval: figure.item(row)}
        else:
            columns[metric.key] = own = figure.astype(np.int64 if metric.key == "n" else float).tolist()
            for row in np.flatnonzero(np.isnan(figure)).tolist():
                own[row] = None
    for reason, counts in catalog.excluded(sums).items():
        for row in np.flatnonzero(np.nan_to_num(counts)).tolist():
            columns["excluded"][row][reason] = int(counts[row])
    return columns


def _iso(instants: Sequence[float]) -> list[str]:
    moments = np.array(instants, dtype=np.int64).astype("datetime64[s]")
    return moments.astype("S20").tobytes().replace(b"\0", b"Z ").decode().split()  # the 20th byte is empty


def window_sizes(settings: SourceSettings, window: str | None) -> dict[str, int | None]:
    """The lengths in buckets that `--window` asks for; None stands for all buckets."""
    if window is None:
        return dict(settings.window_sizes)
    with parsing("--window"):
        return {window: None if window == ALL else settings.grid.count(Duration.parse(window))}


def report(
    stored: SourceStore,
    models: Sequence[str],
    sizes: dict[str, int | None],
    by: str | None,
    stop: int,
    *,
    waits: bool = True,
) -> Iterator[Block]:
    """Each model's windows over the buckets before `stop`."""
    grid = stored.settings.grid
    for model in models:
        if ALL in sizes:
            series = bucket_sums.series(stored, model, grid.first, stop)
            starts, ends = series.buckets[:1], series.buckets[-1:] + 1
        else:
            lengths = np.array(list(sizes.values()))
            account = ModelSums(stored, model, int(lengths.max()))
            found = account.stored_windows(stop, waits=waits)
            series, ends = account.series, np.full(len(sizes), found.end) if found else lengths[:0]
            starts = ends - lengths[: len(ends)]
        if len(ends):
            parts = _parts(stored, model, by, series, int(starts.min()), int(ends.max()))
            yield from _blocks(stored, model, list(sizes), starts, ends, parts)


def worst_first(rows: Iterable[Row], key: str, keys: Sequence[str], top: int | None) -> list[Row]:
    """Within each window, since rows of different windows do not compete."""
    if keys and key not in keys:
        raise UsageError(f'--sort: there is no metric "{key}". {did_you_mean(key, keys)}')
    if top is not None and top < 1:
        raise UsageError("--top: must be at least 1")

    def goodness(row: Row) -> float:
        return math.inf if row.get(key) is None else row[key] if key in ("r2", "matched") else -abs(row[key])

    by_window: dict[str, list[Row]] = {}
    for row in rows:
        by_window.setdefault(row["window"], []).append(row)
    return [row for own in by_window.values() for row in sorted(own, key=goodness)[:top]]


def history(
    stored: SourceStore,
    models: Sequence[str],
    sizes: dict[str, int | None],
    by: str | None,
    stop: int,
    admit: Callable[[int], None] | None = None,
) -> Iterator[Block]:
    """The same for every end that the windows have had.

    Before it loads a model's rows, it tells `admit` how many there are at least. That can raise, to refuse them.
    """
    settings = stored.settings
    for model in models:
        series = bucket_sums.series(stored, model, settings.grid.first, stop)
        if not len(ends := window_ends(settings, series, timing_of(stored, model))):
            continue
        if admit:
            for rows in accumulate(_values_at(stored, model, by, ends)) if by else [len(ends)]:
                admit(rows * len(sizes))
        parts = _parts(stored, model, by, series, settings.grid.first, int(ends[-1]))
        for name, size in sizes.items():
            starts = np.full(len(ends), series.buckets[0]) if size is None else ends - size
            yield from _blocks(stored, model, [name] * len(ends), starts, ends, parts)


def _values_at(stored: SourceStore, model: str, by: str, ends: Ints) -> Iterator[int]:
    """How many values the buckets just before these ends have, for a hundred buckets at a time."""
    numbers = [number for number, label in stored.labels.items() if label.breakdown == by]
    for some in np.array_split(ends - 1, len(ends) // 100 + 1):
        for buckets, rows in bucket_sums.parts(stored, model, int(some[0]), int(some[-1]) + 1):
            yield int((np.isin(rows[:, 0], numbers) & np.isin(buckets, some)).sum())


def as_reported(stored: SourceStore, models: Sequence[str], sizes: dict[str, int | None]) -> Iterator[Block]:
    configured = {size: name for name, size in stored.settings.window_sizes.items()}
    for model in models:
        for window in (configured.get(size or 0, name) for name, size in sizes.items()):
            starts, ends, times, sums = reports.read(stored, model, window)
            if len(sums):
                names = [window] * len(sums)
                yield Block(stored.settings, model, names, starts.tolist(), ends.tolist(), sums, None, times.tolist())


def _parts(
    stored: SourceStore, model: str, by: str | None, totals: Series, start: int, stop: int
) -> dict[Label | None, Series]:
    """The series of each value of the breakdown, or else the model's totals."""
    if by is None:
        return {None: totals}
    return {Label(by, value): series for value, series in series_by_value(stored, model, by, start, stop).items()}


def _blocks(
    stored: SourceStore, model: str, names: list[str], starts: Ints, ends: Ints, parts: dict[Label | None, Series]
) -> Iterator[Block]:
    settings = stored.settings
    times = np.array([settings.grid.starts(edge) for edge in (starts, ends)])
    for label, series in parts.items():
        sums = series.over(starts, ends)
        if label is None:
            sums = with_stored_percentiles(stored, model, sums, starts, ends)
            yield Block(settings, model, names, times[0].tolist(), times[1].tolist(), sums)
        else:
            held = np.flatnonzero(settings.catalog.sums(sums)["predictions"])
            first, last = times[:, held].tolist()
            yield Block(settings, model, [names[i] for i in held], first, last, sums[held], label)
