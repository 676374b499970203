"""Whether a source's cycles succeed, and its `source_down` alert. It works without the store, which may be at fault."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from monitor.alerts.alert import Alert
from monitor.alerts.source_down import SOURCE_DOWN, check_source
from monitor.base.errors import StoreError
from monitor.config import SourceSettings
from monitor.export.snapshot import Snapshot
from monitor.notify.delivery import Notifier
from monitor.notify.message import compose
from monitor.store import alert_log, outbox
from monitor.store.source_store import SourceHealth, SourceStore

log = logging.getLogger(__name__)


class HealthTracker:
    """Holds the source's health and alert. While the store cannot be written, they are newer than its copy."""

    def __init__(self, settings: SourceSettings, notifier: Notifier) -> None:
        self._settings, self._notifier = settings, notifier
        self.health = SourceHealth()
        self._alert: Alert | None = None
        self._is_saved = True

    def load(self, stored: SourceStore) -> None:
        if self._is_saved:
            self.health, alerts = stored.health, alert_log.read(stored, only_open=True, model="")
            self._alert = next((alert for alert in alerts if alert.key == SOURCE_DOWN.key), None)

    def defer_to_store(self, now: float) -> None:
        """The store works again: resolve the alert that it never got, and go by its copy from here on."""
        if not self._is_saved:
            self._hold(self.resolution(now), now)
            self._is_saved = True

    def resolution(self, now: float) -> list[Alert]:
        """The alert as resolved, if there is one, for a successful cycle to save."""
        return list(filter(None, [check_source(self._settings, self._alert, 0, "", now)]))

    def succeeded(self, health: SourceHealth) -> None:
        self.health, self._alert, self._is_saved = health, None, True

    def failed(self, error: str, now: float, stored: SourceStore | None, *, decide: bool = True) -> None:
        """Without `stored`, only in memory. Without `decide`, as on a standby, it shows but raises no alert."""
        self.health, self._is_saved = replace(self.health, failures=self.health.failures + 1, error=error), False
        if not decide:
            return
        down = check_source(self._settings, self._alert, self.health.failures, error, now)
        changes, self._alert = [down] if down else [], down if down and down.is_open else None
        with suppress(StoreError):
            if stored:
                with stored.write(health=self.health) as connection:
                    alert_log.record(connection, stored, changes)
                    messages = [compose(self._settings, alert) for alert in news(changes, now)]
                    outbox.queue(connection, self._notifier.route(messages))
                self._is_saved = True
                log_news(self._settings, changes, now)
                return
        self._hold(changes, now)

    def show(self, snapshot: Snapshot) -> Snapshot:
        health = self.health
        is_up = not health.failures if health.failures or health.last_success else None
        last_success = snapshot.last_success if snapshot.is_loading else health.last_success  # saved gauges are older
        return replace(snapshot, source_alert=self._alert, is_up=is_up, error=health.error, last_success=last_success)

    def _hold(self, changes: Sequence[Alert], now: float) -> None:
        self._notifier.hold([compose(self._settings, alert) for alert in news(changes, now)])
        log_news(self._settings, changes, now)


def news(changes: Sequence[Alert], now: float) -> list[Alert]:
    """Those that have just fired or resolved."""
    return [alert for alert in changes if now in (alert.fired_at, alert.resolved_at)]


def log_news(settings: SourceSettings, changes: Sequence[Alert], now: float) -> None:
    for alert in news(changes, now):
        level = logging.WARNING if alert.state == "firing" else logging.INFO
        about = f"{alert.name} of {alert.model}" if alert.model else alert.name
        log.log(level, "source %s: %s %s: %s", settings.name, alert.state, about, alert.summary)
