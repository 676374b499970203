"""An alert and its life cycle: pending, firing, resolved."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

AlertKey = tuple[str, str, str]  # name, segment and value
Phase = Literal["pending", "firing", "resolved", "dropped"]  # dropped: it ended while pending


class Subject(NamedTuple):
    """What an alert is about: the labels of its gauges."""

    model: str
    name: str
    severity: str = "warning"
    metric: str = ""
    window: str = ""
    segment: str = ""
    value: str = ""

    @property
    def key(self) -> AlertKey:
        return self.name, self.segment, self.value


@dataclass(frozen=True)
class Alert:
    model: str
    name: str
    severity: str
    metric: str
    window: str
    segment: str
    value: str
    state: Phase
    pending_at: float
    summary: str
    fired_at: float | None = None
    clear_at: float | None = None  # since when the condition has been false, under `keep_firing_for`
    resolved_at: float | None = None
    frozen: list[float] | None = None  # the baseline and its noise, as they were when the alert began
    is_accepted: bool = False  # it closed without a recovery. For its notification; the log has it in the summary

    @property
    def key(self) -> AlertKey:
        return self.name, self.segment, self.value

    @property
    def is_open(self) -> bool:
        return self.state in ("pending", "firing")


def breach(
    alert: Alert | None,
    subject: Subject,
    now: float,
    summary: str,
    *,
    pending_for: float = 0,
    frozen: list[float] | None = None,
) -> Alert:
    """The alert after its condition was found true. The same object if that changes nothing."""
    alert = alert or Alert(*subject, state="pending", pending_at=now, summary=summary, frozen=frozen)
    if alert.state == "pending" and now - alert.pending_at >= pending_for:
        return replace(alert, state="firing", fired_at=now, summary=summary)
    return alert if alert.clear_at is None else replace(alert, clear_at=None)


def clear(alert: Alert, now: float, how: str, *, keep_firing_for: float = 0, accepted: bool = False) -> Alert:
    """The alert after its condition was found false or, with `accepted`, taken as the new normal."""
    if alert.state == "pending":
        return replace(alert, state="dropped")
    clear_at = now if alert.clear_at is None else alert.clear_at
    if now - clear_at >= keep_firing_for:
        return replace(
            alert,
            state="resolved",
            resolved_at=now,
            clear_at=None,
            summary=f"{alert.summary} {how}",
            is_accepted=accepted,
        )
    return alert if alert.clear_at is not None else replace(alert, clear_at=clear_at)


def figure(value: float, *, is_ratio: bool = False) -> str:
    """A number for a sentence."""
    if is_ratio:
        return figure(value * 100) + "%"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def pairs_text(count: float) -> str:
    return "1 pair" if count == 1 else f"{count:,.0f} pairs"
