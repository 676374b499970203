"""Rows on their way out of a database: as CSV, which DuckDB reads quickly, and each column's type in DuckDB."""

import csv
import io
from collections.abc import Sequence
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple

NULL = "\x01"  # as a whole field
NUMERIC = "NUMERIC"  # of any size, so the reader must choose a type
_TYPES = {
    bool: "BOOLEAN",
    int: "BIGINT",
    float: "DOUBLE",
    Decimal: NUMERIC,
    date: "DATE",
    time: "TIME",
    datetime: "TIMESTAMP",
    bytes: "BLOB",
}


class Batch(NamedTuple):
    types: Sequence[str | None]  # None where no value has shown it
    text: bytes | bytearray  # a blob is in hexadecimal, after \x


def common_type(first: str | None, second: str | None) -> str | None:
    """The narrowest that holds the values of both."""
    if first is None or second is None or first == second:
        return first or second
    return next((wide for wide in ("DOUBLE", NUMERIC) if {first, second} == {"BIGINT", wide}), "VARCHAR")


def batch_of(rows: Sequence[Sequence[Any]], are_instants: Sequence[bool]) -> Batch:
    """Typed by all of the values, as SQLite's columns can hold anything."""
    types, columns = [], []
    for values, is_instant in zip(zip(*rows, strict=True), are_instants, strict=True):
        kind, classes = None, set(map(type, values))
        for own in classes - {type(None)}:
            kind = common_type(kind, _TYPES.get(own, "VARCHAR"))
        if kind == "TIMESTAMP" and (is_instant or next(filter(None, values)).tzinfo):
            kind = "TIMESTAMPTZ"
        elif kind == "BIGINT" and max(filter(None, values), default=0) >= 2**63:
            kind = NUMERIC
        types.append(kind)
        columns.append(map(_field, values) if classes & {type(None), bytes} else values)
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(zip(*columns, strict=True))
    return Batch(types, text.getvalue().encode(errors="backslashreplace"))


def _field(value: Any) -> Any:
    return NULL if value is None else f"\\x{value.hex()}" if isinstance(value, bytes) else value
