"""What `inputs` keeps of one model between evaluations, and what it shows of each column."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict

from monitor.alerts.incident import Incident
from monitor.alerts.inputs.description import ColumnView
from monitor.alerts.inputs.scores import LearntDays
from monitor.histograms.table import Histograms


class InputsMemory(TypedDict, total=False):
    """Stored as JSON. Times are in buckets."""

    judged: int  # the end of the newest step that was judged
    incident: Incident  # its `reference` is the bucket from which nothing is learnt
    is_gross: bool  # whether the incident stays out of what is learnt once it is over
    past: list[list[int]]  # the spans of earlier gross incidents


class ColumnStatus(NamedTuple):
    """Over the newest day of predictions."""

    name: str
    score: float  # 1 fires; NaN while it is learning
    null_ratio: float  # NaN for the volume
    view: ColumnView | None  # None for the volume


@dataclass
class InputsCache:
    """The last evaluation of one model. It only saves time, and must be dropped when older counts change."""

    seen: tuple[Histograms, int, int] | None = None  # with their additions, and the present step
    memory: InputsMemory = field(default_factory=InputsMemory)
    learnt: LearntDays = field(default_factory=LearntDays)
    columns: tuple[ColumnStatus, ...] = ()
