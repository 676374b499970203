"""What is learnt of one model's actuals from look to look, and the `Timing` that follows from it."""

from typing import Any, NamedTuple

import numpy as np

from monitor.base.times import DAY, to_datetime
from monitor.config import SourceSettings
from monitor.metrics.sums import Floats, Series
from monitor.windows import Timing, actuals_in, habit_buckets
from monitor.windows.arrivals import COUNT, Arrivals, bucket_ends, by_age, histogram
from monitor.windows.delay import age_at, usual_delay, usual_share
from monitor.windows.memory import ArrivalDay, ArrivalMemory, Lapse, follow_lapse, remember, timing_in, usual_lapse
from monitor.windows.shortfall import Filling, Shortfall

_FEWEST_DAYS, _MOST_DAYS, _ENOUGH_ACTUALS = 9, 60, 1000  # that the usual delay rests on
_FEWEST_FOR_A_SHARE = 20
_WEEKEND = 67 * 3600  # from Friday at 17:00 to Monday at noon


class ArrivalCheck(NamedTuple):
    memory: ArrivalMemory
    shortfall: Shortfall | None = None  # None where nothing can be expected yet
    is_overdue: bool = False


def day_length(settings: SourceSettings) -> float:
    """A day, or what stands in for it with buckets of seconds."""
    return DAY if settings.bucket.seconds >= 60 else 48 * settings.bucket.seconds


def look(
    settings: SourceSettings,
    memory: ArrivalMemory,
    series: Series,
    arrivals: Arrivals | None,
    now: float,
    *,
    end: int | None = None,
    is_firing: bool = False,
    is_muted: bool = False,
) -> ArrivalCheck:
    """Take in what has come since the last look. `end` is the window end so far; the flags are of `overdue`."""
    memory = memory.copy()
    series = series.between(memory.get("normal_from", settings.grid.first), settings.grid.bucket(now) + 1)
    if not len(series.buckets):
        return ArrivalCheck(memory)
    today, bucket = int(now // day_length(settings)), settings.bucket.seconds
    if arrivals and not is_muted:
        note(settings, memory, today, histogram(settings.grid, arrivals, series), was_overdue=is_firing)
        memory.setdefault("since", now)
    if (memory.get("day") != today or "delay" not in memory) and not (is_firing or is_muted):
        learn(settings, memory, series, now)
    if not (delay := memory.get("delay")):
        memory.pop("timing", None)
        return ArrivalCheck(memory)
    found = None
    if memory["basis"] >= _FEWEST_FOR_A_SHARE:
        ages, final = now - bucket_ends(settings.grid, series.buckets), memory["share"] * series["predictions"]
        found = Filling.of(delay, bucket, ages, final, actuals_in(series), memory["basis"]).at_present()
        if is_muted:
            memory.pop("lapse", None)
        else:
            follow_lapse(memory, found.run, now, is_firing=is_firing)
    usual = usual_lapse(memory, bucket, now)
    allowed = _allowed_lapse(settings, memory, usual, now)
    run = found.run if found else None
    is_overdue = bool(run and run.length > allowed and (not usual or run.certain > usual))
    memory["timing"] = list(_timing(settings, memory, 0 if is_overdue else allowed, now, end))
    return ArrivalCheck(memory, found, is_overdue)


def accept(settings: SourceSettings, memory: ArrivalMemory, normal_from: int) -> ArrivalMemory:
    """Forget what was usual before that bucket."""
    instant, length = settings.grid.start(normal_from), day_length(settings)
    days = [[number, False, rows] for number, _, rows in memory.get("days", []) if number * length >= instant]
    kept: ArrivalMemory = {"days": days, "normal_from": normal_from, "since": instant, "is_seeded": True}
    return {**kept, "timing": memory["timing"]} if "timing" in memory else kept


def note(settings: SourceSettings, memory: ArrivalMemory, number: int, rows: Floats, *, was_overdue: bool) -> None:
    """Add a histogram to that day's, and forget the days that are no longer needed."""
    days = [ArrivalDay(*day) for day in memory.get("days", [])]
    if days and days[-1].number >= number:
        last = days.pop()
        rows, was_overdue = np.concatenate((last.rows, rows)), was_overdue or last.was_overdue
    days.append(ArrivalDay(number, was_overdue, by_age(settings.grid, rows).round(4).tolist()))
    kept: list[Any] = []
    counts: dict[bool, list[float]] = {False: [], True: []}
    for day in reversed(days):
        own = counts[day.was_overdue]
        if len(own) < _FEWEST_DAYS or (len(own) < _MOST_DAYS and sum(own) < _ENOUGH_ACTUALS):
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
                remember(memory, Lapse(now - run.ended, run.length, False))
    memory.setdefault("known_at", now)
    memory |= {"day": today, "delay": delay, "share": share, "basis": basis}


def weekend_so_far(settings: SourceSettings, now: float) -> float:
    """The seconds since Friday at 17:00. From Monday noon on, 0."""
    local = to_datetime(now, settings.timezone)
    since_friday = ((local.weekday() - 4) * DAY + (local.hour - 17) * 3600 + local.minute * 60) % (7 * DAY)
    return since_friday if since_friday < _WEEKEND else 0


def _allowed_lapse(settings: SourceSettings, memory: ArrivalMemory, usual: float, now: float) -> float:
    """The length up to which a run of lacking buckets is no news: the `usual` one, or more while the model is young."""
    delay, bucket, day = memory["delay"], settings.bucket.seconds, day_length(settings)
    grace = max(bucket / 2, min(300, settings.shortest * bucket / 24))
    allowed = max(usual, max(age_at(delay, 0.02), 0) + grace)
    # A cycle cannot be known before it has been watched twice: neither that of a batch, nor that of the week.
    slowest = min(delay["ages"][-1], 1.25 * age_at(delay, 0.9)) + bucket
    # Where predictions rest at night or at weekends, a batch's longest delay is shorter than its cycle.
    cycle = max(slowest, 7 * day if slowest > 4 * day else day if slowest > day / 8 else 0)
    if now - memory["known_at"] < 2.2 * cycle:
        allowed = max(allowed, slowest)
    weekdays = {(number + 3) % 7 for number, *_ in memory["days"]}
    if now - memory["since"] < 16 * DAY and day == DAY and not {5, 6} <= weekdays:
        allowed += weekend_so_far(settings, now)
    return allowed


def _timing(settings: SourceSettings, memory: ArrivalMemory, lapse: float, now: float, end: int | None) -> Timing:
    """`lapse` is for how long actuals may be absent without that being news."""
    delay, before, window = memory["delay"], timing_in(memory), settings.shortest * settings.bucket.seconds
    slow, grows = age_at(delay, 0.95), settings.actuals_grow or delay["growing"] is not None
    is_prompt = slow <= window / 24
    waits = settings.settle is None and (grows or not (is_prompt or delay["is_alike"]))
    lag = max(delay["wait"], delay["growing"] or 0, 0) if waits else max(age_at(delay, 0.5), 0)
    wait = lag if waits else max(slow, 0)
    if not waits or lapse > wait + settings.bucket.seconds:  # a lapse within a bucket of it is only `overdue`'s grace
        wait = max(wait, lapse)
    settled = max(settings.grid.bucket(now - wait), before.settled if before else settings.grid.first)
    if waits and end is not None and not (before and before.waits):
        settled = max(settled, min(end, settings.grid.bucket(now)))  # starting to wait does not move the end back
    return Timing(settled, waits, delay["seconds"], lag, memory["share"], grows and waits)
