"""The `source_down` alert."""

from monitor.alerts.alert import Alert, Subject, breach, clear

SOURCE_DOWN = Subject("", "source_down")
FAILURES_FOR_DOWN = 3


def check_source(alert: Alert | None, failures: int, error: str, now: float) -> Alert | None:
    if failures >= FAILURES_FOR_DOWN:
        return breach(
            alert, SOURCE_DOWN, now, f"The source has failed {failures} cycles in a row: {error.rstrip('.')}."
        )
    return clear(alert, now, "Resolved: it can be read again.") if alert and not failures else alert


def oldest_trusted(now: float, interval: float, cycle_seconds: float) -> float:
    """The figures of a cycle that began before this no longer tell how things are: later cycles should have ended."""
    return now - 3 * (interval + cycle_seconds) - 10
