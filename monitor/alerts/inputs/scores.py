"""Effects against each model's own limits. A score of 1 fires."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from monitor.alerts.inputs.calendar import GAP, LIMIT_DAYS
from monitor.alerts.inputs.effects import SIGNALS, InputHistory
from monitor.alerts.inputs.relevance import matters, only_rises
from monitor.metrics.sums import Bools, Floats, Ints

# A limit is the margin times the second-worst day, plus the floor. By signal, and the floors by window too:
_MARGINS = np.array([1.2, 1.5, 2.1, 1.5, 2])
_FLOORS = np.array([[0.6, 0.7, 0.5, 0.7, 0.35], *[[0.3, 0.6, 0.1, 0.18, 0.2]] * 2])[:, None]
_CEILINGS = np.array([1, np.inf, np.inf, np.inf, np.inf])  # so that a column that turns all NULL always fires
_YOUNG = 21  # with fewer days known, the limit rests on the worst day, with an extra margin
_IF_IT_HARDLY_MATTERS = np.array([0.7, 0.65, 0.6, 0.55, 1])
_IF_PREDICTION = np.array([1, 1, 1.3, 1, 1])  # it has fewer natural spikes than a feature has
_LOW = 0.75  # a step with under this share of its expected predictions is still short of them
_UNSURE = 0.75  # a score that neither fires nor resolves
_OF_THE_MIX = np.isin(SIGNALS, ("spike", "shape"))  # the signals that compare shares of usual values
_FEWEST_ROWS = 3  # with fewer, any value looks like a spike
_DAYS_AT_ONCE = 21


@dataclass
class LearntDays:
    """What has been worked out from one model's older days, by their numbers since 1970. It only saves time."""

    worst: dict[int, Floats] = field(default_factory=dict)  # effects
    weights: dict[int, Floats] = field(default_factory=dict)  # by the week's first day
    limits: dict[int, Floats] = field(default_factory=dict)

    def keep(self, start: float, stop: float) -> None:
        for kept in (self.worst, self.weights, self.limits):
            for day in [day for day in kept if not start <= day < stop]:
                del kept[day]


class Scorer:
    """Scores the windows of one `InputHistory`, whose row 0 must begin a week. It fills `learnt` as it goes."""

    def __init__(self, past: InputHistory, learnt: LearntDays) -> None:
        self.past, self._learnt, self._day = past, learnt, past.calendar.day
        self._first_day = past.histograms.first // self._day
        self._all_ends = np.flatnonzero(past.rows) + 1
        self._unknown = np.full((len(past.windows), len(past.histograms.watched) + 1, len(SIGNALS)), np.nan)

    def next_batch(self, ends: Ints) -> Ints:
        """The first of these ends, as many as are best scored at once."""
        days = self._day_of(ends)
        return ends[: int(days.searchsorted(days[0] + _DAYS_AT_ONCE))]

    def scores(self, ends: Ints, is_muted: Bools) -> Floats:
        """By window, end, column and signal; NaN where it is still learning, or the window holds a muted step.

        `ends` must have every step with rows from its first to its last.
        """
        days, volumes = self._day_of(ends), self.past.volumes(ends)
        effects = self.past.effects(ends, volumes)
        if len(ends) >= self._day:  # so that `_learn` need not compute these again
            partly_here = self._day_of(self._all_ends[(self._all_ends < ends[0]) | (self._all_ends > ends[-1])])
            final = range(days[0], self._day_of(self._all_ends)[-1] - GAP)
            self._note_worst(ends, effects, set(final).difference(partly_here.tolist()))
        self._learn(range(max(days[0] - GAP - LIMIT_DAYS, self._first_day), days[-1] - GAP))
        limits = self._limits(range(days[0], days[-1] + 1))
        scores: Floats = np.maximum(effects, 0) / limits[:, days - days[0]]
        scores[self._holds(is_muted, ends)] = np.nan
        # Three days count only while the last of them is odd too, so that a fault is forgotten a day after its end.
        scores[2] = np.minimum(scores[2], 2 * np.fmax.reduce(scores[1], axis=-1, keepdims=True))
        # Once the predictions are back to their usual number, a gap before is no news.
        is_back = ~(volumes.last_rows < _LOW * volumes.last_expected)
        scores[:, is_back, -1] = np.minimum(scores[:, is_back, -1], 0.99)
        # Nor is one outage that is over. It also leaves a day with only some of its hours, whose mix is not the usual.
        lost = self.past.lost(ends)
        is_partial = ((lost > 0) & (volumes.rows < 0.9 * volumes.expected)) | (volumes.rows < _FEWEST_ROWS)
        is_partial[0] = False  # one step is compared with the same hour, and has a wider margin
        is_unsure = is_partial[..., None] & _OF_THE_MIX
        is_unsure[..., -1] = (lost > 0) & (volumes.rows + lost >= _LOW * volumes.expected)
        return np.where(is_unsure[:, :, None], np.minimum(scores, _UNSURE), scores)

    def _holds(self, steps: Bools, ends: Ints) -> Bools:
        """By window and end, whether it holds one of these steps."""
        before = np.r_[0, steps.cumsum()]
        holds: Bools = before[ends] > before[np.maximum(ends - self.past.windows, 0)]
        return holds

    def _learn(self, days: range) -> None:
        missing = [day for day in days if day not in self._learnt.worst]
        for some in (missing[at : at + _DAYS_AT_ONCE] for at in range(0, len(missing), _DAYS_AT_ONCE)):
            self._learnt.worst |= dict.fromkeys(some, self._unknown)
            if len(ends := self._all_ends[np.isin(self._day_of(self._all_ends), some)]):
                self._note_worst(ends, self.past.effects(ends, self.past.volumes(ends)), some)

    def _note_worst(self, ends: Ints, effects: Floats, whole_days: Collection[int]) -> None:
        effects = np.where(self._holds(~self.past.is_learnt, ends)[..., None, None], np.nan, effects)
        days, starts = np.unique(self._day_of(ends), return_index=True)
        worst = np.fmax.reduceat(effects, starts, axis=1)
        self._learnt.worst |= {day: worst[:, i] for i, day in enumerate(days.tolist()) if day in whole_days}

    def _day_of(self, ends: Ints) -> Ints:
        return self._first_day + (ends - 1) // self._day

    def _limits(self, days: range) -> Floats:
        """By window, day, column and signal."""
        if any(day not in self._learnt.limits for day in days):
            earlier = range(days[0] - GAP - LIMIT_DAYS, days[-1] - GAP)
            by_day = [self._learnt.worst[day] if day >= self._first_day else self._unknown for day in earlier]
            worst = np.lib.stride_tricks.sliding_window_view(np.array(by_day), LIMIT_DAYS, axis=0)
            known, ranked = (~np.isnan(worst)).sum(axis=-1), np.fmax(-np.sort(-worst), 0)  # NaN sorts last
            usual = np.where(known < _YOUNG, ranked[..., 0] * (1 + 3 / np.maximum(known, 1)), ranked[..., 1])
            limits = np.where(known > 1, np.minimum(_MARGINS * usual + _FLOORS, _CEILINGS), np.nan)
            with np.errstate(divide="ignore"):
                self._learnt.limits |= {
                    day: own / self._weights(day - day % 7) for day, own in zip(days, limits, strict=True)
                }
        return np.stack([self._learnt.limits[day] for day in days], axis=1)

    def _weights(self, week: int) -> Floats:
        """By column and signal. A column that only rises has no usual mix, and a feature then no usual range."""
        if week not in self._learnt.weights:
            histograms = self.past.histograms
            weights = self._learnt.weights[week] = np.ones((len(histograms.watched) + 1, len(SIGNALS)))
            weights[0] = _IF_PREDICTION
            start, stop = (max(week - self._first_day - GAP - days, 0) * self._day for days in (LIMIT_DAYS, 0))
            if stop > start + self._day:
                steps = histograms.coarsen(histograms.counts[start:stop]) * self.past.is_learnt[start:stop, None]
                days = steps.reshape(-1, self._day, steps.shape[1]).sum(axis=1)
                if len(histograms.watched) > 1:
                    weights[1:-1][~matters(histograms.coarse, steps)[1:]] = _IF_IT_HARDLY_MATTERS
                if days.any(axis=1).sum() > 1:
                    rises = only_rises(histograms.coarse, days)
                    weights[1:-1][rises[1:], 1:] = 0
                    weights[0, _OF_THE_MIX & rises[0]] = 0
        return self._learnt.weights[week]
