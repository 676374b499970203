"""What is learnt of one model's actuals from look to look, and the `Timing` that follows from it."""

from typing import Any, NamedTuple, TypedDict

import numpy as np

from monitor.base.times import DAY, to_datetime
from monitor.config import SourceSettings
from monitor.metrics.sums import Floats, Series
from monitor.windows import Timing, actuals_in, habit_buckets
from monitor.windows.arrivals import COUNT, Arrivals, bucket_ends, by_age, histogram
from monitor.windows.delay import Delay, age_at, usual_delay, usual_share
from monitor.windows.shortfall import Shortfall, expected_by, runs, shortfall

_FEWEST_DAYS, _MOST_DAYS, _ENOUGH_ACTUALS = 9, 60, 1000  # that the usual delay rests on
_FEWEST_FOR_A_SHARE = 20
_WEEKEND = 67 * 3600  # from Friday at 17:00 to Monday at noon


class ArrivalDay(NamedTuple):
    number: int
    was_overdue: bool
    rows: list[list[float]]  # a histogram


class Lapse(NamedTuple):
    """A time in which the actuals were behind, such as the days before a weekly batch."""

    ended: float
    age: float  # of the oldest bucket that lacked its actuals
    was_overdue: bool


class Memory(TypedDict, total=False):
    """As JSON, so the tuples come back as lists. {} at first."""

    days: list[Any]  # of `ArrivalDay`, oldest first
    lapses: list[Any]  # of `Lapse`
    lapse: Any  # the one that is going on
    since: float  # when the first actuals were seen to come
    known_at: float
    normal_from: int  # the bucket from which a lasting change was accepted
    day: int  # on which the next three were computed
    delay: Delay
    share: float  # as `usual_share`
    basis: float
    timing: Any  # a `Timing`
    is_seeded: bool
    pace: float  # the seconds between the last two cycles, when actuals last came


class Look(NamedTuple):
    memory: Memory
    shortfall: Shortfall | None = None  # None where nothing can be expected yet
    is_overdue: bool = False


def timing_in(memory: Memory) -> Timing | None:
    return Timing(*memory["timing"]) if "timing" in memory else None


def day_length(settings: SourceSettings) -> float:
    """A day, or what stands in for it with buckets of seconds."""
    return DAY if settings.bucket.seconds >= 60 else 48 * settings.bucket.seconds


def look(
    settings: SourceSettings,
    memory: Memory,
    series: Series,
    arrivals: Arrivals | None,
    now: float,
    *,
    end: int | None = None,
    is_firing: bool = False,
    is_muted: bool = False,
) -> Look:
    """Take in what has come since the last look. `end` is the window end so far; the flags are of `overdue`."""
    memory = memory.copy()
    series = series.between(memory.get("normal_from", settings.grid.first), settings.grid.bucket(now) + 1)
    if not len(series.buckets):
        return Look(memory)
    today = int(now // day_length(settings))
    if arrivals and not is_muted:
        note(settings, memory, today, histogram(settings.grid, arrivals, series), was_overdue=is_firing)
        memory.setdefault("since", now)
    ages = now - bucket_ends(settings.grid, series.buckets)
    if (memory.get("day") != today or "delay" not in memory) and not (is_firing or is_muted):
        learn(settings, memory, series, now)
    if not (delay := memory.get("delay")):
        return Look(memory)
    found = None
    if memory["basis"] >= _FEWEST_FOR_A_SHARE:
        found = shortfall(delay, ages, memory["share"] * series["predictions"], actuals_in(series), memory["basis"])
        _follow_lapse(memory, found, now, is_firing, is_muted)
    usual_lapse = _usual_lapse(settings, memory, now)
    allowed = _allowed_lapse(settings, memory, usual_lapse, now)
    memory["timing"] = list(_timing(settings, memory, usual_lapse, allowed, now, end))
    return Look(memory, found, bool(found and found.run and found.age > allowed))


def accept(settings: SourceSettings, memory: Memory, normal_from: int) -> Memory:
    """Forget what was usual before that bucket."""
    instant, length = settings.grid.start(normal_from), day_length(settings)
    days = [[number, False, rows] for number, _, rows in memory.get("days", []) if number * length >= instant]
    kept: Memory = {"days": days, "normal_from": normal_from, "since": instant, "is_seeded": True}
    return {**kept, "timing": memory["timing"]} if "timing" in memory else kept


def note(settings: SourceSettings, memory: Memory, number: int, rows: Floats, *, was_overdue: bool) -> None:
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


def learn(settings: SourceSettings, memory: Memory, series: Series, now: float) -> None:
    """Compute the usual delay and share anew."""
    days, today = [ArrivalDay(*day) for day in memory.get("days", [])], int(now // day_length(settings))
    recurs = sum(was_overdue for *_, was_overdue in memory.get("lapses", [])) >= 3
    days = [day for day in days if recurs or not day.was_overdue]
    if len(days) < 2 or not (delay := usual_delay(settings, [np.array(day.rows) for day in days])):
        return
    usual_lapse = _usual_lapse(settings, memory, now)
    full = series.between(settings.grid.first, settings.grid.bucket(now - max(age_at(delay, 0.95), usual_lapse)))
    newest = full.buckets[actuals_in(full) > 0].max(initial=settings.grid.first)
    full = full.between(int(newest) - habit_buckets(settings), settings.grid.last)
    share, basis = usual_share(full)
    if "delay" not in memory and basis:  # hours or days whose predictions never get an actual are lapses too
        ends, final = bucket_ends(settings.grid, full.buckets), share * full["predictions"]
        filling = age_at(delay, 0.9) + settings.bucket.seconds
        for run in runs(expected_by(delay, now - ends, final), actuals_in(full), basis):
            if run.last < len(ends) - 1:
                hole = Lapse(ends[run.last] + filling, ends[run.last] - ends[run.first] + filling, False)
                memory["lapses"] = [*memory.get("lapses", []), [float(hole.ended), float(hole.age), False]]
    memory.setdefault("known_at", now)
    memory |= {"day": today, "delay": delay, "share": share, "basis": basis}


def _follow_lapse(memory: Memory, found: Shortfall, now: float, is_firing: bool, is_muted: bool) -> None:
    before = Lapse(*memory.pop("lapse")) if "lapse" in memory else None
    if is_muted:
        return
    if before and found.age < before.age / 2:  # it is over, though the next may have begun
        ended = Lapse(now, before.age, before.was_overdue or is_firing)
        remembered = [lapse for lapse in memory.get("lapses", []) if _is_remembered(Lapse(*lapse), now)]
        longest = sorted([*remembered, list(ended)], key=lambda lapse: (lapse[1], lapse[0]))[-12:]
        memory["lapses"], before = longest, None
    if found.run:
        age = max(found.age, before.age) if before else found.age
        memory["lapse"] = list(Lapse(0, age, is_firing or bool(before and before.was_overdue)))


def _is_remembered(lapse: Lapse, now: float) -> bool:
    return now - lapse.ended < max(22 * DAY, 3.5 * lapse.age)


def _usual_lapse(settings: SourceSettings, memory: Memory, now: float) -> float:
    """The slowest point of the usual cycle: the longest lapse that has come twice, or three times as an alert."""
    lapses = [lapse for own in memory.get("lapses", []) if _is_remembered(lapse := Lapse(*own), now)]
    recurs = sum(lapse.was_overdue for lapse in lapses) >= 3
    ages = sorted(lapse.age for lapse in lapses if recurs or not lapse.was_overdue)
    if len(ages) < 2:
        return 0
    jitter = ages[-2] - min(age for age in ages if age >= 0.8 * ages[-2])
    return ages[-2] + jitter + settings.bucket.seconds / 2


def _allowed_lapse(settings: SourceSettings, memory: Memory, usual_lapse: float, now: float) -> float:
    """The age up to which a run of lacking buckets is no news."""
    delay, bucket = memory["delay"], settings.bucket.seconds
    grace = max(bucket / 2, min(300, settings.shortest * bucket / 24))
    allowed = max(usual_lapse, max(age_at(delay, 0.02), 0) + grace)
    # A cycle cannot be known before it has been watched twice: neither that of a batch, nor that of the week.
    if now - memory["known_at"] < 2.2 * (cycle := min(delay["ages"][-1], 1.25 * age_at(delay, 0.9)) + bucket):
        allowed = max(allowed, cycle)
    if now - memory["since"] < 16 * DAY and day_length(settings) == DAY:
        local, days = to_datetime(now, settings.timezone), {(day[0] + 3) % 7 for day in memory["days"]}
        since_friday = ((local.weekday() - 4) * DAY + (local.hour - 17) * 3600 + local.minute * 60) % (7 * DAY)
        if since_friday < _WEEKEND and not {5, 6} <= days:
            allowed += since_friday
    return allowed


def _timing(
    settings: SourceSettings, memory: Memory, usual_lapse: float, allowed: float, now: float, end: int | None
) -> Timing:
    delay, before, window = memory["delay"], timing_in(memory), settings.shortest * settings.bucket.seconds
    slow, grows = age_at(delay, 0.95), settings.actuals_grow or delay["growing"] is not None
    # A batch brings early and late actuals at once, so that waiting after it gains nothing.
    is_batched = usual_lapse > 0.8 * slow and not grows
    is_prompt = slow <= window / 24
    waits = settings.settle is None and (grows or not (is_prompt or is_batched or delay["is_alike"]))
    wait = max(delay["wait"], delay["growing"] or 0) if waits else slow
    lag = wait if waits else max(age_at(delay, 0.5), 0)
    if not grows or usual_lapse:
        wait = max(wait, allowed)
    settled = max(settings.grid.bucket(now - max(wait, 0)), before.settled if before else settings.grid.first)
    if waits and end is not None and not (before and before.waits):
        settled = max(settled, min(end, settings.grid.bucket(now)))  # starting to wait does not move the end back
    return Timing(settled, waits, delay["seconds"], lag, memory["share"], grows and waits)
