"""A source whose join runs in our own DuckDB: its tables are files, or are in two engines."""

import shutil
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import literal_column

from monitor.base.sql import Sql
from monitor.config import SourceSettings, Table
from monitor.source.db.connection import Database
from monitor.source.db.relations import Relation
from monitor.source.files.cache import cache_folder
from monitor.source.files.file_sets import FileSet
from monitor.source.files.local_sql import literal, loading
from monitor.source.files.table_copy import TableCopy
from monitor.source.files.usage import FILE, Usage
from monitor.source.schema.fields import Side

Reach = TypeVar("Reach")
_SIDES: tuple[Side, Side] = ("p", "a")
_MEGABYTES_A_THREAD, _LEAST_MEGABYTES = 150, 600


class LocalTables:
    """Holds the view of each table: a set of files, or the copy of a database's table."""

    def __init__(self, database: Database, settings: SourceSettings) -> None:
        p, a = settings.predictions, settings.actuals
        groups: list[list[Table]] = [[p], [a]] if a.origins else [[p, a]]
        self._database, self._spill_folder = database, ""
        self._tables = [
            FileSet(database, f"rows{position}", tables[0].file, Usage.of(settings, tables))
            if tables[0].file
            else TableCopy(database, f"rows{position}", settings, tables[0])
            for position, tables in enumerate(groups)
        ]
        self.copies = [table for table in self._tables if isinstance(table, TableCopy)]

    @property
    def relations(self) -> tuple[Relation, Relation | None]:
        return self._tables[0].relation, self._tables[1].relation if self._tables[1:] else None

    @property
    def note(self) -> dict[str, Any]:
        """The tables' present state, to be stored and later passed to `changes_since`."""
        return {side: table.note for side, table in zip(_SIDES, self._tables, strict=False)}

    def refresh(self) -> bool:
        """Bring the views up to date. Returns whether their columns may have changed."""
        before = self.note
        if self.copies:
            self._allow_spilling()
        for table in self._tables:
            table.refresh()
        return self._filters(before) is None

    def changes_since(self, note: Mapping[str, Any], reach_of: Callable[[Mapping[Side, Sql]], Reach]) -> Reach | None:
        """Calls `reach_of` with filters for the rows that came or went since the note. None if any row may have."""
        if (filters := self._filters(note)) is None:
            return None
        copies = [copy for copy in self.copies if filters]
        try:
            for copy in copies:
                copy.show_gone(note[copy.remote.side])
            return reach_of(filters)
        finally:
            for copy in copies:
                copy.show_gone(None)

    def close(self) -> None:
        for copy in self.copies:
            copy.database.close()
        if self._spill_folder:
            shutil.rmtree(self._spill_folder, ignore_errors=True)

    def _filters(self, note: Mapping[str, Any]) -> dict[Side, Sql] | None:
        numbers = [table.numbers_since(note.get(side, {})) for side, table in zip(_SIDES, self._tables, strict=False)]
        if None in numbers:
            return None
        both = zip(_SIDES, (numbers[0], numbers[-1]), strict=True)
        return {side: literal_column(f"{side}.{FILE}").in_(own) for side, own in both if own}

    def _allow_spilling(self) -> None:
        """Let DuckDB spill to the cache. In each cycle, as the folder may have been deleted."""
        folder = cache_folder(Path(self._spill_folder).name or uuid.uuid4().hex)
        if not self._spill_folder:
            with loading(self._database, str(folder)) as connection:
                (threads,) = connection.execute("SELECT current_setting('threads')").fetchone()
                megabytes = max(_LEAST_MEGABYTES, _MEGABYTES_A_THREAD * threads)
                connection.execute(f"SET temp_directory = {literal(str(folder))}; SET memory_limit = '{megabytes}MB'")
            self._spill_folder = str(folder)
