"""Buckets: how instants map to whole numbers and back."""

import math
import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from monitor.base.times import DAY, EARLIEST, LATEST, Duration, to_datetime, to_instant


@dataclass(frozen=True)
class Grid:
    """Bucket 0 starts at the epoch: in UTC for buckets under a day, else on the calendar of `zone`."""

    size: Duration
    zone: ZoneInfo
    offset: int = 0  # days by which buckets of several days start later, as weeks from Monday do by 4

    @cached_property
    def signature(self) -> str:
        """Equal as long as stored buckets keep their meaning."""
        size = f"{self.size.months}mo" if self.size.months else f"{self.size.seconds:.0f}s"
        return f"bucket {size}, timezone {self.zone.key}" + (f", offset {self.offset}" if self.offset else "")

    @staticmethod
    def from_signature(signature: str) -> "Grid":
        _, size, _, zone, *offset = signature.replace(",", "").split()
        return Grid(Duration.parse(size), ZoneInfo(zone), int(offset[-1]) if offset else 0)

    @cached_property
    def follows_calendar(self) -> bool:
        return self.size.months > 0 or self.offset > 0 or (self.size.seconds >= DAY and self.zone.key != "UTC")

    @cached_property
    def first(self) -> int:
        return self.bucket(EARLIEST) + 1

    @cached_property
    def last(self) -> int:
        return self.bucket(LATEST)

    def bucket(self, instant: float) -> int:
        instant = min(max(instant, EARLIEST), LATEST)
        if not self.follows_calendar:
            return int(instant // self.size.seconds)
        local = to_datetime(instant, self.zone)
        if self.size.months:
            return ((local.year - 1970) * 12 + local.month - 1) // self.size.months
        return (local.replace(tzinfo=None) - datetime(1970, 1, 1 + self.offset)).days // int(self.size.seconds // DAY)

    def start(self, bucket: int) -> float:
        bucket = min(max(int(bucket), self.first), self.last)
        if not self.follows_calendar:
            return bucket * self.size.seconds
        return _calendar_start(self.size, self.zone, self.offset, bucket)

    def starts(self, buckets: NDArray[np.int64]) -> NDArray[np.float64]:
        if self.follows_calendar:
            return np.array([self.start(bucket) for bucket in buckets.tolist()])
        return np.asarray(buckets.clip(self.first, self.last) * float(self.size.seconds))

    def count(self, span: Duration) -> int:
        """How many buckets make up `span`, which must be a whole number of them."""
        if self.size.months:
            count, rest = divmod(span.calendar_months, self.size.months)
        else:
            whole, fraction = divmod(span.seconds, self.size.seconds)
            count, rest = int(whole), bool(fraction or span.months)
        if rest or count < 1:
            raise ValueError(f"{span} is not a multiple of the bucket, {self.size}")
        return count

    def covering(self, seconds: float) -> int:
        """The fewest buckets that last this long; months count at their mean length."""
        return max(1, math.ceil(seconds / self.size.seconds - (0.02 if self.size.months else 0)))

    def spell(self, buckets: int) -> str:
        """So many buckets, in the bucket's own unit."""
        if single := re.fullmatch(r"(\d+)([a-z]+)", self.size.text):
            return f"{buckets * int(single[1])}{single[2]}"
        return f"{buckets * self.size.months}mo" if self.size.months else f"{buckets * int(self.size.seconds)}s"


@lru_cache(maxsize=65_536)
def _calendar_start(size: Duration, zone: ZoneInfo, offset: int, bucket: int) -> float:
    if size.months:
        years, month = divmod(bucket * size.months, 12)
        return to_instant(datetime(1970 + years, month + 1, 1), zone)
    return to_instant(datetime(1970, 1, 1 + offset) + timedelta(seconds=bucket * size.seconds), zone)
