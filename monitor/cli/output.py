"""Standard output: rows as a table, JSON or CSV."""

import json
import re
import string
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from itertools import groupby, islice, repeat
from types import NoneType
from typing import Any

from monitor.cli.console import plain

Row = Mapping[str, Any]
Batch = Mapping[str, Sequence[Any]]  # some rows, as columns
_ENCODER = json.JSONEncoder(allow_nan=False, check_circular=False)
_HARMLESS = (string.ascii_letters + string.digits + " _:.-").encode()
# What a spreadsheet would run as a formula.
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


def emit(rows: Iterable[Row], form: str, *, columns: Sequence[str] | None = None) -> None:
    emit_batches(batches_of(rows), form, columns=columns)


def emit_batches(batches: Iterable[Batch], form: str, *, columns: Sequence[str] | None = None) -> None:
    """A table shows only `columns`, and of those the ones that hold something. JSON and CSV show everything.

    Values are spelt a column at a time, which is several times quicker than a row at a time.
    """
    if form == Format.json:
        _write_json(batches)
    elif form == Format.csv:
        _write_csv(batches)
    else:
        _write_table(list(batches), columns)


def write_table(rows: Sequence[Row], columns: Sequence[str] | None = None) -> None:
    emit(rows, Format.table, columns=columns)


def batches_of(rows: Iterable[Row]) -> Iterator[Batch]:
    for keys, run in groupby(rows, tuple):
        while some := list(islice(run, 5000)):
            yield {key: [row[key] for row in some] for key in keys}


def _write_json(batches: Iterable[Batch]) -> None:
    opening = "[\n"
    for batch in batches:
        form = "{" + ", ".join(_json(key).replace("%", "%%") + ": %s" for key in batch) + "}"
        cells = (_spelt(values, "null", _json) for values in batch.values())
        sys.stdout.write(opening + ",\n".join(map(form.__mod__, zip(*cells, strict=True))))
        opening = ",\n"
    print("[]" if opening == "[\n" else "\n]")


def _write_csv(batches: Iterable[Batch]) -> None:
    for position, batch in enumerate(batches):
        if not position:
            print(",".join(map(_csv_cell, batch)))
        cells = (_spelt(values, "", _csv_cell) for values in batch.values())
        print("\n".join(map(",".join, zip(*cells, strict=True))))


def _spelt(values: Sequence[Any], nothing: str, spell: Callable[[Any], str]) -> list[str]:
    from pydantic_core import to_json

    kinds = set(map(type, values))
    if kinds <= {float, int, NoneType}:  # many times quicker than Python's own spelling, with the same digits
        return to_json(values, inf_nan_mode="null")[1:-1].decode().replace("null", nothing).split(",")
    if kinds == {str} and _are_harmless(values):
        form = spell("x").replace("x", "%s")
        return list(map(form.__mod__, values))
    spelt = {text: spell(text) for text in set(values)} if kinds == {str} else {}
    return list(map(spelt.__getitem__ if spelt else spell, values))


def _are_harmless(texts: Sequence[str]) -> bool:
    """Whether none needs an escape in any format, as with times."""
    joined = " " + " ".join(texts)
    return not joined.encode(errors="replace").translate(None, _HARMLESS) and " -" not in joined


def _json(value: Any) -> str:
    return "{}" if value == {} else _ENCODER.encode(value)


def _csv_cell(value: Any) -> str:
    if isinstance(value, dict | list):
        value = json.dumps(value) if value else None
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = "\n".join(map(plain, ("'" + value if _FORMULA.match(value) else value).split("\n")))
    return '"' + text.replace('"', '""') + '"' if re.search('[",\n]', text) else text


def _write_table(batches: Sequence[Batch], columns: Sequence[str] | None) -> None:
    from rich.cells import cell_len

    shown = []
    for name in (columns or batches[0]) if batches else ():
        values = [value for batch in batches for value in batch.get(name) or [None] * len(next(iter(batch.values())))]
        if columns and all(value in (None, {}, "") for value in values):
            continue
        kinds = set(map(type, values))
        if kinds == {float} and max(map(abs, values)) < 1e6:
            cells = [plain(name), *map("%.6g".__mod__, values)]
        else:
            is_plain = kinds == {str} and _are_harmless(values)
            cells = [plain(name), *(values if is_plain else map(cell_text, values))]
        pad = str.rjust if any(issubclass(kind, int | float) for kind in kinds) else str.ljust
        if "".join(cells).isascii():
            shown.append(list(map(pad, cells, repeat(max(map(len, cells))))))
        else:
            widest = max(map(cell_len, cells))
            shown.append([pad(cell, widest - cell_len(cell) + len(cell)) for cell in cells])
    sys.stdout.writelines("  ".join(line).rstrip() + "\n" for line in zip(*shown, strict=True))


def cell_text(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.0f}" if 1e6 <= abs(value) < 1e12 else f"{value:.6g}"
    if isinstance(value, dict):
        return ", ".join(f"{plain(str(key))}: {cell_text(item)}" for key, item in value.items())
    return plain(str(value))
