"""Parquet files as one table, read in place."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from monitor.base.errors import SourceError
from monitor.source.files.listing import PARQUET, FileState
from monitor.source.files.local_sql import identifier, literal, path_list
from monitor.source.files.usage import FILE, FOLDER, ROW, Usage

_MAGIC = b"PAR1"
_LOCAL, _ZONED, _INT96 = "local", "zoned", "INT96"
_TIME_COLUMNS = f"""
    SELECT file_name, name, CASE WHEN type = 'INT96' THEN '{_INT96}' WHEN
        duckdb_type LIKE 'TIMESTAMPTZ%' OR duckdb_type LIKE '% TIME ZONE' THEN '{_ZONED}' ELSE '{_LOCAL}' END
    FROM parquet_schema({{}}) WHERE duckdb_type LIKE 'TIMESTAMP%' OR duckdb_type = 'DATE'"""
TimeKinds = frozenset[tuple[str, str]]  # a file's columns of times, each with its kind


def is_parquet(title: str, state: FileState) -> bool:
    with state.path.open("rb") as file:
        if file.read(4) != _MAGIC and state.path.suffix.lower() not in PARQUET:
            return False
        file.seek(max(4, file.seek(0, 2) - 4))
        if file.read() != _MAGIC:
            raise SourceError(f"{title}: is not a complete Parquet file. Is it still being written?")
    return True


class ParquetTable:
    """Holds how each file stores its times. DuckDB would take a local time for UTC beside a zoned one, and Spark's
    INT96, which is an instant, for a local time.
    """

    def __init__(self, usage: Usage) -> None:
        self.usage = usage
        self.numbers: dict[FileState, int] = {}  # what the column FILE holds in each file's rows
        self._kinds: dict[FileState, TimeKinds] = {}

    def query(self, connection: Any, states: Sequence[FileState]) -> str:
        found = defaultdict(set)
        if new := [state.path for state in states if state not in self._kinds]:
            for path, name, kind in connection.execute(_TIME_COLUMNS.format(path_list(new))).fetchall():
                found[path].add((name.casefold(), kind))
        self._kinds = {state: self._kinds.get(state, frozenset(found[str(state.path)])) for state in states}
        groups = defaultdict(list)
        for state, kinds in self._kinds.items():
            groups[kinds].append(state)
        instants = {name for kinds in groups for name, kind in kinds if kind != _LOCAL}
        self.numbers = {state: number for number, state in enumerate(s for own in groups.values() for s in own)}
        return " UNION ALL BY NAME ".join(self._select(connection, own, instants) for own in groups.values())

    def _select(self, connection: Any, states: Sequence[FileState], instants: set[str]) -> str:
        # A folder's `model=024` stays text, as it would in a CSV file.
        options = "union_by_name = true, hive_types_autocast = false"
        rows = f"read_parquet({path_list([state.path for state in states])}, {options})"
        kinds, columns = dict(self._kinds[states[0]]), "*"
        zones = {name: "UTC" if kinds[name] == _INT96 else self.usage.zone.key for name in instants & kinds.keys()}
        if zones := {name: zone for name, zone in zones.items() if kinds[name] != _ZONED}:
            columns = ", ".join(  # by the outer columns' types, as a nested field may have the same name
                f"timezone({literal(zones[name.casefold()])}, {identifier(name)}::TIMESTAMP) AS {identifier(name)}"
                if name.casefold() in zones and kind.startswith(("TIMESTAMP", "DATE"))
                else identifier(name)
                for name, kind, *_ in connection.execute(f"DESCRIBE FROM {rows}").fetchall()
            )
        columns += f", file_index + {self.numbers[states[0]]} AS {FILE}"
        if ROW in self.usage.roles:
            columns += f", filename || ':' || file_row_number AS {ROW}"
        if self.usage.role(FOLDER):
            columns += f", parse_path(filename)[-2] AS {FOLDER}"
        return f"SELECT {columns} FROM {rows}"
