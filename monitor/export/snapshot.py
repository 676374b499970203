"""What one cycle leaves for scrapes and pages. It is never changed, only replaced."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from monitor.alerts.alert import Alert, AlertKey, Subject
from monitor.alerts.inputs.state import ColumnStatus
from monitor.config import SourceSettings
from monitor.metrics.sums import Sums
from monitor.windows import Windows


@dataclass(frozen=True)
class ModelStatus:
    windows: Windows
    is_retired: bool
    alerts: tuple[Alert, ...]  # pending or firing
    thresholds: Mapping[Subject, float]
    notes: Mapping[str, str]
    trend: tuple[float, ...] = ()  # MAE over equal slices of the longest window, NaN where there is none
    values: Mapping[AlertKey, float] = field(default_factory=dict)  # of the alerts, at present
    newest: Sums | None = None  # by window, for the metrics of the predictions alone
    columns: tuple[ColumnStatus, ...] = ()  # those that `inputs` watches


@dataclass(frozen=True)
class Snapshot:
    settings: SourceSettings
    interval: float
    models: Mapping[str, ModelStatus] = field(default_factory=dict)
    gauges: Mapping[str, Sequence[bytes]] = field(default_factory=dict)  # sample lines by family
    is_loading: bool = False  # the gauges are saved ones, as of `last_success`, and `models` is yet to be filled
    source_alert: Alert | None = None
    is_up: bool | None = None  # None until a first cycle has ended
    error: str = ""
    last_success: float | None = None
    cycle_seconds: float | None = None
    cycles: Mapping[str, int] = field(default_factory=lambda: {"success": 0, "failure": 0})
    repairs: int = 0
