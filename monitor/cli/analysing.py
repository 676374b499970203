"""Commands that answer a question by asking the source."""

from typing import Annotated

import typer

from monitor.base.errors import UsageError
from monitor.cli.options import DEFAULT_CONFIG, At, Config, Output, SourceName, Window, asking, load_settings, refuse
from monitor.cli.output import Format, emit


def compare(
    models: Annotated[list[str], typer.Argument(metavar="MODEL MODEL...", help="Models, or MODEL@VERSION.")],
    config: Config = DEFAULT_CONFIG,
    window: Window = None,
    at: At = None,
    metric: Annotated[str, typer.Option(metavar="KEY", help="The metric that decides.")] = "mae",
    expect: Annotated[str | None, typer.Option(metavar="MODEL", help="Exit with 3 unless this one wins.")] = None,
    margin: Annotated[str | None, typer.Option(metavar="SHARE", help="By at least this much, as in 5%.")] = None,
    source: SourceName = None,
    form: Output = Format.table,
) -> None:
    """Which model is better, on the pairs that they share. By default over the longest window."""
    from monitor.analysis.compare.gate import Gate
    from monitor.cli.findings import show_comparison

    gate = Gate.parse(expect, margin, models)
    with asking(config) as api:
        rows = api.compare(models, window=window, at=at, metric=metric, source=source)
    show_comparison(rows, form)
    refuse(gate.objections(rows) if gate else [])


def explain(
    model: Annotated[str, typer.Argument(metavar="MODEL")],
    config: Config = DEFAULT_CONFIG,
    window: Window = None,
    at: At = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="SPAN", help="A length before the window, or FROM..TO. [default: 28d before the change]"),
    ] = None,
    rows: Annotated[int, typer.Option(min=0, max=10_000, help="How many of the worst rows to show.")] = 10,
    by: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Also try this column as a cause.")] = None,
    source: SourceName = None,
    form: Output = Format.table,
) -> None:
    """Why a model's error changed, its distribution, and the worst rows. By default over the shortest window."""
    from monitor.api import column_names
    from monitor.cli.findings import show_explanation

    columns = column_names(",".join(by)) if by else ()
    with asking(config) as api:
        found = api.explain(model, window=window, at=at, baseline=baseline, rows=rows, by=columns, source=source)
    show_explanation(found, form, columns)


def rank(
    model: Annotated[str, typer.Argument(metavar="MODEL")],
    config: Config = DEFAULT_CONFIG,
    by: Annotated[str | None, typer.Option(metavar="COLUMNS", help="The groups. [default: the key's series]")] = None,
    top: Annotated[int, typer.Option(metavar="N", help="How many to show.")] = 20,
    totals: Annotated[bool, typer.Option("--totals", help="Score each group's sum at each time.")] = False,
    window: Window = None,
    at: At = None,
    source: SourceName = None,
    form: Output = Format.table,
) -> None:
    """The series or groups that hold most of a model's error. By default over the longest window."""
    with asking(config) as api:
        rows = api.rank(model, by=by or (), top=top, totals=totals, window=window, at=at, source=source)
    shown = ("segment", "value", "window", "end", "error_share", "n", "mae", "bias", "wape", "mase", "rmae")
    emit(rows, form, columns=shown)


def naive2(
    config: Config = DEFAULT_CONFIG,
    before: Annotated[
        str | None, typer.Option(metavar="TIME", help="Learn from the actuals before this. [default: scale_until]")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Leave out the actuals before this.")] = None,
    horizon: Annotated[
        str | None, typer.Option(metavar="H", help="Steps (48) or a length (2d). [default: as far as predictions go]")
    ] = None,
    season: Annotated[str | None, typer.Option(metavar="LENGTH", help="[default: the source's season]")] = None,
    name: Annotated[str | None, typer.Option(help="The model's name. [default: the benchmark's, or Naive2]")] = None,
    source: SourceName = None,
    form: Output = Format.table,
) -> None:
    """The M4 benchmark's forecasts, as rows to load as a model."""
    from monitor.analysis.naive2 import Request, naive2
    from monitor.analysis.open_source import open_source

    sources = load_settings(config).sources_named(source)
    sources = [settings for settings in sources if settings.forecast] or sources
    if len(sources) > 1:
        raise UsageError(f"choose a source with --source: {', '.join(settings.name for settings in sources)}")
    request = Request.parse(sources[0], before=before, since=since, season=season, horizon=horizon, model=name)
    with open_source(sources[0]) as reader:
        emit(naive2(reader, request), form)
