"""The tables that a database offers, with their columns' names."""

import re

from sqlalchemy import Connection, text

from monitor.source.database import Database

_SYSTEM = "'information_schema', 'pg_catalog', 'mysql', 'performance_schema', 'sys'"
_STANDARD = (
    "SELECT table_schema, table_name, column_name FROM information_schema.columns "
    f"WHERE table_schema NOT IN ({_SYSTEM})"
)
_SQLITE = (
    "SELECT 'main', t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
    "WHERE t.type IN ('table', 'view') AND t.name NOT LIKE 'sqlite_%'"
)
# Unlike information_schema, this has materialized views and can leave partitions out.
_POSTGRES = (
    "SELECT n.nspname, c.relname, a.attname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace "
    "JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped "
    f"WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition AND n.nspname NOT IN ({_SYSTEM}) "
    "AND n.nspname !~ '^_timescaledb' AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')"
)


def list_columns(database: Database) -> dict[str, list[str]]:
    """By each table's name as the configuration spells it."""

    def read(connection: Connection) -> dict[str, list[str]]:
        backend = connection.dialect.name
        ask_current = {"sqlite": "'main'", "mysql": "database()", "trino": "current_schema"}
        current = connection.scalar(text(f"SELECT {ask_current.get(backend, 'current_schema()')}"))
        statement = {"sqlite": _SQLITE, "postgresql": _POSTGRES}.get(backend, _STANDARD)
        if current and backend in ("mysql", "trino"):  # there, the URL names the schema
            statement += f" AND table_schema = {ask_current[backend]}"
        tables: dict[str, list[str]] = {}
        for schema, table, column in connection.execute(text(statement)):
            parts = [table] if schema == current else [schema, table]
            tables.setdefault(".".join(map(_spelled, parts)), []).append(column)
        return dict(sorted(tables.items()))

    return database.run(read)


def _spelled(part: str) -> str:
    if not re.search(r'[."`]', part):
        return part
    return f"`{part}`" if '"' in part else f'"{part}"'
