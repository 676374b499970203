"""One pass over one source: source → sync → store → windows and alerts → gauges and notifications."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

from monitor.alerts.alert import Alert
from monitor.alerts.culprit import culprit
from monitor.alerts.source_down import SOURCE_DOWN, check_source
from monitor.base.errors import ConfigError, MonitorError, SourceError
from monitor.export.gauges import SourceGauges
from monitor.export.snapshot import Snapshot
from monitor.history.sums_cache import SumsCache
from monitor.notify.delivery import compose
from monitor.service.evaluator import Evaluator, Outcome
from monitor.source.reader import Source
from monitor.store import alert_log, outbox, reports
from monitor.store.source_store import SourceHealth, SourceStore
from monitor.sync.updater import ShowProgress, Updater

log = logging.getLogger(__name__)


class Pipeline:
    """Holds the stages of one source's cycle, and the source's own alert. Discard it if `cycle` raises."""

    def __init__(self, source: Source, stored: SourceStore, show: ShowProgress) -> None:
        self.source, self.stored, self.settings, self._show = source, stored, stored.settings, show
        self.sums = SumsCache(stored)
        self.updater = Updater(source, stored, self.sums, show)
        self.evaluator = Evaluator(stored, self.sums)
        self.gauges = SourceGauges(self.settings)
        self._source_alert = self._load_source_alert()

    def cycle(self, now: float, destinations: Sequence[str], *, once: bool) -> MonitorError | None:
        """Returns what kept the source from being read, if anything did."""
        began, failure = time.perf_counter(), self._sync(now, once)
        outcome = Outcome() if failure else self.evaluator.refresh(now, decide=True)
        self._save(outcome, now, time.perf_counter() - began, failure, destinations)
        self.gauges.update(outcome.statuses, self.sums, self.stored.labels)
        return failure

    def follow(self, now: float) -> None:
        """Show what the store holds, without reading the source or writing."""
        stored, revision = self.stored, self.stored.revision
        self.sums.forget(stored.reload())
        if stored.revision != revision:
            self.evaluator.load_alerts()
            self._source_alert = self._load_source_alert()
            self.updater = Updater(self.source, stored, self.sums, self._show)
        if stored.progress.unread_before is None or stored.health.last_success:  # half a first read gives wrong windows
            self.gauges.update(self.evaluator.refresh(now, decide=False).statuses, self.sums, stored.labels)

    def snapshot(self, before: Snapshot) -> Snapshot:
        health = self.stored.health
        return replace(
            before,
            settings=self.settings,
            models=dict(self.evaluator.statuses),
            gauges=self.gauges.text(self._source_alert),
            source_alert=self._source_alert,
            is_up=not health.failures if health.failures or health.last_success else None,
            error=health.error,
            last_success=health.last_success,
        )

    def _sync(self, now: float, once: bool) -> MonitorError | None:
        self.updater.repairs = 0
        try:
            self.updater.catch_up(now, self.evaluator.recent)
            self.updater.audit(now, whole_round=once)
            self.updater.settle_losses(now, at_once=once)
        except (SourceError, ConfigError) as error:
            self.source.forget()
            return error
        return None

    def _save(
        self, outcome: Outcome, now: float, seconds: float, failure: MonitorError | None, destinations: Sequence[str]
    ) -> None:
        """In one transaction, so that an alert is notified exactly if it is stored."""
        stored, before = self.stored, self.stored.health
        health = (
            SourceHealth(before.last_success, before.failures + 1, str(failure))
            if failure
            else SourceHealth(now, seconds=seconds)
        )
        down = check_source(self._source_alert, health.failures, health.error, now)
        if down and down is not self._source_alert:
            outcome.alerts.append(down)
            self._source_alert = down if down.is_open else None
        news = [alert for alert in outcome.alerts if now in (alert.fired_at, alert.resolved_at)]
        messages = [compose(self.settings.name, alert, self._culprit(alert)) for alert in news] if destinations else []
        with stored.write(self.updater.progress, health) as connection:
            stored.save_detector_states(connection, outcome.detectors)
            reports.record(connection, stored, outcome.reports, now)
            alert_log.record(connection, stored, outcome.alerts)
            outbox.queue(connection, destinations, messages)
        for alert in news:
            level = logging.WARNING if alert.state == "firing" else logging.INFO
            about = f"{alert.name} of {alert.model}" if alert.model else alert.name
            log.log(level, "source %s: %s %s: %s", self.settings.name, alert.state, about, alert.summary)

    def _culprit(self, alert: Alert) -> str | None:
        if alert.state != "firing" or not alert.metric or alert.segment:
            return None
        end = self.evaluator.statuses[alert.model].windows.end
        size = self.settings.window_sizes.get(alert.window, self.settings.shortest)
        return culprit(self.settings, self.sums[alert.model], end - size, end)

    def _load_source_alert(self) -> Alert | None:
        return next(
            (a for a in alert_log.read(self.stored, only_open=True, model="") if a.key == SOURCE_DOWN.key), None
        )
