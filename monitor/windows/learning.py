"""Learning a model's usual delay and share of actuals, from a histogram of their ages for each of the last days."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from monitor.base.times import DAY
from monitor.config import SourceSettings
from monitor.metrics.sums import Floats, Series
from monitor.windows import actuals_in, habit_buckets
from monitor.windows.arrivals import COUNT, bucket_ends, by_age
from monitor.windows.delay import age_at, usual_delay, usual_share
from monitor.windows.memory import ArrivalDay, ArrivalMemory, Lapse, add_lapse, usual_lapse
from monitor.windows.shortfall import Filling

FEWEST_DAYS, _MOST_DAYS, ENOUGH_ACTUALS = 9, 60, 1000  # that the usual delay rests on


def day_length(settings: SourceSettings) -> float:
    """A day, or what stands in for it with buckets of seconds."""
    return DAY if settings.bucket.seconds >= 60 else 48 * settings.bucket.seconds


def add_days(settings: SourceSettings, memory: ArrivalMemory, new: Mapping[int, Floats], *, was_overdue: bool) -> None:
    """Add each histogram to that of the day with its number, and forget the days that are no longer needed."""
    days = [ArrivalDay(*day) for day in memory.get("days", [])]
    for number, rows in new.items():
        if days and days[-1].number >= number:
            last = days.pop()
            rows, was_overdue = np.concatenate((last.rows, rows)), was_overdue or last.was_overdue
        days.append(ArrivalDay(number, was_overdue, by_age(settings.grid, rows).round(4).tolist()))
    kept: list[Any] = []
    counts: dict[bool, list[float]] = {False: [], True: []}  # apart, so that a long incident displaces no healthy day
    for day in reversed(days):
        own = counts[day.was_overdue]
        if len(own) < FEWEST_DAYS or (len(own) < _MOST_DAYS and sum(own) < ENOUGH_ACTUALS):
            own.append(sum(row[COUNT] for row in day.rows))
            kept.append(list(day))
    memory["days"] = kept[::-1]


def learn(settings: SourceSettings, memory: ArrivalMemory, series: Series, now: float) -> None:
    """Compute the usual delay and share anew."""
    today = int(now // day_length(settings))
    days = {number: rows for number, was_overdue, rows in memory.get("days", []) if not was_overdue}
    if len(days) > 2:  # a day that has just begun is not like the others
        days.pop(today, None)
    if len(days) < 2:
        return
    watched = (max(days) - min(days) + 1) * day_length(settings)
    if not (delay := usual_delay(settings, [np.array(rows) for rows in days.values()], watched)):
        return
    grid, bucket = settings.grid, settings.bucket.seconds
    full = series.between(grid.first, grid.bucket(now - max(age_at(delay, 0.95), usual_lapse(memory, bucket, now))))
    newest = full.buckets[actuals_in(full) > 0].max(initial=grid.first)
    full = full.between(int(newest) - habit_buckets(settings), grid.last)
    share, basis = usual_share(full)
    if "delay" not in memory and basis:  # hours or days whose predictions never get an actual are lapses too
        ages = now - bucket_ends(grid, full.buckets)
        for run in Filling.of(delay, bucket, ages, share * full["predictions"], actuals_in(full), basis).runs():
            if run.ended > ages[-1]:  # else it may be going on
                add_lapse(memory, Lapse(now - run.ended, run.length, False))
    memory.setdefault("known_at", now)
    memory |= {"day": today, "delay": delay, "share": share, "basis": basis}


def restarted(settings: SourceSettings, memory: ArrivalMemory, normal_from: int) -> ArrivalMemory:
    """Without what was usual before that bucket, since a lasting change has been accepted."""
    instant, length = settings.grid.start(normal_from), day_length(settings)
    days = [[number, False, rows] for number, _, rows in memory.get("days", []) if number * length >= instant]
    kept: ArrivalMemory = {"days": days, "normal_from": normal_from, "since": instant, "is_seeded": True}
    return {**kept, "timing": memory["timing"]} if "timing" in memory else kept
