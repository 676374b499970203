"""A table in DuckDB whose rows are replaced part by part, and which remembers what has changed."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from monitor.source.db.export import NULL, NUMERIC, Batch, common_type
from monitor.source.files.local_sql import identifier, literal, path_list
from monitor.source.files.usage import FILE, Role

_AS_NUMERIC = {Role.KEY: "VARCHAR", Role.LABEL: "VARCHAR", Role.STAMP: "DECIMAL(38, 9)"}  # else a double will do


class CopiedRows:
    """Holds the columns' types, and the number of the last change. In the table, columns are `c0`, `c1` and so on.

    A row has the number of the change that brought it or took it away. One that has gone stays until its buckets have
    been read again, since only it can tell which those are.
    """

    def __init__(
        self, connection: Any, view: str, shown: Sequence[str], copied: Sequence[str], roles: Sequence[Role | None]
    ) -> None:
        """The view has all `shown` columns, so that messages can suggest them. Only the `copied` ones hold values."""
        self.view, self.table, self._roles = view, f"{view}_rows", roles
        self.types: list[str | None] = [None] * len(roles)
        self.columns = [f"c{position}" for position in range(len(roles))]
        self.last_change, self.forgotten, self._deleted = 0, 0, 0
        values = dict(zip(copied, self.columns, strict=False))
        self._shown = ", ".join(f"{values.get(name, 'NULL::VARCHAR')} AS {identifier(name)}" for name in shown)
        listed = ", ".join(f"{column} VARCHAR" for column in self.columns)
        connection.execute(f"CREATE OR REPLACE TABLE {self.table} ({listed}, change INTEGER, is_gone BOOLEAN)")

    def show(self, connection: Any, *, with_gone: bool = False) -> None:
        rows = self.table + ("" if with_gone else " WHERE NOT is_gone")
        connection.execute(f"CREATE OR REPLACE VIEW {self.view} AS SELECT {self._shown}, change AS {FILE} FROM {rows}")

    def count(self, connection: Any) -> int:
        return _count(connection, f"SELECT count(*) FROM {self.table} WHERE NOT is_gone")

    def sample_stamps(self, connection: Any, step: int) -> list[Any]:
        rows = connection.execute(f"SELECT {self.columns[-1]} FROM {self.table} WHERE (rowid + 1) % {step} = 0")
        return [stamp for (stamp,) in rows.fetchall() if stamp is not None]

    def fill(self, connection: Any, batches: Iterable[Batch]) -> None:
        connection.execute(f"TRUNCATE {self.table}")
        self._insert(connection, [self.table], batches, 0)

    def receive(self, connection: Any, batches: Iterable[Batch]) -> None:
        """Into the temporary table `fresh`."""
        connection.execute(f"CREATE OR REPLACE TEMP TABLE fresh AS FROM {self.table} LIMIT 0")
        self._insert(connection, ["fresh", self.table], batches, self.last_change + 1)

    def replace(self, connection: Any, old: str) -> int:
        """Replace the rows that meet `old`, which calls the table `kept`, with `fresh`. Returns how many have gone."""
        digest, create = f"hash({', '.join(self.columns)})", "CREATE OR REPLACE TEMP TABLE"
        chosen = f"SELECT rowid AS place, {digest} AS digest FROM {self.table} kept WHERE NOT is_gone AND ({old})"
        connection.execute(f"{create} old AS {chosen}")
        both = f"SELECT digest, -1 AS sign FROM old UNION ALL SELECT {digest}, 1 FROM fresh"
        differing = f"SELECT digest FROM ({both}) GROUP BY 1 HAVING sum(sign) != 0"
        if not _count(connection, f"{create} differing AS {differing}"):
            return 0
        self.last_change += 1
        mark = f"UPDATE {self.table} SET is_gone = true, change = {self.last_change}"
        gone = _count(connection, f"{mark} WHERE rowid IN (SELECT place FROM old WHERE digest IN (FROM differing))")
        connection.execute(f"INSERT INTO {self.table} FROM fresh WHERE {digest} IN (FROM differing)")
        return gone

    def forget_gone(self, connection: Any, last_change: int) -> None:
        self.forgotten = last_change
        self._deleted += _count(connection, f"DELETE FROM {self.table} WHERE is_gone AND change <= {last_change}")
        if self._deleted > 100_000 and 2 * self._deleted > _count(connection, f"SELECT count(*) FROM {self.table}"):
            connection.execute(f"CREATE OR REPLACE TABLE {self.table} AS FROM {self.table}")  # which frees their memory
            self._deleted = 0

    def _insert(self, connection: Any, tables: Sequence[str], batches: Iterable[Batch], number: int) -> None:
        """Into the first of the tables. Where a value needs a wider type, the column changes in all of them."""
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


def _count(connection: Any, statement: str) -> int:
    return int(connection.execute(statement).fetchone()[0])
