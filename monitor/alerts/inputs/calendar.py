"""The lengths of time that `inputs` works with."""

from dataclasses import dataclass
from functools import cache

from monitor.alerts.incident import Patience, patience_of
from monitor.base.times import DAY

GAP, USUAL_DAYS, LIMIT_DAYS = 3, 28, 56  # the usual and the limits are learnt from days that end GAP days ago


@dataclass(frozen=True)
class Calendar:
    """Short buckets are judged in steps of about an hour. A bucket longer than a day stands in for a day."""

    step: int  # in buckets
    day: int  # in steps
    week: int  # in days
    patience: Patience

    @property
    def windows(self) -> list[int]:
        """In steps. The first is only for gross faults."""
        return [1, self.day, GAP * self.day]

    @property
    def reach(self) -> int:
        """How many steps one verdict can rest on."""
        return (LIMIT_DAYS + USUAL_DAYS + 2 * GAP + 1) * self.day


@cache
def calendar_of(bucket_seconds: float) -> Calendar:
    patience = patience_of(bucket_seconds)
    day = patience.recover if bucket_seconds <= DAY * 2 / 3 else 1
    step = max(size for size in range(1, max(day // 24, 1) + 1) if day % size == 0)
    # The windows take a day to forget a fault, so half a day more is enough to resolve.
    return Calendar(step, day // step, 7 if bucket_seconds <= DAY else 1, patience._replace(recover=day // 2))
