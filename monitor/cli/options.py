"""The options that commands share, and what they select."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.console import plain
from monitor.cli.output import Format

if TYPE_CHECKING:
    from monitor.api import Api
    from monitor.config import Settings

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


@contextmanager
def asking(config: Path) -> Iterator["Api"]:
    from monitor.api import Api
    from monitor.store.database import Store

    settings = load_settings(config)
    with Store(settings.store) as store:
        yield Api(settings, store)


def refuse(reasons: Sequence[str]) -> None:
    """End a gate with status 3 if there is any reason to."""
    sys.stdout.flush()
    for reason in reasons:
        print(f"not passed: {plain(reason)}", file=sys.stderr)
    if reasons:
        raise typer.Exit(3)
