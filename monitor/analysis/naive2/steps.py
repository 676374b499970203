"""The spacing of time series, found from their own times: months, calendar days, or a fixed length. Pure."""

from dataclasses import dataclass
from typing import Literal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from monitor.base.times import DAY, Duration, roughly
from monitor.metrics.sums import Bools, Ints
from monitor.source.schema.zones import UTC_ZONE

_MICRO = 10**6
_DAY = DAY * _MICRO


@dataclass(frozen=True)
class Spacing:
    """Times are microseconds since the epoch."""

    unit: Literal["month", "day", "micro"]
    size: int
    zone: ZoneInfo = UTC_ZONE
    at_month_end: bool = False

    @classmethod
    def of(cls, times: Ints, follows: Bools, zone: ZoneInfo) -> "Spacing":
        """`follows` says for each time but the first whether the one before it is of the same series."""

        def mostly(holds: Bools) -> bool:
            return bool(holds[follows].mean() >= 0.99)

        def commonest(gaps: Ints) -> int:
            sizes, counts = np.unique(gaps[follows], return_counts=True)
            return max(int(sizes[counts.argmax()]), 1)

        for own in (zone, UTC_ZONE):
            local = _local(times, own)
            gaps = np.diff(_micros(local))
            if mostly((gaps % _DAY == 0) & (gaps > 0)):
                at_month_end = mostly(np.asarray(local.is_month_end)[1:])
                if at_month_end or mostly(np.diff(local.day) == 0):
                    return cls("month", commonest(np.diff(_months(local))), own, at_month_end)
                return cls("day", commonest(gaps // _DAY), own)
        return cls("micro", commonest(np.diff(times)))

    def __str__(self) -> str:
        return {"month": f"{self.size}mo", "day": f"{self.size}d"}.get(self.unit) or roughly(self.size / _MICRO)

    def count(self, span: Duration) -> float:
        """How many steps `span` lasts."""
        if self.unit == "month":
            return (span.calendar_months or span.seconds / Duration.parse("1mo").seconds) / self.size
        return span.seconds * _MICRO / (self.size * (_DAY if self.unit == "day" else 1))

    def between(self, origin: int, times: Ints) -> Ints:
        """The nearest whole number of steps from `origin` to each time."""
        ticks = np.r_[origin, times]
        if self.unit != "micro":
            local = _local(ticks, self.zone)
            ticks = _months(local) if self.unit == "month" else _micros(local) // _DAY
        return np.asarray((ticks[1:] - ticks[0] + self.size // 2) // self.size)

    def after(self, origin: int, steps: Ints) -> Ints:
        if self.unit == "micro":
            return origin + steps * self.size
        start = _local(np.array([origin]), self.zone)[0]
        if self.unit == "day":
            local = pd.DatetimeIndex(start.to_datetime64() + (steps * self.size).astype("timedelta64[D]"))
        else:
            day = 31 if self.at_month_end else start.day  # pandas takes 31 as the month's last day
            local = pd.DatetimeIndex([start + pd.DateOffset(months=n * self.size, day=day) for n in steps.tolist()])
        first_of_two = np.ones(len(local), dtype=bool)
        return _micros(local.tz_localize(self.zone, first_of_two, "shift_forward").tz_convert(None))


def _local(times: Ints, zone: ZoneInfo) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(times.astype("datetime64[us]"), tz="UTC").tz_convert(zone).tz_localize(None)


def _micros(local: pd.DatetimeIndex) -> Ints:
    return local.to_numpy().astype("datetime64[us]").astype(np.int64)


def _months(local: pd.DatetimeIndex) -> Ints:
    return np.asarray(local.year * 12 + local.month, dtype=np.int64)
