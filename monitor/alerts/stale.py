"""The `stale` alert: no new predictions, or no new actuals."""

import math

import numpy as np

from monitor.alerts.alert import breach, clear
from monitor.alerts.arrival_check import weekend_so_far
from monitor.alerts.evaluation import Evaluation
from monitor.alerts.mute import MutedBuckets
from monitor.alerts.stale_clocks import StaleClocks, advanced, only_waits
from monitor.base.times import DAY, iso, roughly
from monitor.metrics.sums import Floats, Ints, Series
from monitor.windows import Timing, Windows, actuals_in

_NIGHT, _LEAST_LIMIT, _LONG_WEEKEND = 6 * 3600, 2 * DAY, 3.5 * DAY


def check_stale(run: Evaluation, series: Series, windows: Windows, now: float) -> None:
    """Silence is timed by our own clock, as actuals may always lag and forecasts lie ahead."""
    settings, grid, subject = run.settings, run.settings.grid, run.subject("stale")
    run.watched[subject] = math.nan
    alert, clocks = run.open.get(subject.key), run.detectors.get("stale", StaleClocks())
    if run.is_muted("stale", now):
        run.close("stale", now)
        run.detectors["stale"] = only_waits(clocks)  # so that this silence is not learnt as a habit
        return
    # Each check writes to the store, so check only every hundredth of the limit.
    pause = (settings.stale_after.seconds if settings.stale_after else _LEAST_LIMIT) / 100
    if not alert and 0 <= now - clocks.get("checked_at", -math.inf) < pause:
        run.due = min(run.due, clocks["checked_at"] + pause)
        return
    newest_end = min(now, grid.start(windows.predictions_end) + (settings.settle.seconds if settings.settle else 0))
    unmuted_at = max([newest_end, *(stop for _, stop in settings.muted("stale", run.model) if stop <= now)])
    begun = series.between(grid.first, windows.predictions_end)
    answered = begun.buckets[actuals_in(begun) > 0]
    clocks = StaleClocks(predicted_at=unmuted_at, moved_at=now) | clocks
    clocks = advanced(clocks, series, windows.end - settings.shortest, answered, settings.bucket.seconds, now)
    run.detectors["stale"] = clocks

    predicted_at, moved_at = clocks["predicted_at"], clocks["moved_at"]
    if not settings.stale_after and "predictions_wait" not in clocks:
        predicted_at = max(predicted_at, newest_end)  # until a second batch shows its pace, forecasts count as new
    for_predictions, for_actuals = _limits(run, begun, windows.timing, clocks, now)
    if clocks["end"] is None or run.alerts_named("overdue"):  # none have ever come, or that alert has told already
        for_actuals = math.inf
    if now > predicted_at + for_predictions:
        run.record(breach(alert, subject, now, f"No new prediction has come since {iso(predicted_at)}."))
    elif now > moved_at + for_actuals:
        end, waited = iso(grid.start(int(answered[-1]) + 1)), roughly(now - moved_at)
        run.record(breach(alert, subject, now, f"No new actuals for {waited}: those that have come end at {end}."))
    else:
        run.due = min(run.due, predicted_at + for_predictions, moved_at + for_actuals)
        if alert:
            run.record(clear(alert, now, "Resolved: data is arriving again."))


def _limits(
    run: Evaluation, series: Series, timing: Timing | None, clocks: StaleClocks, now: float
) -> tuple[float, float]:
    """For how many seconds there may be no new predictions, and no new actuals."""
    settings, bucket = run.settings, run.settings.bucket.seconds
    if limit := settings.stale_after:
        return limit.seconds, max(limit.seconds, 2 * bucket)  # a new bucket gets actuals once a bucket at best
    muted = run.muted_buckets("stale")
    predictions_pause = _longest_pause(series.buckets, series["predictions"], muted) * bucket
    actuals_pause = _longest_pause(series.buckets, actuals_in(series), muted) * bucket
    # A model that rests at night may rest at weekends too, which its first week cannot have shown.
    may_rest = predictions_pause > _NIGHT and clocks["predicted_at"] - settings.grid.start(series.buckets[0]) < 8 * DAY

    def least(since: float) -> float:
        return _LONG_WEEKEND if may_rest and weekend_so_far(settings, since + DAY / 2) else _LEAST_LIMIT

    # For batches and weekends: how much longer than the usual delay the windows wait at most.
    is_learnt = "delay" in run.detectors.get("arrivals", {})  # a provisional wait would grow with a stopped job
    batch_wait = now - settings.grid.start(timing.settled + 1) - timing.delay if timing and is_learnt else 0
    return (
        max(least(clocks["predicted_at"]), 3 * predictions_pause, 3 * clocks.get("predictions_wait", 0)),
        max(least(clocks["moved_at"]), 3 * actuals_pause, 3 * clocks.get("end_wait", 0), 3 * batch_wait),
    )


def _longest_pause(buckets: Ints, rows: Floats, muted: MutedBuckets) -> int:
    """In buckets. The gap after a few stray rows, as from 1970, is no pause."""
    if len(held := buckets[rows > 0]) < 2:
        return 1
    gaps, before = muted.count(held[:-1], held[1:]), rows[rows > 0].cumsum()
    strays = np.flatnonzero((gaps > held[-1] - held[1:]) & (before[:-1] < before[-1] / 10))
    return int(gaps[strays.max(initial=-1) + 1 :].max(initial=1))
