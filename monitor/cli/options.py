"""The options that commands share, and what they select."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.base.errors import NoDataError, UsageError, did_you_mean
from monitor.cli.output import Format

if TYPE_CHECKING:
    from monitor.config import Settings, SourceSettings
    from monitor.store.source_store import SourceStore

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
def open_stored(config: Path, source: str | None) -> Iterator[list["SourceStore"]]:
    """What the store holds of the chosen sources, for reading."""
    import logging

    from monitor.store.database import Store
    from monitor.store.source_store import SourceStore

    settings = load_settings(config)
    sources = chosen_sources(settings, source)
    with Store(settings.store) as store:
        store.require_current()
        with store.connect():
            opened = [SourceStore(store, source) for source in sources]
            for stored in opened:
                if not stored.is_read:
                    message = "source %s has not been read in full with this configuration: run `model-monitor run`"
                    logging.getLogger(__name__).warning(message, stored.name)
            yield opened


def chosen_models(
    sources: Sequence["SourceStore"], patterns: Sequence[str] | None
) -> list[tuple["SourceStore", list[str]]]:
    """The sources that have a model which matches, each with those models."""
    from monitor.config.alerts import matches

    known = [model for stored in sources for model in stored.model_ids]
    for pattern in patterns or ():
        if not any(matches(model, [pattern]) for model in known):
            error = UsageError if known else NoDataError
            raise error(f'no model matches "{pattern}". {did_you_mean(pattern, known)}')
    listed = [(b, sorted(m for m in b.model_ids if matches(m, patterns or ["*"]))) for b in sources]
    return [(stored, models) for stored, models in listed if models]


def stop_bucket(settings: "SourceSettings", at: str | None, now: float) -> int:
    """The first bucket that `--at`, or else the time, leaves out."""
    from monitor.base.times import parse_instant
    from monitor.windows import eligible_before

    stop = eligible_before(settings, now)
    try:
        return stop if at is None else min(stop, settings.grid.bucket(parse_instant(at, settings.timezone)))
    except ValueError as error:
        raise UsageError(f"--at: {error}") from None
