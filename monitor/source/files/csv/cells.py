"""The cells of some files as text, and the questions that settle how to read them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from monitor.base.errors import ConfigError
from monitor.source.files.local_sql import literal

CELLS = "cells"  # the temporary table
_NULLS = ("na", "n/a", "#n/a", "<na>", "null", "none", "nil", "nat", "missing", "\\n", "-", "--", "–", "—", ".", "?")


class Ambiguous(ConfigError):
    """A file can be read in more than one way. The table key `key` settles it."""

    def __init__(self, path: str, doubt: str, key: str, choices: dict[str, str]) -> None:
        ways = " or ".join(f'`{key}: "{choice}"` ({meaning})' for choice, meaning in choices.items())
        super().__init__(f"{path}: {doubt}. Beside `file`, set {ways}")
        self.path, self.doubt, self.key, self.choices = path, doubt, key, choices


@dataclass(frozen=True)
class Cells:
    """One column. Its `sql` is trimmed text, and NULL where the cell is empty."""

    connection: Any
    titles: Sequence[str]  # of the files, by the number in the column `file`
    name: str
    sql: str
    rows: str = CELLS  # the table, or a query for some of it

    @property
    def path(self) -> str:
        """For errors. A group of files that fails is split until the faulty one is alone, and so first."""
        return self.titles[0]

    @property
    def is_null(self) -> str:
        """Whether a cell says that it has no number or time."""
        return f"({self.sql} IS NULL OR lower({self.sql}) IN ({', '.join(map(literal, _NULLS))}))"

    def head(self, count: int) -> "Cells":
        """The first cells that hold a value."""
        return replace(self, rows=f"(FROM {self.rows} WHERE NOT {self.is_null} LIMIT {count})")

    def matches(self, pattern: str) -> str:
        return f"regexp_full_match({self.sql}, {literal(pattern)})"

    def first(self, condition: str) -> str | None:
        """A cell that meets the condition."""
        row = self.ask(f"SELECT {self.sql} FROM {self.rows} WHERE {condition} LIMIT 1")
        return str(row[0][0]) if row else None

    def by_file(self, condition: str, among: str) -> list[tuple[str, str, int, int]]:
        """For each file with cells that meet the condition: its title, one such cell, and both conditions' counts."""
        if self.first(condition) is None:
            return []
        rows = self.ask(
            f"SELECT file, first({self.sql}) FILTER ({condition}), count(*) FILTER ({condition}), "
            f"count(*) FILTER ({among}) FROM {self.rows} GROUP BY file ORDER BY file"
        )
        return [(self.titles[file], cell, count, others) for file, cell, count, others in rows if count]

    def all_match(self, pattern: str) -> bool:
        return self.first(f"CASE WHEN {self.matches(pattern)} THEN false ELSE NOT {self.is_null} END") is None

    def ask(self, statement: str) -> list[tuple[Any, ...]]:
        return list(self.connection.execute(statement).fetchall())

    def quote(self, cell: str | None) -> str:
        return f'"{str(cell)[:60]}" in the column "{self.name}"'
