"""Whether what the daemon holds is current. Only then may a page call anything fine."""

from collections.abc import Sequence
from dataclasses import dataclass

from monitor.alerts.source_down import oldest_trusted
from monitor.export.snapshot import ModelStatus, Snapshot


@dataclass(frozen=True)
class DaemonState:
    """The daemon's state at the time of one request."""

    snapshots: Sequence[Snapshot]
    is_leader: bool
    store_problem: str
    now: float

    def source_state(self, snapshot: Snapshot) -> str:
        if snapshot.is_up is False:
            return "failing"
        if snapshot.last_success is None:
            return "reading"
        is_old = snapshot.last_success < oldest_trusted(self.now, snapshot.interval, snapshot.cycle_seconds or 0)
        return "out of date" if is_old or self.store_problem else "up"

    def model_state(self, snapshot: Snapshot, status: ModelStatus) -> str:
        if status.is_retired:
            return "retired"
        if status.alerts:
            return "firing" if any(alert.state == "firing" for alert in status.alerts) else "pending"
        if self.source_state(snapshot) != "up":
            return "unknown"
        if not status.windows.is_scored:
            return "no actuals"
        return "learning" if "drift" in status.notes else "ok"

    def age(self, snapshots: Sequence[Snapshot]) -> float:
        """Of the oldest figures of these sources, in seconds."""
        return max([0, *(self.now - snapshot.last_success for snapshot in snapshots if snapshot.last_success)])
