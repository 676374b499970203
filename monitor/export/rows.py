"""Rows as text. Values are spelt a column at a time, which is several times quicker than a row at a time."""

import json
import string
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from types import NoneType
from typing import Any

Batch = Mapping[str, Sequence[Any]]  # some rows, as columns
_BATCH_ROWS = 5000
_HARMLESS = (string.ascii_letters + string.digits + " _:.-").encode()
_json = json.JSONEncoder(allow_nan=False, check_circular=False).encode


def batches_of(rows: Iterable[Mapping[str, Any]]) -> Iterator[Batch]:
    for keys, run in groupby(rows, tuple):
        while some := list(islice(run, _BATCH_ROWS)):
            yield {key: [row[key] for row in some] for key in keys}


def json_text(batches: Iterable[Batch]) -> Iterator[str]:
    """A list with one object on each line, in pieces."""
    is_empty = True
    for batch in batches:
        prefixes = [(", " if position else ",\n{") + f"{_json(key)}: " for position, key in enumerate(batch)]
        text = joined(batch, _json, prefixes, "}")
        yield f"[{text[1:]}" if is_empty else text
        is_empty = False
    yield "[]\n" if is_empty else "\n]\n"


def joined(batch: Batch, spell: Callable[[Any], str], prefixes: Sequence[str], ending: str) -> str:
    """Row after row: each value after its column's prefix, and then `ending`."""
    row, varying = [""], {}
    for prefix, values in zip(prefixes, batch.values(), strict=True):
        row[-1] += prefix
        if is_constant(values):  # as most columns of a history are
            row[-1] += _spelt(values[:1], spell)[0]
        else:
            varying[len(row)] = _spelt(values, spell)
            row += ["", ""]
    row[-1] += ending
    pieces = row * len(values)
    for position, cells in varying.items():
        pieces[position :: len(row)] = cells
    return "".join(pieces)


def is_constant(values: Sequence[Any]) -> bool:
    return bool(values[0] == values[-1]) and values.count(values[0]) == len(values)


def are_harmless(texts: Sequence[str]) -> bool:
    """Whether none needs an escape in any format, as with times."""
    together = " " + " ".join(texts)
    return not together.encode(errors="replace").translate(None, _HARMLESS) and " -" not in together


def _spelt(values: Sequence[Any], spell: Callable[[Any], str]) -> Sequence[str]:
    from pydantic_core import to_json

    kinds = set(map(type, values))
    if kinds <= {float, int, NoneType}:  # many times quicker than Python's own spelling, with the same digits
        return to_json(values, inf_nan_mode="null")[1:-1].decode().replace("null", spell(None)).split(",")
    if kinds == {str} and are_harmless(values):
        quote = spell("x").partition("x")[0]
        return [f"{quote}{text}{quote}" for text in values] if quote else values
    return list(map(spell, values))
