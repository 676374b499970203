"""The options that commands share, and what they select."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.output import Format
from monitor.errors import NoDataError, UsageError, did_you_mean

if TYPE_CHECKING:
    from monitor.config import Settings, SourceSettings
    from monitor.store.buckets import Buckets

DEFAULT_CONFIG = Path("monitor.yaml")
Config = Annotated[Path, typer.Option("--config", "-c", envvar="MODEL_MONITOR_CONFIG", help="The configuration file.")]
Output = Annotated[Format, typer.Option("--format", help="How to print the result.")]
SourceName = Annotated[str | None, typer.Option("--source", help="Only this source.")]
Models = Annotated[
    list[str] | None, typer.Option("--model", metavar="GLOB", help="Only these models; may be repeated.")
]
Window = Annotated[str | None, typer.Option("--window", metavar="W", help="Any multiple of the bucket, or `all`.")]
By = Annotated[str | None, typer.Option("--by", metavar="NAME", help="A segment, `version` or `horizon`.")]
At = Annotated[str | None, typer.Option("--at", metavar="TIME", help="Use only the buckets that end by this time.")]


def load_settings(path: Path) -> "Settings":
    from monitor.config import load

    return load(path)


def chosen_sources(settings: "Settings", name: str | None) -> list["SourceSettings"]:
    sources = [source for source in settings.sources if name in (None, source.name)]
    if not sources:
        raise UsageError(f'there is no source "{name}". {did_you_mean(str(name), [s.name for s in settings.sources])}')
    return sources


@contextmanager
def stored(config: Path, source: str | None) -> Iterator[list["Buckets"]]:
    """What the store holds of the chosen sources, for reading."""
    import logging

    from monitor.store.buckets import Buckets
    from monitor.store.database import Store
    from monitor.store.shelf import Shelf

    settings = load_settings(config)
    sources = chosen_sources(settings, source)
    with Store(settings.store) as store:
        store.require_current()
        with store.connect():
            shelves = [Shelf(store, source) for source in sources]
            for shelf in shelves:
                if shelf.state.unread_before is not None or shelf.state.mapping != shelf.settings.mapping_signature:
                    message = "source %s has not been read in full with this configuration: run `model-monitor run`"
                    logging.getLogger(__name__).warning(message, shelf.name)
            yield [Buckets(shelf) for shelf in shelves]


def chosen_models(sources: Sequence["Buckets"], patterns: Sequence[str] | None) -> list[tuple["Buckets", list[str]]]:
    """The sources that have a model which matches, each with those models."""
    from monitor.config.rules import matches

    known = [model for buckets in sources for model in buckets.shelf.model_ids]
    for pattern in patterns or ():
        if not any(matches(model, [pattern]) for model in known):
            error = UsageError if known else NoDataError
            raise error(f'no model matches "{pattern}". {did_you_mean(pattern, known)}')
    listed = [(b, sorted(m for m in b.shelf.model_ids if matches(m, patterns or ["*"]))) for b in sources]
    return [(buckets, models) for buckets, models in listed if models]


def stop_bucket(settings: "SourceSettings", at: str | None, now: float) -> int:
    """The first bucket that `--at`, or else the time, leaves out."""
    from monitor.times import parse_instant
    from monitor.windows import eligible_before

    stop = eligible_before(settings, now)
    try:
        return stop if at is None else min(stop, settings.grid.bucket(parse_instant(at, settings.timezone)))
    except ValueError as error:
        raise UsageError(f"--at: {error}") from None
