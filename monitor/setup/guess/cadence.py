"""The bucket and the windows that suit the data's pace."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monitor.base.times import DAY, roughly
from monitor.setup.guess import timing
from monitor.setup.guess.sample import Sample

_ENOUGH_PAIRS = 20  # for a window whose metrics mean something
_HOUR = 3600
_USUAL = ("24h", "7d", "30d")


@dataclass(frozen=True)
class Cadence:
    bucket: str
    windows: tuple[str, ...]
    reason: str
    season: str | None = None  # the likely one, for a time series
    week_starts: str | None = None


def find_cadence(table: Sample, time: str, models: Sequence[str], *, is_period: bool) -> Cadence:
    """With `is_period`, a bucket must be what one prediction stands for."""
    seconds = table.unbroken[time].dropna().to_numpy(float)
    gaps = np.diff(np.unique(seconds))
    span = float(gaps.sum())
    if not span:  # one time has more rows than the sample
        gaps = np.diff(np.unique(table.rows[time].dropna().to_numpy(float)))
    if not len(gaps):
        return Cadence("1d", ("7d", "30d", "90d"), "there is only one time so far")
    step = float(np.median(gaps)) if timing.is_regular(table, time) else 0
    daily = len(seconds) / table.distinct(*models) / max(span + step, 60) * DAY
    reason = f"the times are {roughly(step)} apart" if step else f"a model has about {daily:,.0f} prediction(s) a day"
    if step > 360 * DAY:
        return Cadence("12mo", ("12mo", "36mo", "60mo"), reason, "12mo")
    if step > 85 * DAY:
        return Cadence("3mo", ("3mo", "12mo", "36mo"), reason, "12mo")
    if step > 27 * DAY:
        days = {"1mo": 30, "3mo": 91, "12mo": 365, "36mo": 1095, "60mo": 0}
        return Cadence("1mo", _from_enough(daily, days), reason, "12mo")
    if step > 6 * DAY:
        return Cadence("7d", _from_enough(daily, {"7d": 7, "28d": 28, "91d": 91, "182d": 182, "364d": 0}), reason, "7d")
    if is_period and 0 < step < 0.9 * DAY:
        return Cadence(f"{step // _HOUR:.0f}h" if step % _HOUR == 0 else f"{step // 60:.0f}m", _USUAL, reason, "24h")
    if step > 0.9 * DAY or daily < _ENOUGH_PAIRS:
        windows = _from_enough(daily, {"1d": 1, "7d": 7, "30d": 30, "90d": 90}, latest=1)
        return Cadence("1d", windows, reason, "7d" if step else None)
    if daily > 100_000 and step <= 300:
        return Cadence("5m", ("1h", "24h", "7d"), reason, "24h" if step else None)
    return Cadence("1h", _USUAL, reason, "24h" if step else None)


def _from_enough(daily: float, days: dict[str, int], latest: int = 2) -> tuple[str, ...]:
    """Three of these windows, from the first that holds enough pairs, but at the latest from position `latest`."""
    first = next((at for at, length in enumerate(days.values()) if daily * length >= _ENOUGH_PAIRS), latest)
    return tuple(list(days)[min(first, latest) :][:3])
