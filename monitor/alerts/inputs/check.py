"""The `inputs` alert of one model: its scores, step by step, through the life cycle of an incident."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from monitor.alerts.alert import Alert, clear
from monitor.alerts.evaluation import MUTED, Evaluation
from monitor.alerts.incident import Finding, Incident, advance
from monitor.alerts.inputs.calendar import GAP, calendar_of
from monitor.alerts.inputs.effects import SIGNALS
from monitor.alerts.inputs.scores import Learnt, Scorer
from monitor.alerts.inputs.state import ColumnStatus, InputsCache, InputsMemory
from monitor.alerts.inputs.words import ColumnView, spoken, volume_sentence
from monitor.histograms.bins import VOLUME_NAME
from monitor.histograms.table import Histograms
from monitor.metrics.sums import Bools, Floats, Ints

NAME = "inputs"
_RESOLVES = 0.6  # the score that every column must stay below
_TO_BLAME = 0.8  # from this score on, a feature is named in place of the prediction, which it may have moved
_NEARLY_WHOLE = 0.8  # of its usual predictions, with which a step is judged before it has ended
# Nothing is learnt afterwards from an incident with this score, unless a feature had it for under three days. Lesser
# ones raise the limits, or every holiday would fire.
_GROSS = 2
_DAYS_AT_ONCE = 21


def check_inputs(run: Evaluation, histograms: Histograms, now: float, cache: InputsCache, *, replay: bool) -> None:
    """Judge the steps that are new. With `replay` each counts at its own end, and else all count `now`.

    A first run goes through the past too, or an incident that began days ago would pass for the usual.
    """
    grid = run.settings.grid
    seen = histograms.additions, grid.bucket(now) // histograms.step, run.detectors.get("inputs")
    if cache.histograms is not histograms:
        cache.histograms, cache.learnt, cache.seen = histograms, Learnt(), None
    if seen != cache.seen:
        judge = _Judge(run, histograms, cache.learnt, now)
        judge.walk((lambda bucket: min(grid.start(bucket), now)) if replay else lambda bucket: now)
        run.detectors["inputs"], cache.columns = judge.memory, judge.statuses()
        cache.seen = *seen[:2], judge.memory
    run.columns = cache.columns
    values = [alert.value for alert in run.open.values() if alert.name == NAME]
    run.watched[run.subject(NAME, value=values[0] if values else "")] = math.nan
    if all(math.isnan(column.score) for column in cache.columns):
        run.notes[NAME] = "still learning"


class _Judge:
    """Holds one model's alert and memory while its steps are judged. An end is the row after a step."""

    def __init__(self, run: Evaluation, histograms: Histograms, learnt: Learnt, now: float) -> None:
        self._run, self._histograms, self._learnt = run, histograms, learnt
        self._calendar = calendar_of(run.settings.bucket.seconds)
        self._gap = GAP * self._calendar.day * histograms.step  # in buckets
        self._names = [*(name for _, name in histograms.watched), VOLUME_NAME]
        self._present = run.settings.grid.bucket(now) // histograms.step - histograms.first  # the row of `now`
        self._rows = histograms.rows()[: max(self._present + 1, 0)]
        firsts = self._bucket(np.arange(len(histograms.counts)))
        muted = run.muted_buckets(NAME)
        self._is_muted = muted.count(firsts, firsts + histograms.step) < histograms.step
        self.memory: InputsMemory = run.detectors.get("inputs", InputsMemory()).copy()
        self._alert = next((alert for alert in run.open.values() if alert.name == NAME), None)
        self._scorer = self._new_scorer()
        self._last: tuple[int, Floats] | None = None  # the newest end that was judged, and its scores

    def walk(self, time_of: Callable[[int], float]) -> None:
        ends, changes = self._ends_to_judge(), list[Alert]()
        while len(ends):
            some, scorer = ends[: _DAYS_AT_ONCE * self._calendar.day], self._scorer
            scores = scorer.scores(some, self._is_muted)
            tops = np.fmax.reduce(scores, axis=(0, 2, 3)).tolist()
            for i, end in enumerate(some.tolist()):
                self._last = end, scores[:, i]
                if self._alert or tops[i] >= 1:
                    changes += self._judge(end, scores[:, i], time_of(self._bucket(end)))
                if self._scorer is not scorer:  # an incident began or ended, which changes the usual
                    break
            ends = ends[i + 1 :]
        if self._last:
            self.memory["judged"] = self._bucket(self._last[0])
        # What began and ended at one moment lies in the past, and is no news.
        passed = {(a.key, a.fired_at) for a in changes if a.fired_at == a.resolved_at and a.key not in self._run.open}
        for alert in changes:
            if (alert.key, alert.fired_at) not in passed or alert is self._alert:
                self._run.record(alert)

    def statuses(self) -> tuple[ColumnStatus, ...]:
        held = np.flatnonzero(self._rows)
        if not len(held):
            return ()
        histograms, end = self._histograms, held[-1] + 1
        now, usual = self._scorer.past.compare(np.array([end]))
        now, usual = now[1, 0].copy(), usual[0, 1, 0].copy()
        scores = np.fmax.reduce(self._last[1], axis=(0, 2)).tolist() if self._last else [math.nan] * len(self._names)
        with np.errstate(invalid="ignore"):
            nulls = (now[histograms.starts] / np.add.reduceat(now[:-2], histograms.starts)).tolist()
        views = [ColumnView(histograms, position, now, usual) for position in range(len(nulls))]
        return tuple(map(ColumnStatus, self._names, scores, [*nulls, math.nan], [*views, None]))

    def _bucket(self, row: Any) -> Any:
        return (self._histograms.first + row) * self._histograms.step

    def _ends_to_judge(self) -> Ints:
        """Only steps with rows, so that a model which has stopped is left to `stale`. The last judged comes again."""
        ends = np.flatnonzero(self._rows) + 1
        if len(ends) and ends[-1] > self._present:
            rows, expected = self._scorer.past.volumes(ends[-1:])
            ends = ends if rows[0, 0] >= _NEARLY_WHOLE * expected[0, 0] > 0 else ends[:-1]
        if len(ends) and "judged" in self.memory:
            ends = ends[min(self._bucket(ends).searchsorted(self.memory["judged"]), len(ends) - 1) :]
        return ends if self._alert else ends[~self._is_muted[ends - 1]]

    def _judge(self, end: int, scores: Floats, now: float) -> list[Alert]:
        """The alerts that this step changes."""
        by_column, before, changes = np.fmax.reduce(scores, axis=(0, 2)), self._alert, []
        incident, bucket = self.memory.get("incident", {}), self._bucket(end)
        if before and (self._is_muted[end - 1] or before.value not in self._names):
            why = MUTED if before.value in self._names else "Closed: its column is no longer watched."
            self._alert = None
            self._remember({"normal_from": incident["normal_from"]} if "normal_from" in incident else {}, bucket)
            return [clear(before, now, why)]
        if np.isnan(by_column).all() or self._is_muted[end - 1]:
            return []
        by_column = np.nan_to_num(by_column)
        top, position = by_column.max(), _culprit(by_column)
        if before and (top < 1 or by_column[position] < max(1, 2 * by_column[self._names.index(before.value)])):
            position = self._names.index(before.value)
        elif before and before.value != self._names[position]:
            changes.append(clear(before, now, f"Closed: {self._names[position]} is now further off."))
            before = None
        state: Literal["bad", "unclear", "good"] = "bad" if top >= 1 else "unclear" if top >= _RESOLVES else "good"
        onset = incident.get("reference", bucket - self._gap)
        if top >= _GROSS and (position in (0, len(self._names) - 1) or bucket - onset > 2 * self._gap):
            self.memory["is_gross"] = True
        if state == "good":
            text = f"{spoken(self._names[position])} is as usual again"
        else:  # only an alert's first and last findings are told
            is_told = not before or bucket - incident.get("fired", bucket) >= self._calendar.patience.accept
            text = self._describe(end, position, scores) if is_told else ""
        finding = Finding(state, text, onset)
        subject = self._run.subject(NAME, value=self._names[position])
        alert, incident = advance(before, incident, finding, subject, now, bucket, self._calendar.patience)
        self._alert = alert if alert and alert.is_open else None
        self._remember(incident, bucket, is_accepted=bool(alert and alert.is_accepted))
        return [*changes, alert] if alert and alert is not before else changes

    def _remember(self, incident: Incident, bucket: int, *, is_accepted: bool = False) -> None:
        onset = self.memory.get("incident", {}).get("reference")
        self.memory["incident"] = incident
        if onset == incident.get("reference"):
            return
        if onset is not None and self.memory.pop("is_gross", False) and not is_accepted:
            oldest = bucket - self._calendar.reach * self._histograms.step
            self.memory["past"] = [*(span for span in self.memory.get("past", []) if span[1] > oldest), [onset, bucket]]
        since = (onset or incident["reference"]) // self._histograms.step - self._histograms.first
        self._learnt.forget_from(0 if is_accepted else since // self._calendar.day)
        self._scorer = self._new_scorer()

    def _new_scorer(self) -> Scorer:
        """Nothing is learnt from an incident, a muted span, or the time before an accepted change."""
        incident, firsts = self.memory.get("incident", {}), self._bucket(np.arange(len(self._is_muted)))
        is_learnt: Bools = ~self._is_muted & (firsts >= incident.get("normal_from", firsts[0]))
        is_learnt[: self._rows.astype(bool).argmax() if len(self._rows) else 0] = False
        for start, stop in [*self.memory.get("past", []), (incident.get("reference", math.inf), math.inf)]:
            is_learnt &= (firsts < start) | (firsts >= stop)
        in_batches = self._run.settings.predictions.issued is not None
        return Scorer(self._histograms, self._calendar, is_learnt, self._learnt, in_batches=in_batches)

    def _describe(self, end: int, position: int, scores: Floats) -> str:
        own = np.nan_to_num(scores[:, position], nan=-1)
        # Of the signals past their limits, the first says most plainly what happened; of the windows, the shortest.
        is_past = own >= min(own.max(), 1)
        signal = int(is_past.any(axis=0).argmax())
        window = int(is_past[:, signal].argmax()) if own.max() >= 1 else 1
        span = self._run.settings.grid.spell(self._calendar.windows[window] * self._histograms.step)
        if self._names[position] == VOLUME_NAME:
            rows, expected = self._scorer.past.closed_volumes(np.array([end]))
            return volume_sentence(rows[window, 0], expected[window, 0], span)
        now, usual = self._scorer.past.compare(np.array([end]))
        view = ColumnView(self._histograms, position, now[window, 0], usual[0, window, 0])
        return f"{view.sentence(SIGNALS[signal])} (over {span})"


def _culprit(scores: Floats) -> int:
    """The position of the column to name."""
    features = scores[1:-1]
    if len(features) and features.max() >= (_TO_BLAME if scores[0] >= scores[-1] else 1):
        return 1 + int(features.argmax())
    return int(scores.argmax())
