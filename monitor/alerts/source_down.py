"""The `source_down` alert: cycles fail, whatever the cause, and so nothing can be told about the models."""

from monitor.alerts.alert import Alert, Subject, breach, clear
from monitor.alerts.mute import MUTED, is_muted_at
from monitor.config import SourceSettings

SOURCE_DOWN = Subject("", "source_down")
FAILURES_FOR_DOWN = 3


def subject_of(settings: SourceSettings) -> Subject:
    return SOURCE_DOWN._replace(severity=settings.source_down.severity)


def check_source(settings: SourceSettings, alert: Alert | None, failures: int, error: str, now: float) -> Alert | None:
    if is_muted_at(settings, SOURCE_DOWN.name, "", now):
        return alert and clear(alert, now, MUTED)
    if failures >= FAILURES_FOR_DOWN:
        summary = f"The source has failed {failures} cycles in a row: {error.rstrip('.')}."
        return breach(alert, subject_of(settings), now, summary)
    return clear(alert, now, "Resolved: it can be read again.") if alert and not failures else alert


def oldest_trusted(now: float, interval: float, cycle_seconds: float) -> float:
    """Figures from a cycle that began before this are out of date: three more cycles should have ended since."""
    return now - cycle_seconds - 3 * interval - 2 * min(cycle_seconds, 300) - 10  # only a first read is longer
