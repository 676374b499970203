"""Columns that a table does not have, but that SQL can give: a JSON field, a day with its clock time, an expression."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd
import yaml

from monitor.source.db.dialects import Dialect

_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?( ?- ?\d\d?:\d\d)?")
_EXPRESSION = r"\{\s*sql\s*:(?:[^{}]|\{[^{}]*\})*\}"
_MAX_FIELDS, _MAX_DEPTH = 50, 4


@dataclass(frozen=True)
class DerivedColumn:
    """The SQL depends on the engine, and with tables in two places it runs in another than holds the table."""

    sql: Callable[[Dialect], str]
    title: str = ""

    def spelled(self, dialect: Dialect) -> dict[str, str]:
        """As the configuration takes it."""
        return ({"name": self.title} if self.title else {}) | {"sql": self.sql(dialect)}


def split(option: str, mark: str = ",") -> list[str]:
    """The parts of an option's value. A mark inside `{sql: …}` belongs to the expression."""
    return [part.strip() for part in re.findall(f"(?:{_EXPRESSION}|[^{mark}])+", option)]


def expressions_in(options: Sequence[str]) -> dict[str, DerivedColumn]:
    """Each `{sql: …}` by its text."""

    def read(text: str) -> DerivedColumn:
        sql = text[1:-1].partition(":")[2].strip()
        with suppress(yaml.YAMLError):  # SQL in YAML's quotes, or else as it stands
            sql = yaml.safe_load(sql) if sql[:1] in "\"'" and isinstance(yaml.safe_load(sql), str) else sql
        return DerivedColumn(lambda _: sql)

    return {text: read(text) for option in options for text in re.findall(_EXPRESSION, option)}


def json_fields(column: str, cells: "pd.Series[Any]") -> dict[str, DerivedColumn] | None:
    """The single values inside a column of JSON objects, named as in `payload.eta`. None for any other column."""

    def field(path: tuple[str, ...]) -> DerivedColumn:
        title = ".".join((column, *path))
        return DerivedColumn(lambda dialect: dialect.json_field(dialect.quote(column), path, is_text=is_text), title)

    is_text = any(isinstance(cell, str) for cell in cells)
    objects = [found for cell in cells.dropna() if (found := _as_object(cell)) is not None]
    if len(objects) <= cells.count() / 2:
        return None
    paths = list(dict.fromkeys(path for found in objects for path in _leaves(found, ())))
    return {own.title: own for own in map(field, paths[:_MAX_FIELDS])}


def _as_object(cell: Any) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        cell = json.loads(cell) if isinstance(cell, str) and cell.startswith("{") else cell
    return cell if isinstance(cell, dict) else None


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if isinstance(value, dict):
        for key, inner in value.items() if len(path) < _MAX_DEPTH else ():
            if re.fullmatch(r"[\w -]+", str(key)):  # so that no path needs escaping
                yield from _leaves(inner, (*path, str(key)))
    elif not isinstance(value, list) and len(str(value)) <= 200:
        yield path


def holds_clock_times(cells: "pd.Series[Any]") -> bool:
    return bool(cells.count()) and all(_CLOCK.fullmatch(_as_clock(cell)) for cell in cells.dropna())


def _as_clock(cell: Any) -> str:
    return str(cell).removeprefix("0 days ")  # MySQL's TIME comes as a length of time


def day_and_clock(day: str, clock: str) -> DerivedColumn:
    # The title tells the CSV reader that the column holds dates, however they are spelled.
    return DerivedColumn(lambda own: own.at_clock.format(day=own.quote(day), clock=own.quote(clock)), day)
