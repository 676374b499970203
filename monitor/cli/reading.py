"""Commands that print what the store holds."""

import logging
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from monitor.base.errors import UsageError, did_you_mean
from monitor.base.times import iso
from monitor.cli.options import (
    DEFAULT_CONFIG,
    At,
    By,
    Config,
    Models,
    Output,
    SourceName,
    Window,
    chosen_models,
    open_stored,
    stop_bucket,
)
from monitor.cli.output import Format, emit, write_table

if TYPE_CHECKING:
    from monitor.alerts.alert import Alert
    from monitor.history.report import Block
    from monitor.store.source_store import SourceStore

log = logging.getLogger(__name__)
_METRIC_COLUMNS = (
    *("source", "model", "segment", "value", "window", "end", "n", "mae", "rmse", "bias", "mape", "smape", "wape"),
    *("mase", "owa", "pinball", "interval_coverage", "matched", "excluded", "reported_at"),
)
_ALERT_COLUMNS = ("source", "model", "alert", "severity", "state", "fired_at", "resolved_at", "summary")


class HistoryFormat(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    openmetrics = "openmetrics"


def report(
    config: Config = DEFAULT_CONFIG,
    window: Window = None,
    by: By = None,
    at: At = None,
    model: Models = None,
    source: SourceName = None,
    form: Output = Format.table,
) -> None:
    """Each model's metrics, from the store."""
    from monitor.history.report import report

    with open_stored(config, source) as sources:
        blocks = (
            block
            for stored, models, sizes in _selection(sources, model, window, by)
            for block in report(stored, models, sizes, by, stop_bucket(stored.settings, at, time.time()))
        )
        _emit_blocks(blocks, form)


def history(
    config: Config = DEFAULT_CONFIG,
    window: Window = None,
    by: By = None,
    as_reported: Annotated[bool, typer.Option("--as-reported", help="As first reported, before any revision.")] = False,
    model: Models = None,
    source: SourceName = None,
    form: Annotated[HistoryFormat, typer.Option("--format", help="How to print the result.")] = HistoryFormat.table,
    job: Annotated[str, typer.Option(help="The `job` label of OpenMetrics samples.")] = "model-monitor",
) -> None:
    """The same metrics at each bucket's end."""
    from monitor.export.openmetrics import backfill
    from monitor.history import report

    if as_reported and (by or window == report.ALL):
        raise UsageError("--as-reported holds each model's configured windows only: no --by, and no `--window all`")
    now = time.time()
    with open_stored(config, source) as sources:
        blocks = (
            block
            for stored, models, sizes in _selection(sources, model, window, by)
            for block in (
                report.as_reported(stored, models, sizes)
                if as_reported
                else report.history(stored, models, sizes, by, stop_bucket(stored.settings, None, now))
            )
        )
        if form == HistoryFormat.openmetrics:
            sys.stdout.writelines(backfill(list(blocks), {"job": job} if job else {}, now))
        else:
            _emit_blocks(blocks, form)


def alerts(
    config: Config = DEFAULT_CONFIG,
    everything: Annotated[bool, typer.Option("--all", help="The whole log, resolved alerts too.")] = False,
    source: SourceName = None,
    form: Output = Format.table,
) -> None:
    """What is pending or firing."""
    from monitor.store import alert_log

    with open_stored(config, source) as sources:
        rows = [_alert_row(s.name, alert) for s in sources for alert in alert_log.read(s, only_open=not everything)]
    emit(rows, form, columns=_ALERT_COLUMNS)
    if not rows and form == Format.table:
        print("No alert has fired yet." if everything else "Nothing is pending or firing.", file=sys.stderr)


def backtest(
    config: Config = DEFAULT_CONFIG, model: Models = None, source: SourceName = None, form: Output = Format.table
) -> None:
    """When the rules and drift would have fired."""
    from monitor.analysis.backtest import backtest, summarize
    from monitor.cli.console import progress

    rows, summaries, now = [], [], time.time()
    with open_stored(config, source) as sources, progress() as show:
        for stored, models in chosen_models(sources, model):
            settings, fired = stored.settings, []
            _warn_of_unknown_models(stored)
            for done, name in enumerate(models, 1):
                fired += backtest(stored, name, now)
                show(f"replaying {settings.name}", done / len(models))
            rows += [_alert_row(settings.name, alert) for alert in fired]
            summaries += summarize(settings, fired)
    emit(rows, form, columns=_ALERT_COLUMNS)
    with redirect_stdout(sys.stdout if form == Format.table else sys.stderr):
        print(end="\n" if rows and form == Format.table else "")
        write_table(summaries)


def _selection(
    sources: Sequence["SourceStore"], patterns: Sequence[str] | None, window: str | None, by: str | None
) -> list[tuple["SourceStore", list[str], dict[str, int | None]]]:
    from monitor.history.report import window_sizes

    if by is not None:
        known = [name for stored in sources for name in stored.settings.breakdowns]
        if by not in known:
            raise UsageError(f'--by: there is no breakdown "{by}". {did_you_mean(by, known)}')
        sources = [stored for stored in sources if by in stored.settings.breakdowns]
    for stored in sources:
        _warn_of_unknown_models(stored)
    return [(b, models, window_sizes(b.settings, window)) for b, models in chosen_models(sources, patterns)]


def _warn_of_unknown_models(stored: "SourceStore") -> None:
    for problem in stored.settings.unknown_models(list(stored.model_ids)):
        log.warning("source %s: %s", stored.name, problem)


def _emit_blocks(blocks: Iterator["Block"], form: str) -> None:
    from itertools import chain

    first = next(blocks, None)
    emit((row for block in chain(filter(None, [first]), blocks) for row in block.rows()), form, columns=_METRIC_COLUMNS)
    if first is None:
        log.warning("no data: the store holds no pairs for that selection and time")


def _alert_row(source: str, alert: "Alert") -> dict[str, Any]:
    times = {key: getattr(alert, key) for key in ("pending_at", "fired_at", "resolved_at")}
    return {
        **{"source": source, "model": alert.model, "alert": alert.name, "state": alert.state},
        **{key: None if instant is None else iso(instant) for key, instant in times.items()},
        **{key: getattr(alert, key) for key in ("summary", "severity", "metric", "window", "segment", "value")},
    }
