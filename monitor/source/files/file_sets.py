"""Parquet and CSV files as tables in DuckDB."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import literal_column

from monitor.base.errors import SourceError
from monitor.base.sql import Sql
from monitor.config import SourceSettings, Table
from monitor.source.db.connection import Database
from monitor.source.db.dialects.duckdb import DuckDB
from monitor.source.db.relations import Relation
from monitor.source.files.csv.roles import FILE, ROW, Usage
from monitor.source.schema.fields import Side


class FileState(NamedTuple):
    size: int
    modified: int
    changed: int  # also when the file was moved or copied here


FileStates = Mapping[Path, FileState]
_SIDES: tuple[Side, Side] = ("p", "a")
_PARQUET, _CSV = (".parquet", ".parq", ".pq"), (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_MAGIC = b"PAR1"


class Files:
    """Holds a source's sets of files, and the size and times of each file that their views show."""

    def __init__(self, database: Database, settings: SourceSettings) -> None:
        p, a = settings.predictions, settings.actuals
        groups: list[list[Table]] = [[p], [a]] if a.file else [[p, a]]
        self._sets = [
            FileSet(database, f"files{position}", Path(str(tables[0].file)), Usage.of(settings, tables))
            for position, tables in enumerate(groups)
        ]
        self._states: list[FileStates] = []  # of the files that the relations show
        self.relations: tuple[Relation, Relation | None]
        self.note: dict[str, Any] = {}  # enough to tell later whether these files are all still the same

    def refresh(self) -> bool:
        """Pick up new and rewritten files. Returns whether more has changed than that files were added."""
        states, before = [files.states() for files in self._sets], self.note
        if states == self._states:
            return False
        self._states, self.note = [], {}  # after a failure half-way, the relations show no state of the files
        found = [files.show(own) for files, own in zip(self._sets, states, strict=True)]
        self.relations, self._states = (found[0], found[1] if found[1:] else None), states
        newest = max(state.changed for own in states for state in own.values())
        self.note = {"newest": newest, "digest": self._digest(newest)}
        return self.added_since(before) is None

    def added_since(self, note: Mapping[str, Any]) -> dict[Side, Sql] | None:
        """For each table with new files, a filter for their rows. None if anything else has changed, since any row of
        a rewritten file may have.
        """
        if note == self.note:
            return {}
        if not note or self._digest(note["newest"]) != note["digest"]:
            return None
        if any(name.casefold() == "file_index" for files in self._sets for name, _ in files.types):
            return None  # it hides DuckDB's own column of that name
        filters: dict[Side, Sql] = {}
        for side, position in zip(_SIDES, (0, -1), strict=True):
            if new := [path for path, state in self._states[position].items() if state.changed > note["newest"]]:
                filters[side] = literal_column(f"{side}.{FILE}").in_(self._sets[position].marks(new))
        return filters

    def _digest(self, newest: int) -> str:
        """With the columns' types, as a new file can change how the old ones read."""
        older = [[(path, *state) for path, state in own.items() if state.changed <= newest] for own in self._states]
        return hashlib.sha256(repr((older, [files.types for files in self._sets])).encode()).hexdigest()


class FileSet:
    """The files that one path or pattern names, as one view."""

    def __init__(self, database: Database, view: str, pattern: Path, usage: Usage) -> None:
        from monitor.source.files.csv.table import CsvTable  # needs DuckDB, which only an open database vouches for

        self.database, self.view, self.pattern, self.usage = database, view, pattern, usage
        self._csv = CsvTable(view, usage)
        self.types: list[tuple[str, str]] = []
        self._numbers: dict[Path, int] = {}
        self._loading: Any = None

    def states(self) -> FileStates:
        try:
            found = {path: path.stat() for path in _matches(self.pattern)}
        except OSError as error:
            raise SourceError(f"{error.filename}: {error.strerror}") from None
        if not found:
            raise SourceError(f"{self.pattern}: no file matches")
        return {path: FileState(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in found.items()}

    def show(self, states: FileStates) -> Relation:
        import duckdb

        dialect = self.database.dialect
        assert isinstance(dialect, DuckDB)
        try:
            # Not through `Database.run`: loading may rightly take longer than a query's `timeout`.
            with closing(dialect.connect()) as self._loading, self.database.abortable(self._loading.interrupt):
                self._loading.execute(f"CREATE OR REPLACE VIEW {self.view} AS {self._query(states)}")
                self.types = [row[:2] for row in self._loading.execute(f"DESCRIBE {self.view}").fetchall()]
        except OSError as error:
            raise SourceError(f"{error.filename or self.pattern}: {error.strerror}") from None
        except duckdb.Error as error:
            raise SourceError(f"{self.pattern}: {str(error).splitlines()[0][:300]}") from None
        finally:
            self._loading = None
        return Relation(self.view, str(self.pattern), tuple(name for name, _ in self.types if name != FILE))

    def marks(self, paths: Sequence[Path]) -> list[int]:
        """What the column FILE holds in the rows of these files."""
        return [self._numbers[path] for path in paths]

    def _query(self, states: FileStates) -> str:
        from monitor.source.files.csv.load import path_literal

        parquet = [path for path in states if _is_parquet(path)]
        if not parquet:
            query = self._csv.update(self._loading, states)
            self._numbers = self._csv.numbers
            return query
        if other := next(iter(states.keys() - set(parquet)), None):
            raise SourceError(f"{self.pattern}: matches Parquet files and also {other.name}. Narrow the pattern")
        row = f", filename || ':' || file_row_number AS {ROW}" if ROW in self.usage.roles else ""
        # A folder's `model=024` stays text, as it would in a CSV file.
        options = "union_by_name = true, hive_types_autocast = false"
        self._numbers = {path: number for number, path in enumerate(parquet)}
        listed = ", ".join(map(path_literal, parquet))
        return f"SELECT *, file_index AS {FILE}{row} FROM read_parquet([{listed}], {options})"


def _matches(pattern: Path) -> list[Path]:
    if pattern.is_file():
        return [pattern]
    # A folder that exists is meant as it is spelled, brackets and all.
    root = next(folder for folder in (pattern, *pattern.parents) if folder.is_dir())
    if root == pattern:
        found = [path for path in root.rglob("*") if path.name.lower().endswith(_PARQUET + _CSV)]
    else:
        below = str(pattern.relative_to(root))
        try:
            found = list(root.glob(below + "/*" if pattern.name == "**" else below))
        except ValueError:
            raise SourceError(f"{pattern}: ** must stand alone between slashes, as in scored/**/*.parquet") from None
    # Writers keep their markers and unfinished parts under such names: _SUCCESS, _temporary, .part.crc.
    hidden = tuple(mark for mark in "._" if not pattern.name.startswith(mark))
    return sorted(
        path
        for path in found
        if path.is_file()
        and not any(part.startswith(hidden) and "=" not in part for part in path.parts[len(root.parts) :])
    )


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        if file.read(4) != _MAGIC and path.suffix.lower() not in _PARQUET:
            return False
        file.seek(max(4, file.seek(0, 2) - 4))
        if file.read() != _MAGIC:
            raise SourceError(f"{path}: is not a complete Parquet file. Is it still being written?")
    return True
