"""What a user can ask. The commands, the HTTP API and `monitor.connect` all call this, with the commands' options."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from monitor.alerts.alert import Alert
from monitor.alerts.source_down import oldest_trusted
from monitor.analysis.subject import source_of, stop_bucket
from monitor.base.errors import NoDataError, UsageError, did_you_mean
from monitor.base.times import iso, roughly
from monitor.config import Settings
from monitor.config.alerts import matches
from monitor.history import report
from monitor.history.report import Block, Columns, Row
from monitor.metrics import percentiles
from monitor.store import alert_log
from monitor.store.database import Store
from monitor.store.source_store import SourceStore

log = logging.getLogger(__name__)
ALERT_KEYS = (
    *("source", "model", "alert", "state", "pending_at", "fired_at", "resolved_at"),
    *("summary", "severity", "metric", "window", "segment", "value"),
)


class Replay(NamedTuple):
    alerts: list[Row]
    by_rule: list[Row]


class Api:
    """Holds only the settings and the store: each answer is of the store as it is then.

    Wrong arguments raise `UsageError` at the call, even where the rows are made lazily. The analyses are imported
    where they are used, as they are slow to import and most answers need none.
    """

    def __init__(self, settings: Settings, store: Store, warn: Callable[[str], None] = log.warning) -> None:
        self.settings, self.store, self._warn = settings, store, warn

    @property
    def percentile_keys(self) -> list[str]:
        percents = {percent for source in self.settings.sources for percent in source.percentiles}
        return [metric.key for metric in percentiles.metrics(sorted(percents))]

    def batches(self, blocks: Iterable[Block]) -> Iterator[Columns]:
        """With every source's percentiles, so that all rows have the same columns."""
        keys = self.percentile_keys
        for batch in (batch for block in blocks for batch in block.batches()):
            own = {key: batch.pop(key, [None] * len(batch["n"])) for key in keys}
            yield batch | own

    def report(
        self,
        *,
        window: str | None = None,
        by: str | None = None,
        at: str | None = None,
        model: Sequence[str] = (),
        source: str | None = None,
        sort: str | None = None,
        top: int | None = None,
    ) -> Iterator[Row]:
        chosen = [(*own, stop_bucket(own[0].settings, at)) for own in self._windows(source, model, window, by)]
        blocks = (
            block
            for stored, models, sizes, stop in chosen
            for block in report.report(stored, models, sizes, by, stop, waits=at is None)
        )
        rows = (row for batch in self.batches(blocks) for row in report.rows_in(batch))
        if sort is None and top is None:
            return rows
        keys = [
            metric.key for stored, *_ in chosen for metric in stored.settings.catalog.metrics if not metric.interval
        ]
        return iter(report.worst_first(rows, (sort or "mae").lower(), keys, top))

    def history(
        self,
        *,
        window: str | None = None,
        by: str | None = None,
        as_reported: bool = False,
        model: Sequence[str] = (),
        source: str | None = None,
        admit: Callable[[int], None] | None = None,
    ) -> Iterator[Block]:
        """`admit` is told early how many rows there are at least, and can raise to refuse them."""
        if as_reported and (by or window == report.ALL):
            raise UsageError("--as-reported holds each model's configured windows only: no --by, and no `--window all`")
        return (
            block
            for stored, models, sizes in self._windows(source, model, window, by)
            for block in (
                report.as_reported(stored, models, sizes)
                if as_reported
                else report.history(stored, models, sizes, by, stop_bucket(stored.settings, None), admit)
            )
        )

    def alerts(self, *, all: bool = False, model: Sequence[str] = (), source: str | None = None) -> list[Row]:
        """With `model`, also the alerts of those models' sources themselves."""
        sources = self._open(source)
        chosen = {stored.name: {"", *models} for stored, models in self._models(sources, model)} if model else None
        return [
            _alert_row(stored.name, alert)
            for stored in sources
            for alert in alert_log.read(stored, only_open=not all)
            if chosen is None or alert.model in chosen.get(stored.name, ())
        ]

    def objections(self, alerts: Sequence[Row], *, source: str | None = None) -> list[str]:
        """Why `alerts --check` must fail: some of these alerts fire, or they may be out of date."""
        firing, now = sum(row["state"] == "firing" for row in alerts), time.time()
        found = [f"{firing} alert(s) firing"] if firing else []
        for stored in self._open(source):
            health, interval = stored.health, self.settings.interval_of(stored.settings)
            if health.last_success is None or not stored.is_read:
                found.append(f"source {stored.name} has not been read in full with this configuration")
            elif health.failures:
                found.append(f"the last cycle of source {stored.name} failed: {health.error}")
            elif health.last_success < oldest_trusted(now, interval, health.seconds):
                found.append(f"source {stored.name} was last checked {roughly(now - health.last_success)} ago")
        return found

    def backtest(
        self,
        *,
        model: Sequence[str] = (),
        source: str | None = None,
        show: Callable[[str, float], None] = lambda doing, share: None,
    ) -> Replay:
        from monitor.analysis.backtest import summarize
        from monitor.analysis.known_then import backtest_models
        from monitor.analysis.open_source import open_source

        replay, now = Replay([], []), time.time()
        for stored, models in self._models(self._open(source), model):
            with open_source(stored.settings) as reader:
                fired, notes = backtest_models(stored, reader, models, now, partial(show, f"replaying {stored.name}"))
            for note in notes:
                self._warn(f"source {stored.name}: {note}")
            replay.alerts.extend(_alert_row(stored.name, alert) for alert in fired)
            replay.by_rule.extend(summarize(stored.settings, fired))
        return replay

    def compare(
        self,
        models: Sequence[str],
        *,
        window: str | None = None,
        at: str | None = None,
        metric: str = "mae",
        source: str | None = None,
    ) -> list[Row]:
        from monitor.analysis.compare import compare
        from monitor.analysis.open_source import open_source

        stored = source_of(self._open(source), models)
        name, size = list(report.window_sizes(stored.settings, window).items())[-1]
        with open_source(stored.settings) as reader:
            return compare(stored, reader, models, name, size, stop_bucket(stored.settings, at), metric.lower())

    def explain(
        self,
        model: str,
        *,
        window: str | None = None,
        at: str | None = None,
        baseline: str | None = None,
        rows: int = 10,
        by: str | Sequence[str] = (),
        source: str | None = None,
    ) -> Row:
        from monitor.analysis.explain import Question, explain
        from monitor.analysis.open_source import open_source

        stored = self._source_of_model(source, model)
        name, size = next(iter(report.window_sizes(stored.settings, window).items()))
        question = Question(model, name, size, stop_bucket(stored.settings, at), baseline, rows, column_names(by))
        with open_source(stored.settings, question.by) as reader:
            return explain(stored, reader, question)

    def rank(
        self,
        model: str,
        *,
        by: str | Sequence[str] = (),
        top: int = 20,
        totals: bool = False,
        window: str | None = None,
        at: str | None = None,
        source: str | None = None,
    ) -> list[Row]:
        from monitor.analysis.rank import rank

        stored = self._source_of_model(source, model)
        name, size = list(report.window_sizes(stored.settings, window).items())[-1]
        return rank(stored, model, name, size, stop_bucket(stored.settings, at), column_names(by), top, totals)

    def _open(self, source: str | None) -> list[SourceStore]:
        chosen = self.settings.sources_named(source)
        self.store.require_current()
        with self.store.connect():
            opened = [SourceStore(self.store, settings) for settings in chosen]
        for name in (stored.name for stored in opened if not stored.is_read):
            self._warn(f"source {name} has not been read in full with this configuration: run `model-monitor run`")
        return opened

    def _source_of_model(self, source: str | None, model: str) -> SourceStore:
        stored = source_of(self._open(source), [model])
        if model not in stored.model_ids:
            raise UsageError(f'there is no model "{model}". Leave the version out: it is one of the breakdowns')
        return stored

    def _models(self, sources: Sequence[SourceStore], patterns: Sequence[str]) -> list[tuple[SourceStore, list[str]]]:
        """The sources that have a model which matches, each with those models."""
        known = [model for stored in sources for model in stored.model_ids]
        for pattern in patterns:
            if not any(matches(model, [pattern]) for model in known):
                error = UsageError if known else NoDataError
                raise error(f'--model: no model matches "{pattern}". {did_you_mean(pattern, known)}')
        for stored in sources:
            for problem in stored.settings.unknown_models(list(stored.model_ids)):
                self._warn(f"source {stored.name}: {problem}")
        listed = [(stored, sorted(m for m in stored.model_ids if matches(m, patterns or ["*"]))) for stored in sources]
        return [(stored, models) for stored, models in listed if models]

    def _windows(
        self, source: str | None, patterns: Sequence[str], window: str | None, by: str | None
    ) -> list[tuple[SourceStore, list[str], dict[str, int | None]]]:
        sources = self._open(source)
        if by is not None:
            known = [name for stored in sources for name in stored.settings.breakdowns]
            if by not in known:
                raise UsageError(f'--by: there is no breakdown "{by}". {did_you_mean(by, known)}')
            sources = [stored for stored in sources if by in stored.settings.breakdowns]
        return [(s, models, report.window_sizes(s.settings, window)) for s, models in self._models(sources, patterns)]


def column_names(by: str | Sequence[str]) -> Sequence[str]:
    """Text is split at commas. A list stays as it is, so that a name in it can hold one."""
    return [column.strip() for column in by.split(",")] if isinstance(by, str) else by


def _alert_row(source: str, alert: Alert) -> Row:
    named = {"source": source, "alert": alert.name}
    row: Row = {key: named[key] if key in named else getattr(alert, key) for key in ALERT_KEYS}
    return row | {key: iso(value) for key, value in row.items() if key.endswith("_at") and value is not None}
