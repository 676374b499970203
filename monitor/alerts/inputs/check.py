"""The `inputs` alert of one model: its scores, step by step, through the life cycle of an incident."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from monitor.alerts.alert import Alert, clear
from monitor.alerts.evaluation import Evaluation
from monitor.alerts.incident import Finding, Incident, advance
from monitor.alerts.inputs.calendar import GAP, calendar_of
from monitor.alerts.inputs.description import ColumnView, column_phrase, describe
from monitor.alerts.inputs.effects import InputHistory
from monitor.alerts.inputs.scores import LearntDays, Scorer
from monitor.alerts.inputs.state import ColumnStatus, InputsCache, InputsMemory
from monitor.alerts.mute import MUTED
from monitor.histograms.bins import VOLUME_NAME
from monitor.histograms.table import Histograms
from monitor.metrics.sums import Bools, Floats, Ints

NAME = "inputs"
_RESOLVES = 0.7  # the score that every column must stay below
_TO_BLAME = 0.8  # from this score on, a feature is named in place of the prediction, which it may have moved
_NEARLY_WHOLE = 0.8  # of its usual predictions, with which a step is judged before it has ended
# An incident with this score is left out of what is learnt later, unless it is a feature's and lasts under three days.
# Milder ones are learnt and so raise the limits; otherwise every holiday would fire.
_GROSS = 2


def check_inputs(run: Evaluation, histograms: Histograms, now: float, cache: InputsCache, *, replay: bool) -> None:
    """Judge the steps that are new. With `replay` each counts at its own end, and else all count `now`.

    A first run goes through the past too, or an incident that began days ago would pass for the usual.
    """
    grid = run.settings.grid
    seen = histograms, histograms.additions, grid.bucket(now) // histograms.step
    memory = run.detectors.get("inputs", InputsMemory())  # in a standby, another daemon has written it
    if any(memory.get(key) != cache.memory.get(key) for key in ("incident", "past")):
        cache.learnt = LearntDays()
    if seen != cache.seen or memory != cache.memory:
        judge = _StepJudge(run, histograms, cache.learnt, now)
        judge.judge_new_steps((lambda bucket: min(grid.start(bucket), now)) if replay else lambda bucket: now)
        run.detectors["inputs"] = cache.memory = judge.memory
        cache.seen, cache.columns = seen, judge.statuses()
    run.columns = cache.columns
    value = next((alert.value for alert in run.alerts_named(NAME)), "")
    subject = run.subject(NAME, value=value)
    if scores := [own.score for own in run.columns if value in ("", own.name) and not math.isnan(own.score)]:
        run.watched[subject], run.values[subject.key] = 1, max(scores)
    else:
        run.watched[subject], run.notes[NAME] = math.nan, "still learning"


class _StepJudge:
    """Holds one model's alert and memory while its steps are judged. An end is the row after a step."""

    def __init__(self, run: Evaluation, histograms: Histograms, learnt: LearntDays, now: float) -> None:
        self._run, self._histograms, self._learnt = run, histograms, learnt
        self._calendar = calendar_of(run.settings.bucket.seconds)
        self._gap = GAP * self._calendar.day * histograms.step  # in buckets
        self._names = [*(name for _, name in histograms.watched), VOLUME_NAME]
        self._present = run.settings.grid.bucket(now) // histograms.step - histograms.first  # the row of `now`
        self._held = np.flatnonzero(histograms.rows()[: max(self._present + 1, 0)])
        self._buckets = (histograms.first + np.arange(len(histograms.counts) + 1)) * histograms.step  # each row's first
        self._is_muted = run.muted_buckets(NAME).count(self._buckets[:-1], self._buckets[1:]) < histograms.step
        self.memory: InputsMemory = run.detectors.get("inputs", InputsMemory()).copy()
        self._alert = next(iter(run.alerts_named(NAME)), None)
        self._scorer = self._new_scorer()
        self._scores = np.full(len(self._names), np.nan)  # by column, at the newest end that was judged

    def judge_new_steps(self, time_of: Callable[[int], float]) -> None:
        """`time_of` gives the time at which the step that ends with a bucket is judged."""
        ends, changes = self._ends_to_judge(), list[Alert]()
        if len(ends):
            self.memory["judged"] = int(self._buckets[ends[-1]])
        while len(ends):
            some, scorer = self._scorer.next_batch(ends), self._scorer
            scores = scorer.scores(some, self._is_muted)
            closed = self.memory.get("incident", {}).get("closed", -math.inf)
            scores[2, self._buckets[some] < closed + self._gap] = np.nan  # these days still hold the last incident
            by_column = np.fmax.reduce(scores, axis=(0, 3))
            for i, (end, top) in enumerate(zip(some.tolist(), np.fmax.reduce(by_column, axis=1).tolist(), strict=True)):
                if self._alert or top >= 1:
                    changes += self._judge(end, scores[:, i], time_of(int(self._buckets[end])))
                    if self._scorer is not scorer:  # an incident began or ended, which changes the usual
                        break
            self._scores, ends = by_column[i], ends[i + 1 :]
            if not len(ends) and (alert := self._alert) and alert.fired_at == time_of(int(self._buckets[end])):
                self._reword(alert, changes, end, scores[:, i])
        self._learnt.keep(self._histograms.first // self._calendar.day, math.inf)
        # What began and ended at one moment lies in the past, and is no news.
        passed = {(a.key, a.fired_at) for a in changes if a.fired_at == a.resolved_at}
        passed -= {(a.key, a.fired_at) for a in self._run.open.values()}
        for alert in changes:
            if (alert.key, alert.fired_at) not in passed or alert is self._alert:
                self._run.record(alert)

    def statuses(self) -> tuple[ColumnStatus, ...]:
        if not len(self._held):
            return ()
        end, places = int(self._held[-1]) + 1, self._histograms.fine
        day = self._histograms.counts[max(end - self._calendar.day, 0) : end].sum(axis=0, dtype=np.float64)
        with np.errstate(invalid="ignore"):
            nulls = (day[places.starts] / places.total(day)).tolist()
        views = [ColumnView(self._scorer.past, position, end) for position in range(len(nulls))]
        return tuple(map(ColumnStatus, self._names, self._scores.tolist(), [*nulls, math.nan], [*views, None]))

    def _ends_to_judge(self) -> Ints:
        """Only steps with rows, so that a model which has stopped is left to `stale`. The last one is judged again."""
        ends = self._held + 1
        if len(ends) and ends[-1] > self._present:
            volumes = self._scorer.past.volumes(ends[-1:])
            ends = ends if volumes.last_rows[0] >= _NEARLY_WHOLE * volumes.last_expected[0] > 0 else ends[:-1]
        # An alert can outlive its memory in a rebuild. The healthy days before it must not resolve it.
        if len(ends) and (judged := self.memory.get("judged", self._run.firing_since(NAME))) is not None:
            ends = ends[min(self._buckets[ends].searchsorted(judged), len(ends) - 1) :]
        return ends

    def _judge(self, end: int, scores: Floats, now: float) -> list[Alert]:
        """The alerts that this step changes."""
        by_column, before, changes = np.fmax.reduce(scores, axis=(0, 2)), self._alert, []
        incident, bucket = self.memory.get("incident", {}), int(self._buckets[end])
        if before and (self._is_muted[end - 1] or before.value not in self._names):
            why = MUTED if before.value in self._names else "Closed: its column is no longer watched."
            self._alert = None
            self._remember({"normal_from": incident["normal_from"]} if "normal_from" in incident else {}, bucket)
            return [clear(before, now, why)]
        if np.isnan(by_column).all():
            return []
        by_column = np.nan_to_num(by_column)
        top, position = by_column.max(), _column_to_name(by_column)
        if before and by_column[position] < _GROSS * max(1, by_column[self._names.index(before.value)]):
            position = self._names.index(before.value)
        elif before:
            changes.append(clear(before, now, f"Closed: {column_phrase(self._names[position])} is now further off."))
            before = None
        state: Literal["bad", "unclear", "good"] = "bad" if top >= 1 else "unclear" if top >= _RESOLVES else "good"
        onset = incident.get("reference", bucket - self._gap)
        if top >= _GROSS and (position in (0, len(self._names) - 1) or bucket - onset > 2 * self._gap):
            self.memory["is_gross"] = True
        if state == "good":
            text = f"{column_phrase(self._names[position])} is as usual again"
        else:  # the text is needed only when the alert opens or is accepted
            is_told = not before or bucket - incident.get("fired", bucket) >= self._calendar.patience.accept
            text = describe(self._run.settings.grid, self._scorer.past, end, position, scores) if is_told else ""
        subject, finding = self._run.subject(NAME, value=self._names[position]), Finding(state, text, onset)
        alert, incident = advance(before, incident, finding, subject, now, bucket, self._calendar.patience)
        self._alert = alert if alert and alert.is_open else None
        self._remember(incident, bucket, is_accepted=bool(alert and alert.is_accepted))
        return [*changes, alert] if alert and alert is not before else changes

    def _reword(self, alert: Alert, changes: list[Alert], end: int, scores: Floats) -> None:
        """An alert that was found late should describe the newest step, and not its first."""
        at = self._names.index(alert.value)
        if changes and changes[-1] is alert and np.nanmax(scores[:, at], initial=0) >= 1:
            text = describe(self._run.settings.grid, self._scorer.past, end, at, scores)
            self._alert = changes[-1] = replace(alert, summary=f"{text}.")

    def _remember(self, incident: Incident, bucket: int, *, is_accepted: bool = False) -> None:
        """Keep the incident. If it has just begun or ended, other steps may be learnt from."""
        onset, step = self.memory.get("incident", {}).get("reference"), self._histograms.step
        self.memory["incident"] = incident
        if onset == incident.get("reference"):
            return
        if onset is not None and self.memory.pop("is_gross", False) and not is_accepted:
            recent = (span for span in self.memory.get("past", []) if span[1] > bucket - self._calendar.reach * step)
            self.memory["past"] = [*recent, [onset, bucket]]
        since = incident["reference"] if onset is None else onset
        self._learnt.keep(-math.inf, -math.inf if is_accepted else since // step // self._calendar.day)
        self._scorer = self._new_scorer()

    def _new_scorer(self) -> Scorer:
        """Nothing is learnt from an incident, a muted span, or the time before an accepted change."""
        incident, firsts = self.memory.get("incident", {}), self._buckets[:-1]
        is_learnt: Bools = ~self._is_muted & (firsts >= incident.get("normal_from", firsts[0]))
        is_learnt[: self._held[0] if len(self._held) else 0] = False
        for start, stop in [*self.memory.get("past", []), (incident.get("reference", math.inf), math.inf)]:
            is_learnt &= (firsts < start) | (firsts >= stop)
        in_batches = self._run.settings.predictions.issued is not None
        return Scorer(InputHistory(self._histograms, self._calendar, is_learnt, in_batches=in_batches), self._learnt)


def _column_to_name(scores: Floats) -> int:
    """The position of the column to name."""
    features = scores[1:-1]
    if len(features) and features.max() >= (_TO_BLAME if scores[0] >= scores[-1] else 1):
        return 1 + int(features.argmax())
    return int(scores.argmax())
