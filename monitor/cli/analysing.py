"""Commands that answer a question by asking the source."""

import time
from contextlib import closing
from typing import Annotated

import typer

from monitor.base.errors import UsageError
from monitor.cli.options import (
    DEFAULT_CONFIG,
    At,
    Config,
    Output,
    SourceName,
    Window,
    chosen_sources,
    load_settings,
    open_stored,
    stop_bucket,
)
from monitor.cli.output import Format, emit


def compare(
    models: Annotated[list[str], typer.Argument(metavar="MODEL MODEL...", help="Models, or MODEL@VERSION.")],
    config: Config = DEFAULT_CONFIG,
    window: Window = None,
    at: At = None,
    metric: Annotated[str, typer.Option(metavar="KEY", help="The metric that decides.")] = "mae",
    source: SourceName = None,
    form: Output = Format.table,
) -> None:
    """Which model is better, on the pairs that they share. By default over the longest window."""
    from monitor.analysis.compare import compare
    from monitor.analysis.subject import source_of
    from monitor.cli.findings import show_comparison
    from monitor.history.report import window_sizes
    from monitor.source.reader import Source

    with open_stored(config, source) as sources:
        stored = source_of(sources, models)
        settings = stored.settings
        name, size = list(window_sizes(settings, window).items())[-1]
        with closing(Source(settings)) as reader:
            rows = compare(stored, reader, models, name, size, stop_bucket(settings, at, time.time()), metric.lower())
    show_comparison(rows, form)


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
    source: SourceName = None,
    form: Output = Format.table,
) -> None:
    """Why a model's error changed, its distribution, and the worst rows. By default over the shortest window."""
    from monitor.analysis.explain import Question, explain
    from monitor.analysis.subject import source_of
    from monitor.cli.findings import show_explanation
    from monitor.history.report import window_sizes
    from monitor.source.reader import Source

    with open_stored(config, source) as sources:
        stored = source_of(sources, [model])
        if model not in stored.model_ids:
            raise UsageError(f'there is no model "{model}". Leave the version out: `explain` shows them all')
        settings = stored.settings
        name, size = next(iter(window_sizes(settings, window).items()))
        question = Question(model, name, size, stop_bucket(settings, at, time.time()), baseline, rows)
        with closing(Source(settings)) as reader:
            explanation = explain(stored, reader, question)
    show_explanation(explanation, form)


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
    from monitor.source.reader import Source

    sources = chosen_sources(load_settings(config), source)
    sources = [settings for settings in sources if settings.forecast] or sources
    if len(sources) > 1:
        raise UsageError(f"choose a source with --source: {', '.join(settings.name for settings in sources)}")
    request = Request.parse(sources[0], before=before, since=since, season=season, horizon=horizon, model=name)
    with closing(Source(sources[0])) as reader:
        emit(naive2(reader, request), form)
