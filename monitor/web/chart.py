"""Where the marks of a chart go. Positions are percentages from the top left, so text keeps its size at any width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from monitor.alerts.alert import figure
from monitor.base.times import DAY, MONTH, to_datetime
from monitor.metrics.definition import Metric
from monitor.metrics.sums import Floats, Ints
from monitor.web.wording import short, shown

_COLUMNS, _MOST_TICKS, _MOST_BANDS = 400, 7, 200
_OUTLYING = 6  # times the next smaller value: on a scale that took it in, the rest would be a flat line
_TIME_STEPS = (1, 5, 15, 30, 60, 120, 300, 600, 1800, *(3600 * hours for hours in (1, 2, 6, 12, 24, 48, 168, 336)))
_MONTH_STEPS = (1, 2, 3, 6, 12, 24, 60, 120, 600, 1200, 24_000)


@dataclass(frozen=True)
class Line:
    metric: Metric
    times: Floats
    values: Floats
    pause: float  # the line breaks where points are further apart
    settled: float  # later points are provisional
    may_clip: bool


class Band(NamedTuple):
    """A stretch of time to shade. In a chart, its ends are positions."""

    kind: str
    start: float
    stop: float
    title: str


@dataclass(frozen=True)
class Chart:
    line: str  # SVG paths
    provisional: str
    points: list[tuple[float, float, int, str]]  # the position, the time and the words for each
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    levels: list[tuple[float, str]]
    bands: list[Band]
    first: float
    last: float
    highest: float
    peak: tuple[float, float, float] | None  # the position and value of the point that lies furthest off the scale


def plot(line: Line, levels: Sequence[tuple[str, float]], bands: Sequence[Band], *, now: float | None) -> Chart | None:
    """None if there is no point. A line that ends shortly before `now` gets an axis that reaches it."""
    times, values = line.times[np.isfinite(line.values)], line.values[np.isfinite(line.values)]
    if not len(times):
        return None
    first, last, is_ratio = float(times[0]), float(times[-1]), line.metric.is_ratio
    start, stop = (first, last) if last > first else (first - line.pause, last)
    if now is not None and now - stop <= max((stop - start) / 5, line.pause):
        stop = max(stop, now)
    stop += (stop - start) / 50  # room for an alert that has just begun
    everything = np.append(values, [level for _, level in levels])
    usual = everything[np.abs(everything) <= (_ceiling(everything) if line.may_clip else math.inf)]
    headroom = 1 if len(usual) == len(everything) else 1.3  # keeps what is cut off apart from what is not
    marks = _round_numbers(min(0, usual.min()) * headroom, max(0, usual.max()) * headroom)
    bottom, top = marks[0], marks[-1]

    def x(instant: float) -> float:
        return round(100 * (min(max(instant, start), stop) - start) / (stop - start), 2)

    def y(value: float) -> float:
        return round(100 * (top - min(max(value, bottom), top)) / (top - bottom), 2)

    # A run is an unbroken piece of the line. Each of its columns of pixels keeps only a few points.
    runs = (np.diff(times, prepend=-math.inf) > max(line.pause, (stop - start) / _COLUMNS)).astype(np.int64).cumsum()
    columns = ((times - start) / (stop - start) * _COLUMNS).astype(np.int64)
    kept = _extremes(columns + runs * (_COLUMNS + 1) + (times > line.settled), values)
    points = [
        (x(at), y(value), int(at), shown(value, line.metric) + " (provisional)" * (at > line.settled))
        for at, value in zip(times[kept].tolist(), values[kept].tolist(), strict=True)
    ]
    settled, furthest = int((times[kept] <= line.settled).sum()), int(np.abs(values).argmax())
    joint, peak = max(settled - 1, 0), float(values[furthest])
    visible = [band for band in bands if band.start < stop and band.stop > start]
    return Chart(
        _path(points[:settled], runs[kept[:settled]]),
        _path(points[joint:], runs[kept[joint:]]) if settled < len(points) else "",
        points,
        [(x(instant), text) for instant, text in _time_ticks(start, stop)],
        [(y(mark), short(mark, is_ratio=is_ratio)) for mark in marks],
        [
            (y(level), f"{name} {figure(level, is_ratio=is_ratio)}" + ", off the scale" * (not bottom <= level <= top))
            for name, level in levels
        ],
        [band._replace(start=x(band.start), stop=x(band.stop)) for band in visible[-_MOST_BANDS:]],
        first,
        last,
        float(values.max()),
        None if bottom <= peak <= top else (x(float(times[furthest])), y(peak), peak),
    )


def sparkline(values: Sequence[float]) -> str:
    """An SVG path. The scale starts at 0, so that noise does not look like a change."""
    heights = np.array(values, dtype=float)
    known = np.isfinite(heights)
    heights = np.minimum(heights[known], 2 * _ceiling(heights[known]))
    across = 100 * np.flatnonzero(known) / max(len(values) - 1, 1)
    down = 100 - 100 * heights / (heights.max(initial=0) or 1)
    return _path(np.column_stack((across, down)).round().tolist(), np.cumsum(~known)[known])


def _path(points: Sequence[Sequence[object]], runs: Ints) -> str:
    steps = zip(points, np.diff(runs, prepend=-1).tolist(), strict=True)
    return "".join(f"M{x:g} {y:g}h0" if is_new else f"L{x:g} {y:g}" for (x, y, *_), is_new in steps)


def _ceiling(values: Floats) -> float:
    """The largest size below the first wide gap. Not a quantile, as one bad row can be in most of the windows."""
    sizes = np.sort(np.abs(values))[max(len(values) // 8, 4) :]
    gaps = np.flatnonzero((sizes[1:] > _OUTLYING * sizes[:-1]) & (sizes[:-1] > 1e-12))  # rounding noise is no level
    return float(sizes[gaps[0]]) if len(gaps) else math.inf


def _extremes(groups: Ints, values: Floats) -> Ints:
    """The lowest and the highest point of each group, and the two ends: thinning must not hide a spike."""
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    lowest, highest = (np.lexsort((signed, groups))[starts] for signed in (values, -values))
    return np.unique(np.concatenate((lowest, highest, [0, len(values) - 1])))


def _round_numbers(low: float, high: float) -> list[float]:
    high = high if high - low > 1e-300 else 1
    unit = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 5.001 >= high - low)
    return [step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _time_ticks(start: float, stop: float) -> list[tuple[float, str]]:
    least = (stop - start) / _MOST_TICKS
    if step := next((step for step in _TIME_STEPS if step >= least), None):
        moments = [to_datetime(count * step) for count in range(math.ceil(start / step), math.floor(stop / step) + 1)]
        clock = "%H:%M:%S" if step < 60 else "%H:%M"
        return [(at.timestamp(), at.strftime(clock if at.timestamp() % DAY else "%d %b")) for at in moments]
    months = next(step for step in _MONTH_STEPS if step * MONTH >= least)
    counts = range(to_datetime(start).year * 12, to_datetime(stop).year * 12 + 12)
    moments = [datetime(count // 12, count % 12 + 1, 1, tzinfo=UTC) for count in counts if count % months == 0]
    form = "%Y" if months >= 12 else "%b %Y"
    return [(at.timestamp(), at.strftime(form)) for at in moments if start <= at.timestamp() <= stop]
