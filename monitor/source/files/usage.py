"""What the configuration uses each column for, which decides how its text is read."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Self
from zoneinfo import ZoneInfo

from monitor.config import Column, SourceSettings, Table

# Columns that are added to every table.
ROW = "_row"  # a different value for each row
FOLDER = "_folder"  # the name of the file's own folder
FILE = "mm_file"  # for us alone: the number of a row's file, or of the change that brought it into a copy


class Role(Enum):
    """Of several that a column has, the last in this order counts."""

    UNKNOWN = auto()  # a number or a time if every cell is one, else text
    IN_SQL = auto()  # the same, with times only in ISO spelling
    LABEL = auto()
    KEY = auto()
    STAMP = auto()  # a number or a time
    NUMBER = auto()
    TIME = auto()


@dataclass(frozen=True)
class Usage:
    """Names are casefolded. Without any `roles`, every column is read, as `init` needs it."""

    roles: dict[str, Role] = field(default_factory=dict)
    required: frozenset[str] = frozenset()  # a file without one of these would lose all its pairs
    expressions: str = ""
    zone: ZoneInfo = field(default_factory=lambda: ZoneInfo("UTC"))
    date_format: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    def role(self, name: str) -> Role | None:
        if not self.roles and not self.expressions:
            return Role.UNKNOWN
        return self.roles.get(name) or (Role.IN_SQL if mentions(self.expressions, name) else None)

    @classmethod
    def of(cls, settings: SourceSettings, tables: list[Table]) -> Self:
        """For the place that holds these tables: the predictions, the actuals or both."""
        p, a = settings.predictions, settings.actuals
        uses: list[tuple[Role, Column | None]] = [(Role.LABEL, segment) for segment in settings.segments]
        required: list[Column | None] = []
        for table in tables:
            key = p.key if table is p else settings.actual_key
            uses += [(Role.TIME if at == settings.time_in_key else Role.KEY, part) for at, part in enumerate(key)]
            uses += [(Role.TIME, table.time), (Role.NUMBER, table.value), (Role.STAMP, table.arrived)]
            required += [*key, table.time, *table.values]
            if table is p:
                uses += [(Role.LABEL, label) for label in (*p.model, p.version, p.quantile_level)]
                uses += [(Role.TIME, p.issued), *((Role.NUMBER, number) for number in p.numbers)]
                uses += [(Role.IN_SQL, feature) for feature in p.features]
        uses.sort(key=lambda use: use[0].value)

        def first(key: str) -> Any:
            return next(filter(None, (getattr(table, key) for table in tables)), None)

        # A time's expression may be named after the column whose dates it builds on.
        named = [(role, own.name) for role, own in uses if own and own.name and (not own.sql or role is Role.TIME)]
        return cls(
            {name.casefold(): role for role, name in named},
            frozenset(column.name.casefold() for column in required if column and not column.sql),
            " ".join(column.sql for _, column in [*uses, (None, a.value)] if column and column.sql).casefold(),
            first("timezone") or settings.timezone,
            *map(first, ("date_format", "decimal", "encoding", "sheet")),
        )


def mentions(sql: str, name: str) -> bool:
    word = re.escape(name.replace('"', '""'))
    return bool(re.search(rf"(?<!\w){word}(?!\w)", sql, re.IGNORECASE))
