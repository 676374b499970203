"""What a notification says."""

import hashlib
import shlex

from monitor.alerts.alert import Alert
from monitor.base.times import iso
from monitor.config import SourceSettings
from monitor.store.outbox import Details, Message


def compose(settings: SourceSettings, alert: Alert, culprit: str | None = None) -> Message:
    source, since = settings.name, iso(alert.fired_at or alert.pending_at)
    lines = [alert.summary, f"Since {since}."]
    if alert.state == "firing" and alert.metric:
        lines += [*filter(None, [culprit]), f"To see why: {explain_command(source, alert)}"]
    heading = "ACCEPTED" if alert.is_accepted else alert.state.upper()
    title = f"{heading} [{alert.severity}] {alert.name}: " + (f"{source}/{alert.model}" if alert.model else source)
    labels = {"source": source, "alert": alert.name} | settings.labels_of(alert.name)
    labels |= {key: getattr(alert, key) for key in ("model", "severity", "metric", "window", "segment", "value")}
    details = Details(
        key=hashlib.blake2b("\0".join((source, alert.model, *alert.key)).encode(), digest_size=8).hexdigest(),
        labels={name: value for name, value in labels.items() if value},
        summary=alert.summary,
        started=since,
        ended=None if alert.resolved_at is None else iso(alert.resolved_at),
    )
    return Message(" ".join(title.split()), "\n".join(lines), details)


def explain_command(source: str, alert: Alert) -> str:
    options = ["--source", source, *(["--window", alert.window] if alert.window else [])]
    words = [*options, "--", alert.model] if alert.model.startswith("-") else [alert.model, *options]
    return shlex.join(["model-monitor", "explain", *words])
