"""Any text file or workbook as UTF-8 text whose layout is known."""

import csv
import gzip
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from monitor.base.errors import ConfigError, SourceError, did_you_mean
from monitor.source.files.csv.cells import Ambiguous
from monitor.source.files.csv.layout import CsvLayout, find_layout, has_layout
from monitor.source.files.listing import JSON, WORKBOOK
from monitor.source.files.usage import Usage

_HEAD_CHARACTERS, _HEAD_ROWS = 500_000, 60


@dataclass(frozen=True)
class TextFile:
    title: str
    path: Path
    layout: CsvLayout | None  # None for JSON

    @property
    def is_compressed(self) -> bool:
        return _is_compressed(self.path)


def prepare(title: str, path: Path, usage: Usage, scratch: Callable[[], Path], likely: CsvLayout | None) -> TextFile:
    """A converted copy goes where `scratch` says. The `likely` layout is that of the file before."""
    if path.suffix.lower() in WORKBOOK:
        path = _write_sheet(title, path, usage, scratch())
    elif usage.encoding:
        original, path = path, scratch()
        with _reading(title, original, usage.encoding) as text, path.open("w", encoding="utf-8", newline="") as copy:
            shutil.copyfileobj(text, copy)
    with _reading(title, path, None) as text:
        head = text.read(_HEAD_CHARACTERS)
        while _is_compressed(path) and text.read(1 << 20):
            pass  # to its checksum, as DuckDB takes a file that was cut short for a whole one
    if title.lower().removesuffix(".gz").endswith(JSON) or re.match(r'\s*(\[\s*)?\{\s*"', head):
        return TextFile(title, path, None)
    layout = likely if likely and has_layout(head, likely) else find_layout(title, head, usage.roles)
    return TextFile(title, path, layout)


def undecodable(title: str, encoding: str | None = None) -> SourceError:
    advice = "Beside `file`, set `encoding` to the one it has, such as cp1252 or utf-16"
    return SourceError(f"{title}: is not {encoding or 'UTF-8'} text. {advice}")


def _is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def _reading(title: str, path: Path, encoding: str | None) -> Iterator[IO[str]]:
    opener: Any = gzip.open if _is_compressed(path) else open
    try:
        with opener(path, "rt", encoding=encoding or "utf-8-sig") as text:
            yield text
    except UnicodeError:
        raise undecodable(title, encoding) from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise SourceError(f"{title}: is not a complete gzip file. Is it still being written?") from None


def _write_sheet(title: str, path: Path, usage: Usage, target: Path) -> Path:
    try:
        import python_calamine as calamine
    except ImportError:
        raise ConfigError(f'{title}: needs an extra. In the checkout, run: pip install ".[excel]"') from None
    try:
        with calamine.load_workbook(path) as book:
            sheets = [own for own in book.sheets_metadata if own.typ == calamine.SheetTypeEnum.WorkSheet]
            if usage.sheet and usage.sheet not in book.sheet_names:
                hint = did_you_mean(usage.sheet, book.sheet_names)
                raise ConfigError(f'{title}: has no sheet "{usage.sheet}". {hint}')
            shown = [own.name for own in sheets if own.visible == calamine.SheetVisibleEnum.Visible]
            name = usage.sheet or _likely_sheet(title, book, shown, usage)
            rows = _rows_of(book.get_sheet_by_name(name, load_merged_cells=True))
    except calamine.CalamineError as error:
        raise SourceError(f"{title}: cannot be read as a workbook: {error}. Is it still being written?") from None
    with target.open("w", encoding="utf-8", newline="") as file:
        # A workbook has no integers, and the id 106 must not become 106.0.
        cells = ([int(c) if isinstance(c, float) and c.is_integer() else c for c in row] for row in rows)
        csv.writer(file).writerows(cells)
    return target


def _rows_of(sheet: Any) -> list[list[Any]]:
    """A cell that is merged down a column, as pandas writes an index, holds for each of its rows."""
    rows, (above, beside) = sheet.to_python(), sheet.start or (0, 0)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        own = rows[top - above : bottom - above + 1] if top >= above and 0 <= left - beside < sheet.width else []
        for row in own[1:]:
            row[left - beside] = own[0][left - beside]
    return list(rows)


def _likely_sheet(title: str, book: Any, names: list[str], usage: Usage) -> str:
    """The one with the most of the needed columns, and with rows of data."""

    def merit(name: str) -> tuple[int, bool]:
        rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(nrows=_HEAD_ROWS)
        cells = {" ".join(str(cell).split()).casefold() for row in rows for cell in row}
        has_data = any(sum(not isinstance(cell, str) for cell in row) > 1 for row in rows)
        return len(cells & usage.required), has_data

    merits = {name: merit(name) for name in names}
    likely = [name for name in names if merits[name] == max(merits.values())]
    if len(likely) != 1:
        raise Ambiguous(title, "more than one sheet could hold the table", "sheet", dict.fromkeys(likely, "a sheet"))
    return likely[0]
