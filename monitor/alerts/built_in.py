"""The alerts that need no configuration: `drift`, `stale` and `source_down`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from monitor.alerts import drift
from monitor.alerts.alert import Alert, Subject, breach, clear, figure, pairs_text
from monitor.alerts.drift.buckets import pace_of
from monitor.alerts.evaluation import Evaluation, Moments
from monitor.config import SourceSettings
from monitor.metrics.sums import Ints, Series
from monitor.times import DAY, iso, roughly
from monitor.windows import Windows, window_ends

SOURCE_DOWN = Subject("", "source_down")
FAILURES_FOR_DOWN = 3


def check_source(alert: Alert | None, failures: int, error: str, now: float) -> Alert | None:
    if failures >= FAILURES_FOR_DOWN:
        return breach(
            alert, SOURCE_DOWN, now, f"The source has failed {failures} cycles in a row: {error.rstrip('.')}."
        )
    return clear(alert, now, "Resolved: it can be read again.") if alert and not failures else alert


def check_drift(run: Evaluation, series: Series, moments: Moments, scratch: dict[Any, Any]) -> None:
    """Only buckets that have ended are judged, so the verdicts do not depend on how often the daemon looks."""
    grid, subject = run.settings.grid, Subject(run.model, "drift", metric="mae")
    times = moments.times.tolist()
    throughs = [min(end, grid.bucket(now)) for now, end in zip(times, moments.ends.tolist(), strict=True)]
    judged = run.memory.get("judged")
    if throughs == [judged] == [scratch.get("through")]:
        verdicts, picks = [scratch["verdict"]], [0]
    else:
        ends = _ends_to_judge(run, series, throughs, judged)
        names = ("n", "weight", "absolute", "squared", "signed", "actual_size", "worst")
        errors = drift.Errors(series.buckets, *(series[name] for name in names))
        cache = scratch.setdefault("cache", {})
        verdicts = drift.judge(errors, grid.size.seconds, ends, run.memory.get("drift", {}), cache)
        picks = ends.searchsorted(throughs).tolist()
        run.memory |= {"judged": throughs[-1], "drift": verdicts[-1].memory}
        scratch |= {"through": throughs[-1], "verdict": verdicts[-1]}

    alert, seen = run.open.get(subject.key), 0
    for now, pick in zip(times, picks, strict=True):
        verdict = verdicts[pick]
        if verdict.status == "drifting" and not alert:
            alert = run.record(breach(None, subject, now, _drift_summary(run, verdict)))
        elif alert and any(skipped.status == "accepted" for skipped in verdicts[seen : pick + 1]):
            lasted = roughly(now - alert.pending_at)
            alert = run.record(clear(alert, now, f"Closed after {lasted}: accepted as the new normal."))
        elif alert and verdict.status == "normal":
            alert = run.record(clear(alert, now, f"Resolved: the error is back to {figure(verdict.value)}."))
        seen = pick + 1
    run.watched[subject] = verdicts[-1].threshold
    if verdicts[-1].status == "learning":
        run.notes["drift"] = "still learning"


def forget_verdict(settings: SourceSettings, scratch: dict[Any, Any], restated: Sequence[int] | None) -> None:
    """A change in the windows that were judged counts at once. One in the reference can wait for the next bucket."""
    if (through := scratch.get("through")) is not None:
        oldest = through - pace_of(settings.bucket.seconds).windows[-1]
        if restated is None or any(oldest <= bucket < through for bucket in restated):
            del scratch["through"]


def _ends_to_judge(run: Evaluation, series: Series, throughs: list[int], judged: int | None) -> Ints:
    """Also the ends that passed since the last evaluation, as a backtest would have seen them."""
    if judged is None or throughs[0] <= judged + 1:
        return np.unique(throughs)
    ends = window_ends(run.settings, series)
    oldest = max(judged, throughs[0] - drift.span(run.settings.bucket.seconds))
    return np.union1d(ends[(ends > oldest) & (ends < throughs[0])], throughs)


def _drift_summary(run: Evaluation, verdict: drift.Verdict) -> str:
    grid = run.settings.grid
    since = f" The rise began around {iso(grid.start(verdict.since))}." if verdict.since is not None else ""
    value, usual = figure(verdict.value), figure(verdict.baseline)
    window, pairs = grid.spell(verdict.window), pairs_text(verdict.pairs)
    return f"mae over {window} is {value}, against a usual {usual} ({pairs}).{since}"


def check_stale(run: Evaluation, series: Series, windows: Windows, now: float) -> None:
    """Silence is timed by our own clock, as actuals may always lag and forecasts lie ahead."""
    settings, subject = run.settings, Subject(run.model, "stale")
    run.watched[subject] = math.nan
    alert, clocks = run.open.get(subject.key), run.memory.get("stale")
    # Each look is a write to the store, and a hundredth of the limit is precise enough.
    pause = (settings.stale_after.seconds if settings.stale_after else 2 * DAY) / 100
    if clocks and not alert and 0 <= now - clocks["checked_at"] < pause:
        run.due = min(run.due, clocks["checked_at"] + pause)
        return
    newest_end = min(now, settings.grid.start(windows.predictions_end) + settings.settle.seconds)
    clocks = _wind(clocks or {"predicted_at": newest_end, "moved_at": now}, series, windows, settings.shortest, now)
    run.memory["stale"] = clocks

    predicted_at, bucket = clocks["predicted_at"], settings.bucket.seconds
    if settings.stale_after:
        quiet_limit = settings.stale_after.seconds
        still_limit = max(quiet_limit, 2 * bucket)  # the end moves once a bucket at best
    else:
        buckets = series.between(settings.grid.first, windows.predictions_end)
        gaps = (np.diff(held).max(initial=1) * bucket for held in (buckets.buckets, buckets.buckets[buckets["n"] > 0]))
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


def _wind(clocks: dict[str, Any], series: Series, windows: Windows, shortest: int, now: float) -> dict[str, Any]:
    """Note when predictions last came and the window end last moved, and the longest wait for either."""

    def predictions_from(bucket: int) -> float:
        return float(series["predictions"][series.buckets.searchsorted(bucket) :].sum())

    wound = {**clocks, "checked_at": now, "end": windows.end, "from": windows.end - shortest}
    wound |= {"count": predictions_from(wound["from"]), "newest": int(series.buckets[-1])}
    if "checked_at" not in clocks:
        return wound
    # A wait counts only up to our last look, so that our own downtime is not learnt as the model's habit.
    if predictions_from(clocks["from"]) > clocks["count"] or wound["newest"] > clocks["newest"]:
        wait = max(clocks.get("predictions_wait", 0), clocks["checked_at"] - clocks["predicted_at"])
        wound |= {"predicted_at": now, "predictions_wait": wait}
    if windows.end != clocks["end"] or not windows.is_scored:
        wound |= {
            "moved_at": now,
            "end_wait": max(clocks.get("end_wait", 0), clocks["checked_at"] - clocks["moved_at"]),
        }
    return wound
