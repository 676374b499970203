"""Many CSV files as one typed table, in which each file is replaced on its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from monitor.base.errors import SourceError
from monitor.source.files.csv.cells import CELLS, Ambiguous, identifier, literal
from monitor.source.files.csv.layout import find_layout
from monitor.source.files.csv.load import load_cells, partitions
from monitor.source.files.csv.readings import DATE, INSTANT, LOCAL, NUMBER, TEXT, WHOLE, Habits, Reader
from monitor.source.files.csv.roles import FILE, ROW, Role, Usage

_ROW_BITS = 36


@dataclass(frozen=True)
class _Loaded:
    number: int
    state: object
    names: dict[str, str]  # as the file spells them, by their casefolded form
    types: dict[str, frozenset[str]]
    habits: Habits


class CsvTable:
    """A column is stored once for each type that a file gave it, so that the order of loading decides nothing."""

    def __init__(self, name: str, usage: Usage) -> None:
        self.table, self.usage = f"{name}_rows", usage
        self._files: dict[Path, _Loaded] = {}
        self._stored: dict[tuple[str, str], str] = {}
        self._numbers = count()

    @property
    def numbers(self) -> dict[Path, int]:
        return {path: file.number for path, file in self._files.items()}

    def update(self, connection: Any, states: Mapping[Path, object]) -> str:
        """Load the files whose state is new, and drop those that are gone. Returns the query for all rows."""
        connection.execute(f"CREATE TABLE IF NOT EXISTS {self.table} (position BIGINT)")
        if stale := [path for path, file in self._files.items() if states.get(path) != file.state]:
            numbers = ", ".join(str(self._files[path].number) for path in stale)
            # A DELETE would not give the memory back.
            kept = f"FROM {self.table} WHERE position >> {_ROW_BITS} NOT IN ({numbers})"
            connection.execute(f"CREATE OR REPLACE TABLE {self.table} AS {kept}")
            self._files = {path: file for path, file in self._files.items() if path not in stale}
        doubtful = []
        for path in (path for path in states if path not in self._files):
            try:
                self._load(connection, path, states[path], [])
            except Ambiguous:
                if len(states) == 1:
                    raise
                doubtful.append(path)
        for path in doubtful:
            self._load(connection, path, states[path], [file.habits for file in self._files.values()])
        return self._query()

    def _load(self, connection: Any, path: Path, state: object, others: list[Habits]) -> None:
        layout = find_layout(path, self.usage.roles)
        names = {name.casefold(): name for name in (*partitions(path), *layout.names) if name}
        cells = load_cells(connection, path, layout, [name for name in names if self.usage.role(name)])
        reader = Reader(self.usage, layout.separator, others)
        readings = reader.read(cells)
        number = next(self._numbers)
        values = [f"({number}::BIGINT << {_ROW_BITS}) + row_number() OVER () AS position"]
        for name, ways in readings.items():
            values += [f"{sql} AS {self._column(connection, name, kind)}" for kind, sql in ways.items()]
        connection.execute(f"INSERT INTO {self.table} BY NAME SELECT {', '.join(values)} FROM {CELLS}")
        types = {name: frozenset(ways) for name, ways in readings.items() if ways}
        self._files[path] = _Loaded(number, state, names, types, reader.habits)

    def _column(self, connection: Any, name: str, kind: str) -> str:
        if (name, kind) not in self._stored:
            column = f"stored{len(self._stored)}"
            connection.execute(f"ALTER TABLE {self.table} ADD COLUMN {column} {kind}")
            self._stored[name, kind] = column
        return self._stored[name, kind]

    def _query(self) -> str:
        names = {key: name for _, file in sorted(self._files.items()) for key, name in file.names.items()}
        for path, file in self._files.items():
            if lacking := sorted(self.usage.required & names.keys() - file.names.keys()):
                raise SourceError(f'{path}: has no column "{names[lacking[0]]}", which the other files have')
        columns = [f"{self._value(key, name)} AS {identifier(name)}" for key, name in names.items()]
        columns += [f"position AS {ROW}"] if ROW in self.usage.roles and ROW not in names else []
        return f"SELECT {', '.join(columns)}, position >> {_ROW_BITS} AS {FILE} FROM {self.table}"

    def _value(self, key: str, name: str) -> str:
        per_file = {file.types[key] for file in self._files.values() if key in file.types}
        if not per_file:
            return "NULL::VARCHAR"
        for family in ((WHOLE, NUMBER), (DATE, LOCAL, INSTANT)):
            if all(types & set(family) for types in per_file):
                used = {kind: self._stored[key, kind] for kind in family if any(kind in types for types in per_file)}
                if INSTANT in used:
                    zone = literal(self.usage.zone.key)
                    used |= {k: f"timezone({zone}, {sql}::TIMESTAMP)" for k, sql in used.items() if k != INSTANT}
                return f"coalesce({', '.join(used.values())})" if len(used) > 1 else next(iter(used.values()))
        if self.usage.role(key) is Role.STAMP:
            raise SourceError(f'the column "{name}" holds numbers in some files and times in others')
        return self._stored[key, TEXT]
