"""The files that one path or pattern names, as one view in DuckDB."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monitor.base.errors import SourceError
from monitor.source.db.connection import Database
from monitor.source.db.relations import Relation
from monitor.source.files import lakes
from monitor.source.files.listing import FileState, spelled
from monitor.source.files.local_sql import loading
from monitor.source.files.parquet import ParquetTable, is_parquet
from monitor.source.files.usage import FILE, Usage

FileStates = Mapping[Path, FileState]  # by the path that users know each file by


class FileSet:
    """Holds the size and times of each file that the view shows, and the rows of those that are text."""

    relation: Relation

    def __init__(self, database: Database, view: str, pattern: Path, usage: Usage) -> None:
        from monitor.source.files.csv.table import CsvTable  # imports duckdb, which is an extra

        self.database, self.view, self.pattern, self.usage = database, view, pattern, usage
        self.title = spelled(pattern)
        self.note: dict[str, Any] = {}  # enough to tell later whether these files are all still the same
        self._text, self._parquet = CsvTable(view, usage), ParquetTable(usage)
        self._types: list[tuple[str, str]] = []
        self._numbers: dict[FileState, int] = {}  # of the files that the view shows

    def refresh(self) -> None:
        """Pick up new and rewritten files."""
        states = self.states()
        if set(states.values()) != self._numbers.keys() or not self.note:
            self.note = {}  # so that a failure half-way leads to a full read
            self.relation = self.show(states)
            newest = max(state.changed for state in states.values())
            self.note = {"newest": newest, "digest": self._digest(newest)}

    def numbers_since(self, note: Mapping[str, Any]) -> list[int] | None:
        """The numbers of the files added since the note. None if a file was rewritten or removed."""
        if note == self.note:
            return []
        if "digest" not in note or self._digest(note["newest"]) != note["digest"]:
            return None
        if any(name.casefold() == "file_index" for name, _ in self._types):
            return None  # it hides DuckDB's own column of that name
        return [number for state, number in self._numbers.items() if state.changed > note["newest"]]

    def states(self) -> FileStates:
        try:
            paths = lakes.files_of(self.pattern, self.usage, self.database)
            states = {known: FileState.of(path) for known, path in paths.items()}
        except OSError as error:
            raise SourceError(f"{error.filename or self.title}: {error.strerror}") from None
        if not states:
            raise SourceError(f"{self.title}: no file matches")
        return states

    def show(self, states: FileStates) -> Relation:
        with loading(self.database, self.title) as connection:
            connection.execute(f"CREATE OR REPLACE VIEW {self.view} AS {self._query(connection, states)}")
            self._types = [row[:2] for row in connection.execute(f"DESCRIBE {self.view}").fetchall()]
        return Relation(self.view, self.title, tuple(name for name, _ in self._types if name != FILE))

    def _query(self, connection: Any, states: FileStates) -> str:
        titled = {spelled(path): state for path, state in states.items()}
        text = [title for title, state in titled.items() if not is_parquet(title, state)]
        if len(text) == len(states):
            query = self._text.update(connection, titled)
            self._numbers = self._text.numbers
            return query
        if text:
            raise SourceError(f"{self.title}: matches Parquet files and also {Path(text[0]).name}. Narrow the pattern")
        query = self._parquet.query(connection, list(states.values()))
        self._numbers = self._parquet.numbers
        return query

    def _digest(self, newest: int) -> str:
        """With the columns' types, as a new file can change how the old ones read."""
        older = sorted((str(state.path), *state[1:]) for state in self._numbers if state.changed <= newest)
        return hashlib.sha256(repr((older, sorted(self._types))).encode()).hexdigest()
