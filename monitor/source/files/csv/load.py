"""One CSV file's rows, as text, into the temporary table of cells."""

import glob
import re
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import duckdb

from monitor.base.errors import SourceError
from monitor.source.files.csv.cells import CELLS, Cells, literal
from monitor.source.files.csv.layout import CsvLayout, is_compressed, not_utf8

_NEVER = "\x01\x02"  # as the null text, so that NULL marks a field that the row lacks
_PAUSE_SECONDS = 0.5


def path_literal(path: Path) -> str:
    """DuckDB would take a name with brackets for a pattern."""
    return literal(glob.escape(str(path)))


def partitions(path: Path) -> dict[str, str]:
    """The columns that folders such as `model=a` stand for."""
    pairs = (folder.split("=", 1) for folder in path.parent.parts if re.fullmatch(r"\w+=.*", folder))
    return {name: "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, value in pairs}


def load_cells(connection: Any, path: Path, layout: CsvLayout, wanted: Collection[str]) -> dict[str, Cells]:
    """The `wanted` columns that the file has, by their casefolded names."""
    fields = [f"f{position}" for position in range(layout.width + 1)]
    origins = {name.casefold(): (name, literal(value)) for name, value in partitions(path).items()}
    origins |= {name.casefold(): (name, field) for name, field in zip(layout.names, fields, strict=False)}
    chosen = [(key, name, sql) for key, (name, sql) in origins.items() if key in wanted]
    columns = [f"nullif({_trimmed(sql)}, '') AS c{position}" for position, (_, _, sql) in enumerate(chosen)]

    named, beyond = fields[: len(layout.names)], fields[len(layout.names) :]
    is_ragged = " OR ".join([f"{named[-1]} IS NULL", *(f"trim({field}) != ''" for field in beyond)])
    whole_row = f"concat_ws({literal(layout.separator)}, {', '.join(fields)})"
    columns.append(f"CASE WHEN {is_ragged} THEN {whole_row} END AS ragged")
    columns.append(f"CASE WHEN contains({named[-1]}, chr(10)) THEN {named[-1]} END AS lines")
    is_filled = f"CASE WHEN f0 >= '!' THEN true ELSE trim(concat({', '.join(fields)}), ' \t') != '' END"
    # Files that were joined end to end repeat their header.
    is_header = " AND ".join(f"{f} = {literal(name)}" for f, name in zip(named[:3], layout.names, strict=False))
    options = (
        f"auto_detect = false, header = false, skip = {layout.skip}, delim = {literal(layout.separator)}, "
        f"""quote = '"', escape = '"', nullstr = '{_NEVER}', null_padding = true, strict_mode = false, """
        f"compression = '{'gzip' if is_compressed(path) else 'none'}', hive_partitioning = false, parallel = false, "
        f"columns = {dict.fromkeys(fields, 'VARCHAR')}"
    )
    _refuse_growing(path)
    try:
        connection.execute(
            f"CREATE OR REPLACE TEMP TABLE {CELLS} AS SELECT {', '.join(columns)} "
            f"FROM read_csv({path_literal(path)}, {options}) WHERE {is_filled} AND ({is_header}) IS NOT TRUE"
        )
    except duckdb.InvalidInputException as error:
        raise _explained(path, str(error)) from None
    _refuse_ragged(connection, path, len(named))
    _refuse_open_quote(connection, path, layout)
    return {key: Cells(connection, path, name, f"c{position}") for position, (key, name, _) in enumerate(chosen)}


def _trimmed(sql: str) -> str:
    return f"nfc_normalize(trim({sql}))"


def _refuse_growing(path: Path) -> None:
    """A last line without its end may have been cut inside a number. Only a writer at work can tell us so."""
    before = path.stat()
    if is_compressed(path) or not 0 <= time.time() - before.st_mtime < 5:
        return
    with path.open("rb") as file:
        file.seek(max(0, before.st_size - 1))
        if file.read(1) in b"\r\n":
            return
    time.sleep(_PAUSE_SECONDS)
    if path.stat().st_size != before.st_size:
        raise SourceError(f"{path}: is still being written")


def _refuse_ragged(connection: Any, path: Path, width: int) -> None:
    is_last = f"rowid = (SELECT max(rowid) FROM {CELLS})"
    found = connection.execute(f"SELECT rowid + 1, ragged, {is_last} FROM {CELLS} WHERE ragged IS NOT NULL LIMIT 1")
    if row := found.fetchone():
        number, text, at_end = row
        advice = "Is the file still being written?" if at_end else "A separator inside a field needs quotes"
        raise SourceError(f'{path}: row {number}, "{text[:80]}", does not have the header\'s {width} fields. {advice}')


def _refuse_open_quote(connection: Any, path: Path, layout: CsvLayout) -> None:
    """In any other column, such a quote leaves its row short. In the last, it silently swallows the rows below."""
    number, text = connection.execute(f"SELECT max(rowid) + 1, arg_max_null(lines, rowid) FROM {CELLS}").fetchone()
    first, *below = (text or "").splitlines() or [""]
    if any(below) and all(line.count(layout.separator) >= len(layout.names) - 1 for line in below if line):
        raise SourceError(f'{path}: row {number} has a quote that is never closed, before "{first[:60]}"')


def _explained(path: Path, message: str) -> SourceError:
    if re.search("utf-?8|unicode", message, re.IGNORECASE):
        return not_utf8(path)
    line = re.search(r"Line: (\d+)", message)
    cause = "has a quote that is never closed" if "unterminated" in message else "is not well-formed CSV"
    return SourceError(f"{path}: {f'line {line[1]} ' if line else ''}{cause}. Is the file still being written?")
