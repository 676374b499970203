"""A table in DuckDB whose rows are replaced part by part, and which remembers what each round changed."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from monitor.source.db.export import NULL, NUMERIC, Batch, common_type
from monitor.source.files.csv.cells import identifier, literal, path_list
from monitor.source.files.csv.roles import FILE, Role

_AS_NUMERIC = {Role.KEY: "VARCHAR", Role.LABEL: "VARCHAR", Role.STAMP: "DECIMAL(38, 9)"}  # else a double will do


class CopiedRows:
    """Holds the columns' types. In the table, they are `c0`, `c1` and so on.

    A row has the number of the round that brought it or took it away. One that has gone stays until its buckets have
    been read again, since only it can tell which those are.
    """

    def __init__(self, connection: Any, view: str, roles: Sequence[Role | None]) -> None:
        self.view, self.table, self._roles = view, f"{view}_rows", roles
        self.types: list[str | None] = [None] * len(roles)
        self.columns = [f"c{position}" for position in range(len(roles))]
        self._deleted = 0
        listed = ", ".join(f"{column} VARCHAR" for column in self.columns)
        connection.execute(f"CREATE OR REPLACE TABLE {self.table} ({listed}, round INTEGER, is_gone BOOLEAN)")

    def show(self, connection: Any, names: Sequence[str], others: Sequence[str], *, with_gone: bool = False) -> None:
        """The first columns under these names. The `others` are empty, and serve only to be suggested in messages."""
        columns = [f"{column} AS {identifier(name)}" for column, name in zip(self.columns, names, strict=False)]
        columns += [f"NULL::VARCHAR AS {identifier(name)}" for name in others]
        rows = self.table + ("" if with_gone else " WHERE NOT is_gone")
        connection.execute(
            f"CREATE OR REPLACE VIEW {self.view} AS SELECT {', '.join(columns)}, round AS {FILE} FROM {rows}"
        )

    def has_rows(self, connection: Any) -> bool:
        return bool(connection.execute(f"FROM {self.table} WHERE NOT is_gone LIMIT 1").fetchall())

    def fill(self, connection: Any, batches: Iterable[Batch]) -> None:
        connection.execute(f"TRUNCATE {self.table}")
        self._insert(connection, [self.table], batches, 0)

    def replace(self, connection: Any, batches: Iterable[Batch], old: str, number: int) -> tuple[int, int]:
        """Make the rows that meet the condition `old` equal to these, which it can name as `fresh`.

        Returns how many have come and gone in this round `number`.
        """
        connection.execute(f"CREATE OR REPLACE TEMP TABLE fresh AS FROM {self.table} LIMIT 0")
        self._insert(connection, ["fresh", self.table], batches, number)
        digest = f"hash({', '.join(self.columns)})"
        connection.execute(
            f"CREATE OR REPLACE TEMP TABLE old AS SELECT rowid AS place, {digest} AS digest FROM {self.table} "
            f"WHERE NOT is_gone AND ({old})"
        )
        both = f"SELECT digest, -1 AS sign FROM old UNION ALL SELECT {digest}, 1 FROM fresh"
        connection.execute(
            f"CREATE OR REPLACE TEMP TABLE differing AS SELECT digest FROM ({both}) GROUP BY 1 HAVING sum(sign) != 0"
        )
        if not connection.fetchone()[0]:
            return 0, 0
        leaving = "SELECT place FROM old WHERE digest IN (FROM differing)"
        connection.begin()
        update = f"UPDATE {self.table} SET is_gone = true, round = {number} WHERE rowid IN ({leaving})"
        (gone,) = connection.execute(update).fetchone()
        (come,) = connection.execute(
            f"INSERT INTO {self.table} FROM fresh WHERE {digest} IN (FROM differing)"
        ).fetchone()
        connection.commit()
        return come, gone

    def forget_gone(self, connection: Any, last_round: int) -> None:
        self._deleted += connection.execute(
            f"DELETE FROM {self.table} WHERE is_gone AND round <= {last_round}"
        ).fetchone()[0]
        if (
            self._deleted > 100_000
            and self._deleted > connection.execute(f"SELECT count(*) FROM {self.table}").fetchone()[0] / 2
        ):
            connection.execute(f"CREATE OR REPLACE TABLE {self.table} AS FROM {self.table}")  # which frees their memory
            self._deleted = 0

    def _insert(self, connection: Any, tables: Sequence[str], batches: Iterable[Batch], number: int) -> None:
        """Into the first of the tables. All of them get columns that can hold the values."""
        options = (
            f"""auto_detect = false, header = false, delim = ',', quote = '"', escape = '"', new_line = '\\n', """
            f"nullstr = {literal(NULL)}, columns = {dict.fromkeys(self.columns, 'VARCHAR')}"
        )
        for types, text in batches:
            for position, kind in enumerate(map(common_type, self.types, types)):
                if kind != self.types[position]:
                    self.types[position] = kind
                    for table in tables:
                        connection.execute(f"ALTER TABLE {table} ALTER c{position} TYPE {self._type(position)}")
            values = ", ".join(map(self._value, range(len(self.columns))))
            with tempfile.NamedTemporaryFile(prefix="model-monitor-") as file:
                file.write(text)
                file.flush()
                rows = f"read_csv({path_list([Path(file.name)])}, {options})"
                connection.execute(f"INSERT INTO {tables[0]} SELECT {values}, {number}, false FROM {rows}")

    def _type(self, position: int) -> str:
        kind, role = self.types[position], self._roles[position]
        return _AS_NUMERIC.get(role or Role.NUMBER, "DOUBLE") if kind == NUMERIC else kind or "VARCHAR"

    def _value(self, position: int) -> str:
        kind = self._type(position)
        return f"unhex(c{position}[3:])" if kind == "BLOB" else f"TRY_CAST(c{position} AS {kind})"
