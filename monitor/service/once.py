"""`run --once`: one whole cycle of every source, for cron and for scripts."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from monitor.alerts.source_down import FAILURES_FOR_DOWN, check_source
from monitor.base.errors import ConfigError, MonitorError, StoreError
from monitor.config import Settings, SourceSettings
from monitor.notify.delivery import Notifier
from monitor.notify.message import compose
from monitor.service.source_monitor import Monitor
from monitor.store.database import Store
from monitor.store.lock import StoreLocked, writing
from monitor.sync.updater import ShowProgress

log = logging.getLogger(__name__)


def run_once(settings: Settings, progress: ShowProgress) -> int:
    """Returns the exit status. A source that fails does not stop the others."""
    notifier = Notifier(settings.notify)
    try:
        with writing(Store(settings.store)) as store:
            monitors = [Monitor(s, store, notifier=notifier, progress=progress) for s in settings.sources]
            with ThreadPoolExecutor(8) as pool:
                try:
                    statuses = list(pool.map(partial(_cycle, notifier), monitors))
                finally:
                    for monitor in monitors:
                        monitor.close()
            for monitor in monitors:
                monitor.save_gauges()
            return max(*statuses, 0 if notifier.deliver(store, time.time()) else 1)
    except StoreError as error:
        if not isinstance(error, StoreLocked):  # else the process that has the lock is monitoring
            for source in settings.sources:
                _tell_store_failure(notifier, source, error)
            notifier.deliver(None, time.time())
        raise


def _cycle(notifier: Notifier, monitor: Monitor) -> int:
    name = monitor.settings.name
    try:
        monitor.cycle(once=True)
    except MonitorError as error:
        log.error("%s", error if isinstance(error, ConfigError) else f"source {name}: {error}")
        if isinstance(error, StoreError):
            _tell_store_failure(notifier, monitor.settings, error)
        return error.exit_status
    snapshot = monitor.snapshot
    counts = len(snapshot.models), snapshot.repairs, snapshot.cycle_seconds
    log.info("source %s: %d model(s), %d bucket(s) repaired, in %.2fs", name, *counts)
    return 0


def _tell_store_failure(notifier: Notifier, source: SourceSettings, error: StoreError) -> None:
    """At once, since failures in a row cannot be counted without the store."""
    if alert := check_source(source, None, FAILURES_FOR_DOWN, str(error), time.time()):
        notifier.hold([compose(source, replace(alert, summary=f"The run has failed: {error}"))])
