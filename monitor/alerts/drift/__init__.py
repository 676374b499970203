"""The `drift` alert: has the absolute error risen by more than this model's own noise explains?

Pure functions over bucket sums. docs/drift.md explains the method.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass
from math import nan
from typing import Any, Literal, TypedDict
from zlib import crc32

import numpy as np

from monitor.alerts.drift.buckets import Errors, Timescales, timescales_of
from monitor.alerts.drift.evidence import Evidence, weigh
from monitor.alerts.drift.reference import Reference, fit, select
from monitor.metrics.sums import Bools, Ints

__all__ = ["Errors", "Verdict", "judge", "span"]

FALL = 3.5  # standard deviations below the incident's level, to resolve


class Incident(TypedDict):
    reference: dict[str, Any]  # frozen when it fired
    since: int
    fired: int  # the window end at which it did
    relapse: bool


class DriftMemory(TypedDict, total=False):
    incident: Incident
    calm_from: int  # no window reaches back before this bucket, into an incident that is over
    normal_from: int  # no reference reaches back before this bucket, to a level that is gone


@dataclass(frozen=True)
class Verdict:
    # "accepted" comes once, when a lasting change becomes the new normal.
    status: Literal["learning", "normal", "drifting", "accepted"]
    memory: DriftMemory  # JSON for the next call; the same object while unchanged
    window: int  # in buckets: the window with the strongest evidence, which the figures below describe
    value: float  # its MAE; like the next two, nan while learning and where no window holds a pair
    baseline: float  # the MAE that was expected
    threshold: float  # the MAE at which it fires
    pairs: int
    since: int | None  # while drifting, the estimated first bucket of the change


def span(bucket_seconds: float) -> int:
    """How many trailing buckets `judge` may look at."""
    return timescales_of(bucket_seconds).span


def judge(
    errors: Errors, bucket_seconds: float, ends: Ints, memory: DriftMemory, cache: dict[Any, Any]
) -> list[Verdict]:
    """A verdict for each of the ascending, exclusive `ends`, from the `span` buckets before it and `memory`.

    `cache` only saves time. `memory` is {} at first, then that of the latest verdict.
    """
    scales = timescales_of(bucket_seconds)
    usable = (errors.weight > 0) & np.isfinite(errors.squared_error)
    if not usable.all():
        errors = errors.take(usable)
    verdicts: list[Verdict] = []
    while len(verdicts) < len(ends):
        # References are fitted at fixed steps, so the verdicts are the same however `ends` is split into calls.
        anchor = int(ends[len(verdicts)]) // scales.step * scales.step
        batch = ends[len(verdicts) : ends.searchsorted(anchor + scales.step)]
        decide = _follow if "incident" in memory else _watch
        verdicts += decide(_Step(errors, scales, anchor, cache), batch, memory)
        memory = verdicts[-1].memory
    return verdicts


@dataclass(frozen=True)
class _Step:
    """The ends from `anchor` up to the next refit, which share a reference."""

    errors: Errors
    scales: Timescales
    anchor: int
    cache: dict[Any, Any]

    def reference(self, start: int | None) -> Reference | None:
        oldest = self.anchor + self.scales.step - self.scales.span
        history = self.errors.between(oldest if start is None else max(oldest, start), self.anchor)
        chosen = select(history, self.scales, self.anchor)
        if chosen is None:
            return None
        key = (self.scales, *(crc32(np.ascontiguousarray(x).data) for x in (chosen.bucket, *chosen.columns())))
        if self.cache.get("key") != key:
            self.cache.update(key=key, reference=fit(chosen, self.scales))
        reference: Reference = self.cache["reference"]
        return reference

    def evidence(self, ends: Ints, reference: Reference, floor: int | None) -> Evidence:
        recent = self.errors.between(self.anchor - self.scales.windows[-1], int(ends[-1]))
        return weigh(recent, self.scales, ends, reference, floor)


def _watch(step: _Step, ends: Ints, memory: DriftMemory) -> list[Verdict]:
    """Verdicts up to the first that fires."""
    reference = step.reference(memory.get("normal_from"))
    if reference is None:
        return [Verdict("learning", memory, 0, nan, nan, nan, 0, None)] * len(ends)
    calm_from = memory.get("calm_from")
    evidence = step.evidence(ends, reference, calm_from)
    strongest, fires = evidence.strength.argmax(axis=1), evidence.strength.max(axis=1) > 0
    if fires.any():  # after a pause in the calls, a long window may hold an incident that is already over
        over = fires & _is_back(evidence, step.scales, strongest)
        fires &= ~over
        strongest[over] = step.scales.windows.index(step.scales.calm)
    figures = evidence.figures(strongest)
    row = _first(fires)
    verdicts = [Verdict("normal", memory, *figure, None) for figure in figures[:row]]
    if row < len(ends):
        since, fired = evidence.onset(row), int(ends[row])
        relapse = calm_from is not None and fired - calm_from < 4 * step.scales.windows[-1]
        incident: Incident = {"reference": asdict(reference), "since": since, "fired": fired, "relapse": relapse}
        verdicts.append(Verdict("drifting", {**memory, "incident": incident}, *figures[row], since))
    return verdicts


def _follow(step: _Step, ends: Ints, memory: DriftMemory) -> list[Verdict]:
    """Verdicts during an incident, against its frozen reference, up to the one that ends it."""
    scales, incident = step.scales, memory["incident"]
    since, age = incident["since"], ends - incident["fired"]
    evidence = step.evidence(ends, Reference(**incident["reference"]), since)
    fresh = evidence.first[:, 0] < evidence.last  # only new pairs end an incident
    # The longest window starts with the incident, and so holds its level.
    whole = np.full(len(ends), len(scales.windows) - 1)
    # Before it would be accepted, a rise that has all but gone gets the benefit of the doubt.
    faded = evidence.score[:, -1] < np.where(age >= scales.accept, 1, -0.5)
    faded &= _filled(evidence, scales)[:, -1] & (evidence.strength.max(axis=1) <= 0)
    resolved = fresh & (age >= scales.calm) & (faded | _is_back(evidence, scales, whole))
    if incident["relapse"]:  # the last recovery did not hold, so this one must show in every window
        resolved &= (age >= scales.windows[-1]) & (evidence.strength.max(axis=1) <= 0)

    # The first days are left out of the new normal where they can be spared: the error may still have been rising.
    normal_from = step.anchor - max(scales.learn, scales.accept * 2 // 3)
    accepted = fresh & (age >= scales.accept)
    if accepted.any() and step.reference(normal_from) is None:
        normal_from = since
        accepted &= step.reference(normal_from) is not None

    row = _first(resolved | accepted)
    figures = evidence.figures(evidence.strength.argmax(axis=1))
    verdicts = [Verdict("drifting", memory, *figure, since) for figure in figures[:row]]
    if row == len(ends):
        return verdicts
    after = memory.copy()
    del after["incident"]
    after["calm_from"] = int(ends[row]) - scales.calm
    if resolved[row]:
        # The calm window's figures, since the incident's own would contradict the verdict.
        calm = evidence.figures(np.full(len(ends), scales.windows.index(scales.calm)))
        return [*verdicts, Verdict("normal", after, *calm[row], None)]
    return [*verdicts, Verdict("accepted", {**after, "normal_from": normal_from}, *figures[row], None)]


def _is_back(evidence: Evidence, scales: Timescales, raised: Ints) -> Bools:
    """Per end, whether the error is back from its level in the window `raised`.

    That no window fires is not enough, since a small rise would flap.
    """
    calm = scales.windows.index(scales.calm)
    level = np.maximum(evidence.ratio[np.arange(raised.size), raised], 1)[:, None]
    near_usual = (evidence.score < 1) & (evidence.ratio < np.sqrt(level))
    fall = (1 - (evidence.ratio / level) ** evidence.power) / (evidence.power * evidence.noise)
    later = np.arange(len(scales.windows)) < raised[:, None]
    shown = later & near_usual & (fall > FALL) & _filled(evidence, scales)
    back: Bools = shown[:, calm:].any(axis=1) & (evidence.strength[:, : calm + 1].max(axis=1) <= 0)
    return back


def _filled(evidence: Evidence, scales: Timescales) -> Bools:
    """Per end and window, whether it holds buckets enough to speak for a recovery."""
    return evidence.last[:, None] - evidence.first >= max(2, min(scales.calm // 4, 6))


def _first(flags: Bools) -> int:
    """The index of the first true flag, or the length."""
    return int(flags.argmax()) if flags.any() else flags.size
