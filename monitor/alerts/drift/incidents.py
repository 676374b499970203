"""From evidence to alerts: which of them opens, so that one cause gives one alert, and when each closes."""

from math import nan
from typing import Any, NamedTuple

import numpy as np

from monitor.alerts.alert import Subject, clear
from monitor.alerts.drift import description
from monitor.alerts.drift.evidence import SUSPICIOUS, Evidence
from monitor.alerts.drift.evidence_builder import WHOLE_MODEL, EvidenceBuilder, Frozen, TailEvidence
from monitor.alerts.drift.reference import learn
from monitor.alerts.drift.whole_model import model_evidence
from monitor.alerts.evaluation import Evaluation
from monitor.alerts.incident import Finding, Incident, Patience, advance
from monitor.metrics.sums import Floats, Ints

NOISY = 0.8  # a model is noisy if a day's window has a wider margin than this
EvidenceRow = tuple[Evidence, int]  # with the row of the end that is being judged


class _Window(NamedTuple):
    """A place in some evidence."""

    evidence: Evidence
    row: int  # of the end
    column: int  # of the value
    window: int

    @property
    def key(self) -> tuple[str, str]:
        return self.evidence.breakdown, self.evidence.values[self.column]


class Incidents:
    """Holds what the `drift` alerts of one model remember, by "" or "breakdown=value", during one evaluation."""

    def __init__(self, run: Evaluation, builder: EvidenceBuilder, memory: dict[str, Incident]) -> None:
        self._run, self._builder, self._scales, self.memory = run, builder, builder.scales, dict(memory)

    @property
    def firing(self) -> list[tuple[str, str]]:
        return [(segment, value) for name, segment, value in self._run.open if name == "drift"]

    @property
    def frozen(self) -> Frozen:
        return {key: self._of(*key).get("reference") for key in self.firing}

    @property
    def normal_from(self) -> int | None:
        """Where references may begin. A value's accepted rise restarts them all, as it raised the model's MAE too."""
        return max((each["normal_from"] for each in self.memory.values() if "normal_from" in each), default=None)

    def worth_keeping(self, end: int) -> dict[str, Incident]:
        firing, oldest = {_key(*key) for key in self.firing}, end - self._scales.span
        return {key: each for key, each in self.memory.items() if key in firing or each.get("closed", oldest) > oldest}

    def subject(self, breakdown: str = "", value: str = "") -> Subject:
        return self._run.subject("drift", metric="mae", segment=breakdown, value=value)

    def _firing_strength(self, evidence: Evidence, ends: Ints | int) -> Floats:
        """By end, value and window. No alert opens on a window that reaches into an incident which is over."""
        closed = max((each["closed"] for each in self.memory.values() if "closed" in each), default=-np.inf)
        is_clear = np.reshape(ends, (-1, 1)) - evidence.lengths >= closed - self._scales.calm
        return np.where(is_clear[:, None], evidence.strength, -np.inf)

    def follow(self, seen: list[EvidenceRow], end: int, now: float, *, may_recover: bool) -> None:
        """Take each open alert one step further."""
        for evidence, row, column in _find(seen, self.firing):
            self._follow(evidence, row, column, end, now, may_recover)

    def withdraw(self, end: int, now: float) -> None:
        """Close and forget the model's alert if the errors that it fired on have been revised away."""
        fired, alert = self._of(*WHOLE_MODEL).get("fired"), self._run.open.get(self.subject().key)
        if alert and fired and (reference := self._builder.reference(end, None, self.frozen)):
            then, present = (
                model_evidence(self._builder.series, self._scales, np.array([at]), reference) for at in (fired, end)
            )
            if -np.inf < then.strength.max() < SUSPICIOUS and present.strength.max() < 1:
                self._run.record(clear(alert, now, "Resolved: the errors that it fired on have been revised."))

    def latest(self, seen: list[EvidenceRow], end: int) -> dict[Subject, tuple[float, float]]:
        """For the model and each value that fires: the MAE and threshold of the window that is nearest to firing."""
        keys = list(dict.fromkeys([WHOLE_MODEL, *self.firing]))
        latest = {self.subject(*key): (nan, nan) for key in keys}
        for evidence, row, column in _find(seen, keys):
            if np.isfinite((strength := self._firing_strength(evidence, end)[row, column]).max()):
                reading = evidence.read(row, column, int(strength.argmax()))
                latest[self.subject(evidence.breakdown, evidence.values[column])] = reading.mae, reading.threshold
        return latest

    def open_new(self, seen: list[EvidenceRow], end: int, now: float) -> None:
        """At most one: for the strongest value, or for the model if values that fire do not explain its rise."""
        if WHOLE_MODEL in self.firing:
            return
        (whole, row), suspect = seen[0], self._worst_value(seen[1:], end)
        strength = self._firing_strength(whole, end)[row, 0]
        if strength.max() > 1:
            named = self.firing + ([suspect.key] if suspect else [])
            windows = int(strength.argmax()), int((strength > 1).argmax())
            if whole.has_fallen[row, 0]:  # after a pause, a long window may hold an incident that is already over
                self.memory[""] = {**self._of("", ""), "closed": end}
            elif left := [window for window in windows if not self._explains(named, whole, row, window, end)]:
                suspect = _Window(whole, row, 0, left[0])
        if suspect:
            self._open(suspect, end, now)

    def open_early(self, tail: TailEvidence, now: float) -> None:
        """Fire if the errors so far in the unsettled buckets are enough, however well the rest turns out."""
        if not tail:
            return
        ends, evidence = tail
        if (strength := self._firing_strength(evidence, ends)[:, 0]).max() > 1:
            row, window = divmod(int(strength.argmax()), strength.shape[1])
            self._open(_Window(evidence, row, 0, window), int(ends[row]), now, is_bound=True)

    def is_kept_open_by(self, tail: TailEvidence, end: int) -> bool:
        """Whether the unsettled buckets speak against a recovery of the model."""
        if not tail:
            return False
        ends, evidence = tail
        # Windows that reach far into the settled buckets would keep an incident open after it is over.
        is_recent = ends[:, None] - evidence.lengths >= end - self._scales.calm
        fired_on_tail = end < self._of(*WHOLE_MODEL).get("fired", 0)
        return bool((evidence.strength[:, 0][is_recent | fired_on_tail] > SUSPICIOUS).any())

    def _open(self, at: _Window, end: int, now: float, *, is_bound: bool = False) -> None:
        settings, subject = self._run.settings, self.subject(*at.key)
        reading = at.evidence.read(at.row, at.column, at.window)
        text = description.describe(settings.grid, subject, reading, is_bound=is_bound)
        if not subject.segment and not is_bound:
            # Not the version: traffic that moves to a worse one is the model getting worse.
            names = [name for name in settings.breakdowns if name != "version"]
            moves = (description.moved_traffic(self._builder.shares(n, end - reading.length, end, end)) for n in names)
            text = ". ".join((text, *list(filter(None, moves))[:1]))
        self._advance(subject, Finding("bad", text, at.evidence.frozen(at.column)), end, now)

    def _of(self, breakdown: str, value: str) -> Incident:
        return self.memory.get(_key(breakdown, value), {})

    def _worst_value(self, seen: list[EvidenceRow], end: int) -> _Window | None:
        """The strongest of those that would newly fire."""
        firing, best, found = self.firing, 1.0, None
        held = [(each.breakdown, each.strength[row, column].max()) for each, row, column in _find(seen, firing)]
        for evidence, row in seen:
            strength = self._firing_strength(evidence, end)[row]
            # A bad city also raises the error of the devices that are used there, though by less.
            least = 1.5 * max((each for name, each in held if name != evidence.breakdown), default=0)
            for column in np.flatnonzero(strength.max(axis=1) > max(least, 1)).tolist():
                is_new = (evidence.breakdown, evidence.values[column]) not in firing
                if is_new and strength[column].max() > best and not evidence.has_fallen[row, column]:
                    best, found = strength[column].max(), _Window(evidence, row, column, int(strength[column].argmax()))
        return found

    def _explains(self, named: list[tuple[str, str]], whole: Evidence, row: int, window: int, end: int) -> bool:
        """Whether the model would not fire without these values."""
        reading = whole.read(row, 0, window)
        began = min((self._of(*key).get("fired", end) for key in named), default=end)
        for breakdown in {name for name, _ in named}:
            shares = self._builder.shares(breakdown, end - reading.length, end, began)
            rest = np.array([(breakdown, value) not in named for value in shares.values])
            rise = shares.worse[rest].sum() / (shares.traffic * shares.usual)[rest].sum()
            if not reading.usual * (1 + rise) > reading.limit:
                return True
        return False

    def _follow(self, evidence: Evidence, row: int, column: int, end: int, now: float, may_recover: bool) -> None:
        subject, grid = self.subject(evidence.breakdown, evidence.values[column]), self._run.settings.grid
        pairs, fired = evidence.pairs[row, column], self._of(subject.segment, subject.value).get("fired", end)
        is_due = end - fired >= self._scales.accept
        if pairs[-1] <= 0 and subject.segment and is_due:
            self._run.record(clear(self._run.open[subject.key], now, f"Closed: this {subject.segment} is retired."))
        elif pairs[evidence.calm] <= 0:
            return
        elif may_recover and evidence.is_over(row, column, end - fired):
            window = evidence.calm + int(evidence.strength[row, column, evidence.calm :].argmin())
            text = description.describe(grid, subject, evidence.read(row, column, window))
            # A noisy model, or one that has just relapsed, must stay good for longer.
            is_noisy = not subject.segment and evidence.margin[0, row, column, evidence.calm] > NOISY
            longest, closed = self._scales.windows[-1], self._of(subject.segment, subject.value).get("closed", -np.inf)
            lasting = longest if fired - closed < 4 * longest else longest // 2 * is_noisy
            self._advance(subject, Finding("good", text), end, now, int(lasting))
        elif is_due and (normal_from := self._new_normal(fired, end)) is not None:
            text = description.still_worse(grid, subject, evidence.read(row, column, -1))
            self._advance(subject, Finding("unclear", text), end, now)
            self.memory[_key(subject.segment, subject.value)]["normal_from"] = normal_from
        else:  # an alert that has lost its reference gets the present one
            reference: Any = None if fired < end else evidence.frozen(column)
            self._advance(subject, Finding("unclear", "", reference, is_acceptable=False), end, now)

    def _new_normal(self, fired: int, end: int) -> int | None:
        """From when to learn anew. None while that gives no reference, or one that would fire at once."""
        series, scales = self._builder.series, self._scales
        # The first days are left out where they can be spared, since the error may still have been rising.
        for start in (end - self._scales.accept * 2 // 3, fired - 1):
            if reference := learn(series, scales, scales.day_start(end), start):
                return None if model_evidence(series, scales, np.array([end]), reference).strength.max() > 1 else start
        return None

    def _advance(self, subject: Subject, finding: Finding, end: int, now: float, recover: int = 0) -> None:
        run, key, patience = self._run, _key(subject.segment, subject.value), Patience(recover, self._scales.accept)
        before = run.open.get(subject.key)
        alert, self.memory[key] = advance(before, self.memory.get(key, {}), finding, subject, now, end, patience)
        if alert and not alert.is_open and before in run.changes and alert.pending_at == now:
            run.changes.remove(run.open.pop(subject.key))  # it began and ended between two evaluations
        elif alert:
            run.record(alert)


def _find(seen: list[EvidenceRow], keys: list[tuple[str, str]]) -> list[tuple[Evidence, int, int]]:
    """The evidence, row and column of those of these values that have any."""
    return [
        (evidence, row, evidence.values.index(value))
        for evidence, row in seen
        for breakdown, value in keys
        if breakdown == evidence.breakdown and value in evidence.values
    ]


def _key(breakdown: str, value: str) -> str:
    return f"{breakdown}={value}" if breakdown else ""
