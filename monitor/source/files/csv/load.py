"""The rows of files that share a layout, as text, into the temporary table of cells."""

import logging
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import duckdb

from monitor.base.errors import SourceError
from monitor.source.files.csv.cells import CELLS, Cells
from monitor.source.files.csv.layout import CsvLayout
from monitor.source.files.csv.prepare import TextFile, undecodable
from monitor.source.files.local_sql import literal, path_list
from monitor.source.files.usage import FOLDER, Usage

log = logging.getLogger(__name__)
_NEVER = "\x01\x02"  # as the null text, so that NULL marks a field that the row lacks
_PAUSE_SECONDS = 0.5
_MOST_KEYS = 2000


def folder_columns(title: str) -> dict[str, str]:
    """The columns that folders such as `model=a` stand for, and the file's own folder."""
    folders = Path(title).parent.parts
    pairs = (folder.split("=", 1) for folder in folders if re.fullmatch(r"\w+=.*", folder))
    columns = {name: "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for name, value in pairs}
    return columns | {FOLDER: folders[-1]}


def load_cells(connection: Any, files: Sequence[TextFile], usage: Usage) -> tuple[dict[str, str], dict[str, Cells]]:
    """All columns' names, and the cells of those that are used; both by their casefolded names."""
    folders, layout, titles = [folder_columns(file.title) for file in files], files[0].layout, [f.title for f in files]
    origins = {
        name: f"[{', '.join(literal(own[name]) for own in folders)}][file_index::BIGINT + 1]"
        for name in folders[0]
        if name != FOLDER or usage.role(name)
    }
    try:
        fields, rest = _csv_rows(files, layout) if layout else _json_rows(connection, files)
        named = {name.casefold(): (name, sql) for name, sql in (origins | fields).items() if name}
        chosen = {key: own for key, own in named.items() if usage.role(key)}
        columns = [f"nullif(nfc_normalize(trim({sql})), '') AS c{at}" for at, (_, sql) in enumerate(chosen.values())]
        columns.append("file_index::BIGINT AS file")
        connection.execute(f"CREATE OR REPLACE TEMP TABLE {CELLS} AS SELECT {', '.join(columns)}{rest}")
    except duckdb.InvalidInputException as error:
        raise _explained(files[0], str(error)) from None
    if layout:
        _drop_notes(connection, titles)
        _refuse_ragged(connection, titles[0], len(layout.names))
        _refuse_open_quote(connection, titles[0], layout)
    cells = {key: Cells(connection, titles, name, f"c{at}") for at, (key, (name, _)) in enumerate(chosen.items())}
    return {key: name for key, (name, _) in named.items()}, cells


def _json_rows(connection: Any, files: Sequence[TextFile]) -> tuple[dict[str, str], str]:
    """Each field's SQL, and the rest of the statement. Any row may bring a new field; nested ones stay JSON."""
    rows = f"read_json_objects({path_list([file.path for file in files])}, format = 'auto', hive_partitioning = false)"
    keys = f"SELECT unnest(json_keys(json)) AS name, generate_subscripts(json_keys(json), 1) AS place FROM {rows}"
    found = connection.execute(f"SELECT name FROM ({keys}) GROUP BY name ORDER BY min(place), name").fetchall()
    if len(found) > _MOST_KEYS:
        advice = "Each row must be an object of its own"
        raise SourceError(f"{files[0].title}: has more than {_MOST_KEYS:,} fields. {advice}")
    pointers = {name: "/" + name.replace("~", "~0").replace("/", "~1") for (name,) in found}
    return {name: f"json_extract_string(json, {literal(own)})" for name, own in pointers.items()}, f" FROM {rows}"


def _csv_rows(files: Sequence[TextFile], layout: CsvLayout) -> tuple[dict[str, str], str]:
    """The same for CSV, with columns that tell of faulty rows."""
    fields = [f"f{position}" for position in range(layout.width + 1)]
    named, beyond = fields[: len(layout.names)], fields[len(layout.names) :]
    is_ragged = " OR ".join([f"{named[-1]} IS NULL", *(f"trim({field}) != ''" for field in beyond)])
    is_lone = f"CASE WHEN f1 = '' THEN concat({', '.join(fields[1:])}) = '' END"
    whole_row = f"concat_ws({literal(layout.separator)}, {', '.join(fields)})"
    # A note has a word, and no field that begins with a digit. Any other short row was cut off.
    is_prose = f"regexp_matches(f0, '\\pL\\pL') AND NOT regexp_matches({whole_row}, '[{layout.separator}][-+]?\\d')"
    faults = (
        f"CASE WHEN {is_ragged} THEN {whole_row} END AS ragged, "
        f"CASE WHEN {is_ragged} OR {is_lone} THEN CASE WHEN {is_prose} THEN f0 END END AS note, "
        f"CASE WHEN contains({named[-1]}, chr(10)) THEN {named[-1]} END AS lines"
    )
    is_filled = f"CASE WHEN f0 >= '!' THEN true ELSE trim(concat({', '.join(fields)}), ' \t') != '' END"
    # Files that were joined end to end repeat their header.
    is_header = " AND ".join(f"{f} = {literal(name)}" for f, name in zip(named[:3], layout.header, strict=False))
    options = (
        f"auto_detect = false, header = false, skip = {layout.skip}, delim = {literal(layout.separator)}, "
        f"""quote = '"', escape = '"', nullstr = '{_NEVER}', null_padding = true, strict_mode = false, """
        f"compression = '{'gzip' if files[0].is_compressed else 'none'}', hive_partitioning = false, parallel = false, "
        f"columns = {dict.fromkeys(fields, 'VARCHAR')}"
    )
    _refuse_growing(files)
    rows = f"read_csv({path_list([file.path for file in files])}, {options})"
    rest = f", {faults} FROM {rows} WHERE {is_filled} AND ({is_header}) IS NOT TRUE"
    return dict(zip(layout.names, fields, strict=False)), rest


def _refuse_growing(files: Sequence[TextFile]) -> None:
    """A last line without its end may be cut inside a number. So watch for a moment whether such a file grows."""
    sizes = {}
    for file in files:
        before = file.path.stat()
        if not file.is_compressed and 0 <= time.time() - before.st_mtime < 5:
            with file.path.open("rb") as content:
                content.seek(max(0, before.st_size - 1))
                if content.read(1) not in b"\r\n":
                    sizes[file] = before.st_size
    time.sleep(_PAUSE_SECONDS if sizes else 0)
    for file, size in sizes.items():
        if file.path.stat().st_size != size:
            raise SourceError(f"{file.title}: is still being written")


def _drop_notes(connection: Any, titles: Sequence[str]) -> None:
    """Lines of prose under a file's last row."""
    last_row = f"(SELECT coalesce(max(rowid), -1) FROM {CELLS} own WHERE own.file = {CELLS}.file AND own.note IS NULL)"
    delete = f"DELETE FROM {CELLS} WHERE note IS NOT NULL AND rowid > {last_row} RETURNING file, note"
    for file, note in connection.execute(delete).fetchall()[:1]:
        log.info('%s: notes under the last row, such as "%s", are skipped', titles[file], note[:60])


def _refuse_ragged(connection: Any, title: str, width: int) -> None:
    is_last = f"rowid = (SELECT max(rowid) FROM {CELLS})"
    found = connection.execute(f"SELECT rowid + 1, ragged, {is_last} FROM {CELLS} WHERE ragged IS NOT NULL LIMIT 1")
    if row := found.fetchone():
        number, text, at_end = row
        advice = "Is the file still being written?" if at_end else "A separator inside a field needs quotes"
        raise SourceError(f'{title}: row {number}, "{text[:80]}", does not have the header\'s {width} fields. {advice}')


def _refuse_open_quote(connection: Any, title: str, layout: CsvLayout) -> None:
    """In the last column, an unclosed quote silently swallows the rows below. Elsewhere it makes its row short."""
    last_rows = connection.execute(f"SELECT max(rowid) + 1, arg_max_null(lines, rowid) FROM {CELLS} GROUP BY file")
    for number, text in last_rows.fetchall():
        first, *below = (text or "").splitlines() or [""]
        if any(below) and all(line.count(layout.separator) >= len(layout.names) - 1 for line in below if line):
            raise SourceError(f'{title}: row {number} has a quote that is never closed, before "{first[:60]}"')


def _explained(file: TextFile, message: str) -> SourceError:
    if re.search("utf-?8|unicode", message, re.IGNORECASE):
        return undecodable(file.title)
    line = re.search(r"Line: (\d+)", message)
    cause = "has a quote that is never closed" if "unterminated" in message else "is not well-formed CSV"
    if not file.layout:
        found = re.search(r"at byte \d+ in [^:]+: ([^.]+)", message)
        cause = "is neither JSON lines nor an array of objects" + (f" ({found[1]})" if found else "")
    return SourceError(f"{file.title}: {f'line {line[1]} ' if line else ''}{cause}. Is the file still being written?")
