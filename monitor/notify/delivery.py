"""Notifications through Apprise: what they say, and their delivery from the outbox."""

import hashlib
import logging
import shlex
from collections.abc import Sequence
from typing import Any

from pydantic import SecretStr

from monitor.alerts.alert import Alert
from monitor.base.errors import ConfigError
from monitor.base.times import iso
from monitor.store import outbox
from monitor.store.database import Store
from monitor.store.outbox import Message, Waiting

log = logging.getLogger(__name__)
_LONGEST_WAIT, _MOST_IN_FULL = 300, 20


def compose(source: str, alert: Alert, culprit: str | None) -> Message:
    about = f"{source}/{alert.model}" if alert.model else source
    lines = [alert.summary, f"Since {iso(alert.fired_at or alert.pending_at)}."]
    if alert.state == "firing" and alert.metric:
        lines += [*filter(None, [culprit]), f"To see why: {explain_command(source, alert)}"]
    title = f"{alert.state.upper()} [{alert.severity}] {alert.name}: {about}"
    return Message(" ".join(title.split()), "\n".join(lines))


def explain_command(source: str, alert: Alert) -> str:
    options = ["--source", source, *(["--window", alert.window] if alert.window else [])]
    words = [*options, "--", alert.model] if alert.model.startswith("-") else [alert.model, *options]
    return shlex.join(["model-monitor", "explain", *words])


class Notifier:
    """Holds a client for each receiver, by the hash of its URL."""

    def __init__(self, urls: Sequence[SecretStr]) -> None:
        self._services: dict[str, Any] = {}
        if not urls:
            return
        import apprise

        # Its log would quote the URL, which is a credential.
        for name in ("apprise", "urllib3", "requests_oauthlib", "oauthlib"):
            logging.getLogger(name).handlers, logging.getLogger(name).propagate = [logging.NullHandler()], False
        for position, url in enumerate(urls):
            service = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
            if not service.add(url.get_secret_value()):
                raise ConfigError(f"notify[{position}]: is not a URL that Apprise knows, such as slack://… or json://…")
            self._services[hashlib.sha256(url.get_secret_value().encode()).hexdigest()] = service

    @property
    def destinations(self) -> list[str]:
        return list(self._services)

    def deliver(self, store: Store, now: float, *, at_once: bool = False) -> bool:
        """To every destination. Returns whether nothing failed."""
        results = [self.deliver_to(destination, store, now, at_once=at_once) for destination in self._services]
        return all(results)

    def deliver_to(self, destination: str, store: Store, now: float, *, at_once: bool = False) -> bool:
        """Send all that waits, as one message. `at_once` ignores the back-off. Returns False if that failed."""
        waiting, position = outbox.waiting(store, destination), self.destinations.index(destination)
        if not waiting or (waiting[0].due_at > now and not at_once):
            return True
        title, body = _digest(waiting)
        kind = "success" if all(message.title.startswith("RESOLVED") for message in waiting) else "failure"
        if self._services[destination].notify(title=title, body=body, notify_type=kind, body_format="text"):
            outbox.remove(store, waiting)
            log.info("notify[%d]: sent %s", position, title)
            return True
        wait = min(2 ** (waiting[0].attempts + 1), _LONGEST_WAIT)
        outbox.postpone(store, waiting[0], now + wait)
        log.warning("notify[%d]: could not be reached or refused; next try in %ds", position, wait)
        return False


def _digest(waiting: Sequence[Waiting]) -> Message:
    if len(waiting) == 1:
        return Message(waiting[0].title, waiting[0].body)
    firing = sum(message.title.startswith("FIRING") for message in waiting)
    counts = [f"{count} {what}" for count, what in ((firing, "firing"), (len(waiting) - firing, "resolved")) if count]
    blocks = [f"{message.title}\n{message.body}" for message in waiting[:_MOST_IN_FULL]]
    if rest := waiting[_MOST_IN_FULL:]:
        blocks.append("\n".join(message.title for message in rest[:200]))
        blocks += [f"… and {len(rest) - 200} more: see `model-monitor alerts --all`."] if len(rest) > 200 else []
    return Message(f"model-monitor: {', '.join(counts)}", "\n\n".join(blocks))
