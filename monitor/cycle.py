"""One pass over one source: changed sums → store → windows → alerts → snapshot."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

from monitor.alerts.alert import Alert
from monitor.alerts.built_in import check_source
from monitor.alerts.culprit import culprit
from monitor.board import Board, Outcome
from monitor.config import SourceSettings
from monitor.errors import ConfigError, MonitorError, SourceError
from monitor.intake import Intake, Progress
from monitor.ledger import Ledger
from monitor.notify import compose
from monitor.snapshot import Snapshot
from monitor.source.reader import Source
from monitor.store import alert_log, outbox, reports
from monitor.store.buckets import Buckets
from monitor.store.database import Store
from monitor.store.shelf import Shelf

log = logging.getLogger(__name__)


class Monitor:
    """Watches one source. Not thread-safe, but `snapshot` may be read from any thread."""

    def __init__(
        self,
        settings: SourceSettings,
        store: Store,
        *,
        interval: float = 60,
        destinations: Sequence[str] = (),
        progress: Progress = lambda doing, share: None,
    ) -> None:
        self.settings, self.store, self.destinations, self.progress = settings, store, destinations, progress
        self.source = Source(settings)
        self.snapshot = Snapshot(settings, interval)
        self._work: tuple[Intake, Board] | None = None  # None where memory may differ from the store
        self.has_worked = False  # with this mapping, in this process or an earlier one

    def cycle(self, now: float | None = None, *, once: bool = False) -> None:
        """With `once`, the audit goes all the way round and losses apply at once. Raises what made it fail."""
        began, result = time.perf_counter(), "failure"
        now = time.time() if now is None else now
        snapshot, repairs = self.snapshot, 0
        try:
            intake, board = self._work or self._load(now)
            self._work, intake.repairs = None, 0
            failure = self._read(intake, board, now, once)
            self._record(board, Outcome() if failure else board.refresh(now, decide=True), now, failure)
            self._work, snapshot, repairs = (intake, board), self._snapshot_of(board), intake.repairs
            if failure:
                raise failure
            result = "success"
            for problem in [] if snapshot.cycles[result] else self.settings.unknown_models(list(board.shelf.model_ids)):
                log.warning("source %s: %s", self.settings.name, problem)
        finally:
            self.snapshot = replace(
                snapshot,
                cycles={**snapshot.cycles, result: snapshot.cycles[result] + 1},
                repairs=snapshot.repairs + repairs,
                cycle_seconds=time.perf_counter() - began,
            )

    def follow(self, now: float | None = None) -> None:
        """Serve what the store holds, without reading the source or writing."""
        now = time.time() if now is None else now
        if work := self._work:
            self._work, shelf, revision = None, work[1].shelf, work[1].shelf.revision
            work[1].ledger.forget(shelf.reload())
            if shelf.revision != revision:
                work[1].load_alerts()
            work = self._intake(work[1].ledger), work[1]
            self._look(work[1], now)
        self._work = work or self._load(now)
        self.snapshot = self._snapshot_of(self._work[1])

    def succeed(self, other: "Monitor") -> None:
        """Show what the monitor of an earlier configuration showed, until the first cycle."""
        self.snapshot = replace(other.snapshot, interval=self.snapshot.interval)

    def close(self) -> None:
        self.source.close()

    def _read(self, intake: Intake, board: Board, now: float, once: bool) -> MonitorError | None:
        try:
            intake.catch_up(now, board.recent)
            intake.audit(now, whole_round=once)
            intake.settle_losses(now, at_once=once)
        except (SourceError, ConfigError) as error:
            self.source.forget()
            return error
        return None

    def _record(self, board: Board, outcome: Outcome, now: float, failure: MonitorError | None) -> None:
        shelf, state = board.shelf, board.shelf.state
        state.failures, state.error = (state.failures + 1, str(failure)) if failure else (0, "")
        state.last_success = state.last_success if failure else now
        down = check_source(board.source_alert, state.failures, state.error, now)
        if down and down is not board.source_alert:
            outcome.alerts.append(down)
            board.source_alert = down if down.is_open else None
        news = [alert for alert in outcome.alerts if now in (alert.fired_at, alert.resolved_at)]
        messages = [compose(self.settings.name, a, self._culprit(board, a)) for a in news] if self.destinations else []
        with shelf.write() as connection:
            shelf.remember(connection, outcome.memories)
            reports.record(connection, shelf, outcome.reports, now)
            alert_log.record(connection, shelf, outcome.alerts)
            outbox.queue(connection, self.destinations, messages)
        for alert in news:
            level = logging.WARNING if alert.state == "firing" else logging.INFO
            about = f"{alert.name} of {alert.model}" if alert.model else alert.name
            log.log(level, "source %s: %s %s: %s", self.settings.name, alert.state, about, alert.summary)

    def _culprit(self, board: Board, alert: Alert) -> str | None:
        if alert.state != "firing" or not alert.metric or alert.segment:
            return None
        end = board.statuses[alert.model].windows.end
        size = self.settings.window_sizes.get(alert.window, self.settings.shortest)
        return culprit(self.settings, board.ledger[alert.model], end - size, end)

    def _load(self, now: float) -> tuple[Intake, Board]:
        board = Board(Ledger(Buckets(Shelf(self.store, self.settings))))
        state = board.shelf.state
        self.has_worked |= state.mapping == self.settings.mapping_signature and state.unread_before is None
        self._look(board, now)
        return self._intake(board.ledger), board

    def _intake(self, ledger: Ledger) -> Intake:
        return Intake(self.source, ledger, self.progress)

    def _look(self, board: Board, now: float) -> None:
        state = board.shelf.state
        if state.unread_before is None or state.last_success:  # half a first read would give wrong windows
            board.refresh(now, decide=False)

    def _snapshot_of(self, board: Board) -> Snapshot:
        state = board.shelf.state
        return replace(
            self.snapshot,
            settings=self.settings,
            models=dict(board.statuses),
            gauges=board.gauges(),
            source_alert=board.source_alert,
            is_up=not state.failures if state.failures or state.last_success else None,
            error=state.error,
            last_success=state.last_success,
        )
