"""Enough of a table's rows to guess from: all of a small table, and both ends of a large one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from monitor.setup.guess.derived import DerivedColumn
from monitor.source.db.relations import Relation, pick
from monitor.source.schema.fields import NUMBERS, Kind

END_ROWS = 30_000


@dataclass
class Sample:
    """Holds the rows and each usable column's kind. Times are seconds since 1970; all else is as the driver gave it."""

    name: str
    relation: Relation
    rows: pd.DataFrame
    kinds: dict[str, Kind]
    times: list[str]
    is_whole: bool
    derived: dict[str, DerivedColumn]
    unusable: dict[str, str]  # the columns that need an expression, such as intervals, and their types
    _texts: dict[str, "pd.Series[Any]"] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return list(self.kinds)

    @property
    def numbers(self) -> list[str]:
        """With the columns that are still empty."""
        return [c for c, kind in self.kinds.items() if kind in (*NUMBERS, Kind.UNKNOWN) and c not in self.times]

    @property
    def labels(self) -> list[str]:
        """The columns that could tell one thing from another."""
        known = [c for c, kind in self.kinds.items() if kind is not Kind.UNKNOWN and c not in self.times]
        return [c for c in known if not self.has_fractions(c)]

    @property
    def unbroken(self) -> pd.DataFrame:
        """Rows that cover one stretch of time in full."""
        return self.rows if self.is_whole else self.rows.tail(END_ROWS)

    def find(self, name: str) -> str | None:
        return pick(name.strip(), [*self.columns, *self.unusable])

    def drop(self, *columns: str) -> None:
        self.kinds = {column: kind for column, kind in self.kinds.items() if column not in columns}
        self.times = [column for column in self.times if column not in columns]

    def rename(self, column: str, title: str) -> None:
        self.rows[title], self.kinds[title] = self.rows[column], self.kinds.pop(column)
        self.derived[title] = DerivedColumn(lambda dialect: dialect.quote(column), title)

    def values(self, column: str) -> "pd.Series[float]":
        return pd.to_numeric(self.rows[column], errors="coerce").astype(float)

    def has_fractions(self, column: str) -> bool:
        return self.kinds[column] is Kind.NUMBER and bool((self.values(column) % 1 > 0).any())

    def keys(self, columns: Sequence[str]) -> pd.DataFrame:
        """These columns in a form that compares between tables, named by position."""
        for column in set(columns) - self._texts.keys():
            cells = self.rows[column]
            self._texts[column] = cells if column in self.times else cells.map(as_text, na_action="ignore")
        named: dict[int, Any] = {at: self._texts[column] for at, column in enumerate(columns)}
        return pd.DataFrame(named or {0: 0}, index=self.rows.index)

    def distinct(self, *columns: str) -> int:
        return len(self.keys(columns).drop_duplicates())

    def repeats(self, *columns: str) -> int:
        """Rows that share these columns with an earlier row, and are no exact copy of one."""
        return int((self.keys(columns).duplicated() & ~self.copies).sum())

    @cached_property
    def copies(self) -> "pd.Series[bool]":
        return self.rows.duplicated()

    def filled(self, column: str) -> float:
        """The share that is not NULL."""
        return float(self.rows[column].notna().mean())


def as_text(value: Any) -> str:
    if isinstance(value, bytes | memoryview):
        return value.hex()
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
