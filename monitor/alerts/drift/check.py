"""The `drift` alerts of one model, stepped through the ends of its buckets."""

from math import nan
from typing import Any

import numpy as np

from monitor.alerts.alert import clear
from monitor.alerts.drift.cache import DriftCache
from monitor.alerts.drift.evidence import SUSPICIOUS
from monitor.alerts.drift.evidence_builder import WHOLE_MODEL, EvidenceBuilder, TailEvidence
from monitor.alerts.drift.incidents import EvidenceRow, Incidents
from monitor.alerts.drift.reference import learn
from monitor.alerts.drift.timescales import Timescales, timescales_of
from monitor.alerts.drift.whole_model import model_evidence
from monitor.alerts.evaluation import Evaluation, History, Moments
from monitor.alerts.incident import Incident
from monitor.metrics.sums import Floats, Ints, Series


@np.errstate(all="ignore")  # a window or a day without pairs gives NaN, which never fires
def check_drift(run: Evaluation, history: History, moments: Moments, cache: DriftCache) -> None:
    """Only buckets that have ended are judged, so the verdicts do not depend on how often the daemon runs."""
    settings, judged, now = run.settings, run.detectors.get("judged"), float(moments.times[-1])
    ends = np.minimum(moments.ends, [settings.grid.bucket(time) for time in moments.times.tolist()])
    for alert in run.alerts_named("drift"):
        if alert.segment and alert.segment not in settings.breakdowns:
            run.record(clear(alert, now, "Closed: its breakdown was removed."))
    if judged is not None and ends[-1] <= judged and "incident" in run.detectors.get("drift", {}):
        run.watched[run.subject("drift", metric="mae")] = nan  # an alert of a format 0001 store waits for new pairs
        return
    scales = timescales_of(settings.bucket.seconds)
    is_new = not (ends[0] == ends[-1] == judged == cache.end and cache.still_holds(history.series, scales))
    if is_new or moments.tail:
        _judge(run, history, moments, ends, cache, is_new=is_new)
    for subject, (mae, threshold) in cache.latest.items():
        run.values[subject.key], run.watched[subject] = mae, threshold
    if cache.is_learning:
        run.notes["drift"] = "still learning"


def _judge(run: Evaluation, history: History, moments: Moments, ends: Ints, cache: DriftCache, *, is_new: bool) -> None:
    """The settled buckets if they are new, and then the unsettled tail. `ends` has one for each moment."""
    scales, muted = timescales_of(run.settings.bucket.seconds), run.muted_buckets("drift")
    series, end, now = muted.without(history.series), int(ends[-1]), float(moments.times[-1])
    # An alert can outlive its memory in a rebuild. The healthy days before it must not resolve it.
    all_ends = _with_missed(series, scales, ends, run.detectors.get("judged", run.firing_since("drift")))
    # Reading every value's sums for each end that was missed would take long, so those are judged once a day.
    value_ends = np.union1d(ends, all_ends[all_ends % scales.day == 0]) if all_ends.size > 1 else all_ends
    builder = EvidenceBuilder(run.settings, scales, history, series, muted, cache, value_ends)
    incidents = Incidents(run, builder, _upgraded(run.detectors.get("drift", {}), series, scales))

    def tail() -> TailEvidence:
        if moments.tail and (stop := min(moments.tail.stop, run.settings.grid.bucket(now))) > end:
            return builder.tail(end, stop, moments.tail, incidents.normal_from, incidents.frozen)
        return None

    if is_new:
        stays_open = WHOLE_MODEL in incidents.firing and incidents.is_kept_open_by(tail(), end)
        if not cache.is_current and not stays_open:
            incidents.withdraw(end, now)
        cache.move_to(end)
        times = moments.times[np.maximum.accumulate(ends).searchsorted(all_ends)]
        seen = _replay(run, incidents, builder, all_ends, times, may_recover=not stays_open)
        cache.is_learning, cache.latest = not seen, incidents.latest(seen, end)
        if not incidents.firing and all(evidence.strength[row].max() < SUSPICIOUS for evidence, row in seen):
            cache.note_healthy(history.series, scales)
    if not incidents.firing:
        incidents.open_early(tail(), now)
    run.detectors |= {"judged": end, "drift": incidents.worth_keeping(end)}


def _with_missed(series: Series, scales: Timescales, ends: Ints, judged: int | None) -> Ints:
    """These ends and those missed since the last evaluation, so as to agree with a backtest."""
    first = int(ends[0])
    if judged is None:
        judged = first - scales.span * _may_be_in_incident(series, scales, first)
    if ends.size == 1 and first <= judged + 1:
        return ends
    passed = series.between(max(judged, first - scales.span), int(ends[-1]))
    return np.union1d(passed.buckets[passed["n"] > 0] + 1, ends)


def _may_be_in_incident(series: Series, scales: Timescales, end: int) -> bool:
    """Whether a first run must replay the past. It asks an old reference, which no open incident can have raised."""
    first_judged = int(series.buckets[0]) + scales.learn + scales.day if series.buckets.size else end
    reference = learn(series, scales, scales.day_start(min(max(end - scales.accept, first_judged), end)), None)
    if not reference:
        return False
    evidence = model_evidence(series, scales, np.array([end]), reference)
    return bool(evidence.strength[..., evidence.calm :].max() > SUSPICIOUS)


def _replay(
    run: Evaluation, incidents: Incidents, builder: EvidenceBuilder, ends: Ints, times: Floats, *, may_recover: bool
) -> list[EvidenceRow]:
    """Step the alerts through the ends. Returns the evidence at the last, which is none while there is no reference."""
    scales, done = builder.scales, 0
    is_muted = builder.muted.covers(ends - 1).tolist()
    has_values = builder.value_ends[builder.value_ends.searchsorted(ends)] == ends
    seen: list[EvidenceRow] = []
    while done < ends.size:
        # References are fitted at fixed steps, so the verdicts are the same however the ends are split into calls.
        batch = ends[done : ends.searchsorted(scales.day_start(ends[done]) + scales.day)]
        firing, normal_from, frozen = incidents.firing, incidents.normal_from, incidents.frozen
        own = has_values[done : done + batch.size]
        reference = builder.reference(int(batch[0]), normal_from, frozen)
        of_model = [model_evidence(builder.series, scales, batch, reference)] if reference else []
        of_values = builder.values(batch[own], normal_from, frozen) if reference and own.any() else []
        may_fire, value_rows = np.zeros(batch.size, dtype=bool), own.cumsum() - 1
        for evidence in (*of_model, *of_values):
            may_fire[own if evidence.breakdown else slice(None)] |= evidence.strength.max(axis=(1, 2)) > 1
        for row, end in enumerate(batch.tolist()):
            seen = [(each, row) for each in of_model] + [(each, value_rows[row]) for each in of_values if own[row]]
            now, done = float(times[done]), done + 1
            if is_muted[done - 1]:
                run.close("drift", now)
            elif firing or may_fire[row]:
                incidents.follow(seen, end, now, may_recover=may_recover)
                if may_fire[row] and incidents.firing == firing:
                    incidents.open_new(seen, end, now)
            if incidents.firing != firing:  # other references apply from here on
                break
    return seen


def _upgraded(memory: dict[str, Any], series: Series, scales: Timescales) -> dict[str, Incident]:
    """Stores of format 0001 hold one flat record. An incident's reference is learnt again, as of its start."""
    if not memory.keys() & {"incident", "calm_from", "normal_from"}:
        return memory
    incident = Incident(closed=memory["calm_from"] + scales.calm) if "calm_from" in memory else Incident()
    if "normal_from" in memory:
        incident["normal_from"] = memory["normal_from"]
    if old := memory.get("incident"):
        for at in old["fired"], old["since"]:  # the earlier one wins
            if reference := learn(series, scales, scales.day_start(at), memory.get("normal_from")):
                incident |= {"fired": old["fired"], "reference": reference.to_json()}
    return {"": incident}
