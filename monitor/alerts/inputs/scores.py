"""Effects against each model's own limits. A score of 1 fires."""

from dataclasses import dataclass, field

import numpy as np

from monitor.alerts.inputs.calendar import GAP, LIMIT_DAYS, Calendar
from monitor.alerts.inputs.effects import Past
from monitor.alerts.inputs.relevance import matters, only_rises
from monitor.histograms.table import Histograms
from monitor.metrics.sums import Bools, Floats, Ints

# A limit is the margin times the second-worst day, plus the floor. By signal, and the floors by window too:
_MARGINS = np.array([1.2, 1.5, 2, 1.7, 2])
_FLOORS = np.array([[0.6, 0.7, 0.5, 0.7, 0.35], [0.25, 0.4, 0.1, 0.1, 0.2], [0.25, 0.4, 0.1, 0.1, 0.2]])[:, None]
_CEILINGS = np.array([1, np.inf, np.inf, np.inf, np.inf])  # so that no past makes a column of NULLs pass
_YOUNG = 21  # with fewer days known, the worst of them counts, and by more
_IF_IT_HARDLY_MATTERS = np.array([0.6, 0.5, 0.5, 0.5, 1])
_LOW = 0.75  # of the expected predictions


@dataclass
class Learnt:
    """What has been worked out from one model's older days. It only saves time."""

    worst: dict[int, Floats] = field(default_factory=dict)  # effects by day
    weights: dict[int, Floats] = field(default_factory=dict)  # by the week's first day

    def forget_from(self, day: int) -> None:
        for kept in (self.worst, self.weights):
            for key in [key for key in kept if key >= day]:
                del kept[key]


class Scorer:
    """Holds one model's running totals, for one choice of the steps that may be learnt from. Steps are rows here."""

    def __init__(
        self, histograms: Histograms, calendar: Calendar, is_learnt: Bools, learnt: Learnt, *, in_batches: bool
    ) -> None:
        self.past = Past(histograms, calendar, is_learnt, in_batches=in_batches)
        self._histograms, self._day, self._is_learnt, self._learnt = histograms, calendar.day, is_learnt, learnt
        self._windows = np.array(calendar.windows)[:, None]

    def scores(self, ends: Ints, is_muted: Bools) -> Floats:
        """By window, end, column and signal; NaN where it is still learning, or the window holds a muted step."""
        days, which = np.unique((ends - 1) // self._day, return_inverse=True)
        self._learn(range(max(days[0] - GAP - LIMIT_DAYS, 0), days[-1] - GAP))
        limits = np.stack([self._limits(day) for day in days.tolist()], axis=1)
        scores: Floats = np.maximum(self.past.effects(ends), 0) / limits[:, which]
        scores[self._holds(is_muted, ends)] = np.nan
        # Three days count only while the last of them is odd too, so that a fault is forgotten a day after its end.
        scores[2] = np.minimum(scores[2], 3 * np.fmax.reduce(scores[1], axis=-1, keepdims=True))
        # Once the predictions are back to their usual number, a gap before is no news.
        rows, expected = self.past.volumes(ends)
        is_back = ~(rows[0] < _LOW * expected[0])
        scores[:, is_back, -1] = np.minimum(scores[:, is_back, -1], 0.99)
        return scores

    def _holds(self, steps: Bools, ends: Ints) -> Bools:
        """By window and end, whether it holds one of these steps."""
        before = np.r_[0, steps.cumsum()]
        holds: Bools = before[ends] > before[np.maximum(ends - self._windows, 0)]
        return holds

    def _learn(self, days: range) -> None:
        missing = [day for day in days if day not in self._learnt.worst]
        if not missing:
            return
        ends = (np.array(missing)[:, None] * self._day + np.arange(1, self._day + 1)).ravel()
        effects = self.past.effects(ends)
        effects[self._holds(~self._is_learnt, ends)] = np.nan
        effects[:, self._histograms.rows()[ends - 1] == 0] = np.nan
        by_day = np.fmax.reduce(effects.reshape(len(effects), len(missing), self._day, *effects.shape[2:]), axis=2)
        self._learnt.worst |= {day: by_day[:, i] for i, day in enumerate(missing)}

    def _limits(self, day: int) -> Floats:
        """By window, column and signal."""
        unknown = np.full((len(self._windows), len(self._histograms.watched) + 1, len(_MARGINS)), np.nan)
        days = range(max(day - GAP - LIMIT_DAYS, 0), day - GAP)
        worst = np.array([unknown, unknown, *(self._learnt.worst[earlier] for earlier in days)])
        known = (~np.isnan(worst)).sum(axis=0)
        first, second = np.fmax(-np.sort(-worst, axis=0)[:2], 0)  # NaN sorts last
        usual = np.where(known < _YOUNG, first * (1 + 3 / np.maximum(known, 1)), second)
        limits = np.minimum(_MARGINS * usual + _FLOORS, _CEILINGS)
        with np.errstate(divide="ignore"):
            return np.where(known > 1, limits / self._weights(day - day % 7), np.nan)

    def _weights(self, week: int) -> Floats:
        """By column and signal. Of a feature that only rises, only the NULLs count."""
        if week not in self._learnt.weights:
            histograms = self._histograms
            weights = self._learnt.weights[week] = np.ones((len(histograms.watched) + 1, len(_MARGINS)))
            start, stop = (max(week - GAP - days, 0) * self._day for days in (LIMIT_DAYS, 0))
            if len(histograms.watched) > 1 and stop > start + self._day:
                steps = histograms.counts[start:stop].astype(np.float64) * self._is_learnt[start:stop, None]
                days = steps.reshape(-1, self._day, steps.shape[1]).sum(axis=1)
                weights[1:-1][~matters(histograms, steps)[1:]] = _IF_IT_HARDLY_MATTERS
                if days.any(axis=1).sum() > 1:
                    weights[1:-1][only_rises(histograms, days)[1:], 1:] = 0
        return self._learnt.weights[week]
