"""The `stale` alert: no new predictions, or no new actuals."""

import math

import numpy as np

from monitor.alerts.alert import breach, clear
from monitor.alerts.evaluation import Evaluation, StaleClocks
from monitor.alerts.mute import MutedBuckets
from monitor.base.times import DAY, iso, roughly
from monitor.metrics.sums import Floats, Ints, Series
from monitor.windows import Windows, actuals_in
from monitor.windows.check import weekend_so_far

_NIGHT, _LONG_WEEKEND = 6 * 3600, 3.5 * DAY


def check_stale(run: Evaluation, series: Series, windows: Windows, now: float) -> None:
    """Silence is timed by our own clock, as actuals may always lag and forecasts lie ahead."""
    settings, subject = run.settings, run.subject("stale")
    run.watched[subject] = math.nan
    alert, clocks = run.open.get(subject.key), run.detectors.get("stale")
    if run.is_muted("stale", now):
        run.close("stale", now)
        if clocks:  # the clocks start again when the mute ends, so that its silence is not learnt as a habit
            run.detectors["stale"] = {key: clocks[key] for key in clocks if key.endswith("_wait")}
        return
    # Each check writes to the store, so check only every hundredth of the limit.
    pause = (settings.stale_after.seconds if settings.stale_after else 2 * DAY) / 100
    if clocks and not alert and 0 <= now - clocks.get("checked_at", -math.inf) < pause:
        run.due = min(run.due, clocks["checked_at"] + pause)
        return
    newest_end = min(
        now, settings.grid.start(windows.predictions_end) + (settings.settle.seconds if settings.settle else 0)
    )
    unmuted_at = max([newest_end, *(stop for _, stop in settings.muted("stale", run.model) if stop <= now)])
    clocks = {"predicted_at": unmuted_at, "moved_at": now} | (clocks or {})
    begun = series.between(settings.grid.first, windows.predictions_end)
    answered = begun.buckets[actuals_in(begun) > 0]
    clocks = _advance_clocks(clocks, series, windows.end - settings.shortest, answered, settings.bucket.seconds, now)
    run.detectors["stale"] = clocks

    predicted_at, bucket = clocks["predicted_at"], settings.bucket.seconds
    if settings.stale_after:
        quiet_limit = settings.stale_after.seconds
        still_limit = max(quiet_limit, 2 * bucket)  # a new bucket gets actuals once a bucket at best
    else:
        muted = run.muted_buckets("stale")
        gaps = [
            _longest_pause(begun.buckets, rows, muted) * bucket for rows in (begun["predictions"], actuals_in(begun))
        ]
        waits = clocks.get("predictions_wait", 0), clocks.get("end_wait", 0)
        quiet_limit, still_limit = (max(2 * DAY, 3 * gap, 3 * wait) for gap, wait in zip(gaps, waits, strict=True))
        # A model that rests at night may rest at weekends too, which its first week cannot have shown.
        if gaps[0] > _NIGHT and predicted_at - settings.grid.start(series.buckets[0]) < 8 * DAY:
            quiet_limit, still_limit = (
                max(limit, _LONG_WEEKEND) if weekend_so_far(settings, since + DAY / 2) else limit
                for limit, since in ((quiet_limit, predicted_at), (still_limit, clocks["moved_at"]))
            )
        if timing := windows.timing:  # batches and weekends: how much longer than usual the windows wait at most
            still_limit = max(still_limit, 3 * (now - settings.grid.start(timing.settled + 1) - timing.delay))
        if "predictions_wait" not in clocks:  # until a second batch shows its pace, forecasts count while they last
            predicted_at = max(predicted_at, newest_end)
    expects_actuals = len(answered) and not run.alerts_named("overdue")  # else that alert has told already
    deadlines = predicted_at + quiet_limit, clocks["moved_at"] + still_limit if expects_actuals else math.inf
    if now > deadlines[0]:
        run.record(breach(alert, subject, now, f"No new prediction has come since {iso(predicted_at)}."))
    elif now > deadlines[1]:
        end, waited = iso(settings.grid.start(clocks["end"])), roughly(now - clocks["moved_at"])
        run.record(breach(alert, subject, now, f"No new actuals for {waited}: those that have come end at {end}."))
    else:
        run.due = min(run.due, *deadlines)
        if alert:
            run.record(clear(alert, now, "Resolved: data is arriving again."))


def _longest_pause(buckets: Ints, rows: Floats, muted: MutedBuckets) -> int:
    """In buckets. The gap after a few stray rows, as from 1970, is no pause."""
    if len(held := buckets[rows > 0]) < 2:
        return 1
    gaps, before = muted.count(held[:-1], held[1:]), rows[rows > 0].cumsum()
    strays = np.flatnonzero((gaps > held[-1] - held[1:]) & (before[:-1] < before[-1] / 10))
    return int(gaps[strays.max(initial=-1) + 1 :].max(initial=1))


def _advance_clocks(
    clocks: StaleClocks, series: Series, start: int, answered: Ints, bucket_seconds: float, now: float
) -> StaleClocks:
    """Note when predictions last came (from the bucket `start` on), when a newer bucket last got an actual, and the
    longest wait for either.
    """

    def predictions_from(bucket: int) -> float:
        return float(series["predictions"][series.buckets.searchsorted(bucket) :].sum())

    advanced = {**clocks, "checked_at": now, "end": int(answered[-1]) + 1 if len(answered) else None, "from": start}
    advanced |= {"count": predictions_from(advanced["from"]), "newest": int(series.buckets[-1])}
    if "checked_at" not in clocks:
        return advanced
    # A wait counts only up to our last look, so that our own downtime is not learnt as the model's habit.
    if predictions_from(clocks["from"]) > clocks["count"] or advanced["newest"] > clocks["newest"]:
        wait = max(clocks.get("predictions_wait", 0), clocks["checked_at"] - clocks["predicted_at"])
        advanced |= {"predicted_at": now, "predictions_wait": wait}
    if not len(answered):
        advanced["moved_at"] = now
    elif advanced["end"] != clocks["end"]:
        wait = clocks["checked_at"] - clocks["moved_at"]
        if "end_wait" not in clocks:  # the first wait was watched only in part, but a batch spans all of it
            spanned = (advanced["end"] - (clocks["end"] or int(answered[0]))) * bucket_seconds
            wait = max(wait, min(spanned - (now - clocks["checked_at"]), 7 * DAY))
        advanced |= {"moved_at": now, "end_wait": max(clocks.get("end_wait", 0), wait)}
    return advanced
