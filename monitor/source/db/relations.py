"""A table or query in the source: finding it, its columns and its indexes."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, Select, TextClause, false, inspect, literal_column, select, text
from sqlalchemy.exc import NoSuchTableError, SAWarning

from monitor.base.errors import ConfigError, did_you_mean
from monitor.base.sql import Sql
from monitor.config import Table
from monitor.source.db.connection import Database, Rejected


@dataclass(frozen=True)
class Relation:
    code: str
    title: str  # as the user knows it
    columns: tuple[str, ...] = ()
    indexes: tuple[tuple[str, ...], ...] | None = None  # None where we cannot see them: a view, a query
    unique: tuple[frozenset[str], ...] = ()
    nullable: frozenset[str] = frozenset()

    def named(self, alias: str) -> TextClause:
        # Escaped, or text() would take `:name` for a parameter.
        return text(self.code.replace(":", r"\:") + f" AS {alias}")

    def select(self, alias: str, *columns: Sql) -> Select[Any]:
        return select(*columns).select_from(self.named(alias))

    def find(self, name: str) -> str | None:
        return pick(name, self.columns)

    def leads_index(self, column: str | None) -> bool:
        return any(index[0] == column for index in self.indexes or ())


def pick(name: str, names: Sequence[str]) -> str | None:
    """The name itself, or the only one that differs from it by letter case."""
    alike = [other for other in names if other.casefold() == name.casefold()]
    return name if name in names else alike[0] if len(alike) == 1 else None


def find_relation(database: Database, table: Table, place: str) -> Relation:
    if table.query:
        query = re.sub(r";\s*(--[^\n']*\s*)*$", "", table.query.strip())
        try:
            return describe_relation(database, f"({query}\n)", "the query")
        except Rejected as error:
            raise ConfigError(f"{place}.query: {error}") from None
    name = str(table.table)
    parts = [part.strip('"`') for part in re.findall(r'"[^"]+"|`[^`]+`|[^.]+', name)]
    try:
        return find_table(database, parts)
    except Rejected as error:
        known = list_tables(database, ".".join(parts[:-1]) or None)
        if not known or parts[-1] in known:
            raise ConfigError(f"{place}.table: cannot read {name}: {error}") from None
        if not (spelling := pick(parts[-1], known)):
            raise ConfigError(f'{place}.table: there is no table "{name}". {did_you_mean(parts[-1], known)}') from None
        return find_table(database, [*parts[:-1], spelling])


def find_table(database: Database, parts: Sequence[str]) -> Relation:
    found = describe_relation(database, ".".join(map(database.dialect.quote, parts)), ".".join(parts))
    if not database.dialect.has_indexes:
        return found
    indexed = database.run(lambda connection: _with_indexes(connection, found, parts))
    has_heirs = database.run(lambda connection: database.dialect.has_heirs(connection, found.code))
    return replace(indexed, unique=()) if has_heirs else indexed


def describe_relation(database: Database, code: str, title: str) -> Relation:
    nothing = Relation(code, title).select("t", literal_column("*")).where(false())
    return Relation(code, title, database.run(lambda connection: tuple(connection.execute(nothing).keys())))


def list_tables(database: Database, schema: str | None) -> list[str]:
    try:
        return database.run(lambda connection: database.dialect.table_names(connection, schema))
    except Rejected:
        return []


def list_columns(database: Database) -> dict[str, list[str]]:
    """By each table's name as the configuration spells it."""
    tables: dict[str, list[str]] = {}
    for parts, column in database.run(database.dialect.columns):
        tables.setdefault(".".join(map(_spelled, parts)), []).append(column)
    return dict(sorted(tables.items()))


def _spelled(part: str) -> str:
    if not re.search(r'[."`]', part):
        return part
    return f"`{part}`" if '"' in part else f'"{part}"'


def _with_indexes(connection: Connection, relation: Relation, parts: Sequence[str]) -> Relation:
    inspector, name, schema = inspect(connection), parts[-1], parts[-2] if len(parts) > 1 else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SAWarning)  # about column types and indexes that do not concern us
        try:
            if not (name := pick(name, inspector.get_table_names(schema)) or ""):
                return relation
            primary = tuple(inspector.get_pk_constraint(name, schema)["constrained_columns"])
            columns = inspector.get_columns(name, schema)
            listed = inspector.get_indexes(name, schema, include_auto_indexes=True)
        except NoSuchTableError:
            return relation
    indexes = [(primary, True)] if primary else []
    for index in listed:
        options = index.get("dialect_options", {})
        is_partial = any(key.endswith(("_where", "_invalid")) for key in options)
        if None not in index["column_names"] and not is_partial:
            indexes.append((tuple(map(str, index["column_names"])), bool(index["unique"])))
    return Relation(
        relation.code,
        relation.title,
        relation.columns,
        indexes=tuple(names for names, _ in indexes),
        unique=tuple(frozenset(names) for names, is_unique in indexes if is_unique),
        nullable=frozenset(column["name"] for column in columns if column["nullable"]) - set(primary),
    )
