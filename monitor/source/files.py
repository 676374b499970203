"""Parquet and CSV files as tables in DuckDB."""

import hashlib
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from sqlalchemy import event

from monitor.config import SourceSettings, Table
from monitor.errors import SourceError, Stopped
from monitor.source.csv.roles import ROW, Usage
from monitor.source.database import Database
from monitor.source.dialects.duckdb import DuckDB
from monitor.source.relation import Relation, describe_relation

States = Mapping[Path, tuple[int, ...]]
_PARQUET, _CSV = (".parquet", ".parq", ".pq"), (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_MAGIC = b"PAR1"


class Files:
    def __init__(self, database: Database, settings: SourceSettings) -> None:
        p, a = settings.predictions, settings.actuals
        groups: list[list[Table]] = [[p], [a]] if a.file else [[p, a]]
        self._sets = [
            FileSet(database, f"files{position}", Path(str(tables[0].file)), Usage.of(settings, tables))
            for position, tables in enumerate(groups)
        ]
        self.digest = ""  # of the names, sizes and times of the files that the relations show
        self.relations: tuple[Relation, Relation | None]

    def refresh(self) -> bool:
        """Pick up new and rewritten files. Returns whether there were any."""
        states = [files.states() for files in self._sets]
        digest = hashlib.sha256(repr(states).encode()).hexdigest()
        if digest == self.digest:
            return False
        self.digest = ""  # after a failure half-way, the relations show no state of the files
        found = [files.show(own) for files, own in zip(self._sets, states, strict=True)]
        self.relations, self.digest = (found[0], found[1] if found[1:] else None), digest
        return True


class FileSet:
    """The files that one path or pattern names, as one view."""

    def __init__(self, database: Database, view: str, pattern: Path, usage: Usage) -> None:
        from monitor.source.csv.table import CsvTable  # needs DuckDB, which only an open database vouches for

        self.database, self.view, self.pattern, self.usage = database, view, pattern, usage
        self._csv = CsvTable(view, usage)
        self._loading: Any = None
        self._is_closed = False
        event.listen(database.engine, "engine_disposed", self._stop)

    def states(self) -> States:
        try:
            found = {path: path.stat() for path in _matches(self.pattern)}
        except OSError as error:
            raise SourceError(f"{error.filename}: {error.strerror}") from None
        if not found:
            raise SourceError(f"{self.pattern}: no file matches")
        return {path: (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in found.items()}

    def show(self, states: States) -> Relation:
        import duckdb

        dialect = self.database.dialect
        assert isinstance(dialect, DuckDB)
        try:
            # Not through `Database.run`: loading may rightly take longer than a query's `timeout`.
            with closing(dialect.connect()) as self._loading:
                self._loading.execute(f"CREATE OR REPLACE VIEW {self.view} AS {self._query(states)}")
        except OSError as error:
            raise SourceError(f"{error.filename or self.pattern}: {error.strerror}") from None
        except duckdb.Error as error:
            if self._is_closed:
                raise Stopped("the source was closed") from None
            raise SourceError(f"{self.pattern}: {str(error).splitlines()[0][:300]}") from None
        finally:
            self._loading = None
        return describe_relation(self.database, self.view, str(self.pattern))

    def _query(self, states: States) -> str:
        from monitor.source.csv.load import path_literal

        parquet = [path for path in states if _is_parquet(path)]
        if not parquet:
            return self._csv.update(self._loading, states)
        if other := next(iter(states.keys() - set(parquet)), None):
            raise SourceError(f"{self.pattern}: matches Parquet files and also {other.name}. Narrow the pattern")
        row = f", filename || ':' || file_row_number AS {ROW}" if ROW in self.usage.roles else ""
        # A folder's `model=024` stays text, as it would in a CSV file.
        options = "union_by_name = true, hive_types_autocast = false"
        return f"SELECT *{row} FROM read_parquet([{', '.join(map(path_literal, parquet))}], {options})"

    def _stop(self, _: object) -> None:
        self._is_closed = True
        if loading := self._loading:
            loading.interrupt()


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
