"""`run --once`: one whole cycle of every source, for cron and for scripts."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor

from monitor.base.errors import ConfigError, MonitorError
from monitor.config import Settings
from monitor.notify.delivery import Notifier
from monitor.service.source_monitor import Monitor
from monitor.store.database import Store
from monitor.store.lock import writing
from monitor.sync.updater import ShowProgress

log = logging.getLogger(__name__)


def run_once(settings: Settings, progress: ShowProgress) -> int:
    """Returns the exit status. A source that fails does not stop the others."""
    notifier = Notifier(settings.notify)
    with writing(Store(settings.store)) as store:
        monitors = [Monitor(s, store, notifier=notifier, progress=progress) for s in settings.sources]
        with ThreadPoolExecutor(8) as pool:
            try:
                statuses = list(pool.map(_cycle, monitors))
            finally:
                for monitor in monitors:
                    monitor.close()
        for monitor in monitors:
            monitor.save_gauges()
        delivered = notifier.deliver(store, time.time())
    return max(*statuses, 0 if delivered else 1)


def _cycle(monitor: Monitor) -> int:
    name = monitor.settings.name
    try:
        monitor.cycle(once=True)
    except MonitorError as error:
        log.error("%s", error if isinstance(error, ConfigError) else f"source {name}: {error}")
        return error.exit_status
    snapshot = monitor.snapshot
    counts = len(snapshot.models), snapshot.repairs, snapshot.cycle_seconds
    log.info("source %s: %d model(s), %d bucket(s) repaired, in %.2fs", name, *counts)
    return 0
