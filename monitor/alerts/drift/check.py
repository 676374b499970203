"""The `drift` alert of one model, from the detector's verdicts."""

from collections.abc import Sequence

import numpy as np

from monitor.alerts import drift
from monitor.alerts.alert import Subject, breach, clear, figure, pairs_text
from monitor.alerts.drift.buckets import timescales_of
from monitor.alerts.evaluation import DriftCache, Evaluation, Moments
from monitor.base.times import iso, roughly
from monitor.config import SourceSettings
from monitor.metrics.sums import Ints, Series
from monitor.windows import window_ends


def check_drift(run: Evaluation, series: Series, moments: Moments, drift_cache: DriftCache) -> None:
    """Only buckets that have ended are judged, so the verdicts do not depend on how often the daemon looks."""
    grid, subject = run.settings.grid, Subject(run.model, "drift", metric="mae")
    times = moments.times.tolist()
    throughs = [min(end, grid.bucket(now)) for now, end in zip(times, moments.ends.tolist(), strict=True)]
    judged = run.detectors.get("judged")
    if drift_cache.verdict and throughs == [judged] == [drift_cache.through]:
        verdicts, picks = [drift_cache.verdict], [0]
    else:
        ends = _ends_to_judge(run, series, throughs, judged)
        names = ("n", "weight", "absolute", "squared", "signed", "actual_size", "worst")
        errors = drift.Errors(series.buckets, *(series[name] for name in names))
        verdicts = drift.judge(errors, grid.size.seconds, ends, run.detectors.get("drift", {}), drift_cache.fitted)
        picks = ends.searchsorted(throughs).tolist()
        run.detectors |= {"judged": throughs[-1], "drift": verdicts[-1].memory}
        drift_cache.through, drift_cache.verdict = throughs[-1], verdicts[-1]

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


def forget_verdict(settings: SourceSettings, drift_cache: DriftCache, restated: Sequence[int] | None) -> None:
    """Have `drift` judge again if a bucket in its windows changed. Its reference can wait for the next bucket."""
    if (through := drift_cache.through) is not None:
        oldest = through - timescales_of(settings.bucket.seconds).windows[-1]
        if restated is None or any(oldest <= bucket < through for bucket in restated):
            drift_cache.through = None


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
