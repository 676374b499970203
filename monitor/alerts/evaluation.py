"""What the kinds of alert read, and what they write, while one model is evaluated."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol, TypedDict

from monitor.alerts.alert import Alert, AlertKey, Subject, clear
from monitor.alerts.incident import Incident
from monitor.alerts.inputs.state import ColumnStatus, InputsMemory
from monitor.alerts.mute import MUTED, MutedBuckets, is_muted_at
from monitor.alerts.stale_clocks import StaleClocks
from monitor.config import SourceSettings
from monitor.histograms.counts import Counts
from monitor.metrics.sums import Floats, Ints, Series, Sums
from monitor.windows import Tail
from monitor.windows.memory import ArrivalMemory


class History(Protocol):
    """One model's sums."""

    @property
    def series(self) -> Series: ...

    def over(self, breakdown: str | None, starts: Ints, stops: Ints) -> tuple[list[str], Floats]:
        """The breakdown's values (or just ""), and the sums for each range of buckets and each value."""

    @property
    def errors(self) -> Callable[[int, int], Counts]:
        """Gives the histograms of a range of buckets, for percentiles."""


@dataclass(frozen=True)
class Moments:
    """When to evaluate, ascending, and the model's window end at each. The daemon passes one; a backtest, all."""

    times: Floats
    ends: Ints
    tail: Tail | None = None  # only with a single moment


class DetectorState(TypedDict, total=False):
    """What the built-in alerts have learnt about one model. Stored as JSON."""

    judged: int  # the newest window end that `drift` has judged
    drift: dict[str, Incident]  # by "" or "breakdown=value"
    stale: StaleClocks
    arrivals: ArrivalMemory
    overdue: Incident
    inputs: InputsMemory


@dataclass(frozen=True)
class AlertState:
    """What one model's alerts carry from one evaluation to the next, and over a restart."""

    open: Mapping[AlertKey, Alert] = field(default_factory=dict)
    detectors: DetectorState = field(default_factory=DetectorState)


@dataclass
class Evaluation:
    """One model's alerts while they are evaluated: a copy of its state, and what has changed in it."""

    settings: SourceSettings
    model: str
    open: dict[AlertKey, Alert]
    detectors: DetectorState
    changes: list[Alert] = field(default_factory=list)
    # At the last moment, every alert that is being watched, and the level at which it fires (or NaN).
    watched: dict[Subject, float] = field(default_factory=dict)
    values: dict[AlertKey, float] = field(default_factory=dict)  # their present values, in the unit of those levels
    due: float = math.inf  # when time alone, with no new data, calls for the next evaluation
    notes: dict[str, str] = field(default_factory=dict)  # for the status page, by the alert's name
    newest: Sums | None = None  # by window, for the metrics of the predictions alone
    columns: tuple[ColumnStatus, ...] = ()  # those that `inputs` watches

    @property
    def state(self) -> AlertState:
        return AlertState(self.open, self.detectors)

    def subject(self, name: str, **labels: str) -> Subject:
        """Of a built-in alert that is on, with its configured severity."""
        options = self.settings.built_in(name)
        assert options
        return Subject(self.model, name, options.severity, **labels)

    def alerts_named(self, name: str) -> list[Alert]:
        """The open ones."""
        return [alert for alert in self.open.values() if alert.name == name]

    def firing_since(self, name: str) -> int | None:
        """The bucket in which the oldest open alert of this name began."""
        return min((self.settings.grid.bucket(alert.pending_at) for alert in self.alerts_named(name)), default=None)

    def muted_buckets(self, name: str) -> MutedBuckets:
        """For the alerts that are muted in the buckets' time: rules, `drift` and `inputs`."""
        return MutedBuckets.of(self.settings.grid, self.settings.muted(name, self.model))

    def is_muted(self, name: str, now: float) -> bool:
        """For the alerts that are muted in the clock's time. Also has them evaluated when that changes."""
        spans = self.settings.muted(name, self.model)
        self.due = min([self.due, *(edge for span in spans for edge in span if edge > now)])
        return is_muted_at(self.settings, name, self.model, now)

    def close(self, name: str, now: float, why: str = MUTED) -> None:
        """Close every open alert of this name."""
        for alert in self.alerts_named(name):
            self.record(clear(alert, now, why))

    def record(self, alert: Alert) -> Alert | None:
        """Take the alert's next state. Returns it as long as it is open."""
        if self.open.get(alert.key) is not alert:
            self.changes.append(alert)
        if alert.is_open:
            self.open[alert.key] = alert
            return alert
        del self.open[alert.key]
        return None
