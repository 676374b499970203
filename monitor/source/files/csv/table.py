"""Many text files as one typed table, in which each file is replaced on its own."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monitor.base.errors import ConfigError, SourceError
from monitor.source.files.csv.cells import CELLS, Ambiguous
from monitor.source.files.csv.load import folder_columns, load_cells
from monitor.source.files.csv.prepare import TextFile, prepare
from monitor.source.files.csv.readings import DATE, INSTANT, LOCAL, NUMBER, TEXT, WHOLE, ColumnReader, Spelling
from monitor.source.files.listing import FileState
from monitor.source.files.local_sql import identifier, literal
from monitor.source.files.usage import FILE, ROW, Role, Usage

_ROW_BITS = 36
_GROUP_BYTES = 8 << 20


@dataclass(frozen=True)
class _Loaded:
    number: int
    state: FileState
    names: dict[str, str]  # as the file spells them, by their casefolded form
    types: dict[str, frozenset[str]]
    spelling: Spelling
    is_json: bool  # which may leave out a field that has no value yet


class CsvTable:
    """Holds what is known of each loaded file, and the names of the stored columns.

    A column is stored once for each type that a file gave it, so that the order of loading decides nothing.
    """

    def __init__(self, name: str, usage: Usage) -> None:
        self.table, self.usage = f"{name}_rows", usage
        self._files: dict[str, _Loaded] = {}
        self._stored: dict[tuple[str, str], str] = {}
        self._next_number = 0

    @property
    def numbers(self) -> dict[FileState, int]:
        return {file.state: file.number for file in self._files.values()}

    def update(self, connection: Any, states: Mapping[str, FileState]) -> str:
        """Load the files whose state is new, and drop those that are gone. Returns the query for all rows."""
        connection.execute(f"CREATE TABLE IF NOT EXISTS {self.table} (position BIGINT)")
        if stale := {title for title, file in self._files.items() if states.get(title) != file.state}:
            numbers = ", ".join(str(self._files[title].number) for title in stale)
            # A DELETE would not give the memory back.
            kept = f"FROM {self.table} WHERE position >> {_ROW_BITS} NOT IN ({numbers})"
            connection.execute(f"CREATE OR REPLACE TABLE {self.table} AS {kept}")
            self._files = {title: file for title, file in self._files.items() if title not in stale}
        with ExitStack() as folders:

            def scratch() -> Path:
                return Path(folders.enter_context(tempfile.TemporaryDirectory(prefix="model-monitor-")), "text")

            files: list[TextFile] = []
            for title in (title for title in states if title not in self._files):
                likely = files[-1].layout if files else None
                files.append(prepare(title, states[title].path, self.usage, scratch, likely))
            doubtful = [own for group in _groups(files) for own in self._load_apart(connection, group, states, None)]
            for group in doubtful:
                self._load_apart(connection, group, states, [file.spelling for file in self._files.values()])
        return self._query()

    def _load_apart(
        self, connection: Any, files: Sequence[TextFile], states: Mapping[str, FileState], others: list[Spelling] | None
    ) -> list[Sequence[TextFile]]:
        """Load them together, or in halves where that fails. Without `others`, returns the ambiguous groups."""
        try:
            self._load(connection, files, states, others or [])
        except (ConfigError, SourceError) as error:
            if isinstance(error, Ambiguous) and others is None and len(states) > 1:
                return [files]
            if len(files) == 1:
                raise
            halves = files[: len(files) // 2], files[len(files) // 2 :]
            return [own for half in halves for own in self._load_apart(connection, half, states, others)]
        return []

    def _load(
        self, connection: Any, files: Sequence[TextFile], states: Mapping[str, FileState], others: list[Spelling]
    ) -> None:
        names, cells = load_cells(connection, files, self.usage)
        reader = ColumnReader(self.usage, files[0].layout.separator if files[0].layout else ",", others)
        readings = reader.read(cells)
        first, self._next_number = self._next_number, self._next_number + len(files)
        values = [f"(({first} + file) << {_ROW_BITS}) + rowid AS position"]
        for name, ways in readings.items():
            values += [f"{sql} AS {self._column(connection, name, kind)}" for kind, sql in ways.items()]
        connection.execute(f"INSERT INTO {self.table} BY NAME SELECT {', '.join(values)} FROM {CELLS}")
        types = {name: frozenset(ways) for name, ways in readings.items() if ways}
        for number, file in enumerate(files, first):
            self._files[file.title] = _Loaded(number, states[file.title], names, types, reader.proved, not file.layout)

    def _column(self, connection: Any, name: str, kind: str) -> str:
        if (name, kind) not in self._stored:
            column = f"stored{len(self._stored)}"
            connection.execute(f"ALTER TABLE {self.table} ADD COLUMN {column} {kind}")
            self._stored[name, kind] = column
        return self._stored[name, kind]

    def _query(self) -> str:
        names = {key: name for _, file in sorted(self._files.items()) for key, name in file.names.items()}
        for path, file in self._files.items():
            if not file.is_json and (lacking := sorted(self.usage.required & names.keys() - file.names.keys())):
                raise SourceError(f'{path}: has no column "{names[lacking[0]]}", which the other files have')
        columns = [f"{self._value(key, name)} AS {identifier(name)}" for key, name in names.items()]
        columns += [f"position AS {ROW}"] if ROW in self.usage.roles and ROW not in names else []
        return f"SELECT {', '.join([*columns, f'position >> {_ROW_BITS}'])} AS {FILE} FROM {self.table}"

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


def _groups(files: Sequence[TextFile]) -> Iterator[list[TextFile]]:
    """Small files of one layout together, since the questions about their cells cost more than reading them."""
    waiting: dict[object, tuple[list[TextFile], int]] = {}
    for file in files:
        kind = file.layout, file.is_compressed, tuple(folder_columns(file.title))
        group, size = waiting.pop(kind, ([], 0))
        group.append(file)
        if (size := size + file.path.stat().st_size) < _GROUP_BYTES:
            waiting[kind] = group, size
        else:
            yield group
    yield from (group for group, _ in waiting.values())
