"""Commands for the first five minutes."""

import io
import shlex
import sys
import textwrap
import time
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer

from monitor.base.errors import NoDataError
from monitor.cli.console import plain
from monitor.cli.options import DEFAULT_CONFIG, Config, Output, SourceName, load_settings
from monitor.cli.output import Format, emit

if TYPE_CHECKING:
    from monitor.setup.checks.result import CheckResult


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def init(
    context: typer.Context,
    place: Annotated[str, typer.Argument(metavar="URL-or-FILE", help="A database, or a file or pattern of files.")],
    second: Annotated[str | None, typer.Argument(metavar="[URL-or-FILE]", help="The actuals, if elsewhere.")] = None,
    config: Config = DEFAULT_CONFIG,
    predictions_table: Annotated[str | None, _option("TABLE", "The table with the predictions.")] = None,
    actuals_table: Annotated[str | None, _option("TABLE", "The table with the actuals; may be the same.")] = None,
    prediction: Annotated[str | None, _option("COLUMN", "The predicted value; several are models.")] = None,
    actual: Annotated[str | None, _option("COLUMN", "The actual value; '' for none yet.")] = None,
    time_column: Annotated[str | None, typer.Option("--time", metavar="COLUMN", help="Places a pair in time.")] = None,
    key: Annotated[str | None, _option("COLUMNS", "As in store,day=date; `=` names the actuals' column.")] = None,
    model: Annotated[str | None, _option("COLUMNS", "The model's name; '' for none.")] = None,
    quantile_level: Annotated[str | None, _option("COLUMN", "With a row for each quantile, its level.")] = None,
    aggregate: Annotated[str | None, _option("sum", "The actuals are lines to add up; '' if not.")] = None,
    week_starts: Annotated[str | None, _option("DAY", "Of weekly forecasts, as in monday.")] = None,
    timezone: Annotated[str | None, _option("ZONE", "Of times that carry none; else UTC.")] = None,
    date_format: Annotated[str | None, _option("FORMAT", "Of a CSV file's times, as in %d/%m/%Y.")] = None,
    decimal: Annotated[str | None, _option("MARK", "Of a CSV file's numbers: . or ,")] = None,
    encoding: Annotated[str | None, _option("NAME", "Of a text file, as in cp1252; else UTF-8.")] = None,
    sheet: Annotated[str | None, _option("NAMES", "Of a workbook; two if the actuals have their own.")] = None,
) -> None:
    """Look at the data and write a configuration for it.

    A COLUMN may also be a JSON field, as in payload.eta, or an expression, as in '{sql: seconds / 60.0}'.
    """
    from monitor.setup.guess.choices import Choices
    from monitor.setup.init import initialize

    options = {own.opts[0]: context.params[str(own.name)] for own in context.command.params if own.name != "config"}
    given = {name[2:]: value for name, value in options.items() if name.startswith("--") and value is not None}
    choices = Choices(given, _prompt if sys.stdin and sys.stdin.isatty() else None)
    outcome = initialize([place, *filter(None, [second])], config, choices, time.time())

    print(f"Wrote {plain(str(config))} with these guesses:\n")
    _indented([{"key": path, "value": value, "why": why} for path, value, why in outcome.guesses], "  ")
    print()
    recent = outcome.recent
    if recent and recent.scored:
        print(f"That gives {recent.scored:,} pairs of {recent.predictions:,} predictions {recent.title}.")
    for note in outcome.notes:
        print(plain(note))
    option = "" if config == DEFAULT_CONFIG else f" -c {shlex.quote(str(config))}"
    print("\nThe password was not written. Next, with yours for PASSWORD:" if outcome.exports else "\nNext:")
    for command in (*outcome.exports, f"model-monitor check{option}", f"model-monitor run{option}"):
        print(f"  {plain(command)}")
    if outcome.lacks_pairs:
        raise NoDataError(f"{config} was written, but gives no pairs so far. `check` shows why")


def _prompt(question: str, candidates: Sequence[str], several: bool) -> str:
    print(plain(question), file=sys.stderr)
    numbered = {str(number): candidate for number, candidate in enumerate(candidates, 1)}
    for number, candidate in numbered.items():
        print(f"  {number}. {plain(candidate)}", file=sys.stderr)
    answer = typer.prompt("Numbers or names, with commas" if several else "Number or name", err=True)
    return ",".join(numbered.get(part.strip(), part) for part in (answer.split(",") if several else [answer]))


def check(config: Config = DEFAULT_CONFIG, source: SourceName = None, form: Output = Format.table) -> None:
    """Validate the configuration, and show the pairs that it gives."""
    from monitor.setup.check import check

    settings = load_settings(config)
    findings = list(check(settings, settings.sources_named(source), time.time()))
    if form == Format.table:
        _show(finding for finding in findings if finding.status != "error")
    else:
        keys = ("source", "check", "status", "summary", "value", "rows")
        emit(({key: getattr(finding, key) for key in keys} for finding in findings), form)
    sys.stdout.flush()
    for fault in (finding for finding in findings if finding.status == "error"):
        about = f"source {fault.source}: " if fault.source and fault.exit_status == 1 else ""
        print(f"error: {plain(about + fault.summary)}", file=sys.stderr)
    raise typer.Exit(max(finding.exit_status for finding in findings))


def _show(findings: Iterable["CheckResult"]) -> None:
    source = None
    for finding in findings:
        if finding.source != source:
            source = finding.source
            print(f"\nsource {plain(str(source))}")
        print(f"{finding.status:<8} {finding.check}: {plain(finding.summary)}")
        if finding.check == "indexes":  # ready to paste
            sys.stdout.writelines(f"{' ' * 11}{plain(row['statement'])}  -- {row['purpose']}\n" for row in finding.rows)
        else:
            _indented(finding.rows, " " * 11)


def _indented(rows: Sequence[dict[str, Any]], margin: str) -> None:
    with redirect_stdout(io.StringIO()) as table:
        emit(rows)
    sys.stdout.write(textwrap.indent(table.getvalue(), margin))
