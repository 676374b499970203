"""The `stale` alert: no new predictions, or no new actuals."""

import math

from monitor.alerts.alert import breach, clear
from monitor.alerts.evaluation import Evaluation, StaleClocks
from monitor.base.times import DAY, iso, roughly
from monitor.metrics.sums import Series
from monitor.windows import Windows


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
    newest_end = min(now, settings.grid.start(windows.predictions_end) + settings.settle.seconds)
    unmuted_at = max([newest_end, *(stop for _, stop in settings.muted("stale", run.model) if stop <= now)])
    clocks = {"predicted_at": unmuted_at, "moved_at": now} | (clocks or {})
    clocks = _advance_clocks(clocks, series, windows, settings.shortest, now)
    run.detectors["stale"] = clocks

    predicted_at, bucket = clocks["predicted_at"], settings.bucket.seconds
    if settings.stale_after:
        quiet_limit = settings.stale_after.seconds
        still_limit = max(quiet_limit, 2 * bucket)  # the end moves once a bucket at best
    else:
        buckets = series.between(settings.grid.first, windows.predictions_end)
        muted, with_pairs = run.muted_buckets("stale"), buckets.buckets[buckets["n"] > 0]
        gaps = (muted.count(held[:-1], held[1:]).max(initial=1) * bucket for held in (buckets.buckets, with_pairs))
        waits = clocks.get("predictions_wait", 0), clocks.get("end_wait", 0)
        quiet_limit, still_limit = (max(2 * DAY, 3 * gap, 3 * wait) for gap, wait in zip(gaps, waits, strict=True))
        if "predictions_wait" not in clocks:  # until a second batch shows its pace, forecasts count while they last
            predicted_at = max(predicted_at, newest_end)
    deadlines = predicted_at + quiet_limit, clocks["moved_at"] + still_limit if windows.is_scored else math.inf
    if now > deadlines[0]:
        run.record(breach(alert, subject, now, f"No new prediction has come since {iso(predicted_at)}."))
    elif now > deadlines[1]:
        end, waited = iso(settings.grid.start(windows.end)), roughly(now - clocks["moved_at"])
        run.record(
            breach(alert, subject, now, f"The window end has not moved from {end} for {waited}: no new actuals.")
        )
    else:
        run.due = min(run.due, *deadlines)
        if alert:
            run.record(clear(alert, now, "Resolved: data is arriving again."))


def _advance_clocks(clocks: StaleClocks, series: Series, windows: Windows, shortest: int, now: float) -> StaleClocks:
    """Note when predictions last came and the window end last moved, and the longest wait for either."""

    def predictions_from(bucket: int) -> float:
        return float(series["predictions"][series.buckets.searchsorted(bucket) :].sum())

    advanced = {**clocks, "checked_at": now, "end": windows.end, "from": windows.end - shortest}
    advanced |= {"count": predictions_from(advanced["from"]), "newest": int(series.buckets[-1])}
    if "checked_at" not in clocks:
        return advanced
    # A wait counts only up to our last look, so that our own downtime is not learnt as the model's habit.
    if predictions_from(clocks["from"]) > clocks["count"] or advanced["newest"] > clocks["newest"]:
        wait = max(clocks.get("predictions_wait", 0), clocks["checked_at"] - clocks["predicted_at"])
        advanced |= {"predicted_at": now, "predictions_wait": wait}
    if windows.end != clocks["end"] or not windows.is_scored:
        advanced |= {
            "moved_at": now,
            "end_wait": max(clocks.get("end_wait", 0), clocks["checked_at"] - clocks["moved_at"]),
        }
    return advanced
