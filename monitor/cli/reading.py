"""Commands that print what the store holds."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from enum import StrEnum
from itertools import chain
from typing import Annotated

import typer

from monitor.base.errors import NoDataError
from monitor.cli.console import progress
from monitor.cli.options import DEFAULT_CONFIG, At, By, Config, Models, Output, SourceName, Window, asking, refuse
from monitor.cli.output import Format, emit, emit_batches
from monitor.export.rows import Batch, batches_of

log = logging.getLogger(__name__)
_METRIC_COLUMNS = (
    *("source", "model", "segment", "value", "window", "end", "n", "mae", "rmse", "bias", "mape", "smape", "wape"),
    *("mase", "rmae", "owa", "pinball", "interval_coverage", "matched", "excluded", "reported_at"),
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
    sort: Annotated[str | None, typer.Option(metavar="METRIC", help="The worst by this metric first.")] = None,
    top: Annotated[int | None, typer.Option(metavar="N", help="Only the N worst of each window.")] = None,
    form: Output = Format.table,
) -> None:
    """Each model's metrics, from the store."""
    with asking(config) as api:
        rows = api.report(window=window, by=by, at=at, model=model or (), source=source, sort=sort, top=top)
        _emit_figures(batches_of(rows), api.percentile_keys, form, sort and sort.lower())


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

    with asking(config) as api:
        blocks = api.history(window=window, by=by, as_reported=as_reported, model=model or (), source=source)
        if form == HistoryFormat.openmetrics:
            sys.stdout.writelines(backfill(list(blocks), {"job": job} if job else {}, time.time()))
        else:
            _emit_figures(api.batches(blocks), api.percentile_keys, form)


def alerts(
    config: Config = DEFAULT_CONFIG,
    everything: Annotated[bool, typer.Option("--all", help="The whole log, resolved alerts too.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 3 if anything fires, or the state is too old.")
    ] = False,
    model: Models = None,
    source: SourceName = None,
    form: Output = Format.table,
) -> None:
    """What is pending or firing."""
    with asking(config) as api:
        try:
            rows = api.alerts(all=everything, model=model or (), source=source)
            objections = api.objections(rows, source=source) if check else []
        except NoDataError as error:
            refuse([str(error)] if check else [])
            raise
    emit(rows, form, columns=_ALERT_COLUMNS)
    refuse(objections)
    if not rows and form == Format.table:
        print("No alert has fired yet." if everything else "Nothing is pending or firing.", file=sys.stderr)


def backtest(
    config: Config = DEFAULT_CONFIG, model: Models = None, source: SourceName = None, form: Output = Format.table
) -> None:
    """When the rules, drift and inputs would have fired."""
    with asking(config) as api, progress() as show:
        rows, summaries = api.backtest(model=model or (), source=source, show=show)
    emit(rows, form, columns=_ALERT_COLUMNS)
    with redirect_stdout(sys.stdout if form == Format.table else sys.stderr):
        print(end="\n" if rows and form == Format.table else "")
        emit(summaries)


def _emit_figures(batches: Iterator[Batch], percentiles: list[str], form: str, sorted_by: str | None = None) -> None:
    first = next(batches, None)
    columns = list(dict.fromkeys((*_METRIC_COLUMNS, *percentiles, *filter(None, [sorted_by]))))
    emit_batches(chain(filter(None, [first]), batches), form, columns=columns)
    if first is None:
        log.warning("no data: the store holds no pairs for that selection and time")
