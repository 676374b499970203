"""Where a CSV file's table begins, and what separates its fields."""

import csv
import io
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice, takewhile

from monitor.base.errors import SourceError

_SEPARATORS = ",;\t|"
_HEAD_ROWS = 60


@dataclass(frozen=True)
class CsvLayout:
    separator: str
    skip: int  # the lines up to the first row of data
    header: tuple[str, ...]  # "" for a column without a name
    width: int  # of the widest row seen, with its trailing separators

    @property
    def names(self) -> tuple[str, ...]:
        """pandas and R leave the first columns, their index, unnamed. These get the names that pandas would give."""
        count = len(list(takewhile(lambda name: not name, self.header)))
        is_taken = "index" in map(str.casefold, self.header)
        first = ["index"] if count == 1 and not is_taken else [f"level_{number}" for number in range(count)]
        return (*first, *self.header[count:])


def find_layout(title: str, head: str, wanted: Collection[str]) -> CsvLayout:
    """The header is the row with the most of the `wanted` names (casefolded), or else the first full row."""
    options = [option for separator in _SEPARATORS if (option := _best_header(head, separator, wanted))]
    if not options:
        raise SourceError(f"{title}: has no header row. Is it still being written?")
    layout = max(options, key=lambda option: option[0])[1]
    for name, count in Counter(name.casefold() for name in layout.names).items():
        if count > 1 and name in wanted:
            raise SourceError(f'{title}: has {count} columns named "{name}". Rename all but one')
    return layout


def has_layout(head: str, layout: CsvLayout) -> bool:
    """A quick test for the many files that one program wrote."""
    lines = head.split("\n", layout.skip)[layout.skip - 1 : layout.skip]
    return [line.replace('"', "") for line in lines] == [layout.separator.join(layout.header)]


def _best_header(head: str, separator: str, wanted: Collection[str]) -> tuple[tuple[int, int, int], CsvLayout] | None:
    reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
    rows: list[tuple[int, list[str]]] = []
    try:
        for row in islice(reader, _HEAD_ROWS):
            if any(cells := [" ".join(cell.split()) for cell in row]):
                rows.append((reader.line_num, cells))
    except csv.Error:
        pass  # a huge field: the rows above it will do
    if not rows:
        return None
    usual_width, rows_of_it = max(Counter(len(row) for _, row in rows).items(), key=lambda item: item[::-1])

    def merit(row: list[str]) -> tuple[int, int]:
        known = len({cell.casefold() for cell in row if cell.casefold() in wanted})
        return known, sum(map(bool, row))

    line, names = max(rows, key=lambda item: merit(item[1])[0])
    if not merit(names)[0]:
        # Titles, notes and group names fill fewer cells than the header. Data has cells that begin with a digit.
        above_data = next((at for at, (_, row) in enumerate(rows) if _is_data(row, usual_width)), len(rows))
        line, names = max(rows[: above_data or 1], key=lambda item: merit(item[1]))
    width = max(len(row) for number, row in rows if number >= line)
    while not names[-1]:
        names = names[:-1]
    rank = merit(names)[0], rows_of_it if usual_width > 1 else 0, len(names)
    return rank, CsvLayout(separator, line, tuple(names), width)


def _is_data(row: list[str], usual_width: int) -> bool:
    figures = sum(cell.lstrip("+-")[:1].isdigit() for cell in row)
    return len(row) >= usual_width and figures >= min(2, usual_width - 1) > 0
