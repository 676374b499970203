"""The periodic check of one model's actuals: learn from those that came, and find whether any are overdue."""

from typing import NamedTuple

from monitor.alerts.evaluation import AlertState
from monitor.alerts.mute import is_muted_at
from monitor.base.times import DAY, to_datetime
from monitor.config import SourceSettings
from monitor.metrics.sums import Series
from monitor.windows import Timing, Windows, actuals_in, is_prompt
from monitor.windows.arrivals import Arrivals, bucket_ends, histogram
from monitor.windows.delay import age_at
from monitor.windows.learning import add_days, day_length, learn
from monitor.windows.memory import ArrivalMemory, follow_lapse, timing_in, usual_lapse
from monitor.windows.shortfall import Filling, Shortfall
from monitor.windows.young_buckets import provisional_timing

_FEWEST_FOR_A_SHARE = 20
_WEEKEND = 67 * 3600  # from Friday at 17:00 to Monday at noon


class ArrivalCheck(NamedTuple):
    memory: ArrivalMemory
    shortfall: Shortfall | None = None  # None where nothing can be expected yet
    is_overdue: bool = False


def check_arrivals(
    settings: SourceSettings,
    model: str,
    state: AlertState,
    series: Series,
    arrivals: Arrivals | None,
    now: float,
    shown: Windows | None,
) -> ArrivalCheck:
    """Take in the arrivals since the last check. `shown` are the windows that the model has shown so far, if any."""
    memory = state.detectors.get("arrivals", ArrivalMemory()).copy()
    end = shown.end if shown and shown.is_scored else None
    # Nothing is learnt from a time that has an alert or is muted.
    is_firing = any(alert.name in ("overdue", "stale") for alert in state.open.values())
    is_muted = is_muted_at(settings, "overdue", model, now)
    series = series.between(memory.get("normal_from", settings.grid.first), settings.grid.bucket(now) + 1)
    if not len(series.buckets):
        return ArrivalCheck(memory)
    today, bucket = int(now // day_length(settings)), settings.bucket.seconds
    if arrivals and not is_muted:
        add_days(settings, memory, {today: histogram(settings.grid, arrivals, series)}, was_overdue=is_firing)
        memory.setdefault("since", now)
    if (memory.get("day") != today or "delay" not in memory) and not (is_firing or is_muted):
        learn(settings, memory, series, now)
    if not (delay := memory.get("delay")):
        before = timing_in(memory)
        memory.pop("timing", None)
        # Windows that have been shown must not move back, so this wait can begin only at the first check.
        if (end is None or (before and before.waits)) and (timing := provisional_timing(settings, series, before, now)):
            memory["timing"] = list(timing)
        return ArrivalCheck(memory)
    shortfall = None
    if memory["basis"] >= _FEWEST_FOR_A_SHARE:
        ages, final = now - bucket_ends(settings.grid, series.buckets), memory["share"] * series["predictions"]
        shortfall = Filling.of(delay, bucket, ages, final, actuals_in(series), memory["basis"]).at_present()
        if is_muted:
            memory.pop("lapse", None)
        else:
            follow_lapse(memory, shortfall.run, now, is_firing=is_firing)
    usual = usual_lapse(memory, bucket, now)
    allowed = _allowed_lapse(settings, memory, usual, now)
    run = shortfall.run if shortfall else None
    is_overdue = bool(run and run.length > allowed and (not usual or run.certain > usual))
    memory["timing"] = list(_timing(settings, memory, 0 if is_overdue else allowed, now, end))
    return ArrivalCheck(memory, shortfall, is_overdue)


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
    weekdays = {(number + 3) % 7 for number, *_ in memory["days"]}  # day 0 was a Thursday
    if now - memory["since"] < 16 * DAY and day == DAY and not {5, 6} <= weekdays:
        allowed += weekend_so_far(settings, now)
    return allowed


def _timing(settings: SourceSettings, memory: ArrivalMemory, lapse: float, now: float, end: int | None) -> Timing:
    """`lapse` is for how long actuals may be absent without that being news."""
    delay, before = memory["delay"], timing_in(memory)
    slow, grows = age_at(delay, 0.95), settings.actuals_grow or delay["growing"] is not None
    waits = settings.settle is None and (grows or not (is_prompt(settings, slow) or delay["is_alike"]))
    lag = max(delay["wait"], delay["growing"] or 0, 0) if waits else max(age_at(delay, 0.5), 0)
    wait = lag if waits else max(slow, 0)
    if not waits or lapse > wait + settings.bucket.seconds:  # a lapse within a bucket of it is only `overdue`'s grace
        wait = max(wait, lapse)
    settled = max(settings.grid.bucket(now - wait), before.settled if before else settings.grid.first)
    if waits and end is not None and not (before and before.waits):
        settled = max(settled, min(end, settings.grid.bucket(now)))  # starting to wait does not move the end back
    return Timing(settled, waits, delay["seconds"], lag, memory["share"], grows and waits)
