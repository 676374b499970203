"""Where the marks of a chart go. Positions are percentages from the top left, so text keeps its size at any width."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from monitor.alerts.alert import Alert, figure
from monitor.base.times import DAY, MONTH, to_datetime
from monitor.metrics.sums import Floats, Ints

_COLUMNS, _MOST_TICKS, _MOST_BANDS = 500, 7, 200
_TIME_STEPS = (1, 5, 15, 30, 60, 120, 300, 600, 1800, *(3600 * hours for hours in (1, 2, 6, 12, 24, 48, 168, 336)))
_MONTH_STEPS = (1, 2, 3, 6, 12, 24, 60, 120, 600, 1200, 24_000)


@dataclass(frozen=True)
class Chart:
    line: str  # an SVG path
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    levels: list[tuple[float, str]]
    bands: list[tuple[float, float, Alert]]  # left edge and width
    first: float
    last: float
    highest: float


def plot(
    times: Floats, values: Floats, levels: Mapping[str, float], alerts: Sequence[Alert], *, pause: float, is_ratio: bool
) -> Chart | None:
    """The line breaks where points are more than `pause` apart. None if there is no point."""
    times, values = times[np.isfinite(values)], values[np.isfinite(values)]
    if not len(times):
        return None
    first, last = float(times[0]), float(times[-1])
    # An alert fires after the bucket that caused it. The margin shows one that is newer than the line's end.
    start, stop = (first, last + (last - first) * 0.02) if last > first else (first - pause, last + pause)
    marks = _round_numbers(min(0, values.min(), *levels.values()), max(0, values.max(), *levels.values()))
    bottom, top = marks[0], marks[-1]

    def x(instant: float) -> float:
        return round(100 * (instant - start) / (stop - start), 2)

    def y(value: float) -> float:
        return round(100 * (top - value) / (top - bottom), 2)

    runs = np.cumsum(np.diff(times, prepend=-math.inf) > max(pause, (stop - start) / _COLUMNS))
    columns = ((times - start) / (stop - start) * _COLUMNS).astype(np.int64)
    kept = _extremes(columns + runs * (_COLUMNS + 1), values)
    points = zip(times[kept].tolist(), values[kept].tolist(), np.diff(runs[kept], prepend=0).tolist(), strict=True)
    line = "".join(f"M{x(at)} {y(value)}h0" if is_new else f"L{x(at)} {y(value)}" for at, value, is_new in points)
    fired = [(alert.fired_at, alert.resolved_at or math.inf, alert) for alert in alerts if alert.fired_at is not None]
    edges = [(min(x(max(began, start)), 98.5), x(min(ended, stop)), a) for began, ended, a in fired if ended >= start]
    return Chart(
        line,
        [(x(instant), text) for instant, text in _time_ticks(start, stop)],
        [(y(mark), figure(mark, is_ratio=is_ratio)) for mark in marks],
        [(y(level), f"{name} {figure(level, is_ratio=is_ratio)}") for name, level in levels.items()],
        [(left, round(max(right - left, 0.2), 2), alert) for left, right, alert in edges[-_MOST_BANDS:]],
        first,
        last,
        float(values.max()),
    )


def sparkline(values: Sequence[float]) -> str:
    """An SVG path. The scale starts at 0, so that noise does not look like a change."""
    top = max((value for value in values if math.isfinite(value)), default=0) or 1
    path, is_new = [], True
    for position, value in enumerate(values):
        if math.isfinite(value):
            point = f"{100 * position / max(len(values) - 1, 1):.0f} {100 - 100 * value / top:.0f}"
            path.append(f"M{point}h0" if is_new else f"L{point}")
        is_new = not math.isfinite(value)
    return "".join(path)


def _extremes(groups: Ints, values: Floats) -> Ints:
    """The lowest and the highest point of each group, in order: thinning must not hide a spike."""
    order = np.lexsort((values, groups))
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    return np.unique(np.concatenate((order[starts], order[np.append(starts[1:], len(order)) - 1])))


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
