"""Gathers one model's evidence from its history, and keeps in the cache what can be used again."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from monitor.alerts.drift.cache import DriftCache
from monitor.alerts.drift.evidence import TOLERANCE, Evidence
from monitor.alerts.drift.reference import Reference, learn
from monitor.alerts.drift.segments import BreakdownBaseline, by_value, table_of, value_evidence
from monitor.alerts.drift.signals import ERROR, FRESH
from monitor.alerts.drift.timescales import Timescales
from monitor.alerts.drift.whole_model import model_evidence
from monitor.alerts.evaluation import History
from monitor.alerts.mute import MutedBuckets
from monitor.config import SourceSettings
from monitor.metrics.shares import Shares
from monitor.metrics.sums import Floats, Ints, Series
from monitor.windows import Tail

WHOLE_MODEL = "", ""  # the breakdown and value of the whole model
TailEvidence = tuple[Ints, Evidence] | None  # with its ends; None if no unsettled bucket is above the usual level
Frozen = Mapping[tuple[str, str], Any]  # the references of the alerts that fire, by breakdown and value


@dataclass(frozen=True)
class EvidenceBuilder:
    """Holds one model's history for the length of one evaluation."""

    settings: SourceSettings
    scales: Timescales
    history: History
    series: Series  # without the muted buckets
    muted: MutedBuckets
    cache: DriftCache
    value_ends: Ints  # those at which the breakdowns' values are judged

    def reference(self, end: int, normal_from: int | None, frozen: Frozen) -> Reference | None:
        cache, today = self.cache, self.scales.day_start(end)
        if stored := frozen.get(WHOLE_MODEL):
            return Reference.from_json(stored)
        if cache.reference_for != (today, normal_from):
            cache.reference = learn(self.series, self.scales, today, normal_from)
            cache.reference_for = today, normal_from
        return cache.reference

    def values(self, ends: Ints, normal_from: int | None, frozen: Frozen) -> list[Evidence]:
        """The evidence on each breakdown's values. `ends` are among `value_ends`, and lie in one day."""
        cache, today = self.cache, self.scales.day_start(int(ends[0]))
        if cache.baselines_for != (wanted := (today, normal_from, *frozen)):
            baselines = (self._baseline(name, today, normal_from, frozen) for name in self.settings.breakdowns)
            cache.baselines_for, cache.baselines = wanted, [own for own in baselines if own and own.values]
        rows, found = self.value_ends.searchsorted(ends), []
        for baseline in cache.baselines:
            values, table = self._days_so_far[baseline.breakdown]
            so_far = by_value(baseline.values, values, table[:, rows])
            found.append(value_evidence(baseline, so_far, self.scales, ends, len(cache.baselines)))
        return found

    def tail(self, start: int, stop: int, tail: Tail, normal_from: int | None, frozen: Frozen) -> TailEvidence:
        """The evidence if every actual that is still to come in [start, stop) turns out to be predicted perfectly."""
        own = self.series.between(start - self.scales.windows[-1], stop)
        rows = own.buckets >= start
        if not own["n"][rows].any() or not (reference := self.reference(start, normal_from, frozen)):
            return None
        own = Series(own.layout, own.buckets, own.values.copy())
        pair_weight, missing = own["weight"].sum() / own["n"].sum(), (tail.expected(own) - own["n"])[rows]
        for name, each in (("n", 1), ("weight", pair_weight), ("weight_squared", pair_weight**2)):
            if name in own.layout.index:
                own[name][rows] += missing * each
        usual = reference.usual(own.buckets[rows], self.scales)[ERROR]
        ends = own.buckets[rows][own["absolute"][rows] > TOLERANCE * usual * own["weight"][rows]] + 1
        if not ends.size:
            return None
        evidence = model_evidence(own, self.scales, ends, reference)
        evidence.ratio[FRESH] = np.nan  # the pairs that are missing would make the errors look jumpy
        return ends, evidence

    def shares(self, breakdown: str, start: int, stop: int, before: int) -> Shares:
        """Each value's traffic and error in [start, stop), against the weeks that precede all windows at `before`."""
        last = self.scales.day_start(before - self.scales.windows[-1])
        starts, stops = np.array((last - 2 * self.scales.learn, start)), np.array((last, stop))
        values, sums = self.history.over(breakdown, starts, stops)
        return Shares(breakdown, values, *map(self.settings.catalog.sums, sums))

    def _tables(self, breakdown: str, starts: Ints, stops: Ints) -> tuple[list[str], Floats]:
        """By range and value. A range that is empty, or muted in part, counts for nothing."""
        values, sums = self.history.over(breakdown, np.minimum(starts, stops - 1), stops)
        is_whole = self.muted.count(starts, stops) == np.maximum(stops - starts, 1)
        return values, table_of(self.settings.catalog.sums(sums)) * is_whole[:, None]

    @cached_property
    def _days_so_far(self) -> dict[str, tuple[list[str], Floats]]:
        """By breakdown, the table from the start of its day to each of `value_ends`."""
        starts = self.value_ends // self.scales.day * self.scales.day
        return {name: self._tables(name, starts, self.value_ends) for name in self.settings.breakdowns}

    def _baseline(
        self, breakdown: str, today: int, normal_from: int | None, frozen: Frozen
    ) -> BreakdownBaseline | None:
        """From the whole days before `today`; None while they are fewer than the longest window has."""
        day, days = self.scales.day, self.cache.days.setdefault(breakdown, {})
        oldest = max(
            today + day - self.scales.span, int(self.series.buckets[0]), normal_from or self.settings.grid.first
        )
        wanted = range(self.scales.day_start(oldest), today, day)
        if len(wanted) < self.scales.windows[-1] // day:
            return None
        if any(start not in days for start in wanted):  # in a backtest, all the later days too
            starts = np.array(
                [start for start in range(wanted[0], self.value_ends[-1] - day + 1, day) if start not in days]
            )
            values, table = self._tables(breakdown, starts, starts + day)
            days |= {start: (values, table[:, row].copy()) for row, start in enumerate(starts.tolist())}
        for start in [start for start in days if start < wanted[0]]:
            del days[start]
        own = {value: reference for (name, value), reference in frozen.items() if name == breakdown and reference}
        values = sorted(set(own).union(*(days[start][0] for start in wanted)))
        table = np.stack([by_value(values, *days[start]) for start in wanted], axis=1)
        is_held = table.any(axis=(0, 1)) | np.array([value in own for value in values], dtype=bool)
        values, table = list(compress(values, is_held)), table[..., is_held]
        days |= {start: (values, table[:, row]) for row, start in enumerate(wanted)}  # tomorrow they need no sorting
        return BreakdownBaseline.of(breakdown, values, table, self.scales, own)
