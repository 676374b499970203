"""Standard output: rows as a table, JSON or CSV."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from itertools import repeat
from typing import Any

from rich.cells import cell_len

from monitor.cli.console import plain
from monitor.export.rows import Batch, are_harmless, batches_of, is_constant, joined, json_text

Row = Mapping[str, Any]
# What a spreadsheet would run as a formula.
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


def emit(rows: Iterable[Row], form: str = Format.table, *, columns: Sequence[str] | None = None) -> None:
    emit_batches(batches_of(rows), form, columns=columns)


def emit_batches(batches: Iterable[Batch], form: str, *, columns: Sequence[str] | None = None) -> None:
    """A table shows only `columns`, and of those the ones that hold something. JSON and CSV show everything."""
    if form == Format.json:
        sys.stdout.writelines(json_text(batches))
    elif form == Format.csv:
        for position, batch in enumerate(batches):
            if not position:
                print(",".join(map(_csv_cell, batch)))
            sys.stdout.write(joined(batch, _csv_cell, ["", *"," * (len(batch) - 1)], "\n"))
    else:
        _write_table(batches, columns)


def _csv_cell(value: Any) -> str:
    if isinstance(value, dict | list):
        value = json.dumps(value) if value else None
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = "\n".join(map(plain, ("'" + value if _FORMULA.match(value) else value).split("\n")))
    return '"' + text.replace('"', '""') + '"' if re.search('[",\n]', text) else text


class _Column:
    """Holds a table's column as one text for each batch, which takes far less memory than one for each cell."""

    def __init__(self, name: str) -> None:
        self._texts, self._width = [plain(name)], cell_len(plain(name))
        self._pad, self.is_empty = str.ljust, True

    def add(self, values: Sequence[Any]) -> None:
        values = values[:1] if is_constant(values) else values
        kinds = set(map(type, values))
        if kinds <= {float, int} and max(map(abs, values)) < 1e6:  # these two are shortcuts to `cell_text`
            text = "\n".join(["%.6g"] * len(values)) % tuple(values)
        else:
            text = "\n".join(values if kinds == {str} and are_harmless(values) else map(cell_text, values))
        self._texts.append(text)
        self._width = max(self._width, *map(len if text.isascii() else cell_len, text.split("\n")))
        self._pad = str.rjust if any(issubclass(kind, int | float) for kind in kinds) else self._pad
        self.is_empty &= all(value in (None, {}, "") for value in values)

    def padded(self, batch: int) -> list[str]:
        """Batch 0 is the heading. A batch whose values are all alike has only one cell."""
        cells = self._texts[batch].split("\n")
        if self._texts[batch].isascii():
            return list(map(self._pad, cells, repeat(self._width)))
        return [self._pad(cell, self._width - cell_len(cell) + len(cell)) for cell in cells]


def _write_table(batches: Iterable[Batch], names: Sequence[str] | None) -> None:
    columns: dict[str, _Column] = {}
    sizes = [1]
    for batch in batches:
        columns = columns or {name: _Column(name) for name in names or batch}
        sizes.append(len(next(iter(batch.values()))))
        for name, column in columns.items():
            column.add(batch.get(name, [None]))
    shown = [column for column in columns.values() if not (names and column.is_empty)]
    for position, size in enumerate(sizes) if shown else ():
        cells = (own * (size // len(own)) for own in (column.padded(position) for column in shown))
        print("\n".join(map(str.rstrip, map("  ".join, zip(*cells, strict=True)))))


def cell_text(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.0f}" if 1e6 <= abs(value) < 1e12 else f"{value:.6g}"
    if isinstance(value, dict):
        return ", ".join(f"{plain(str(key))}: {cell_text(item)}" for key, item in value.items())
    return plain(str(value))
