"""What `drift` keeps of one model from one evaluation to the next. It only saves time."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from monitor.alerts.alert import Subject
from monitor.alerts.drift.reference import Reference
from monitor.alerts.drift.segments import BreakdownBaseline
from monitor.alerts.drift.timescales import timescales_of
from monitor.config import SourceSettings
from monitor.metrics.sums import Floats


@dataclass
class DriftCache:
    """Holds the latest thresholds, today's references, and the breakdowns' sums by day."""

    through: int | None = None  # the end that was judged last
    is_current: bool = False  # false once a bucket in its windows has changed
    is_revised: bool = False  # whether a bucket before today has; the references are then refitted at the next end
    is_learning: bool = True
    latest: dict[Subject, tuple[float, float]] = field(default_factory=dict)  # each alert's MAE and threshold
    reference_for: object = None
    reference: Reference | None = None
    baselines_for: object = None
    baselines: list[BreakdownBaseline] = field(default_factory=list)
    # By breakdown and the day's first bucket: the values, and their table.
    days: dict[str, dict[int, tuple[list[str], Floats]]] = field(default_factory=dict)

    def forget(self, settings: SourceSettings, restated: Sequence[int] | None) -> None:
        """These buckets have changed; None if any may have."""
        scales = timescales_of(settings.bucket.seconds)
        if restated is None or self.through is None:
            self.is_current, self.reference_for, self.baselines_for, self.days = False, None, None, {}
            return
        for bucket in restated:
            self.is_current &= not self.through - scales.windows[-1] <= bucket < self.through
            self.is_revised |= bucket < self.through // scales.day * scales.day
            for days in self.days.values():
                days.pop(bucket // scales.day * scales.day, None)

    def move_to(self, through: int) -> None:
        if self.is_revised and through != self.through:
            self.is_revised, self.reference_for, self.baselines_for = False, None, None
        self.through, self.is_current = through, True
