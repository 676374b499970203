"""The `model-monitor` command. Each command imports what it needs, so that `--help` stays quick."""

import io
import os
import signal
import sys
from typing import Annotated

import typer

from monitor import __version__
from monitor.base.errors import MonitorError
from monitor.base.garbage import collect_safely
from monitor.cli import analysing, reading, running, starting
from monitor.cli.console import plain, start_logging

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    running.demo,
    starting.init,
    starting.check,
    running.run,
    reading.report,
    reading.history,
    reading.alerts,
    reading.backtest,
    analysing.compare,
    analysing.explain,
    analysing.rank,
    analysing.naive2,
    running.rebuild,
    running.rename,
    running.migrate,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Rolling error metrics and alerts for deployed models, read in place from your database."""


def main() -> None:
    collect_safely()
    start_logging()
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale's encoding may lack the letters of a name
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    # As an exception, so that a running query is cancelled on the way out. The daemon sets its own handler.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="model-monitor")
    except MonitorError as error:
        print("\n".join(f"error: {plain(line)}" for line in str(error).split("\n")), file=sys.stderr)
        sys.exit(error.exit_status)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
