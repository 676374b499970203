"""What `drift` keeps of one model from one evaluation to the next. It only saves time."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from monitor.alerts.alert import Subject
from monitor.alerts.drift.reference import Reference
from monitor.alerts.drift.segments import BreakdownBaseline
from monitor.alerts.drift.timescales import Timescales, timescales_of
from monitor.config import SourceSettings
from monitor.metrics.sums import Floats, Series

_NEGLIGIBLE = 0.01  # the share of a window's pairs and of its error that cannot make a healthy model fire


@dataclass
class DriftCache:
    """Holds the latest thresholds, today's references, and the breakdowns' sums by day."""

    end: int | None = None  # the one that was judged last
    is_current: bool = False  # false once a bucket in its windows has changed
    is_revised: bool = False  # whether a bucket before today has; the references are then refitted at the next end
    healthy_sums: Floats | None = None  # `_window_sums` as judged, if no window came near firing
    is_learning: bool = True
    latest: dict[Subject, tuple[float, float]] = field(default_factory=dict)  # each alert's MAE and threshold
    reference: Reference | None = None
    reference_for: object = None  # what it was fitted for; None to have it fitted again
    baselines: list[BreakdownBaseline] = field(default_factory=list)
    baselines_for: object = None  # likewise
    # By breakdown and the day's first bucket: the values, and their table.
    days: dict[str, dict[int, tuple[list[str], Floats]]] = field(default_factory=dict)

    def forget(self, settings: SourceSettings, restated: Sequence[int] | None) -> None:
        """These buckets have changed; None if any may have."""
        scales = timescales_of(settings.bucket.seconds)
        if restated is None or self.end is None:
            self.is_current, self.days = False, {}
            self.healthy_sums = self.reference_for = self.baselines_for = None
            return
        for bucket in restated:
            self.is_current &= not self.end - scales.windows[-1] <= bucket < self.end
            self.is_revised |= bucket < scales.day_start(self.end)
            for days in self.days.values():
                days.pop(scales.day_start(bucket), None)

    def still_holds(self, series: Series, scales: Timescales) -> bool:
        """Whether the last verdict stands. Late actuals trickle in with every cycle, and seldom change it."""
        if self.is_current or (then := self.healthy_sums) is None:
            return self.is_current
        changes = np.abs(self._window_sums(series, scales) - then)
        return bool((changes.cumsum(axis=1) <= _NEGLIGIBLE * then.cumsum(axis=1)).all())

    def move_to(self, end: int) -> None:
        if self.is_revised and end != self.end:
            self.is_revised, self.reference_for, self.baselines_for = False, None, None
        self.end, self.is_current, self.healthy_sums = end, True, None

    def note_healthy(self, series: Series, scales: Timescales) -> None:
        self.healthy_sums = self._window_sums(series, scales)

    def _window_sums(self, series: Series, scales: Timescales) -> Floats:
        """The pairs and the absolute error of each bucket of the longest window, newest first."""
        assert self.end is not None
        own, sums = series.between(self.end - scales.windows[-1], self.end), np.zeros((2, scales.windows[-1]))
        sums[:, self.end - 1 - own.buckets] = own["n"], own["absolute"]
        return sums
