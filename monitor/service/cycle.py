"""One pass over one source: source → sync → store → windows and alerts → gauges and notifications."""

import time
from collections.abc import Sequence
from dataclasses import replace

from monitor.alerts.alert import Alert
from monitor.alerts.top_segment import top_segment
from monitor.base.errors import ConfigError, MonitorError, SourceError
from monitor.export.gauges import SourceGauges
from monitor.export.snapshot import Snapshot
from monitor.history.histograms import HistogramCache
from monitor.history.sums_cache import SumsCache
from monitor.notify.delivery import Notifier
from monitor.notify.message import compose
from monitor.service.evaluator import Evaluator, Outcome
from monitor.service.health import log_news, news
from monitor.source.reader import Source
from monitor.store import alert_log, outbox, reports
from monitor.store.source_store import SourceHealth, SourceStore
from monitor.sync.histograms import HistogramUpdater
from monitor.sync.updater import ShowProgress, Updater


class Pipeline:
    """Holds the stages of one source's cycle. If one of its methods raises, memory may differ from the store."""

    def __init__(self, source: Source, stored: SourceStore, notifier: Notifier, show: ShowProgress) -> None:
        self.source, self.stored, self.settings = source, stored, stored.settings
        self._notifier, self._show = notifier, show
        self.sums = SumsCache(stored)
        self.updater = Updater(source, stored, self.sums, show)
        self.histograms = HistogramCache(stored)
        self._counter = HistogramUpdater(source, stored, self.histograms)
        self.evaluator = Evaluator(source, stored, self.sums, self.histograms)
        self.gauges = SourceGauges(self.settings)

    def cycle(self, now: float, resolved: Sequence[Alert], *, once: bool) -> MonitorError | None:
        """Returns what kept the source from being read, if anything did. Else it also saves the `resolved` alerts."""
        began = time.perf_counter()
        if failure := self._sync(now, once):
            return failure
        outcome = self.evaluator.refresh(now, decide=True)
        self.updater.drop_expired(self.evaluator.oldest_end())
        outcome.alerts += resolved
        self.gauges.update(outcome.statuses, self.sums, self.stored.labels)
        self._save(outcome, now, SourceHealth(now, seconds=time.perf_counter() - began))
        return None

    def follow(self, now: float) -> None:
        """Show what the store holds, without reading the source or writing."""
        stored, revision = self.stored, self.stored.revision
        changed = stored.reload()
        self.sums.forget(changed)
        self.histograms.forget(changed)
        if stored.revision != revision:
            self.evaluator.load_alerts()
            self.updater = Updater(self.source, stored, self.sums, self._show)
        if stored.progress.unread_before is None or stored.health.last_success:  # half a first read gives wrong windows
            self.gauges.update(self.evaluator.refresh(now, decide=False).statuses, self.sums, stored.labels)

    def show(self, snapshot: Snapshot) -> Snapshot:
        return replace(
            snapshot,
            settings=self.settings,
            models=dict(self.evaluator.statuses),
            gauges=self.gauges.text(),
            is_loading=False,
        )

    def _sync(self, now: float, once: bool) -> MonitorError | None:
        self.updater.repairs = 0
        try:
            self.updater.catch_up(now, self.evaluator.recent, self.evaluator.oldest_end())
            self.updater.audit(now, whole_round=once)
            self.updater.settle_losses(now, at_once=once)
            self._counter.catch_up(self.updater.progress, now, once=once)
        except (SourceError, ConfigError) as error:
            self.source.forget()
            return error
        return None

    def _save(self, outcome: Outcome, now: float, health: SourceHealth) -> None:
        """In one transaction, so that an alert is notified exactly if it is stored."""
        told = news(outcome.alerts, now) if self._notifier.destinations else []
        routed = self._notifier.route([compose(self.settings, alert, self._top_segment(alert)) for alert in told])
        with self.stored.write(self.updater.progress, health) as connection:
            self.stored.save_detector_states(connection, outcome.detectors)
            reports.record(connection, self.stored, outcome.reports, now)
            alert_log.record(connection, self.stored, outcome.alerts)
            outbox.queue(connection, routed)
        log_news(self.settings, outcome.alerts, now)

    def _top_segment(self, alert: Alert) -> str | None:
        if alert.state != "firing" or not alert.metric or alert.segment:
            return None
        windows = self.evaluator.statuses[alert.model].windows
        size = self.settings.window_sizes.get(alert.window, self.settings.shortest)
        # With the buckets that still wait for actuals, since those may be what fired it.
        return top_segment(
            self.settings, self.sums[alert.model], windows.end - size, max(windows.end, windows.predictions_end)
        )
