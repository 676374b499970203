"""The times of `drift`, for each size of bucket."""

from dataclasses import dataclass
from functools import lru_cache

from monitor.alerts.incident import patience_of
from monitor.base.times import DAY


@dataclass(frozen=True)
class Timescales:
    """In buckets."""

    day: int  # or what stands in for one. The reference is refitted this often
    cycle: int  # in days: a week, or a year of months; 1 where none can be learnt
    span: int  # how far back it looks
    learn: int  # the shortest reference
    gap: int  # between the reference and now, so that a rise is not absorbed before it is found
    calm: int  # the shortest window that can resolve an alert
    accept: int
    windows: tuple[int, ...]

    @property
    def week(self) -> int:
        return self.day * self.cycle

    def day_start(self, bucket: int) -> int:
        return bucket // self.day * self.day


@lru_cache
def timescales_of(seconds: float) -> Timescales:
    recover, accept = patience_of(seconds)
    if seconds >= 28 * DAY:
        return Timescales(day=1, cycle=1, span=48, learn=12, gap=8, calm=2, accept=accept, windows=(1, 2, 4, 8))
    if seconds > 2 * DAY:
        return Timescales(day=1, cycle=1, span=78, learn=12, gap=13, calm=2, accept=accept, windows=(1, 2, 4, 8, 13))
    if seconds > DAY * 2 / 3:
        return Timescales(
            day=1, cycle=7, span=140, learn=21, gap=21, calm=3, accept=accept, windows=(1, 2, 3, 7, 14, 21)
        )
    # Under a minute, weeks would not fit in memory, so a shorter stretch stands in for the day.
    day = recover
    days = min(70 if day <= 96 else 35, 20160 // day)
    short = {min(n, day) for n in (1, 2, 3, 4)} | {max(1, day // part) for part in (96, 48, 24, 12, 6, 4, 3, 2)}
    return Timescales(
        day=day,
        cycle=7 if seconds >= 60 else 1,
        span=days * day,
        learn=min(10, days // 2) * day,
        gap=min(days // 5, 10) * day,
        calm=day,
        accept=accept,
        windows=tuple(sorted(short | {int(n * day) for n in (2 / 3, 1, 1.5, 2, 3, 4.5, 7)} - {0})),
    )
