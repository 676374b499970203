"""Parquet and CSV files as tables in DuckDB."""

import glob
import hashlib
from pathlib import Path

from monitor.config import SourceSettings, Table
from monitor.errors import SourceError
from monitor.source.database import Database
from monitor.source.relation import Relation, describe_relation


class Files:
    def __init__(self, database: Database, settings: SourceSettings) -> None:
        self.database, self.settings = database, settings
        self.digest = ""  # of the names, sizes and times of the files that the relations show
        self.relations: tuple[Relation, Relation | None]

    def refresh(self) -> bool:
        """Pick up new and rewritten files. Returns whether there were any."""
        tables = [table for table in (self.settings.predictions, self.settings.actuals) if table.file]
        paths = [_matches(table) for table in tables]
        states = [(path, Path(path).stat().st_size, Path(path).stat().st_mtime_ns) for own in paths for path in own]
        digest = hashlib.sha256(repr(states).encode()).hexdigest()
        if digest == self.digest:
            return False
        found = [self._relation(table, own) for table, own in zip(tables, paths, strict=True)]
        self.relations, self.digest = (found[0], found[1] if found[1:] else None), digest
        return True

    def _relation(self, table: Table, paths: list[str]) -> Relation:
        listed = ", ".join("'" + path.replace("'", "''") + "'" for path in paths)
        reader = "read_parquet" if paths[0].endswith(".parquet") else "read_csv"
        return describe_relation(self.database, f"{reader}([{listed}], union_by_name = true)", str(table.file))


def _matches(table: Table) -> list[str]:
    if not (paths := sorted(glob.glob(str(table.file), recursive=True))):  # noqa: PTH207
        raise SourceError(f"{table.file}: no file matches")
    return paths
