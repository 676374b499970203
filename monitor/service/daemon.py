"""Scheduling, signals and the store's lock."""

import gc
import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from queue import Empty, SimpleQueue

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler

from monitor.base.errors import ConfigError, MonitorError, SourceError, Stopped, StoreError
from monitor.config import Settings, SourceSettings
from monitor.export.snapshot import Snapshot
from monitor.notify.delivery import Notifier
from monitor.service.source_monitor import Monitor
from monitor.store.database import Store
from monitor.store.lock import Lock
from monitor.store.source_store import SourceStore
from monitor.sync.updater import ShowProgress
from monitor.web.server import serve

log = logging.getLogger(__name__)
_NOTIFY_SECONDS, _STOP_SECONDS = 2, 5
_SIGHUP = getattr(signal, "SIGHUP", None)  # Windows has none


class Daemon:
    """Holds the settings in force, a monitor for each source, the schedule and the store's lock."""

    def __init__(self, load: Callable[[], Settings], progress: ShowProgress) -> None:
        self._load, self._progress = load, progress
        self.settings = load()
        self.store = Store(self.settings.store)
        self.ready, self.is_leader = threading.Event(), False
        self._notifier = Notifier(self.settings.notify)
        self._monitors = {source.name: self._monitor(self.settings, source) for source in self.settings.sources}
        self._lock, self._lock_guard = Lock(self.store), threading.Lock()
        self._led_last = False  # whether it led when the store last answered; only then does it notify of an outage
        self._clock_offset = time.time() - time.monotonic()
        self._reloading = threading.Lock()
        self._leading: set[Monitor] = set()  # those that have loaded the store since this daemon took the lock
        self._problems: dict[str, str] = {}  # the error last logged, by source or receiver
        self._store_problems: dict[str, str] = {}  # by source
        self._events: SimpleQueue[int | MonitorError] = SimpleQueue()  # safe to feed from a signal handler
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        # A thread for each source and receiver, so that a stuck one blocks nothing. A late run is made, not dropped.
        self._scheduler = BackgroundScheduler(
            executors={"default": ThreadPoolExecutor(256)},
            job_defaults={"coalesce": True, "max_instances": 1, "misfire_grace_time": None},
            timezone=UTC,
        )

    def snapshots(self) -> list[Snapshot]:
        return [monitor.snapshot for monitor in self._monitors.values()]

    def store_problem(self) -> str:
        """What the store did wrong in some source's last cycle, or nothing."""
        return max(self._store_problems.get(name, "") for name in self._monitors)

    def run(self, listen: tuple[str, int] | None = None, on_ready: Callable[[str], None] = lambda url: None) -> None:
        """Until SIGTERM or SIGINT."""
        for number in filter(None, (signal.SIGTERM, signal.SIGINT, _SIGHUP)):
            signal.signal(number, self._on_signal)
        url = serve(self, *(listen or self.settings.listen))
        with self.store:
            self._load_stored_values()
            self.ready.set()
            role = "writer" if self.is_leader else "standby: the store is locked"
            log.info("serving %s/ and its /metrics as the %s", url, role)
            on_ready(url)
            self._schedule()
            self._scheduler.start()
            while (event := self._next_event()) == _SIGHUP:
                threading.Thread(target=self._reload_in_turn, name="reload", daemon=True).start()
            self._stop(event)

    def _next_event(self) -> int | MonitorError:
        # A signal that lands in another thread, or just before the wait, is handled only once this thread wakes.
        while True:
            with suppress(Empty):
                return self._events.get(timeout=0.5)
            # The scheduler goes by the wall clock, so a step back would pause all cycles for as long.
            before, self._clock_offset = self._clock_offset, time.time() - time.monotonic()
            if self._clock_offset < before - 1:
                for job in self._scheduler.get_jobs():
                    with suppress(JobLookupError):  # a reload has just removed it
                        job.modify(next_run_time=datetime.now(UTC))

    def _load_stored_values(self) -> None:
        self.store.version()  # refuses a newer one before anything is created beside it
        while not self._lead() and self.store.version() is None:  # another daemon is just creating the store
            time.sleep(0.2)
        self.store.require_current()
        for monitor in self._monitors.values():
            monitor.resume()
        gc.freeze()  # what is loaded by now stays, so no cycle should pay for scanning it

    def _on_signal(self, number: int, _: object) -> None:
        if number != _SIGHUP and not self.ready.is_set():
            raise SystemExit(0)  # no cycle runs yet, and the start may be waiting for the store
        self._events.put(number)

    def _monitor(self, settings: Settings, source: SourceSettings) -> Monitor:
        interval = settings.interval_of(source)
        return Monitor(source, self.store, interval=interval, notifier=self._notifier, progress=self._progress)

    def _schedule(self) -> None:
        self._scheduler.remove_all_jobs()
        for name, monitor in self._monitors.items():
            self._repeat(f"source {name}", partial(self._tick, name), monitor.snapshot.interval)
        for destination in self._notifier.destinations:
            self._repeat(f"notify {destination}", partial(self._deliver, destination), _NOTIFY_SECONDS)

    def _repeat(self, key: str, work: Callable[[], None], seconds: float) -> None:
        self._scheduler.add_job(work, "interval", id=key, name=key, seconds=seconds, next_run_time=datetime.now(UTC))

    def _lead(self) -> bool:
        """Take the store's lock, or keep it. Returns whether this daemon has it."""
        with self._lock_guard:
            was_leader, holds = self.is_leader, False
            try:
                if self._lock.hold():
                    if not was_leader:
                        self.store.migrate()
                        self.store.require_writable()
                    holds = True
            finally:
                self.is_leader = holds
                if not holds:  # a daemon that cannot write must not keep out one that can
                    self._lock.release()
            if holds != was_leader and self.ready.is_set():
                log.warning("this daemon %s the store", "has taken over" if holds else "no longer writes")
            return holds

    def _tick(self, name: str) -> None:
        if not (monitor := self._monitors.get(name)):
            return
        is_first = not sum(monitor.snapshot.cycles.values())
        try:
            leads = self._catch_up(monitor)
            if leads:
                self._leading.add(monitor)
                monitor.cycle()
                monitor.save_gauges(if_due=True)
            self._store_problems.pop(name, None)
            if (self._problems.pop(name, None) or is_first) and leads:
                snapshot = monitor.snapshot
                log.info("source %s: up, %d model(s), in %.2fs", name, len(snapshot.models), snapshot.cycle_seconds)
        except Stopped:
            pass
        except MonitorError as error:
            self._store_problems[name] = str(error) if isinstance(error, StoreError) else ""
            # A mapping that has worked before may fail only because its table is being reloaded.
            if isinstance(error, ConfigError) and is_first and not monitor.has_worked:
                self._events.put(error)
            else:
                self._complain(name, f"source {name}: {error}")

    def _catch_up(self, monitor: Monitor) -> bool:
        """Load what another daemon may have written. Returns whether this one leads."""
        try:
            self._led_last = self._lead()
            if not self._led_last or monitor not in self._leading:
                self._leading.discard(monitor)
                was_loading = monitor.snapshot.is_loading
                monitor.follow()
                if was_loading:
                    gc.freeze()
        except Exception as error:
            self._leading.discard(monitor)
            raise monitor.miss_cycle(error, decide=self._led_last) from None
        return self._led_last

    def _deliver(self, destination: str) -> None:
        try:
            # The lock may have gone since the last cycle.
            self._notifier.deliver_to(destination, self.store if self.is_leader and self._lead() else None, time.time())
            self._problems.pop(destination, None)
        except MonitorError as error:
            self._complain(destination, f"notifications wait: {error}")
            self._notifier.deliver_to(destination, None, time.time())

    def _complain(self, key: str, message: str) -> None:
        """Once, however long the problem lasts."""
        if self._problems.get(key) != message:
            self._problems[key] = message
            log.error("%s", message)

    def _reload_in_turn(self) -> None:
        """A signal that comes during a reload must not be lost: the file may have changed again."""
        with self._reloading:
            self._reload()

    def _reload(self) -> None:
        fresh: dict[str, Monitor] = {}
        try:
            settings = self._load()
            if (settings.store, settings.listen) != (self.settings.store, self.settings.listen):
                raise ConfigError("`store` and `listen` change only with a restart")
            for source in settings.sources:
                old = self._monitors.get(source.name)
                if not old or (old.settings, old.snapshot.interval) != (source, settings.interval_of(source)):
                    fresh[source.name] = self._monitor(settings, source)
                    self._try_out(fresh[source.name])
            self._notifier.configure(settings.notify)
        except MonitorError as error:
            for monitor in fresh.values():
                monitor.close()
            log.error("reload failed, and the old configuration stays: %s", error)
            return
        before = self._monitors
        self.settings = settings
        for name in fresh.keys() & before.keys():
            fresh[name].inherit(before[name])
        self._monitors = {source.name: fresh.get(source.name) or before[source.name] for source in settings.sources}
        for monitor in set(before.values()) - set(self._monitors.values()):
            self._leading.discard(monitor)
            monitor.close()
        self._schedule()
        log.info("configuration reloaded")

    def _try_out(self, monitor: Monitor) -> None:
        SourceStore(self.store, monitor.settings)
        monitor.has_worked = True  # from here on, its faults must not end the daemon
        try:
            monitor.source.open()
        except SourceError as error:  # being down does not make its configuration wrong
            log.warning("source %s: %s", monitor.settings.name, error)

    def _stop(self, cause: int | MonitorError) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)  # a second signal stops at once
        log.info("stopping")
        self._scheduler.pause()
        for monitor in self._monitors.values():
            monitor.close()
        waiting = threading.Thread(target=self._scheduler.shutdown, daemon=True)
        waiting.start()
        waiting.join(_STOP_SECONDS)
        if waiting.is_alive():  # stuck in a driver; every write is a transaction, so nothing is lost
            if isinstance(cause, MonitorError):
                log.error("%s", cause)
            os._exit(cause.exit_status if isinstance(cause, MonitorError) else 0)
        for monitor in self._leading:
            monitor.save_gauges()
        self._lock.release()
        if isinstance(cause, MonitorError):
            raise cause
