"""A first memory of a model's actuals, from the `arrived` times that its source holds."""

import numpy as np

from monitor.base.times import DAY
from monitor.config import SourceSettings
from monitor.metrics.sums import Series
from monitor.windows import actuals_in, habit_buckets
from monitor.windows.arrivals import Arrivals, bucket_ends, histogram
from monitor.windows.delay import usual_share
from monitor.windows.learning import ENOUGH_ACTUALS, FEWEST_DAYS, add_days, day_length, learn
from monitor.windows.memory import ArrivalMemory, Lapse, add_lapse
from monitor.windows.shortfall import Filling
from monitor.windows.young_buckets import FULL, filling_age

_WORST_DAYS = 8  # on which a lapse is looked for


def buckets_to_seed_from(settings: SourceSettings, memory: ArrivalMemory, series: Series, now: float) -> Series:
    """Those whose `arrived` times are worth reading. None are, where watching has shown as much."""
    if "delay" in memory or memory.get("is_seeded"):
        return series.between(0, 0)
    held = np.flatnonzero((actuals_in(series) > 0) & (series.buckets <= settings.grid.bucket(now)))
    if not len(held) or memory.get("since", now) - settings.grid.start(series.buckets[held[0]]) < day_length(settings):
        return series.between(0, 0)
    held = held[series.buckets[held] > series.buckets[held[-1]] - habit_buckets(settings)]
    return Series(series.layout, series.buckets[held], series.values[held])


def seeded(
    settings: SourceSettings,
    memory: ArrivalMemory,
    series: Series,
    arrivals: Arrivals | None,
    now: float,
    stride: int = 1,
) -> ArrivalMemory:
    """`arrivals` may be those of every `stride`-th bucket only."""
    series, length = series.between(settings.grid.first, settings.grid.bucket(now) + 1), day_length(settings)
    if arrivals:
        is_time = (arrivals.at <= now) & (arrivals.delay > -DAY - settings.bucket.seconds)  # and no large serial number
        arrivals = _without_touches(settings, arrivals.where(is_time), series, now)
    if not arrivals or not len(arrivals.at):
        return {**memory, "is_seeded": True}
    first = float(arrivals.at.min())
    memory = {"is_seeded": True, "since": first, "known_at": first}
    rows, days = histogram(settings.grid, arrivals, series), (arrivals.at // length).astype(np.int64)
    numbers, of_day = np.unique(days, return_inverse=True)
    from_newest = np.bincount(of_day, arrivals.actuals)[::-1].cumsum()
    newest = numbers[-1 - max(FEWEST_DAYS, int(from_newest.searchsorted(ENOUGH_ACTUALS))) :].tolist()
    add_days(settings, memory, {number: rows[days == number] for number in newest}, was_overdue=False)
    learn(settings, memory, series, now)
    if "delay" not in memory:
        del memory["known_at"]
    elif lapses := _lapses(settings, memory, arrivals, now, stride):
        for lapse in lapses:
            add_lapse(memory, lapse)
        learn(settings, memory, series, now)
    return memory


def _lapses(
    settings: SourceSettings, memory: ArrivalMemory, arrivals: Arrivals, now: float, stride: int
) -> list[Lapse]:
    """As they would have been seen just before the largest loads of late actuals."""
    delay, bucket = memory["delay"], settings.bucket.seconds
    buckets, row = np.unique(arrivals.bucket, return_inverse=True)
    ends, final = bucket_ends(settings.grid, buckets), np.bincount(row, arrivals.actuals).astype(float)
    slots, slot = np.unique(arrivals.at // bucket, return_inverse=True)
    lateness = np.bincount(slot, arrivals.actuals * np.maximum(arrivals.at - ends[row] - bucket, 0))
    lateness[now - slots * bucket > max(30 * DAY, 4 * delay["ages"][-1])] = 0  # they would be forgotten at once
    order = np.argsort(-lateness)[: np.count_nonzero(lateness)]
    _, firsts = np.unique(slots[order] * bucket // day_length(settings), return_index=True)
    lapses: list[Lapse] = []
    for load in order[np.sort(firsts)[:_WORST_DAYS]]:
        own = np.flatnonzero(slot == load)
        then = float(arrivals.at[own[arrivals.bucket[own].argmin()]])
        come, over = np.bincount(row, arrivals.actuals * (arrivals.at < then)).astype(float), ends <= then
        runs = Filling.of(delay, bucket, then - ends[over], final[over], come[over], memory["basis"]).runs()
        if run := max(runs, key=lambda run: run.length, default=None):
            ended = then - run.ended
            overlaps = (min(ended, old.ended) - max(ended - run.length, old.ended - old.length) for old in lapses)
            if all(overlap < run.length / 2 for overlap in overlaps):
                lapses.append(Lapse(ended, run.length + (stride - 1) * bucket, False))
    return sorted(lapses)


def _without_touches(settings: SourceSettings, arrivals: Arrivals, series: Series, now: float) -> Arrivals:
    """If day after day rows seem to come long after their buckets were full, they were only touched again."""
    length = day_length(settings)
    ages = arrivals.at - bucket_ends(settings.grid, arrivals.bucket)
    full_age = max(filling_age(settings, series, usual_share(series)[0], FULL, now), 0)
    is_late = ages > 2 * full_age + length + settings.bucket.seconds
    days_ago = ((now - arrivals.at) // length).astype(np.int64)
    if len(np.unique(days_ago[is_late & (days_ago < 14)])) < 7:
        return arrivals
    # A day with far more of them than the others is a real catching up, as after a weekend.
    late, every = (np.bincount(days_ago, arrivals.actuals * chosen) for chosen in (is_late, 1))
    shares = late / np.maximum(every, 1)
    return arrivals.where(~is_late | (shares[days_ago] > 3 * np.median(shares[:14]) + 0.2))
