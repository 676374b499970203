"""The life cycle that `drift`, `inputs` and `overdue` share: firing, recovery, and acceptance of a lasting change."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict, cast

from monitor.alerts.alert import Alert, Subject, breach, clear
from monitor.base.times import DAY, roughly


class Incident(TypedDict, total=False):
    """What one alert remembers, as JSON; {} at first. Times are in buckets."""

    fired: int  # present only while it fires
    reference: Any  # what was usual when it fired. Judge against this until it closes
    good_from: int  # since when every finding has been good
    closed: int  # when it last closed
    normal_from: int  # after an acceptance, no reference may reach back before this


_WHILE_FIRING = "fired", "reference", "good_from"


class Patience(NamedTuple):
    """In buckets."""

    recover: int  # how long findings must stay good
    accept: int  # after how long a change is the new normal


@dataclass(frozen=True)
class Finding:
    # "unclear" lies between the level that fires and the one that resolves, so that an alert does not flap.
    state: Literal["bad", "unclear", "good"]
    text: str  # the figure against the usual one, with no full stop: "mae is 13.7, against a usual 6.1"
    reference: Any = None  # JSON, frozen if this finding fires
    is_acceptable: bool = True  # false for what must never become normal, such as no actuals at all


def patience_of(bucket_seconds: float) -> Patience:
    """A day to recover and three weeks to be accepted, or what stands in for those with very short or long buckets."""
    if bucket_seconds >= 28 * DAY:
        return Patience(1, 12)
    if bucket_seconds > 2 * DAY:
        return Patience(1, 13)
    if bucket_seconds > DAY * 2 / 3:
        return Patience(2, 28)
    day = min(round(DAY / bucket_seconds), 1440) if bucket_seconds >= 10 else 48
    return Patience(day, 21 * day)


def advance(
    alert: Alert | None, incident: Incident, finding: Finding, subject: Subject, now: float, at: int, patience: Patience
) -> tuple[Alert | None, Incident]:
    """The alert and its memory after a finding at bucket `at`; the same objects if it changes nothing.

    Where there is no data there is no finding, so that silence never closes an alert.
    """
    if not alert:
        if finding.state != "bad":
            return None, _without(incident, *_WHILE_FIRING)
        fired: Incident = {**_without(incident, *_WHILE_FIRING), "fired": at, "reference": finding.reference}
        return breach(None, subject, now, f"{finding.text}."), fired
    if "fired" not in incident:  # the alert has outlived its memory, as after a rebuild
        incident = {**incident, "fired": at, "reference": finding.reference}
    if finding.state == "good":
        good_from = incident.get("good_from", at)
        if at - good_from >= patience.recover:
            return clear(alert, now, f"Resolved: {finding.text}."), {**_without(incident, *_WHILE_FIRING), "closed": at}
        return alert, incident if "good_from" in incident else {**incident, "good_from": at}
    if finding.is_acceptable and at - incident["fired"] >= patience.accept:
        lasted = roughly(now - alert.pending_at)
        how = f"Not recovered after {lasted}: {finding.text}. This is accepted as the new normal."
        # The first third is left out, since the change may still have been under way.
        return clear(alert, now, how, accepted=True), {"closed": at, "normal_from": at - patience.accept * 2 // 3}
    return alert, _without(incident, "good_from")


def _without(incident: Incident, *keys: str) -> Incident:
    if not any(key in incident for key in keys):
        return incident
    return cast("Incident", {key: value for key, value in incident.items() if key not in keys})
