"""Standard output: rows as a table, JSON or CSV."""

import csv
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from functools import lru_cache
from itertools import chain
from typing import Any

from monitor.cli.console import plain

Row = Mapping[str, Any]
# What a spreadsheet would run as a formula.
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


def emit(rows: Iterable[Row], form: str, *, columns: Sequence[str] | None = None) -> None:
    """A table shows only `columns`, and of those the ones that hold something. JSON and CSV show everything."""
    if form == Format.json:
        write_json(rows)
    elif form == Format.csv:
        write_csv(rows)
    else:
        write_table(list(rows), columns)


def write_json(rows: Iterable[Row]) -> None:
    encode, opening = json.JSONEncoder(allow_nan=False, check_circular=False).encode, "[\n"
    for row in rows:
        sys.stdout.write(opening + encode(row))
        opening = ",\n"
    print("[]" if opening == "[\n" else "\n]")


def write_csv(rows: Iterable[Row]) -> None:
    rows = iter(rows)
    if (first := next(rows, None)) is None:
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_csv_text, first))
    writer.writerows(
        [value if value is None or isinstance(value, float) else _csv_cell(value) for value in row.values()]
        for row in chain([first], rows)
    )


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        return _csv_text(value)
    return (json.dumps(value) if value else "") if isinstance(value, dict | list) else value


@lru_cache(maxsize=8192)
def _csv_text(value: str) -> str:
    text = "'" + value if _FORMULA.match(value) else value
    return text if text.isprintable() else "\n".join(map(plain, text.split("\n")))


def write_table(rows: Sequence[Row], columns: Sequence[str] | None = None) -> None:
    if not rows:
        return
    from rich.cells import cell_len

    lines: list[list[str]] = [[] for _ in range(len(rows) + 1)]
    for name in columns or rows[0]:
        values = [row.get(name) for row in rows]
        if columns and all(value in (None, {}, "") for value in values):
            continue
        cells = [plain(name), *map(cell_text, values)]
        widths = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
        widest, is_number = max(widths), any(isinstance(value, int | float) for value in values)
        for line, cell, width in zip(lines, cells, widths, strict=True):
            line.append(" " * (widest - width) + cell if is_number else cell + " " * (widest - width))
    sys.stdout.writelines("  ".join(line).rstrip() + "\n" for line in lines)


def cell_text(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.0f}" if 1e6 <= abs(value) < 1e12 else f"{value:.6g}"
    if isinstance(value, dict):
        return ", ".join(f"{plain(str(key))}: {cell_text(item)}" for key, item in value.items())
    return plain(str(value))
